/* Requests that are refused, and ones that are written differently but mean the same. */
#include <math.h>

#include "support/program.h"
#include "support/tensors.h"

#define DENOISE                                                                                    \
    "denoise --overwrite --diffusion-model fixtures/dit/comfy_pruned.safetensors --steps 2 "       \
    "--request "

static const char *request_of(const char *name)
{
    return scratch_printf("fixtures/dit/%s.request.safetensors", name);
}

static void bad_requests_are_refused(void **state)
{
    (void)state;
    const struct {
        const char *request, *cause;
        edit edits[MAX_EDITS];
    } cases[] = {
        {"tiny", "conditioning [T, C] is missing", {DROP("conditioning")}},
        {"tiny", "text_tags is missing", {DROP("text_tags")}},
        {"tiny", "video_noise [24, F, H, W] is missing", {DROP("video_noise")}},

        {"tiny", "65 columns, but this model takes 64", {PUT("conditioning", DF_F32, 3, 65)}},
        {"tiny", "conditioning is F32 [1, 3, 64]", {PUT("conditioning", DF_F32, 1, 3, 64)}},
        {"tiny", "conditioning is F32 [0, 64]", {PUT("conditioning", DF_F32, 0, 64)}},
        {"tiny", "conditioning is F64 [3, 64]", {PUT("conditioning", DF_F64, 3, 64)}},
        {"tiny", "text_tags is I32 [4]", {PUT("text_tags", DF_I32, 4)}},
        {"tiny", "text_tags is F32 [3]", {PUT("text_tags", DF_F32, 3)}},
        {"tiny", "video_noise has shape [16, 2, 4, 6]", {PUT("video_noise", DF_F32, 16, 2, 4, 6)}},
        {"tiny", "H and W even", {PUT("video_noise", DF_F32, 24, 2, 3, 6)}},
        {"tiny", "H and W even", {PUT("video_noise", DF_F32, 24, 2, 4, 5)}},
        {"tiny", "non-empty", {PUT("video_noise", DF_F32, 24, 0, 4, 6)}},
        {"tiny", "audio_noise has shape [32, 2, 8]", {PUT("audio_noise", DF_F32, 32, 2, 8)}},
        {"first_last", "must be [24, 1, 4, 6]", {PUT("first_frame", DF_F32, 24, 1, 6, 4)}},
        {"first_last", "must be [24, 1, 4, 6]", {PUT("last_frame", DF_F32, 24, 2, 4, 6)}},
        {"first_last", "last_frame_noise has", {PUT("last_frame_noise", DF_F32, 24, 1, 4, 4)}},
        {"ref2va", "must be [24, 1, 8, 4]", {PUT("ref.0.image", DF_F32, 24, 2, 8, 4)}},
        {"ref2va", "ref.1.audio has shape", {PUT("ref.1.audio", DF_F32, 1, 32, 9)}},

        {"tiny", "text_tags[2] is 2", {SET("text_tags", 2)}},
        {"tiny", "text_tags[2] is -1", {SET("text_tags", -1)}},
        {"tiny",
         "text_tags[2] is 4294967296",
         {PUT("text_tags", DF_I64, 3), SET("text_tags", 0x1p32f)}},
        {"tiny", "conditioning holds a non-finite value", {SET("conditioning", NAN)}},
        {"tiny", "at element 1151", {SET("video_noise", INFINITY)}},
        {"tiny", "audio_noise holds a non-finite", {SET("audio_noise", -INFINITY)}},
        {"first_last", "last_frame holds a non-finite", {SET("last_frame", NAN)}},
        {"ref2va_video", "ref.2.video_noise holds a non-finite", {SET("ref.2.video_noise", NAN)}},

        {"tiny", "did you mean audio_noise?", {RENAME("audio_noise", "audio_noize")}},
        {"tiny", "did you mean first_frame?", {PUT("First-frame", DF_F32, 24, 1, 4, 6)}},
        {"first_last", "first_frame_noise [24, 1, 4, 6] is missing", {DROP("first_frame_noise")}},
        {"first_last", "has last_frame_noise but not last_frame", {DROP("last_frame")}},
        {"ref2va", "ref.0.image_noise [24, 1, 8, 4] is missing", {DROP("ref.0.image_noise")}},
        {"ref2va", "ref.2.audio belongs to no", {RENAME("ref.1.audio", "ref.2.audio")}},
        {"ref2va", "ref.1.sound belongs to no", {RENAME("ref.1.audio", "ref.1.sound")}},
        {"ref2va", "ref_1_audio belongs to no", {RENAME("ref.1.audio", "ref_1_audio")}},
        {"ref2va", "ref1.audio belongs to no", {RENAME("ref.1.audio", "ref1.audio")}},
        {"ref2va", "reference.1.audio belongs", {RENAME("ref.1.audio", "reference.1.audio")}},
        {"ref2va", "ref.0 holds an image and also", {RENAME("ref.1.audio", "ref.0.audio")}},
        {"ref2va_video", "ref.2.video_noise belongs to no", {DROP("ref.2.video")}},
        {"first_last", "both keyframes and references", {PUT("ref.0.audio", DF_F32, 2, 32, 4)}},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        rewrite(request_of(cases[i].request), "r", cases[i].edits);
        assert_lacks(run_refused(cases[i].cause, DENOISE "r -o out").err, "denoising");
    }
}

static void the_number_of_references_is_bounded(void **state)
{
    (void)state;
    tensor_file *request = tensors_load(request_of("tiny"));
    static const char *const parts[] = {"video", "video_noise", "audio"};
    for (int i = 0; i <= 32; i++) {
        if (i == 32) {
            tensors_save(request, "r");
            assert_int_equal(report_integer(run_report(DENOISE "r -o out"), "rows"), 31 + 32 * 3);
        }
        for (int p = 0; p < 3; p++)
            tensors_put(request, scratch_printf("ref.%d.%s", i, parts[p]), DF_F32,
                        p < 2 ? DF_SHAPE(24, 1, 2, 2) : DF_SHAPE(2, 32, 1));
    }
    tensors_save(request, "r");
    run_refused("more than 32 references", DENOISE "r -o out");
}

static void convert_floats(tensor_file *request, df_dtype dtype)
{
    for (tensor *t = request->first; t; t = t->next)
        if (df_dtype_is_plain_float(t->dtype))
            tensor_convert(t, dtype);
}

static void narrow_unaligned_tensors_and_wide_tags_mean_the_same(void **state)
{
    (void)state;
    static const df_dtype types[] = {DF_BF16, DF_F16};
    for (size_t i = 0; i < DF_COUNT(types); i++) {
        tensor_file *request = tensors_load(request_of("ref2va_video"));
        convert_floats(request, types[i]);
        convert_floats(request, DF_F32);
        tensors_save(request, "r");
        run_ok(DENOISE "r -o plain");

        convert_floats(request, types[i]);
        const tensor *tags = tensors_get(request, "text_tags");
        tensor *wide = tensors_put(request, "text_tags", DF_I64, tags->shape);
        for (int64_t t = 0; t < tags->count; t++)
            tensor_set(wide, t, (float)((const int32_t *)tags->data)[t]);
        tensors_put(request, "prompt", DF_U8, DF_SHAPE(3));
        tensors_save(request, "r");
        assert_holds(run_ok(DENOISE "r -o out -q").err, "warning: r: ignoring the tensor prompt");
        assert_true(same_bytes("out", "plain"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_requests_are_refused),
        cmocka_unit_test(the_number_of_references_is_bounded),
        cmocka_unit_test(narrow_unaligned_tensors_and_wide_tags_mean_the_same),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
