/* The audio VAE's stages on a device, and their cases. */
#ifndef DF_TESTS_SUPPORT_AUDIO_H
#define DF_TESTS_SUPPORT_AUDIO_H

#include "stages/audio/codec.h"
#include "support/tensors.h"

#define AUDIO_MODEL "pipeline/tiny-h3/FL2VA/audio_vae"

typedef struct audio_rig {
    df_checkpoint checkpoint;
    df_arena arena;
    df_audio_vae *vae;
    df_stage_context setting; /* its observer fills what follows */
    df_observer observer;
    df_cost cost;
    df_text warnings, notes;
    double fraction;
    int reports, cancel_at; /* the latter unless 0 */
} audio_rig;

/* In scratch memory. Close it after a failure too; the device stays the caller's. */
df_status audio_open(const char *path, df_device *device, audio_rig **out);
void audio_close(audio_rig *rig);

/* The relative error on the case in `path`, which is one of decoding or of encoding by its name. */
double audio_case_error(audio_rig *rig, const char *path);

/* Writes the model in the official `folder` as ComfyUI's single file. */
void audio_write_comfy(const char *folder, const char *path);

/* DF_OP_SNAKE on seeded values, against its definition in double. */
double snake_error(df_device *device, int64_t length, int64_t channels, float deviation,
                   bool filtered);

#endif
