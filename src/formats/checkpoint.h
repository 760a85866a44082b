/* A set of named tensors: one safetensors or GGUF file, the shards that an index lists, or the
 * parts of a split GGUF. */
#ifndef DF_FORMATS_CHECKPOINT_H
#define DF_FORMATS_CHECKPOINT_H

#include "base/hash.h"
#include "formats/quantisation.h"
#include "formats/tensor_file.h"

/* What formats/fingerprint.h has worked out so far. */
typedef struct df_known_digests {
    bool has_fingerprint, has_contents;
    df_digest fingerprint, contents;
} df_known_digests;

/* Zeroed, it is closed. */
typedef struct df_checkpoint {
    df_arena arena;
    const char *path;       /* as given */
    const char *index_path; /* NULL for a single file */
    const char *folder;     /* where a config.json would be; NULL if a single file was named */
    df_tensor_file *files;
    int file_count;
    df_stored *tensors; /* of all files, sorted by name */
    int64_t count;
    json_t *descriptors;         /* `layers` of the _quantization_metadata, or NULL */
    const df_stored *scaled_fp8; /* the mark of an old FP8 file, or NULL */
    df_quantisation quantisation;
    df_known_digests *known;
} df_checkpoint;

/* Beside the shards of MiniMax-H3-Image, and no checkpoint of its own. */
#define DF_HEADS_FILE "pdd_fused_heads.safetensors"

/* Whether a file is named as a part of a split GGUF, other than the first. */
bool df_is_later_part(const char *name);

/* `path` is such a file, a `*.safetensors.index.json`, or a folder with one of either.
 * Close `out` after a failure too. */
df_status df_checkpoint_open(const char *path, const df_observer *observer, df_checkpoint *out,
                             df_error *err);
/* The same, but a shard may be missing if none of its tensors is `needed`. */
typedef bool df_needed_fn(const char *tensor);
df_status df_checkpoint_open_needed(const char *path, df_needed_fn *needed,
                                    const df_observer *observer, df_checkpoint *out, df_error *err);
/* Makes one more file a part of it, as a shard is. That moves its files and tensors, and so comes
 * before any binding. */
df_status df_checkpoint_add_file(df_checkpoint *checkpoint, const char *path, df_error *err);
void df_checkpoint_close(df_checkpoint *checkpoint);
/* The path of `name` from the folder of its first file. NULL without memory. */
const char *df_checkpoint_beside(const df_checkpoint *checkpoint, const char *name,
                                 df_arena *arena);
/* Loads the JSON file `name` of its own `folder`. Leaves `*out` alone if either is absent. */
df_status df_checkpoint_load_json(const df_checkpoint *checkpoint, const char *name, json_t **out,
                                  df_error *err);
/* Refuses one shard of several, which only its file's name gives away, and a later part of a split
 * GGUF. */
df_status df_checkpoint_check_whole(const df_checkpoint *checkpoint, df_error *err);

/* NULL if there is no tensor of that name. */
const df_stored *df_checkpoint_find(const df_checkpoint *checkpoint, const char *format, ...)
    DF_PRINTF(2, 3);
/* The first tensor whose name holds `fragment`, or NULL. */
const df_stored *df_checkpoint_search(const df_checkpoint *checkpoint, const char *fragment);
/* A string of the first file whose `__metadata__` has `key`, or NULL. */
const char *df_checkpoint_metadata(const df_checkpoint *checkpoint, const char *key);

/* The tensor `name`, which must be F32, F16 or BF16, not empty, and finite. A `rank` of 0 accepts
 * any. `meaning` describes the shape wanted, such as "[T, C]". Reads the whole tensor. */
df_status df_checkpoint_input(const df_checkpoint *checkpoint, const char *name, int rank,
                              const char *meaning, const df_stored **out, df_error *err);

int64_t df_checkpoint_file_bytes(const df_checkpoint *checkpoint);
/* An upper bound on the heap that opening took, for memory plans. */
int64_t df_checkpoint_heap_bytes(const df_checkpoint *checkpoint);

#endif
