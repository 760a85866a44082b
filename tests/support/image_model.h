/* A small MiniMax-H3-Image, cut from the fixtures' video model as fixtures/scripts/stills.py cuts
 * the one that diffusers runs. */
#ifndef DF_TESTS_SUPPORT_IMAGE_MODEL_H
#define DF_TESTS_SUPPORT_IMAGE_MODEL_H

#include "support/clip_case.h"

#define IMAGE_REPOSITORY "H3-Image"
#define IMAGE_COMFYUI "image_models"
#define IMAGE_DIT IMAGE_COMFYUI "/minimax_h3_image_bf16.safetensors"
#define IMAGE_VAE IMAGE_COMFYUI "/minimax_h3_image_vae_fp16.safetensors"

/* Makes both folders, each with all that a picture needs: the first in diffusers' layout. */
void lay_out_image_model(void);

/* Runs `generate` on a case of fixtures/stills/cases.json, to `latents` and `picture.safetensors`.
 * `options` name the models. */
outcome check_picture_case(const char *name, const char *options, clip_limits limits);

#endif
