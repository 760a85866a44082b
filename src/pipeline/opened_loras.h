/* The files of a DiT's adapters. They are opened first and attached later, so that what they hold
 * can decide their `choice` in between. */
#ifndef DF_PIPELINE_OPENED_LORAS_H
#define DF_PIPELINE_OPENED_LORAS_H

#include "formats/fingerprint.h"
#include "pipeline/time_embedding.h"

typedef struct df_opened_lora {
    df_lora lora;
    df_lora_result result; /* once it is attached */
} df_opened_lora;

/* Zeroed, there are none. It must not move once they are attached. */
typedef struct df_opened_loras {
    const char *folder; /* of models, where a time embedding may lie; may be NULL */
    df_time_embedding time;
    int count, threads;
    df_opened_lora each[DF_MAX_LORAS];
} df_opened_loras;

/* Opens those of `options`. Close `out` after a failure too. */
df_status df_opened_loras_open(df_opened_loras *out, const df_options *options,
                               const df_observer *observer, df_arena *arena, df_error *err);
/* Sets the choice of the next one, whose file the caller then opens. */
df_lora *df_opened_loras_add(df_opened_loras *loras, df_lora_choice choice,
                             const df_options *options);
/* Says what each one changes. `arena` must outlive `dit`. */
df_status df_opened_loras_attach(df_opened_loras *loras, df_dit *dit, const df_options *options,
                                 const df_observer *observer, df_arena *arena, df_error *err);
/* After that, to another binding of the same model, and silently. */
df_status df_opened_loras_attach_again(const df_opened_loras *loras, df_dit *dit, df_arena *arena,
                                       df_error *err);
void df_opened_loras_close(df_opened_loras *loras);

/* Refuses if an output would replace one of their files. */
df_status df_opened_loras_protect(const df_opened_loras *loras, const df_options *options,
                                  const char *output, df_error *err);
df_status df_opened_loras_check_unchanged(const df_opened_loras *loras, df_error *err);
/* Adds `loras`, if there are any. */
void df_opened_loras_report(const df_opened_loras *loras, json_t *report);
/* What tells them, and how they are read, from others, at once. */
json_t *df_opened_loras_digest(const df_opened_loras *loras);
/* Of every byte of their files. */
df_status df_opened_loras_contents(const df_opened_loras *loras, df_reading reading, df_digest *out,
                                   df_error *err);
int64_t df_opened_loras_heap_bytes(const df_opened_loras *loras);

#endif
