/* What the text encoder's config.json or GGUF keys say, and no tensor's shape does. */
#ifndef DF_MODELS_TEXT_CONFIG_H
#define DF_MODELS_TEXT_CONFIG_H

#include "formats/tensor_file.h"
#include "models/text/layers.h"

#define DF_TEXT_ARCHITECTURE "qwen3vl"
#define DF_TOWER_PROJECTOR "qwen3vl_merger"

/* A key of a GGUF file, whatever its type, or NULL. */
const json_t *df_gguf_key(const df_tensor_file *file, const char *key);

/* Sets `rope_theta` and `epsilon`, to Qwen3-VL-32B's where `config` is NULL or silent and so is the
 * encoder's first file. Refuses anything else in them that the graphs would not follow. */
df_status df_text_config_read(const json_t *config, const df_tensor_file *file, df_text_size *size,
                              df_error *err);
/* The same refusals for a tower whose sizes are known. `mmproj` may be NULL. */
df_status df_tower_config_check(const json_t *config, const df_tensor_file *file,
                                const df_tensor_file *mmproj, const df_text_size *size,
                                df_error *err);

#endif
