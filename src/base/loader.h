/* Loading shared libraries. An error holds only the system's reason. */
#ifndef DF_BASE_LOADER_H
#define DF_BASE_LOADER_H

#include "base/file.h"

/* A handle, or NULL. A path without a slash is looked for in the system's folders. All of the
 * library's own needs are resolved at once, and its symbols are hidden from other libraries. */
void *df_loader_open(const char *path, df_error *err);
/* The same for a file from df_output_open_in_memory, which may be closed afterwards. */
void *df_loader_open_in_memory(const df_output *file, df_error *err);
/* Accepts NULL. */
void df_loader_close(void *handle);
/* NULL if the library lacks it. */
void *df_loader_symbol(void *handle, const char *name, df_error *err);

/* A function's name, and the pointer that is to lead to it. */
typedef struct df_import {
    const char *name;
    void *pointer;
} df_import;

#define DF_IMPORT(functions, name)                                                                 \
    {                                                                                              \
#name, (void *)&(functions).name                                                           \
    }

/* Opens a library for good, and sets every pointer, from it or from what it links with. False if
 * it or a symbol is missing. */
bool df_loader_bind(const char *path, const df_import *symbols, size_t count, df_error *err);

/* Whether the process already has the library of that name, which then stays for good. */
bool df_loader_pin(const char *name);
/* The file that `symbol` came from, valid while that is loaded; NULL if it is unknown. */
const char *df_loader_path_of(const void *symbol);
/* Whether the file is a shared library with nothing cut off. The system would load one that was
 * cut short, and the process would then die in it. */
bool df_loader_is_whole(const df_mapping *file);

#endif
