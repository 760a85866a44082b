/* What the text encoder's config.json says, and no tensor's shape does. */
#ifndef DF_MODELS_TEXT_CONFIG_H
#define DF_MODELS_TEXT_CONFIG_H

#include "base/json.h"
#include "models/text/layers.h"

/* Sets `rope_theta` and `epsilon`, to Qwen3-VL-32B's where `config` is NULL or silent. Refuses
 * anything else in it that the graphs would not follow. */
df_status df_text_config_read(const json_t *config, df_text_size *size, df_error *err);

#endif
