/* A DiT with its files and its LoRAs. */
#ifndef DF_PIPELINE_OPENED_DIT_H
#define DF_PIPELINE_OPENED_DIT_H

#include "discovery/few_step.h"
#include "pipeline/opened_loras.h"

/* Zeroed, it is closed. It must not move. */
typedef struct df_opened_dit {
    df_arena arena;
    df_checkpoint file;
    df_dit dit;
    df_few_step few_step; /* of the model and its adapters together */
    df_opened_loras loras;
} df_opened_dit;

/* Says what it found. Close `out` after a failure too. */
df_status df_opened_dit_open(const char *path, const df_options *options, bool refiner_optional,
                             const df_observer *observer, df_opened_dit *out, df_error *err);
void df_opened_dit_close(df_opened_dit *opened);
/* Binds the same files again, in `arena` and with another QKV order. */
df_status df_opened_dit_rebind(const df_opened_dit *opened, df_qkv_order order,
                               const df_observer *observer, df_arena *arena, df_dit **out,
                               df_error *err);

/* Refuses if an output would replace one of its files. */
df_status df_opened_dit_protect(const df_opened_dit *opened, const df_options *options,
                                const char *output, df_error *err);
df_status df_opened_dit_check_unchanged(const df_opened_dit *opened, df_error *err);
/* Adds `model`, and any `loras`. */
void df_opened_dit_report(const df_opened_dit *opened, json_t *report);
int64_t df_opened_dit_heap_bytes(const df_opened_dit *opened);

/* The layout, QKV order, sizes and formats. */
json_t *df_dit_json(const df_dit *dit);
/* Warns if the values contradict a QKV order that the user or the file stated. A guess is
 * tested on opening. */
void df_check_qkv_order(const df_dit *dit, const df_observer *observer);

#endif
