/* How each tool names Qwen3-VL's two networks, and telling its files by their headers. */
#ifndef DF_MODELS_TEXT_SPELLINGS_H
#define DF_MODELS_TEXT_SPELLINGS_H

#include "formats/checkpoint.h"

/* The metadata with which a test model says that it has fewer than DF_TEXT_LAYERS on purpose. */
#define DF_TEXT_LAYERS_KEY "ditfuse.text_layers"

typedef struct df_text_spelling {
    const char *layout; /* for reports */
    const char *prefix;
    bool llama_cpp;     /* for df_text_weights_of */
    const char *anchor; /* a layer by which it is told: the table of tokens, or the patch kernel */
    const char *unused[4];     /* for df_excuse_tensors */
    const char *everything[3]; /* of a tower, likewise */
} df_text_spelling;

/* ComfyUI's, if the checkpoint has none. */
const df_text_spelling *df_language_spelling(const df_checkpoint *checkpoint);
const df_text_spelling *df_tower_spelling(const df_checkpoint *checkpoint);
/* Whether it has any tensor of a vision tower. */
bool df_text_has_tower(const df_checkpoint *checkpoint);

/* False for the parts of Qwen3-VL that H3 never runs, and true for every other tensor of any model.
 * With df_checkpoint_open_needed, the shards that hold only those parts may be missing. */
bool df_text_encoder_needs(const char *tensor);
/* Of a text encoder: whether it is Qwen3-VL-32B, and no other language model. */
bool df_text_encoder_is_h3(const df_checkpoint *checkpoint);
/* H3's is the Instruct model. This one has the same tensors, with other values. */
bool df_text_encoder_is_thinking(const df_checkpoint *checkpoint);
/* Whether an mmproj file is the tower of `encoder` as far as their headers tell, or without one
 * of Qwen3-VL-32B. */
bool df_mmproj_suits(const df_checkpoint *mmproj, const df_checkpoint *encoder);

#endif
