/* Guides and the conditions' strengths, in requests and in the resident transformer. */
#include <math.h>

#include "models/dit/packing.h"
#include "support/resident.h"
#include "support/vsa.h"

#define MODEL "fixtures/dit/comfy_pruned.safetensors"
#define KEYFRAMES "fixtures/dit/first_last.request.safetensors"
#define REFERENCES "fixtures/dit/ref2va.request.safetensors"
#define DENOISE "denoise " ANEW "--steps 2 --precision f32 --diffusion-model "

static void put_frame(tensor_file *request, int guide, int64_t frame)
{
    tensor_set(tensors_put(request, scratch_printf("guide.%d.frame", guide), DF_I32, DF_SHAPE(1)),
               0, (float)frame);
}

static void put_noisy(tensor_file *request, const char *name, df_shape shape)
{
    tensor_randomise(tensors_put(request, name, DF_F32, shape), 1);
    tensor_randomise(tensors_put(request, scratch_printf("%s_noise", name), DF_F32, shape), 2);
}

static void pictures_at_the_ends_are_the_keyframes(void **state)
{
    (void)state;
    static const char *const names[] = {"first_frame", "last_frame"};
    static const char *const ways[] = {MODEL,
                                       MODEL " --attention sol --dense-steps 0 --dense-blocks 0",
                                       "gated --recipe none --attention vsa"};
    tensor_file *request = tensors_load(KEYFRAMES);
    const int64_t frames = df_pixel_frames(tensors_get(request, "video_noise")->shape.dims[1]);
    write_gated(MODEL, "gated");
    for (int i = 0; i < 2; i++) {
        tensors_get(request, names[i])->name = scratch_printf("guide.%d.video", i);
        tensors_get(request, scratch_printf("%s_noise", names[i]))->name =
            scratch_printf("guide.%d.video_noise", i);
        put_frame(request, i, i * (frames - 1));
    }
    tensors_save(request, "guided");
    for (size_t i = 0; i < DF_COUNT(ways); i++) {
        run_ok(DENOISE "%s --request " KEYFRAMES " -o want", ways[i]);
        run_ok(DENOISE "%s --request guided -o got", ways[i]);
        require(same_bytes("got", "want"), "%s", ways[i]);
    }
}

/* Beside its references, a picture with two latents of sound at frame 3. */
static void write_guided(void)
{
    tensor_file *request = tensors_load(REFERENCES);
    df_shape picture = tensors_get(request, "video_noise")->shape;
    picture.dims[1] = 1;
    put_noisy(request, "guide.0.video", picture);
    put_noisy(request, "guide.0.audio", df_audio_shape(2));
    put_noisy(request, "ref.1.audio", df_audio_shape(9));
    put_frame(request, 0, 3);
    tensors_save(request, "guided");
}

static void guides_are_packed_before_references_and_timed_after_them(void **state)
{
    (void)state;
    const df_latent_size canvas = {1, 4, 6};
    const df_request request = {10, .target = {{7, 4, 6}, 37},
                                .conditions = {{DF_CONDITION_CLIP, {{0}, 9}},
                                               {DF_CONDITION_GUIDE, {canvas, 2}, 6},
                                               {DF_CONDITION_IMAGE, {canvas}}},
                                .condition_count = 3};
    static const struct {
        df_segment_kind kind;
        double origin;
    } want[] = {{DF_SEGMENT_TEXT, 0},
                {DF_SEGMENT_CONDITION_VIDEO, 30},
                {DF_SEGMENT_CONDITION_AUDIO, 30},
                {DF_SEGMENT_CONDITION_AUDIO, 10},
                {DF_SEGMENT_CONDITION_VIDEO, 19},
                {DF_SEGMENT_AUDIO, 20},
                {DF_SEGMENT_VIDEO, 20}};
    df_packing packing;
    assert_ok(df_packing_make(&request, &packing, &test_error));
    assert_int_equal(packing.segment_count, DF_COUNT(want));
    for (size_t i = 0; i < DF_COUNT(want); i++)
        require(packing.segments[i].kind == want[i].kind &&
                    fabs(packing.segments[i].origin - want[i].origin) < 1e-9,
                "segment %zu", i);
}

