/* Masks in a request, through `denoise` and the resident transformer. */
#include <math.h>
#include <string.h>

#include "models/dit/packing.h"
#include "support/masks.h"
#include "support/resident.h"

#define MODEL "fixtures/dit/comfy_pruned.safetensors"
#define TINY "fixtures/dit/tiny.request.safetensors"
#define STEPS "--steps 3 --precision f32 "
#define DENOISE "denoise --overwrite --diffusion-model " MODEL " " STEPS
#define SOFT 0, 0.3f, 1, 0.7f, 0

static const char *const samplers[] = {"euler", "res_multistep", "renoise"};

static const float *values_of(const tensor_file *file, const char *format, df_stream stream)
{
    return tensors_get(file, scratch_replace(format, "*", df_stream_name(stream)))->data;
}

/* The place in the mask of element `i` of the latents. */
static int64_t cell_of(const df_latent_shape *shape, df_stream stream, int64_t i)
{
    const int64_t length = shape->audio_length;
    return stream == DF_STREAM_VIDEO ? i % (shape->frames * shape->height * shape->width)
                                     : i / (DF_AUDIO_CHANNELS * length) * length + i % length;
}

static float level_at(const df_latent_shape *shape, df_stream stream, const float *mask, int64_t at)
{
    const int64_t width = shape->width, corner = at - at % 2 - at / width % 2 * width;
    const float most = stream == DF_STREAM_AUDIO
                           ? mask[at]
                           : fmaxf(fmaxf(mask[corner], mask[corner + 1]),
                                   fmaxf(mask[corner + width], mask[corner + width + 1]));
    return ceilf(most * 256) / 256;
}

static void a_mask_of_ones_changes_no_byte(void **state)
{
    (void)state;
    WRITE_MASKED(TINY, "ones", 1);
    for (size_t i = 0; i < DF_COUNT(samplers); i++) {
        run_ok(DENOISE "--sampler %s --request " TINY " -o plain", samplers[i]);
        run_ok(DENOISE "--sampler %s --request ones -o out", samplers[i]);
        assert_true(same_bytes("out", "plain"));
    }
}

static bool stop_in_last_step(void *user, const df_progress *progress)
{
    (void)user;
    return progress->step < 3;
}

static void kept_elements_are_exact_and_a_stopped_run_ends_alike(void **state)
{
    (void)state;
    const tensor_file *request = WRITE_MASKED(TINY, "soft", SOFT);
    const dit_case *c = load_dit_case("soft");
    rewrite("soft", "other_mask", EDITS(SET("video_mask", 0.5f)));
    rewrite("soft", "other_source", EDITS(SET("source_audio", 0.5f)));
    for (size_t k = 0; k < DF_COUNT(samplers); k++) {
        const char *words = scratch_printf("--sampler %s", samplers[k]);
        run_ok(DENOISE "%s --request soft -o whole", words);
        const tensor_file *got = tensors_load("whole");
        for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
            const float *x = values_of(got, "*", s), *source = values_of(request, "source_*", s);
            const float *mask = values_of(request, "*_mask", s);
            for (int64_t i = 0; i < c->counts[s]; i++)
                assert_int_equal(x[i] == source[i], mask[cell_of(&c->inputs.target, s, i)] == 0);
        }
        df_options *options =
            options_from(DF_TASK_DENOISE, scratch_printf(STEPS "--overwrite %s", words));
        assert_int_equal(df_denoise(MODEL, "soft", "resumed", options,
                                    &(df_observer){NULL, stop_in_last_step}, NULL, &test_error),
                         DF_CANCELLED);
        df_options_free(options);
        run_refused("changed: request", DENOISE "%s --request other_%s -o resumed", words,
                    k % 2 ? "mask" : "source");
        assert_holds(run_ok(DENOISE "%s --request soft -o resumed", words).err, "after step 2");
        assert_true(same_bytes("resumed", "whole"));
    }
}

/* The definition of a masked step, around the resident transformer. */
static void euler_follows_the_definition(void **state)
{
    (void)state;
    const tensor_file *request = WRITE_MASKED(TINY, "soft", SOFT);
    dit_case *c = load_dit_case("soft");
    const df_latent_shape *shape = &c->inputs.target;
    const float *noise[2] = {c->latents[0], c->latents[1]};
    float *x[2], *input[2];
    df_sigmas sigmas;
    assert_true(df_sigmas_make(3, 12, 3, NULL, &sigmas));
    c->inputs.video_mask = values_of(request, "*_mask", DF_STREAM_VIDEO);
    c->inputs.audio_mask = values_of(request, "*_mask", DF_STREAM_AUDIO);
    df_transformer *transformer = open_transformer(MODEL, "--precision f32");
    df_preparation *preparation = prepare_case(transformer, c);
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        x[s] = memcpy(scratch_new(float, c->counts[s]), noise[s], 4 * (size_t)c->counts[s]);
        c->latents[s] = input[s] = scratch_new(float, c->counts[s]);
    }
    for (int half = 0; half < 2 * sigmas.steps; half++) {
        for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
            const float *source = values_of(request, "source_*", s);
            const float *mask = values_of(request, "*_mask", s);
            const float *sigma = sigmas.values[s] + half / 2, r = sigma[1] / sigma[0];
            for (int64_t i = 0; i < c->counts[s]; i++) {
                const int64_t at = cell_of(shape, s, i);
                const float m = level_at(shape, s, mask, at);
                const float anchor = s ? source[i] : 0.999f * source[i] + 0.001f * noise[s][i];
                const float seen = input[s][i] + m * sigma[0] * c->velocities[s][i];
                if (half % 2 == 0)
                    input[s][i] = anchor + m * (x[s][i] - anchor);
                else
                    x[s][i] = r * x[s][i] + (1 - r) * (source[i] + mask[at] * (seen - source[i]));
            }
        }
        if (half % 2 == 0)
            assert_ok(evaluate_case(preparation, c, sigmas.values[0][half / 2],
                                    sigmas.values[1][half / 2]));
    }
    df_dit_close(transformer);
    run_ok(DENOISE "--request soft -o out");
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        assert_true(relative_error(values_of(tensors_load("out"), "*", s), x[s], c->counts[s]) <=
                    2e-5);
}

