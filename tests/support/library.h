/* Shared libraries that stand in for ones that a user may have installed. */
#ifndef DF_TESTS_SUPPORT_LIBRARY_H
#define DF_TESTS_SUPPORT_LIBRARY_H

/* Compiles C `source`. The library's soname is its file's name. */
void build_library(const char *path, const char *source);

#endif
