/* Latents as ComfyUI shapes them: video [1, 24, F, H, W] and audio [1, 32, 2, L]. */
#ifndef DF_TESTS_SUPPORT_COMFYUI_H
#define DF_TESTS_SUPPORT_COMFYUI_H

#include "models/dit/sampler.h"
#include "support/tensors.h"

/* The values in our order, in scratch memory. */
float *comfyui_latents(const tensor *t, df_stream stream);
/* A file of our latents is within `limit` of a case's result_video and result_audio. */
void require_comfyui_result(const char *latents, const tensor_file *want, double limit);

#endif
