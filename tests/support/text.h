/* The text encoder's stage on a device, and its cases. */
#ifndef DF_TESTS_SUPPORT_TEXT_H
#define DF_TESTS_SUPPORT_TEXT_H

#include "stages/text/encode.h"
#include "support/tensors.h"

#define TEXT_MODEL "pipeline/tiny-h3/FL2VA/text_encoder"
#define TOKENIZER "pipeline/tiny-h3/FL2VA/tokenizer"

/* The encoder at `path`, for one call. Its notes go to listen_for_notes unless the setting has an
 * observer. `*out` is scratch memory, and NULL for a plan. */
df_status encode_with(const char *path, df_stage_context setting, const df_sequence *sequence,
                      tensor **out);
/* Every fusion, and no budget. */
df_stage_context text_setting(df_device *device);

/* The sequence of the case `name` in `root`/pipeline, whose ids and tags it checks. */
df_sequence text_case(const char *root, const char *name, df_arena *arena);

/* Writes the model in the official `folder` as ComfyUI's single file. */
void write_comfy_text_encoder(const char *folder, const char *path);

/* Writes the tiny preset to `path`, and returns a short sequence for it, with a video if asked. */
df_sequence synthesise_text_case(const char *path, const df_weight_format *format, bool video,
                                 df_arena *arena);

#endif
