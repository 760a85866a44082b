/* Decoding a picture that was made larger than it is wanted. */
#include <stdlib.h>

#include "media/resize.h"
#include "stages/video/codec.h"

typedef struct picture {
    df_scaling scaling;
    df_frame_sinks sinks;
} picture;

static int64_t scaled_bytes(df_scaling s)
{
    return 3 * s.width * s.height;
}

/* No decoding is left for a background sink to run beside, so both are called from here. */
static df_status scale_and_give(void *user, const uint8_t *rgb, df_error *err)
{
    const picture *p = user;
    const df_scaling s = p->scaling;
    uint8_t *scaled = malloc((size_t)scaled_bytes(s));
    if (!scaled)
        return df_out_of_memory(err);
    df_status status = df_resize((df_pictures){1, s.from_height, s.from_width, rgb}, s.filter,
                                 s.width, s.height, scaled, err);
    if (status == DF_OK)
        status = p->sinks.foreground(p->sinks.user, scaled, err);
    if (status == DF_OK && p->sinks.background)
        status = p->sinks.background(p->sinks.user, scaled, err);
    free(scaled);
    return status;
}

df_status df_decode_picture(const df_stage_context *context, const df_video_vae *vae,
                            df_latent_size size, const float *latents, df_pictures to,
                            df_frame_sinks sinks)
{
    picture p = {{size.width * DF_PIXELS_PER_LATENT, size.height * DF_PIXELS_PER_LATENT, to.width,
                  to.height, .filter = DF_FILTER_LANCZOS},
                 sinks};
    if (to.width == p.scaling.from_width && to.height == p.scaling.from_height)
        return df_decode_video(context, vae, size, latents, sinks);
    df_stage_context inner = *context;
    inner.held_bytes += scaled_bytes(p.scaling) + df_scaler_bytes(p.scaling);
    return df_decode_video(&inner, vae, size, latents, (df_frame_sinks){scale_and_give, &p});
}
