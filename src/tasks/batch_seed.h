/* OUTPUT.batch.json: the seed that an unfinished batch drew, so that the same command goes on with
 * it. Each finished clip's own label says that it is done. */
#ifndef DF_TASKS_BATCH_SEED_H
#define DF_TASKS_BATCH_SEED_H

#include "base/error.h"
#include "base/text.h"

/* As text; empty if there is no such file. */
df_status df_batch_seed_read(const char *path, df_text *out, df_error *err);
df_status df_batch_seed_save(const char *path, uint64_t seed, df_error *err);

#endif
