/* The parts of H3 that a pipeline has opened. Only their headers and samples of their weights are
 * read. */
#ifndef DF_PIPELINE_MODELS_H
#define DF_PIPELINE_MODELS_H

#include "formats/fingerprint.h"
#include "models/audio/vae.h"
#include "models/text/encoder.h"
#include "models/video/vae.h"
#include "pipeline/opened_dit.h"
#include "pipeline/preview_vae.h"

typedef enum df_encoder {
    DF_TEXT_ENCODER,
    DF_VIDEO_VAE,
    DF_AUDIO_VAE,
    DF_ENCODER_COUNT
} df_encoder;

/* Zeroed, none is open. */
typedef struct df_models {
    df_arena arena;
    const char *folder; /* may be NULL */
    df_model_paths paths;
    df_checkpoint files[DF_ENCODER_COUNT];
    df_tokenizer *tokenizer;
    df_text_encoder *text_encoder;
    df_video_vae *video_vae;
    df_audio_vae *audio_vae;
    df_preview_vae preview_vae;

    df_opened_dit *dit;
    /* The one for clips with references. It may be the same, or NULL with the reason why. */
    df_opened_dit *reference_dit;
    df_error reference_problem;
} df_models;

/* Finds the `wanted` parts (DF_WANT_ bits) and binds them. */
df_status df_models_open(df_models *models, const char *folder, unsigned wanted,
                         const df_options *options, const df_observer *observer, df_error *err);
/* Then the DiT for references too. A problem with it is kept for the first clip that has some. */
void df_models_open_for_references(df_models *models, const df_options *options,
                                   const df_observer *observer);
/* A DiT alone, for every use. */
df_status df_models_open_dit(df_models *models, const char *path, const df_options *options,
                             bool refiner_optional, const df_observer *observer, df_error *err);
/* Opens only `paths.text_encoder`. Its mmproj, named in `paths` or found, joins its checkpoint, so
 * that every digest and check of that covers both. */
df_status df_models_open_text_encoder(df_models *models, const df_observer *observer,
                                      df_error *err);
void df_models_close(df_models *models);

/* Refuses if an output would replace one of their files. */
df_status df_models_protect(const df_models *models, const df_options *options, const char *output,
                            df_error *err);
/* As df_checkpoint_check_unchanged, for all of them. */
df_status df_models_check_unchanged(const df_models *models, df_error *err);
/* Adds what a part may have taken from a config file, which no digest of its checkpoint covers. */
df_digest df_models_add_config(const df_models *models, df_encoder which, df_digest digest);
/* Adds `files`, with `dit` as the one in use; that may be NULL. */
void df_models_report(const df_models *models, const df_opened_dit *dit, json_t *report);
int64_t df_models_heap_bytes(const df_models *models);

#endif
