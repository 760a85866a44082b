/* The audio stages' windows, budgets and checks. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "models/audio/graphs.h"
#include "models/audio/weights.h"
#include "stages/audio/windows.h"
#include "support/audio.h"
#include "support/evaluate.h"
#include "support/program.h"

#define MODEL "fixtures/" AUDIO_MODEL
#define LATENT_VALUES (INT64_C(2) * DF_AUDIO_CHANNELS)
#define LATENT_SAMPLES (INT64_C(2) * DF_SAMPLES_PER_LATENT)

static audio_rig *start(const char *path, int threads)
{
    df_device *device = NULL;
    audio_rig *rig = NULL;
    assert_ok(df_device_open("cpu", threads, &device, &test_error));
    assert_ok(audio_open(path, device, &rig));
    return rig;
}

static void stop(audio_rig *rig)
{
    audio_close(rig);
    df_device_close(rig->setting.device);
}

static float *noise(int64_t count)
{
    float *values = scratch_new(float, count);
    df_random_floats(&(df_random){1}, 0, 0.5f, values, count);
    return values;
}

static float *decode(audio_rig *rig, int64_t length)
{
    float *waveform = scratch_new(float, length *LATENT_SAMPLES);
    assert_ok(
        df_decode_audio(&rig->setting, rig->vae, length, noise(length * LATENT_VALUES), waveform));
    return waveform;
}

static float *encode(audio_rig *rig, int64_t samples)
{
    float *latents = scratch_new(float, df_div_up(samples, DF_SAMPLES_PER_LATENT) * LATENT_VALUES);
    assert_ok(
        df_encode_audio(&rig->setting, rig->vae, (df_sound){samples, noise(2 * samples)}, latents));
    return latents;
}

/* One part on the whole of a channel. `count`, unless NULL, gets the size of the result. */
static float *run_whole(const df_audio_vae *vae, df_audio_part part, int64_t length, float *x,
                        int64_t *count)
{
    const df_audio_layers *layers = &vae->parts[part];
    df_weight *weights = scratch_new(df_weight, layers->count);
    df_audio_weights(layers, scratch_new(float, df_audio_weights(layers, NULL, weights)), weights);
    df_graph g = df_audio_graph(vae, part, weights, length);
    const int64_t size = df_shape_count(&g.nodes[g.outputs[0]].layout.shape);
    float *y = scratch_new(float, size);
    evaluate((evaluation){.threads = 1}, &g, BUFFERS(x), BUFFERS(y));
    if (count)
        *count = size;
    return y;
}

static void windows_cover_every_length_once(void **state)
{
    (void)state;
    for (int64_t reach = 1; reach < 40; reach += 7)
        for (int64_t length = 1; length < 700; length++) {
            const df_windows w = df_windows_over(length, reach, 96);
            int64_t covered = 0;
            assert_true(w.size <= df_max(96, 4 * reach));
            for (int64_t i = 0; i < w.count; i++) {
                const df_excerpt e = df_windows_at(&w, i);
                const int64_t end = e.start + w.size;
                assert_true(e.first == covered && e.end > e.first && e.start >= 0 && end <= length);
                assert_true(e.start == 0 || e.first - e.start >= reach);
                assert_true(end == length || end - e.end >= reach);
                covered = e.end;
            }
            assert_int_equal(covered, length);
        }
}

/* A far tap's share is below the rounding error, but a NaN shows all that it touches. */
static void the_reach_is_as_far_as_a_value_travels(void **state)
{
    (void)state;
    audio_rig *rig = start(MODEL, 1);
    const int64_t widths[] = {DF_AUDIO_CHANNELS, 5 * rig->vae->size.decoder[1],
                              DF_SAMPLES_PER_LATENT};
    for (df_audio_part part = 0; part < DF_AUDIO_HEAD; part++) {
        const int64_t reach = df_audio_reach(rig->vae, part), length = 2 * reach + 3;
        float *x = noise(length * widths[part]);
        x[(reach + 1) * widths[part]] = x[(reach + 2) * widths[part] - 1] = NAN;
        int64_t count = 0, furthest = 0;
        const float *y = run_whole(rig->vae, part, length, x, &count);
        for (int64_t i = 0; i < count; i++)
            if (isnan(y[i]))
                furthest = df_max(furthest, labs(i / (count / length) - reach - 1));
        assert_in_range(furthest, reach - 1, reach);
    }
    stop(rig);
}

