#include "support/films.h"

#include <string.h>
#include <unistd.h>

#include "models/geometry.h"

static bool stop_at_decoding(void *user, const df_progress *progress)
{
    (void)user;
    return !df_starts_with(progress->stage, "decoding");
}

const tensor_file *film_latents(const char *prompt, const char *words, const char *path)
{
    df_observer observer = *listen_for_notes();
    observer.progress = stop_at_decoding;
    df_options *options =
        options_from(DF_TASK_GENERATE, scratch_printf(ANEW "--save-latents %s %s", path, words));
    const df_status status = df_generate("models", prompt, "undecoded.safetensors", options,
                                         &observer, NULL, &test_error);
    df_options_free(options);
    require(status == DF_CANCELLED, "%s: %s", words, test_error.message);
    for (const char **left = find_files("undecoded.*"); *left; left++)
        unlink(*left);
    return tensors_load(path);
}

tensor *latents_excerpt(const tensor_file *file, const char *name, int64_t first, int64_t count)
{
    const tensor *whole = tensors_get(file, name);
    const int axis = whole->shape.rank == 4 ? 1 : 2;
    const int64_t length = whole->shape.dims[axis];
    const int64_t step = axis == 1 ? whole->shape.dims[2] * whole->shape.dims[3] : 1;
    assert_in_range(first + count, 1, length);
    df_shape shape = whole->shape;
    shape.dims[axis] = count;
    tensor *part = tensors_put(tensors_new(), name, DF_F32, shape);
    const float *values = tensor_floats(whole);
    for (int64_t line = 0; line < whole->count / (length * step); line++)
        memcpy((float *)part->data + line * count * step, values + (line * length + first) * step,
               (size_t)(count * step) * sizeof *values);
    return part;
}

bool start_alike(const tensor_file *a, const tensor_file *b, int64_t frames)
{
    const int64_t video = df_latent_frames(frames), audio = df_audio_latents(frames);
    return tensor_error(latents_excerpt(a, "video", 0, video),
                        latents_excerpt(b, "video", 0, video)) == 0 &&
           tensor_error(latents_excerpt(a, "audio", 0, audio),
                        latents_excerpt(b, "audio", 0, audio)) == 0;
}
