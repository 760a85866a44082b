/* Finding NVIDIA's shared libraries at run time.
 *
 * The first copy that suits in the folders of DITFUSE_CUDA_LIBS (with colons between) is taken. If
 * there is none, it is the newest on the loader's path, in a conda environment, in a toolkit or
 * among pip's packages, and of equals the first. A library stays loaded for good. */
#ifndef DF_CODEGEN_CUDA_LIBRARIES_H
#define DF_CODEGEN_CUDA_LIBRARIES_H

#include "base/error.h"
#include "base/text.h"

/* A function's name, and the address of the pointer that is to hold it. */
typedef struct df_symbol {
    const char *name;
    void *pointer;
} df_symbol;

typedef struct df_library {
    void *handle; /* NULL if no copy suits */
    int version;
    df_text path;
    df_text problem; /* then what is wrong with the first copy; empty if there is none at all */
} df_library;

enum { DF_TOOLKIT_MAJOR = 0 };

typedef struct df_library_query {
    const char *name;
    /* Of lib`name`.so.`major`. DF_TOOLKIT_MAJOR is CUDA's own: 12, or 13 if the driver runs it. */
    int major;
    const df_symbol *symbols;
    size_t symbol_count;
    /* Is given a copy whose symbols are bound. Sets `version`, which is higher for newer copies, or
     * `problem`. If it is NULL, the first copy that loads is taken. */
    void (*inspect)(df_library *copy);
    /* The library loads parts of itself by name, cannot unload them, and aborts if one is amiss. So
     * copies are inspected in a child process, and one that the process has already is the only
     * choice. */
    bool has_parts;
} df_library_query;

df_library df_cuda_library(const df_library_query *query);
#define DF_NEWEST_CUDA_MAJOR 13
/* The newest CUDA whose libraries the driver runs; without a driver, the newest. */
int df_cuda_newest_major(void);
/* Loads the file `name` beside `copy`, so that the library finds it there and nowhere else. False,
 * with the system's reason, if that fails. */
bool df_library_load_sibling(const df_library *copy, const char *name, df_error *err);

#endif
