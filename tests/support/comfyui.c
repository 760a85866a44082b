#include "support/comfyui.h"

#include <string.h>

#include "models/geometry.h"

float *comfyui_latents(const tensor *t, df_stream stream)
{
    const float *theirs = t->data;
    float *ours = tensor_floats(t);
    const int64_t length = t->shape.dims[3];
    for (int64_t row = 0; stream == DF_STREAM_AUDIO && row < 2 * (int64_t)DF_AUDIO_CHANNELS; row++)
        memcpy(ours + (row % 2 * DF_AUDIO_CHANNELS + row / 2) * length, theirs + row * length,
               (size_t)length * sizeof *ours);
    return ours;
}

void require_comfyui_result(const char *latents, const tensor_file *want, double limit)
{
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        const tensor *ours = tensors_get(tensors_load(latents), df_stream_name(s));
        const tensor *theirs = tensors_get(want, scratch_printf("result_%s", df_stream_name(s)));
        assert_int_equal(ours->count, theirs->count);
        const double error = relative_error(ours->data, comfyui_latents(theirs, s), ours->count);
        print_message("%s: %.2g\n", theirs->name, error);
        require(error <= limit, "%s is off by %g", theirs->name, error);
    }
}
