/* The files that options name, and what an output may never replace.
 *
 * `output` is the call's own, beside those that options name, and may be NULL. */
#ifndef DF_OPTIONS_FILES_H
#define DF_OPTIONS_FILES_H

#include "options/options.h"

/* Refuses outputs that cannot be written, or that would replace one another, an input, or a file
 * that df_options_spare keeps. */
df_status df_options_check_files(const df_options *options, const char *output, df_error *err);
/* Refuses to replace any model, tokenizer or saved state. */
df_status df_spare_models(const char *path, df_error *err);
/* The same, and without --overwrite a clip or latents too. But the result of `synth` may replace
 * random weights. */
df_status df_options_spare(const df_options *options, const char *path, bool is_result,
                           df_error *err);
/* Refuses if an output would replace `input`, which may be NULL. */
df_status df_options_protect(const df_options *options, const char *output, const char *input,
                             df_error *err);
/* The same for every file of a checkpoint. */
df_status df_options_protect_checkpoint(const df_options *options, const char *output,
                                        const df_checkpoint *input, df_error *err);
/* Gives each output's field to `change`. */
void df_options_change_outputs(df_options *options,
                               const char *(*change)(void *user, const char *path), void *user);

#endif
