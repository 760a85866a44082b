/* The sizes at which MiniMax-H3-Image works, and the order in which it draws its noise. */
#ifndef DF_MODELS_IMAGE_MODEL_H
#define DF_MODELS_IMAGE_MODEL_H

#include "models/dit/request.h"
#include "models/media.h"

enum {
    DF_IMAGE_DEFAULT_SIDE = 2048,
    DF_IMAGE_PROMPT_TOKENS = 4096, /* it reads no more */
    /* Bounds on the short side of a picture to edit. */
    DF_IMAGE_REFERENCE_LEAST = 1024,
    DF_IMAGE_TOWER_MOST = 1024,
    DF_IMAGE_VAE_MOST = 2048
};

/* These give one picture, without its pixels. */

/* The size enlarged to at least `least_area`, and rounded to multiples of 32. */
df_pictures df_image_canvas(int64_t width, int64_t height, int64_t least_area);
/* The size itself if its short side is within the bounds. Otherwise it is scaled to the nearer one,
 * and rounded to multiples of 32. */
df_pictures df_image_bound(df_pictures size, int64_t least, int64_t most);

/* One generator gives each reference's posterior, then the target, then each reference's noise.
 * This is it after the posteriors of the first `count` `references`, as the VAE gets them. */
void df_image_generator(uint64_t seed, const df_pictures *references, int count,
                        df_torch_random *out);
/* In place of df_request_draw_noise. */
void df_image_draw_noise(df_request *request, const df_pictures *references, uint64_t seed,
                         float *memory);

/* Of a picture that the VAE gets. */
static inline int64_t df_latent_pixels(df_pictures picture)
{
    return picture.height / DF_PIXELS_PER_LATENT * (picture.width / DF_PIXELS_PER_LATENT);
}

/* Copies the top left of `planes` planes of `from` rows and columns of bytes. `to` may be `in`. */
void df_crop_planes(const void *in, int64_t planes, const int64_t from[2], const int64_t kept[2],
                    void *to);

#endif
