#include "models/image_model.h"

#include <math.h>
#include <string.h>

static df_pictures scaled(int64_t width, int64_t height, double factor)
{
    return (df_pictures){1, 32 * df_max(llrint((double)height * factor / 32), 1),
                         32 * df_max(llrint((double)width * factor / 32), 1)};
}

df_pictures df_image_canvas(int64_t width, int64_t height, int64_t least_area)
{
    return scaled(width, height, fmax(1, sqrt((double)least_area / (double)(width * height))));
}

df_pictures df_image_bound(df_pictures size, int64_t least, int64_t most)
{
    const int64_t side = df_min(size.width, size.height), bound = df_min(df_max(side, least), most);
    return bound == side ? size : scaled(size.width, size.height, (double)bound / (double)side);
}

void df_image_generator(uint64_t seed, const df_pictures *references, int count,
                        df_torch_random *out)
{
    df_torch_seed(out, seed);
    for (int i = 0; i < count; i++)
        df_torch_skip(out, DF_VIDEO_CHANNELS * df_latent_pixels(references[i]));
}

static df_array draw(df_torch_random *random, const df_media *media, float **memory)
{
    const df_array noise = {*memory, DF_F32, df_media_values(media, DF_STREAM_VIDEO)};
    df_torch_randn(random, *memory, noise.count);
    *memory += noise.count;
    return noise;
}

void df_image_draw_noise(df_request *request, const df_pictures *references, uint64_t seed,
                         float *memory)
{
    df_torch_random random;
    df_image_generator(seed, references, request->condition_count, &random);
    request->seed = seed;
    request->target.video = draw(&random, &request->target, &memory);
    for (int i = 0; i < request->condition_count; i++) {
        df_media *media = &request->conditions[i].media;
        media->video_noise = draw(&random, media, &memory);
    }
}

void df_crop_planes(const void *in, int64_t planes, const int64_t from[2], const int64_t kept[2],
                    void *to)
{
    for (int64_t plane = 0; plane < planes; plane++)
        for (int64_t y = 0; y < kept[0]; y++)
            memmove((char *)to + (plane * kept[0] + y) * kept[1],
                    (const char *)in + (plane * from[0] + y) * from[1], (size_t)kept[1]);
}
