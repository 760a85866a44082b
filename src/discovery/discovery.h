/* Finding H3's parts in a folder of models, by the files' headers. */
#ifndef DF_DISCOVERY_DISCOVERY_H
#define DF_DISCOVERY_DISCOVERY_H

#include "base/arena.h"
#include "discovery/dit_task.h"
#include "models/adapters/lora.h"

/* df_checkpoint_open takes the first four. The tokenizer is a folder or a tokenizer.json. */
typedef struct df_model_paths {
    const char *dit, *text_encoder, *video_vae, *audio_vae, *tokenizer;
    const char *mmproj; /* df_discover only looks up one that is named */
} df_model_paths;

enum {
    DF_WANT_DIT = 1,
    DF_WANT_TEXT = 2, /* the encoder and the tokenizer */
    DF_WANT_VIDEO = 4,
    DF_WANT_AUDIO = 8,
    DF_WANT_ALL_PARTS = 15,
    DF_WANT_REFERENCES = 16, /* prefer Ref2VA weights to FL2VA ones */
    DF_WANT_STILL = 32,      /* prefer MiniMax-H3-Image, or else a VAE that is tuned for stills */
    DF_WANT_PARTS_OF_STILL = DF_WANT_DIT | DF_WANT_TEXT | DF_WANT_VIDEO | DF_WANT_STILL,
    DF_WANT_IMAGE_MODEL = 64, /* without a DiT: the other parts as for that model's */
    DF_WANT_EITHER = 128      /* with all parts: take that model if it is named, or the only one */
};

/* Sets the `wanted` paths, and notes each choice. A path that is already set was named by the
 * user: it is looked up (df_look_up) and checked, and if it is a folder that holds the part
 * somewhere, narrowed to that. The others come from `folder`, which may be NULL. The paths of
 * `loras` are looked up too. MiniMax-H3-Image's DiT gets its own VAE, and no audio VAE. One error
 * lists all that is ambiguous or missing. New strings live in the arena. */
df_status df_discover(const char *folder, unsigned wanted, df_lora_choice *loras, int lora_count,
                      const df_observer *observer, df_arena *arena, df_model_paths *paths,
                      df_error *err);

#endif
