/* A task's settings, by the names that the command line uses. */
#ifndef DITFUSE_OPTIONS_H
#define DITFUSE_OPTIONS_H

#include <stddef.h>

#include "ditfuse/status.h"

/* Programs and the Python package rely on the numbers, so new tasks go last. */
typedef enum df_task {
    DF_TASK_DENOISE,
    DF_TASK_INSPECT,
    DF_TASK_SYNTH_MODEL,
    DF_TASK_SYNTH_REQUEST,
    DF_TASK_OP_LINEAR,
    DF_TASK_OP_ATTENTION,
    DF_TASK_PROFILE_BLOCK,
    DF_TASK_OP_ADALN_LAYERNORM,
    DF_TASK_OP_ADALN_RMSNORM,
    DF_TASK_OP_GATED_RESIDUAL,
    DF_TASK_PROFILE_MODULATION,
    DF_TASK_COMPILE, /* the options of a df_context */
    DF_TASK_DOCTOR,
    DF_TASK_COMPARE_BLOCK,
    DF_TASK_COMPARE_STEP,
    DF_TASK_COMPARE_ATTENTION,
    DF_TASK_COMPARE_QK_ROPE,
    DF_TASK_COMPARE_LINEAR,
    DF_TASK_COMPARE_FINALISTS,
    DF_TASK_TUNE,
    DF_TASK_GENERATE,
    DF_TASK_DECODE,
    DF_TASK_PROFILE_ATTENTION,
    DF_TASK_PROFILE_STEP,
    DF_TASK_REPORT,
    DF_TASK_CONVERT,
    DF_TASK_PIPELINE,   /* the options of df_pipeline_open */
    DF_TASK_CLIP,       /* those of one of its clips */
    DF_TASK_TRANSFORMER /* those of df_dit_open */
} df_task;

typedef struct df_options df_options;

/* Made by the library; later versions may add fields at the end. */
typedef struct df_option_info {
    const char *name;  /* without dashes, such as "max-memory" */
    const char *value; /* what it takes, such as "SIZE" or "on|off"; NULL for a flag */
    const char *help;
} df_option_info;

/* Makes the default options of `task`. */
DF_API df_status df_options_new(df_task task, df_options **out, df_error *err);

/* Sets one option; `value` is copied, and is NULL for a flag. An unknown name, one that does not
 * apply to the task, and a bad value give DF_BAD_INPUT and change nothing. A second value replaces
 * the first, except that each "ref-" option adds a reference, "lora" adds an adapter, and "a" and
 * "b" add words. */
DF_API df_status df_options_set(df_options *options, const char *name, const char *value,
                                df_error *err);

DF_API void df_options_free(df_options *options);

/* Lists the options of `task`: index 0, 1, ... until NULL. */
DF_API const df_option_info *df_option_at(df_task task, size_t index);

/* One argument of a command line: `--name value`, `--name=value`, a flag, a short form such as
 * `-W 864`, or a bare word. */
typedef struct df_argument {
    char name[128];    /* the long one, without dashes; empty for a bare word */
    const char *value; /* within the words; NULL if it has none */
    int words;         /* that it took */
} df_argument;

/* Reads the first argument of `count` words, as the `ditfuse` program does. */
DF_API df_status df_argument_read(const char *const *words, int count, df_argument *out,
                                  df_error *err);

#endif