static void decoding_in_windows_changes_no_bit(void **state)
{
    (void)state;
    /* The shortest that need two windows of the later stages, and of the first. */
    static const int64_t lengths[] = {2, 97, 241};
    audio_rig *rig = start(MODEL, 2);
    for (size_t k = 0; k < DF_COUNT(lengths); k++) {
        const int64_t length = lengths[k], values = length * DF_AUDIO_CHANNELS;
        const float *got = decode(rig, length) + length * DF_SAMPLES_PER_LATENT;
        const float *right = noise(2 * values) + values;
        float *x = scratch_new(float, values);
        for (int64_t i = 0, c = 0; i < values; i++, c = i % DF_AUDIO_CHANNELS)
            x[i] = right[c * length + i / DF_AUDIO_CHANNELS] * rig->vae->deviation[c] +
                   rig->vae->mean[c];
        x = run_whole(rig->vae, DF_AUDIO_COARSE, length, x, NULL);
        x = run_whole(rig->vae, DF_AUDIO_FINE, length, x, NULL);
        assert_memory_equal(got, x, 4 * length * DF_SAMPLES_PER_LATENT);
        assert_true(fabs(rig->fraction - 1) < 1e-9);
    }
    stop(rig);
}

static void encoding_in_windows_changes_no_bit(void **state)
{
    (void)state;
    const int64_t length = 161, samples = length * DF_SAMPLES_PER_LATENT - 799;
    audio_rig *rig = start(MODEL, 2);
    const float *got = encode(rig, samples) + length * DF_AUDIO_CHANNELS;
    float *x = scratch_new(float, length *DF_SAMPLES_PER_LATENT);
    memcpy(x, noise(2 * samples) + samples, (size_t)samples * sizeof *x);
    x = run_whole(rig->vae, DF_AUDIO_TRUNK, length, x, NULL);
    x = run_whole(rig->vae, DF_AUDIO_HEAD, length, x, NULL);
    for (int64_t i = 0, c = 0; i < length * DF_AUDIO_CHANNELS; i++, c = i % DF_AUDIO_CHANNELS)
        assert_true(got[c * length + i / DF_AUDIO_CHANNELS] ==
                    (x[i] - rig->vae->mean[c]) / rig->vae->deviation[c]);
    assert_true(fabs(rig->fraction - 1) < 1e-9);
    stop(rig);
}

static void threads_budgets_and_precision_change_no_bit(void **state)
{
    (void)state;
    enum { LENGTH = 6, SAMPLES = 4500 };
    audio_rig *one = start(MODEL, 1), *two = start(MODEL, 2);
    const float *waveform = decode(one, LENGTH), *latents = encode(one, SAMPLES);
    two->setting.engine.compile.precision = DF_PRECISION_BF16;
    for (int64_t rows = 0; rows < 100; rows += 49) {
        two->setting.engine.fixed_chunks[DF_CHUNK_ROWS] = rows;
        two->cost = (df_cost){0};
        assert_memory_equal(decode(two, LENGTH), waveform, sizeof(float) * LENGTH * LATENT_SAMPLES);
        assert_memory_equal(encode(two, SAMPLES), latents, sizeof(float) * LENGTH * LATENT_VALUES);
        if (rows > 0)
            assert_in_range(two->cost.host_bytes, 1, two->setting.engine.budget);
        two->setting.engine.budget = two->cost.host_bytes;
    }
    two->setting.engine.budget = DF_MIB;
    two->setting.plan_only = true;
    assert_refused(df_decode_audio(&two->setting, two->vae, LENGTH, NULL, NULL), "the minimum");
    assert_refused(df_encode_audio(&two->setting, two->vae, (df_sound){SAMPLES}, NULL),
                   "the minimum");
    stop(one);
    stop(two);
}

/* Only the header is written; the rest of the file is a hole. */
static void write_hollow_h3(const char *path)
{
    df_writer writer = {0};
    df_audio_vae_synthesise(&writer, DF_PRESET_H3, 0);
    char *header = json_dumps(writer.header, JSON_COMPACT);
    const int64_t size = (int64_t)strlen(header);
    char *bytes = scratch_new(char, size + 9);
    memcpy(bytes, &size, 8);
    memcpy(bytes + 8, header, (size_t)size + 1);
    write_file(path, bytes, size + 8);
    assert_int_equal(truncate(path, size + 8 + writer.data_bytes), 0);
    free(header);
    df_writer_free(&writer);
}

static void memory_does_not_follow_the_length(void **state)
{
    (void)state;
    write_hollow_h3("h3");
    audio_rig *rig = start("h3", 2);
    assert_in_range(df_checkpoint_file_bytes(&rig->checkpoint), 605000000, 605300000);
    rig->setting.plan_only = true;
    int64_t least = 0;
    for (int64_t frames = 56; frames <= 362; frames += 17) {
        rig->cost = (df_cost){0};
        assert_ok(df_decode_audio(&rig->setting, rig->vae, df_audio_latents(frames), NULL, NULL));
        least = least ? least : rig->cost.host_bytes;
        assert_in_range(rig->cost.host_bytes, 1, least + least / 10);
        assert_true(rig->cost.operations > 2.4e9 * (double)df_audio_latents(frames));
    }
    assert_ok(
        df_encode_audio(&rig->setting, rig->vae, (df_sound){15 * (int64_t)DF_SAMPLE_RATE}, NULL));
    assert_in_range(rig->cost.host_bytes, 1, 160 * DF_MIB);
    assert_int_equal(rig->reports, 0);
    stop(rig);
}

