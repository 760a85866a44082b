#include "support/masks.h"

#include "models/dit/masks.h"

tensor_file *write_masked(const char *from, const char *to, const float *values, int count)
{
    tensor_file *request = tensors_load(from);
    const int64_t *video = tensors_get(request, "video_noise")->shape.dims;
    const int64_t length = tensors_get(request, "audio_noise")->shape.dims[2];
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        const char *name = df_stream_name(s);
        const df_shape shape = tensors_get(request, scratch_printf("%s_noise", name))->shape;
        tensor_randomise(tensors_put(request, scratch_printf("source_%s", name), DF_F32, shape), s);
        tensor *mask =
            tensors_put(request, scratch_printf("%s_mask", name), DF_F32,
                        df_mask_shape(s, (df_latent_size){video[1], video[2], video[3]}, length));
        const int64_t run = s == DF_STREAM_VIDEO ? 2 * video[3] + 1 : 3;
        for (int64_t i = 0; i < mask->count; i++)
            tensor_set(mask, i, values[i / run % count]);
    }
    tensors_save(request, to);
    return request;
}
