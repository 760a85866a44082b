/* The disk cache: results that can be made again, each in a file named by its key.
 *
 * An entry appears whole, by atomic rename, so processes may race, and the folder may be deleted at
 * any time. Kernels are executed, so a folder that others could write to is never used. A sealed
 * entry ends in a SHA-256 of its key and its bytes, and is not read unless that matches. Where a
 * kind has a limit, the entries that were used longest ago make room for a new one. The table in
 * cache.c says which kinds have a seal or a limit. */
#ifndef DF_BASE_CACHE_H
#define DF_BASE_CACHE_H

#include "base/buffer.h"
#include "base/hash.h"
#include "base/json.h"

typedef enum df_cache_kind {
    DF_CACHE_C_KERNEL,
    DF_CACHE_CUDA_KERNEL,
    DF_CACHE_VERDICTS, /* of a GPU's self-tests */
    DF_CACHE_ENCODING, /* of a prompt, pictures or a sound */
    DF_CACHE_TUNED_PLANS,
    DF_CACHE_CONTENTS, /* the digest of a large file */
} df_cache_kind;

typedef struct df_cache_entry {
    df_cache_kind kind;
    df_digest key;
    const char *label; /* a word that starts the file's name, for people; may be NULL */
} df_cache_entry;

/* These make the folder, and fail as df_user_folder_make does. The first ends in a slash. */
df_status df_cache_folder(df_cache_kind kind, char folder[PATH_MAX], df_error *err);
df_status df_cache_path(df_cache_entry entry, char path[PATH_MAX], df_error *err);

/* Of the bytes of all the kind's files; 0 if there is none. */
int64_t df_cache_limit(df_cache_kind kind);

/* False if there is no sound entry of exactly that size. */
bool df_cache_read(df_cache_entry entry, void *out, int64_t size);
df_status df_cache_write(df_cache_entry entry, const void *data, int64_t size, df_error *err);
/* An object, indented for people to read. */
df_status df_cache_read_json(df_cache_entry entry, json_t **out, df_error *err);
df_status df_cache_write_json(df_cache_entry entry, const json_t *json, df_error *err);
/* An entry that is not there is as good as removed. */
df_status df_cache_remove(df_cache_entry entry, df_error *err);

/* For reading an entry, changing it and writing it back. Zeroed, it is released. */
typedef struct df_cache_lock {
    bool held;
    int descriptor;
} df_cache_lock;

/* Waits until no other thread or process holds the lock of the kind's folder. A process that dies
 * releases it. Reads and writes do not wait for it. It is not held if the folder cannot be used. */
df_cache_lock df_cache_lock_take(df_cache_kind kind);
void df_cache_lock_release(df_cache_lock *lock);

typedef df_status df_build_fn(const void *context, df_buffer *binary, df_error *err);

typedef struct df_cache_recipe {
    df_cache_kind kind;
    const char *const *key; /* everything that the binary depends on: up to 8 strings, then NULL */
    df_build_fn *build;
    const void *context;
} df_cache_recipe;

typedef struct df_cached {
    df_buffer binary;
    bool built;       /* rather than loaded */
    df_error problem; /* why it could not be saved; empty if there was no such trouble */
    df_error remark;  /* what its compiler found slow in it, if it was built */
} df_cached;

/* Loads or builds. A cache that cannot be used is no failure, and a failed build leaves nothing. */
df_status df_cache_get(const df_cache_recipe *recipe, df_cached *out, df_error *err);

#endif