static void a_synthetic_model_gives_noise_within_full_scale(void **state)
{
    (void)state;
    enum { LENGTH = 4 };
    for (uint64_t seed = 0; seed < 3; seed++) {
        df_writer writer = {0};
        df_audio_vae_synthesise(&writer, DF_PRESET_TINY, seed);
        assert_ok(df_writer_save_as(&writer, "tiny", NULL, &test_error));
        df_writer_free(&writer);
        audio_rig *rig = start("tiny", 1);
        const float *waveform = decode(rig, LENGTH);
        double steps = 0;
        for (int64_t i = 1; i < LENGTH * LATENT_SAMPLES; i++)
            steps += fabsf(waveform[i] - waveform[i - 1]) / (LENGTH * LATENT_SAMPLES);
        require(steps > 0.01, "samples differ by only %g", steps);
        assert_true(encode(rig, 900)[0] != 0);
        assert_string_equal(rig->warnings.text, "");
        assert_string_equal(rig->notes.text, "");
        stop(rig);
    }
}

static audio_rig *start_edited(const edit edits[MAX_EDITS])
{
    audio_write_comfy(MODEL, "comfy");
    rewrite("comfy", "edited", edits);
    return start("edited", 1);
}

static void what_is_not_finite_is_an_error(void **state)
{
    (void)state;
    float *x = noise(LATENT_SAMPLES), *y = noise(LATENT_SAMPLES);
    /* The first makes infinities, which a clamp would hide. */
    audio_rig *rig = start_edited(EDITS(PUT("decoder.conv_post.weight", DF_F32, 1, 2, 1),
                                        SET("decoder.conv_post.weight", INFINITY),
                                        SET("encoder.block.0.bias", NAN)));
    const df_stage_context *s = &rig->setting;
    assert_int_equal(df_decode_audio(s, rig->vae, 1, x, y), DF_FAILED);
    assert_holds(test_error.message, "the decoded audio is not finite");
    assert_int_equal(df_encode_audio(s, rig->vae, (df_sound){10, x}, y), DF_FAILED);
    assert_holds(test_error.message, "the encoded audio is not finite");
    x[LATENT_VALUES - 1] = INFINITY;
    assert_refused(df_decode_audio(s, rig->vae, 1, x, y), "audio latent 0 is not finite");
    assert_refused(df_encode_audio(s, rig->vae, (df_sound){32, x}, y), "the sound is not finite");
    assert_refused(df_decode_audio(s, rig->vae, 0, x, y), "no audio latents");
    assert_refused(df_encode_audio(s, rig->vae, (df_sound){0, x}, y), "no samples");
    stop(rig);
}

static void silence_and_clamping_are_noted(void **state)
{
    (void)state;
    audio_rig *rig = start_edited(EDITS(PUT("decoder.conv_post.weight", DF_F32, 1, 2, 7)));
    decode(rig, 1);
    assert_string_equal(rig->warnings.text, "the decoded audio is silent");
    stop(rig);

    rig = start_edited(EDITS(SET("decoder.conv_post.weight", 9)));
    const float *waveform = decode(rig, 1);
    int clamped = 0;
    for (int64_t i = 0; i < LATENT_SAMPLES; i++) {
        assert_true(fabsf(waveform[i]) <= 1);
        clamped += fabsf(waveform[i]) == 1;
    }
    assert_true(df_starts_with(rig->warnings.text, scratch_printf("%d of 1600 ", clamped)));
    stop(rig);
}

static void the_observer_can_cancel(void **state)
{
    (void)state;
    float *x = noise(LATENT_SAMPLES), *y = noise(LATENT_SAMPLES);
    audio_rig *rig = start(MODEL, 1);
    rig->cancel_at = 100;
    assert_int_equal(df_decode_audio(&rig->setting, rig->vae, 1, x, y), DF_CANCELLED);
    rig->cancel_at = 110;
    assert_int_equal(df_encode_audio(&rig->setting, rig->vae, (df_sound){9, x}, y), DF_CANCELLED);
    assert_int_equal(rig->reports, 110);
    stop(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(windows_cover_every_length_once),
        cmocka_unit_test(the_reach_is_as_far_as_a_value_travels),
        cmocka_unit_test(decoding_in_windows_changes_no_bit),
        cmocka_unit_test(encoding_in_windows_changes_no_bit),
        cmocka_unit_test(threads_budgets_and_precision_change_no_bit),
        cmocka_unit_test(memory_does_not_follow_the_length),
        cmocka_unit_test(a_synthetic_model_gives_noise_within_full_scale),
        cmocka_unit_test(what_is_not_finite_is_an_error),
        cmocka_unit_test(silence_and_clamping_are_noted),
        cmocka_unit_test(the_observer_can_cancel),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
