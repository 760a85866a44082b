#include "support/clip_case.h"

static const char *input_options(const char *root, const json_t *entry)
{
    const char *options = "";
    for (int last = 0; last < 2; last++) {
        const char *end = last ? "last" : "first", *key = scratch_printf("%s_frame", end);
        if (json_object_get(entry, key))
            options = scratch_printf("%s --%s-frame %s/pipeline/%s", options, end, root,
                                     report_text(entry, key));
    }
    const json_t *references = json_object_get(entry, "references");
    for (size_t i = 0; i < json_array_size(references); i++)
        options = scratch_printf("%s --ref-%s %s/pipeline/%s", options,
                                 report_text(json_array_get(references, i), "kind"), root,
                                 report_text(json_array_get(references, i), "file"));
    return options;
}

int64_t stride_of(const json_t *entry, const char *key)
{
    return json_object_get(entry, key) ? report_integer(entry, key) : 1;
}

void thin_out(tensor *t, int axis, int64_t step)
{
    const int64_t length = t->shape.dims[axis], size = df_dtype_size(t->dtype);
    int64_t inner = size, kept = 0;
    for (int i = axis + 1; i < t->shape.rank; i++)
        inner *= t->shape.dims[i];
    char *bytes = t->data;
    for (int64_t i = 0; i < t->count * size; i++)
        if (i / inner % length % step == 0)
            bytes[kept++] = bytes[i];
    t->shape.dims[axis] = df_div_up(length, step);
    t->count = kept / size;
}

int worst_pixel(const tensor *got, const tensor *want)
{
    assert_true(df_shape_equal(&got->shape, &want->shape));
    const uint8_t *a = got->data, *b = want->data;
    int worst = 0;
    for (int64_t i = 0; i < got->count; i++)
        worst = (int)df_max(worst, abs(a[i] - b[i]));
    return worst;
}

outcome check_clip_case(const char *root, const char *path, const char *options, clip_limits limits)
{
    const json_t *entry = report_at(
        scratch_keep(json_load_file(scratch_printf("%s/pipeline/cases.json", root), 0, NULL)),
        path);
    write_text("prompt", report_text(entry, "prompt"));
    const outcome result = run_ok(
        "generate %s --prompt-file prompt --seed %ld -W %ld -H %ld --frames %ld --steps %ld%s " ANEW
        "--save-latents latents -o clip.safetensors",
        options, report_integer(entry, "seed"), report_integer(entry, "width"),
        report_integer(entry, "height"), report_integer(entry, "frames"),
        report_integer(entry, "evaluations"), input_options(root, entry));
    assert_lacks(result.err, "cached");

    const tensor_file *latents = tensors_load("latents"), *clip = tensors_load("clip.safetensors");
    const tensor_file *want =
        tensors_load(scratch_printf("%s/pipeline/%s", root, report_text(entry, "expected")));
    tensor *frames = tensors_get(clip, "frames"), *waveform = tensors_get(clip, "waveform");
    thin_out(frames, 1, stride_of(entry, "frames_stride"));
    thin_out(frames, 2, stride_of(entry, "frames_stride"));
    thin_out(waveform, 1, stride_of(entry, "waveform_stride"));
    const double video =
        tensor_error(tensors_get(latents, "video"), tensors_get(want, "video_latents"));
    const double audio =
        tensor_error(tensors_get(latents, "audio"), tensors_get(want, "audio_latents"));
    const double sound = tensor_error(waveform, tensors_get(want, "waveform"));
    const int levels = worst_pixel(frames, tensors_get(want, "frames"));
    print_message("%s: video %.1e, audio %.1e, waveform %.1e, pixels %d\n",
                  report_text(entry, "name"), video, audio, sound, levels);
    require(video <= limits.error && audio <= limits.error && sound <= limits.error &&
                levels <= limits.levels,
            "beyond %g or %d levels: %s", limits.error, limits.levels, result.arguments);
    return result;
}
