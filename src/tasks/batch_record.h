/* OUTPUT.batch.json: the clips that a batch has finished, so that the same command makes only the
 * rest. docs/files.md describes it. */
#ifndef DF_TASKS_BATCH_RECORD_H
#define DF_TASKS_BATCH_RECORD_H

#include "base/hash.h"
#include "base/json.h"

/* Zeroed, it has no file: it holds no clip, and nothing is saved. */
typedef struct df_batch_record {
    const char *path;
    json_t *json;
} df_batch_record;

/* Digests as text; empty for a clip that is not finished. */
typedef struct df_finished_clip {
    df_text settings; /* all that decided its latents */
    df_text files;    /* its decoders, and what it wrote */
} df_finished_clip;

/* Reads the file at `path`, if there is one. Close `out` after a failure too. */
df_status df_batch_record_open(const char *path, df_batch_record *out, df_error *err);
/* What --seed random drew, as text; empty if it has not. */
df_text df_batch_record_seed(const df_batch_record *record);
/* Clips are numbered from 1. */
df_finished_clip df_batch_record_find(const df_batch_record *record, int number);

/* Both save the file. */
df_status df_batch_record_set_seed(df_batch_record *record, uint64_t seed, df_error *err);
df_status df_batch_record_add(df_batch_record *record, int number, const df_finished_clip *clip,
                              df_error *err);

/* Once every clip is finished. */
void df_batch_record_remove(const df_batch_record *record);
void df_batch_record_close(df_batch_record *record);

#endif
