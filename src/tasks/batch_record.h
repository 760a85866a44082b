/* OUTPUT.batch.json: how far a batch has come, so that the same command goes on from there.
 * docs/files.md describes it. */
#ifndef DF_TASKS_BATCH_RECORD_H
#define DF_TASKS_BATCH_RECORD_H

#include "base/hash.h"
#include "base/json.h"

typedef enum df_clip_history {
    DF_CLIP_NEW,
    DF_CLIP_BEGUN,
    DF_CLIP_FINISHED,
    DF_CLIP_DIFFERENT /* it was begun with other settings */
} df_clip_history;

/* Zeroed, it has no file: every clip is new, and nothing is saved. */
typedef struct df_batch_record {
    const char *path;
    json_t *json;
} df_batch_record;

/* Reads the file at `path`, if there is one. Close `out` after a failure too. */
df_status df_batch_record_open(const char *path, df_batch_record *out, df_error *err);
/* The first seed of the batch that wrote it, as text; empty if none did. */
df_text df_batch_record_seed(const df_batch_record *record);
void df_batch_record_set_seed(df_batch_record *record, uint64_t seed);
/* Clips are numbered from 1, and `settings` stands for all that decides one. */
df_clip_history df_batch_record_find(const df_batch_record *record, int number, df_digest settings);
/* Also saves the file. */
df_status df_batch_record_set(df_batch_record *record, int number, df_digest settings,
                              bool finished, df_error *err);
/* Once every clip is finished. */
void df_batch_record_remove(const df_batch_record *record);
void df_batch_record_close(df_batch_record *record);

#endif