static void the_transformer_takes_guides_and_strengths(void **state)
{
    (void)state;
    write_guided();
    df_transformer *transformer = open_transformer(MODEL, "--precision f32");
    dit_case *c = load_dit_case("guided");
    c->inputs.video_strength = 0.7f;
    c->inputs.audio_strength = 0.8f;
    require_denoise_velocity(prepare_case(transformer, c), c,
                             "--diffusion-model " MODEL
                             " --precision f32 --cond-strength-video 0.7 --cond-strength-audio 0.8",
                             0.6);
    df_preparation *refused = NULL;
    ((df_dit_condition *)c->inputs.conditions)->audio_noise = NULL;
    assert_int_equal(df_dit_prepare(transformer, &c->inputs, NULL, &refused, &test_error),
                     DF_BAD_INPUT);
    assert_holds(test_error.message, "the noise of a condition's audio");
    c->inputs.audio_strength = NAN;
    assert_int_equal(df_dit_prepare(transformer, &c->inputs, NULL, &refused, &test_error),
                     DF_BAD_INPUT);
    assert_holds(test_error.message, "strengths must be");
    df_dit_close(transformer);
}

static void a_strength_mixes_in_noise_and_sets_the_timestep(void **state)
{
    (void)state;
    float clean[2 * DF_AUDIO_CHANNELS] = {2}, noise[DF_COUNT(clean)] = {-1},
                    rows[2 * DF_COUNT(clean)];
    const df_array sound = {clean, DF_F32, DF_COUNT(clean)};
    df_request request = {
        1, .target = {{1, 2, 2}, 1, .audio = sound},
        .conditions = {{DF_CONDITION_GUIDE,
                        {{0}, 1, .audio = sound, .audio_noise = {noise, DF_F32, DF_COUNT(noise)}}}},
        .condition_count = 1};
    df_request_set_strengths(&request, 0, 0.75f);
    df_packing packing;
    assert_ok(df_packing_make(&request, &packing, &test_error));
    df_packing_read(&packing, DF_STREAM_AUDIO, rows);
    assert_true(rows[0] == 1.25f && rows[DF_COUNT(clean)] == 2);
    const df_sigmas sigmas = {2, .values[DF_STREAM_AUDIO] = {1, 0.125f}};
    for (int step = 0; step < 2; step++) {
        float timesteps[DF_MAX_TIMESTEPS];
        df_packing_timesteps(&packing, &sigmas, step, timesteps);
        assert_true(timesteps[packing.segments[1].timestep] == (step ? 0.875f : 0.75f));
    }
}

static void bad_guides_are_refused(void **state)
{
    (void)state;
    const struct {
        const char *cause;
        edit edits[MAX_EDITS];
    } cases[] = {
        {"guide.0.frame is missing", {DROP("guide.0.frame")}},
        {"guide.0.frame is F32 [1]", {PUT("guide.0.frame", DF_F32, 1)}},
        {"guide.0: it has 1 frame from frame -1", {SET("guide.0.frame", -1)}},
        {"guide.0: it has 1 frame from frame 999", {SET("guide.0.frame", 999)}},
        {"cut it to that", {PUT("guide.0.audio", DF_F32, 2, 32, 99), DROP("guide.0.audio_noise")}},
        {"guide.0.audio_noise has shape", {PUT("guide.0.audio_noise", DF_F32, 2, 32, 3)}},
        {"guide.0.video has shape [24, 1, 2, 2]", {PUT("guide.0.video", DF_F32, 24, 1, 2, 2)}},
        {"guide.0.video_noise [24", {DROP("guide.0.video_noise")}},
        {"guide.2.audio belongs to no guide", {PUT("guide.2.audio", DF_F32, 2, 32, 1)}},
        {"condition_strengths must be above 0", {PUT("condition_strengths", DF_F32, 2)}},
        {"needs its .audio_noise", {DROP("ref.1.audio_noise")}},
    };
    write_guided();
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        rewrite("guided", "r", cases[i].edits);
        run_refused(cases[i].cause, DENOISE MODEL " --cond-strength-audio 0.5 --request r -o out");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pictures_at_the_ends_are_the_keyframes),
        cmocka_unit_test(guides_are_packed_before_references_and_timed_after_them),
        cmocka_unit_test(the_transformer_takes_guides_and_strengths),
        cmocka_unit_test(a_strength_mixes_in_noise_and_sets_the_timestep),
        cmocka_unit_test(bad_guides_are_refused),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
