/* Telling what a checkpoint is from its tensors' names. */
#ifndef DF_MODELS_IDENTIFY_H
#define DF_MODELS_IDENTIFY_H

#include "formats/checkpoint.h"

typedef enum df_part {
    DF_PART_UNKNOWN,
    DF_PART_DIT,
    DF_PART_LORA,
    DF_PART_TEXT_ENCODER,
    DF_PART_VIDEO_VAE,
    DF_PART_AUDIO_VAE,
    DF_PART_REQUEST,
    DF_PART_LATENTS,
    DF_PART_MMPROJ,
    DF_PART_EMBEDDING,
    DF_PART_PREVIEW_VAE
} df_part;

typedef struct df_identity {
    df_part part;
    df_text prefix; /* of every name of a DiT */
    bool diffusers; /* a DiT with diffusers' names */
} df_identity;

df_identity df_identify(const df_checkpoint *checkpoint);
/* Other models have encoders and VAEs too. Whether a checkpoint that was identified as `part` has
 * what only H3's has; false for all but the four parts of the model and an mmproj. */
bool df_part_is_h3(const df_checkpoint *checkpoint, df_part part);

/* What a DiT or a VAE is made for. */
typedef enum df_purpose {
    DF_PURPOSE_FILMS,
    DF_PURPOSE_STILLS, /* a video VAE that was tuned to decode one frame alone, at the cost of films
                        */
    DF_PURPOSE_IMAGE_MODEL /* a part of MiniMax-H3-Image */
} df_purpose;

df_purpose df_purpose_of(const df_checkpoint *checkpoint);
/* "text_encoder", for reports. */
const char *df_part_name(df_part part);
/* "a text encoder", for sentences. */
const char *df_part_description(df_part part);

#endif