static void each_row_has_the_timestep_of_its_level(void **state)
{
    (void)state;
    enum { ROWS = 256 + 1, TEXT = 1 };
    float video[4 * ROWS] = {0}, audio[] = {0, 1, 0.5f, 0.001f}, t[4 + 2 * DF_MASK_LEVELS];
    for (int64_t row = 1; row < ROWS; row++)
        video[4 * row + row % 4] = ((float)row - 0.5f) / 256;
    const df_request request = {.text_tokens = TEXT,
                                .text_tags = {(int32_t[]){DF_TAG_TEXT}, DF_I32, TEXT},
                                .target = {{ROWS, 2, 2}, 2},
                                .masks = {df_mask_of((df_array){video, DF_F32, DF_COUNT(video)}, 2),
                                          df_mask_of((df_array){audio, DF_F32, 4}, 0)}};
    df_packing packing;
    int32_t indices[3][TEXT + 4 + ROWS];
    assert_ok(df_packing_make(&request, &packing, &test_error));
    assert_int_equal(packing.timestep_count, 2 + 256 + 3);
    df_packing_indices(&packing, indices[0], indices[1], indices[2]);
    df_packing_timesteps(&packing, &(df_sigmas){1, .values = {{0.5f}, {0.25f}}}, 0, t);
    const float first[] = {0.5f, 1, 0.75f, 0.875f, 1 - 0.25f / 256};
    for (int row = 0; row < TEXT + 4 + ROWS; row++) {
        const float want = row < 5 ? first[row] : fminf(1 - (float)(row - 5) / 512, 0.999f);
        assert_true(t[indices[1][row]] == want);
        assert_int_equal(indices[2][row] / DF_TAG_COUNT, indices[1][row]);
    }
}

static void levels_are_planned_and_a_budget_changes_nothing(void **state)
{
    (void)state;
    WRITE_MASKED(TINY, "soft", 0.1f, 0.2f, 0.3f, 0.4f, 0.5f, 0.6f);
    run_ok("synth --blocks 12 -o deep");
    const char *deep = "denoise --overwrite --diffusion-model deep --steps 2 --threads 1 ";
    const int64_t least = least_budget(scratch_printf("%s--request soft -o out", deep));
    assert_true(least > least_budget(scratch_printf("%s--request " TINY " -o out", deep)));
    run_ok("%s--request soft -o whole", deep);
    run_ok("%s--request soft -o out --max-memory %ld", deep, least);
    assert_true(same_bytes("out", "whole"));
}

static void ranks_and_a_trace_take_masks(void **state)
{
    (void)state;
    WRITE_MASKED("fixtures/dit/first.request.safetensors", "soft", SOFT);
    run_ok(DENOISE "--request soft -o alone --save-trace trace --trace-step 1");
    run_ok("profile block --trace trace --diffusion-model " MODEL " --skip-stages --iterations 1");
    use_ranks(3);
    run_ok(DENOISE "--request soft -o shared");
    require_close_latents("shared", "alone", 2e-5, "three ranks");
}

static void bad_masks_are_refused(void **state)
{
    (void)state;
    const struct {
        const char *cause;
        edit edits[MAX_EDITS];
    } cases[] = {
        {"video_mask holds 1.5", {SET("video_mask", 1.5f)}},
        {"audio_mask holds -1", {SET("audio_mask", -1)}},
        {"video_mask holds a non-finite", {SET("video_mask", NAN)}},
        {"must be [2, 4, 6]", {PUT("video_mask", DF_F32, 2, 6, 4)}},
        {"source_audio has shape", {PUT("source_audio", DF_F32, 2, 32, 1)}},
        {"source_video [24, 2, 4, 6] is missing", {DROP("source_video")}},
        {"audio_mask [2, 8] is missing", {DROP("audio_mask")}},
    };
    WRITE_MASKED(TINY, "soft", SOFT);
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        rewrite("soft", "bad", cases[i].edits);
        run_refused(cases[i].cause, DENOISE "--request bad -o out");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mask_of_ones_changes_no_byte),
        cmocka_unit_test(kept_elements_are_exact_and_a_stopped_run_ends_alike),
        cmocka_unit_test(euler_follows_the_definition),
        cmocka_unit_test(each_row_has_the_timestep_of_its_level),
        cmocka_unit_test(levels_are_planned_and_a_budget_changes_nothing),
        cmocka_unit_test(bad_masks_are_refused),
        with_ranks(ranks_and_a_trace_take_masks),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
