/* The video VAE's stages: formats, budgets, progress and failures. */
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/host.h"
#include "stages/video/tile_decoder.h"
#include "support/program.h"
#include "support/video.h"
#include "support/weights.h"

static df_device *cpus[2]; /* with one thread, and with two */
static vae_file *small;

static int open_all(void **state)
{
    /* So that a stage's buffers are new pages, and leave the process when they are freed. */
    mallopt(M_MMAP_THRESHOLD, 64 * DF_KIB);
    scratch_enter(state);
    vae_save_as_comfy("fixtures/" VIDEO_VAE, "small");
    small = vae_open("small");
    for (int i = 0; i < 2; i++)
        assert_ok(df_device_open("cpu", i + 1, &cpus[i], &test_error));
    return 0;
}

static int close_all(void **state)
{
    vae_close(small);
    df_device_close(cpus[0]);
    df_device_close(cpus[1]);
    return scratch_leave(state);
}

/* A sink and an observer. */
typedef struct watcher {
    int64_t frames, most_frames, peak_bytes;
    double fraction, stop_at, fraction_at_first_frame;
    df_text note;
} watcher;

static df_status watch_frame(void *user, const uint8_t *rgb, df_error *err)
{
    (void)rgb;
    watcher *w = user;
    if (w->frames++ == 0)
        w->fraction_at_first_frame = w->fraction;
    w->peak_bytes = df_max(w->peak_bytes, df_host_resident_memory());
    return w->frames == w->most_frames ? df_failed(err, "the disk is full") : DF_OK;
}

static bool watch_progress(void *user, const df_progress *progress)
{
    watcher *w = user;
    assert_true(progress->fraction >= w->fraction - 1e-3 && progress->fraction <= 1);
    w->fraction = progress->fraction;
    return w->stop_at == 0 || w->fraction < w->stop_at;
}

static void watch_note(void *user, df_note_level level, const char *text)
{
    if (level == DF_NOTE_WARNING)
        ((watcher *)user)->note = df_format("%s", text);
}

static df_status decode_watched(const vae_file *file, const tensor *latents, watcher *w)
{
    const int64_t *dims = latents->shape.dims;
    df_stage_context setting = video_setting(cpus[1]);
    setting.observer = &(df_observer){w, watch_progress, watch_note};
    return df_decode_video(&setting, file->vae, (df_latent_size){dims[1], dims[2], dims[3]},
                           latents->data, (df_frame_sinks){watch_frame, w});
}

/* These touch no input or output. A `budget` of 0 is what is free. */
static df_status plan_decoding(df_latent_size size, int64_t budget, df_cost *cost)
{
    df_stage_context setting = video_setting(cpus[1]);
    setting.plan_only = true;
    setting.engine.budget = budget;
    setting.cost = cost;
    return df_decode_video(&setting, small->vae, size, NULL, (df_frame_sinks){0});
}

static df_status plan_encoding(const vae_file *file, df_pictures pictures, int64_t budget)
{
    df_stage_context setting = video_setting(cpus[1]);
    setting.plan_only = true;
    setting.engine.budget = budget;
    pictures.rgb = NULL;
    return df_encode_pictures(&setting, file->vae, pictures, NULL);
}

static int64_t named_minimum(df_status status)
{
    static const char lead[] = "the minimum for this job is ";
    assert_refused(status, lead);
    return strtoll(strstr(test_error.message, lead) + strlen(lead), NULL, 10) * DF_MIB;
}

static void memory_does_not_grow_with_the_frames(void **state)
{
    (void)state;
    const int64_t lengths[] = {df_latent_frames(56), df_latent_frames(362)};
    int64_t used[2];
    df_cost costs[2] = {0}, full[2] = {0};
    for (int i = 0; i < 2; i++) {
        const df_latent_size size = {lengths[i], 2, 18};
        const tensor *latents = random_latents(size);
        watcher w = {0};
        assert_ok(plan_decoding(size, 0, &costs[i]));
        assert_ok(plan_decoding((df_latent_size){lengths[i], 48, 84}, 0, &full[i]));
        const int64_t before = df_host_resident_memory();
        assert_ok(decode_watched(small, latents, &w));
        used[i] = w.peak_bytes - before;
        assert_int_equal(w.frames, i ? 362 : 56);
        assert_true(w.fraction > 0.999 && w.fraction_at_first_frame < (i ? 0.1 : 0.6));
        assert_string_equal(w.note.text, "");
    }
    assert_in_range(full[1].host_bytes, 1, full[0].host_bytes * 101 / 100);
    assert_true(fabs(full[1].operations / full[0].operations - 7) < 1e-9);
    if (SANITIZED)
        return;
    assert_in_range(used[0], costs[0].host_bytes / 2, costs[0].host_bytes);
    assert_in_range(used[1], 1, df_min(used[0] * 11 / 10, costs[1].host_bytes));
}

/* From the least budget on one thread to no limit on two. `fixed` chunks make sure of several. */
static df_stage_context varied(int way, int64_t least)
{
    df_stage_context setting = video_setting(cpus[way > 0]);
    setting.engine.budget = way < 2 ? least + way * DF_MIB : 0;
    setting.engine.fixed_chunks[DF_CHUNK_MLP] = setting.engine.fixed_chunks[DF_CHUNK_QUERIES] =
        way == 0 ? 50 : 0;
    return setting;
}

static void threads_and_budgets_change_no_byte(void **state)
{
    (void)state;
    const df_latent_size size = {12, 4, 18};
    const df_pictures pictures = random_pictures(5, 32, 288);
    const int64_t least[] = {named_minimum(plan_decoding(size, 1, &(df_cost){0})),
                             named_minimum(plan_encoding(small, pictures, 1))};
    const tensor *latents = random_latents(size), *frames[3], *moments[3];
    named_minimum(plan_decoding(size, least[0] - 2 * DF_MIB, &(df_cost){0}));
    for (int way = 0; way < 3; way++) {
        /* Generated kernels count against the budget once they are loaded. */
        const df_stage_context setting = varied(way, least[0] + DF_MIB / 2);
        frames[way] = decode_latents(setting, small, latents, false);
        assert_in_range(setting.cost->host_bytes, 1, way < 2 ? setting.engine.budget : INT64_MAX);
        moments[way] = encode_moments(varied(way, least[1] + DF_MIB / 2), small, pictures);
        require_same_tensor(frames[way], frames[0]);
        require_same_tensor(moments[way], moments[0]);
    }
}

static void quantised_files_give_the_results_of_their_decoded_weights(void **state)
{
    (void)state;
    const tensor *latents = random_latents((df_latent_size){7, 2, 2});
    for (int i = DF_FORMAT_INT8; i < DF_FORMAT_COUNT; i++) {
        df_stage_context setting = video_setting(cpus[1]);
        vae_synthesise("quantised", df_video_vae_preset(DF_PRESET_TINY), df_weight_formats[i]);
        vae_file *quantised = vae_open("quantised");
        assert_true(write_decoded("quantised", "decoded", "*") >= 8);
        vae_file *decoded = vae_open("decoded");
        const tensor *want = decode_latents(setting, decoded, latents, true);
        const double error = tensor_error(decode_latents(setting, quantised, latents, true), want);
        require(error <= 2e-6, "%s: %g", df_weight_formats[i]->name, error);
        if (df_weight_formats[i] == &df_format_int8) {
            setting.engine.compile.precision = DF_PRECISION_NATIVE;
            const double moved =
                tensor_error(decode_latents(setting, quantised, latents, true), want);
            print_message("int8: %g, and %g with quantised activations\n", error, moved);
            assert_true(moved > 1e-4 && moved <= 0.015);
        }
        vae_close(quantised);
        vae_close(decoded);
    }
}

/* The fixture has one head, for which the two orders of QKV are the same. */
static void both_orders_of_several_heads_agree(void **state)
{
    (void)state;
    const tensor *latents = random_latents((df_latent_size){7, 2, 2});
    vae_synthesise("interleaved", df_video_vae_preset(DF_PRESET_TINY), &df_format_bf16);
    vae_save_as_diffusers("interleaved", "separate");
    vae_file *a = vae_open("interleaved"), *b = vae_open("separate");
    require_same_tensor(decode_latents(video_setting(cpus[1]), a, latents, true),
                        decode_latents(video_setting(cpus[1]), b, latents, true));
    vae_close(a);
    vae_close(b);
}

static void sizes_that_the_model_lacks_are_refused(void **state)
{
    (void)state;
    static const df_latent_size empty[] = {{0, 2, 2}, {7, 0, 2}, {7, -2, -2}, {7, INT64_MAX, 2}};
    static const df_pictures pictures[] = {{0, 32, 32},   {2, 32, 32},       {17, 32, 32},
                                           {1, 48, 32},   {1, 32, 16},       {1, 0, 32},
                                           {1, -32, -32}, {5, INT64_MIN, 32}};
    df_cost cost = {0};
    for (int64_t frames = 3; frames < 12; frames += frames == 6 ? 2 : 1)
        assert_refused(plan_decoding((df_latent_size){frames, 2, 2}, 0, &cost), "takes 5n + 2");
    for (size_t i = 0; i < DF_COUNT(empty); i++)
        assert_refused(plan_decoding(empty[i], 0, &cost),
                       "cannot decode video latents of the size");
    for (size_t i = 0; i < DF_COUNT(pictures); i++)
        assert_refused(plan_encoding(small, pictures[i], 0), "one image or 17n + 5 frames");
}

static vae_file *edited(const edit edits[MAX_EDITS])
{
    rewrite("small", "edited", edits);
    return vae_open("edited");
}

static void only_encoding_needs_the_encoder(void **state)
{
    (void)state;
    const struct {
        edit edit;
        const char *fragment;
    } cases[] = {
        {DROP("encoder.*"), "edited: the tensor encoder.down.0.block.0.conv1.bias is missing"},
        {DROP("*.nin_shortcut.*"), "encoder.down.3.block.0.nin_shortcut.weight is missing"},
        {PUT("encoder.down.1.block.0.conv1.bias", DF_F16, 6), "needs a multiple of 4"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        vae_file *file = edited(EDITS(cases[i].edit));
        assert_ok(decode_watched(file, random_latents((df_latent_size){2, 2, 2}), &(watcher){0}));
        assert_refused(plan_encoding(file, (df_pictures){1, 32, 32}, 0), cases[i].fragment);
        vae_close(file);
    }
}

static void non_finite_values_stop_a_stage(void **state)
{
    (void)state;
    tensor *latents = random_latents((df_latent_size){7, 2, 2});
    const df_stage_context setting = video_setting(cpus[1]);
    for (int i = 0; i < 2; i++) {
        const float value = i ? INFINITY : NAN;
        watcher w = {0};
        /* Each spoils one value of a patch, or one log-variance, which is then clamped. */
        vae_file *file =
            edited(EDITS(SET("decoder.proj_out.bias", value), SET("quant_conv.bias", value)));
        assert_int_equal(decode_watched(file, latents, &w), DF_FAILED);
        assert_holds(test_error.message, "non-finite values (NaN or infinity) in frames 1 to 22");
        assert_int_equal(w.frames, 0);
        assert_int_equal(df_encode_pictures(&setting, file->vae, random_pictures(1, 32, 32),
                                            scratch_new(float, 96)),
                         DF_FAILED);
        assert_holds(test_error.message, "the video encoder gave non-finite values");
        vae_close(file);
    }
    tensor_set(latents, latents->count - 1, NAN);
    assert_refused(decode_watched(small, latents, &(watcher){0}), "latents hold non-finite");
}

static void flat_frames_get_a_warning(void **state)
{
    (void)state;
    watcher w = {0};
    vae_file *file = edited(EDITS(PUT("decoder.proj_out.weight", DF_F16, 3072, 64),
                                  PUT("decoder.proj_out.bias", DF_F16, 3072)));
    assert_ok(decode_watched(file, random_latents((df_latent_size){7, 2, 2}), &w));
    assert_holds(w.note.text, "22 of the 22 frames are one flat colour");
    vae_close(file);
}

static void the_observer_and_the_sink_can_stop_a_stage(void **state)
{
    (void)state;
    const tensor *latents = random_latents((df_latent_size){17, 2, 2});
    watcher w = {.stop_at = 0.5};
    assert_int_equal(decode_watched(small, latents, &w), DF_CANCELLED);
    assert_true(w.fraction < 0.7);
    w = (watcher){.most_frames = 3};
    assert_int_equal(decode_watched(small, latents, &w), DF_FAILED);
    assert_string_equal(test_error.message, "the disk is full");
    assert_int_equal(w.frames, 3);

    const df_pictures pictures = random_pictures(39, 32, 32);
    float *out = random_latents(df_encoded_size(pictures))->data;
    df_stage_context setting = video_setting(cpus[1]);
    setting.observer = &(df_observer){&w, watch_progress};
    w = (watcher){.stop_at = 0.5};
    assert_int_equal(df_encode_pictures(&setting, small->vae, pictures, out), DF_CANCELLED);
    w = (watcher){0};
    assert_ok(df_encode_pictures(&setting, small->vae, pictures, out));
    assert_true(w.fraction > 0.999);
}

/* A background sink that takes no frame until the foreground has had `lag` more, or all. */
typedef struct laggard {
    const tensor *want;
    pthread_t caller;
    int64_t lag, fail_at;
    atomic_int_fast64_t given, written, wrong;
} laggard;

static bool is_frame(const laggard *l, int64_t index, const uint8_t *rgb)
{
    const int64_t bytes = l->want->count / l->want->shape.dims[0];
    return memcmp(rgb, (const uint8_t *)l->want->data + index * bytes, (size_t)bytes) == 0;
}

static df_status take_in_foreground(void *user, const uint8_t *rgb, df_error *err)
{
    (void)err;
    laggard *l = user;
    assert_true(pthread_equal(pthread_self(), l->caller) && is_frame(l, l->given++, rgb));
    return DF_OK;
}

static df_status take_in_background(void *user, const uint8_t *rgb, df_error *err)
{
    laggard *l = user;
    while (l->given < df_min(l->written + l->lag, l->want->shape.dims[0]))
        df_host_sleep(1e-3);
    if (l->lag > 0 && l->written == 0)
        df_host_sleep(0.1); /* in which a decoder that did not wait would overwrite the frame */
    l->wrong += pthread_equal(pthread_self(), l->caller) || !is_frame(l, l->written, rgb);
    return ++l->written == l->fail_at ? df_failed(err, "the encoder has died") : DF_OK;
}

static void a_background_sink_may_lag_or_fail(void **state)
{
    (void)state;
    const df_latent_size size = {27, 2, 2};
    const tensor *latents = random_latents(size);
    const df_stage_context setting = video_setting(cpus[1]);
    const tensor *want = decode_latents(setting, small, latents, false);
    /* The first fails only in the last frame, when all the decoding is over. */
    laggard cases[] = {{want, .fail_at = 90}, {want, .fail_at = 3}, {want, .lag = DF_CLIP_FRAMES}};
    for (laggard *l = cases; l < cases + DF_COUNT(cases); l++) {
        l->caller = pthread_self();
        check_status(df_decode_video(&setting, small->vae, size, latents->data,
                                     (df_frame_sinks){take_in_foreground, l, take_in_background}),
                     l->fail_at ? DF_FAILED : DF_OK, l->fail_at ? "the encoder has died" : NULL,
                     __FILE__, __LINE__);
        assert_int_equal(l->written, l->fail_at ? l->fail_at : 90);
        assert_int_equal(l->wrong, 0);
        assert_true(l->fail_at == 3 ? l->given < 90 : l->given == 90);
    }
}

enum { TILES = 3 };

/* The results of tiles that lie side by side in the latents. */
static const tensor *decode_in_batches(const vae_file *file, int64_t batch)
{
    const df_latent_size tile = {7, 2, 3}, size = {7, 2, TILES * tile.width};
    const df_tile_shape shape = df_decoder_result(&(df_decoder_problem){file->vae, tile});
    const df_shape each = df_tile_result(&shape);
    const int64_t values = df_shape_count(&each);
    const df_stage_context setting = video_setting(cpus[1]);
    df_stage stage;
    df_tile_decoder decoder;
    df_device_array results;
    df_tile_job jobs[TILES];
    df_stage_open(&setting, "decoding", &stage);
    assert_ok(
        df_tile_decoder_add(&stage, (df_decoder_problem){file->vae, tile, batch}, TILES, &decoder));
    df_stage_reserve(&stage, DF_F32, TILES * values, &results);
    assert_ok(df_stage_start(&stage));
    assert_ok(df_tile_decoder_start(&decoder));
    for (int64_t i = 0; i < TILES; i++)
        jobs[i] =
            (df_tile_job){{0, 0, i * tile.width}, df_device_slice(results, i * values, values)};
    for (int64_t i = 0; i < TILES; i += batch)
        assert_ok(df_tile_decoder_run(&decoder, random_latents(size)->data, size, jobs + i,
                                      df_min(batch, TILES - i)));
    const tensor *got = tensors_put(tensors_new(), "results", DF_F32, DF_SHAPE(TILES, values));
    assert_ok(df_stage_download(&stage, got->data, results));
    df_stage_close(&stage);
    return got;
}

/* Only a GPU takes batches, but a CPU's rows do not depend on their neighbours, so here any leak
 * between tiles shows. */
static void tiles_of_a_batch_stay_apart(void **state)
{
    (void)state;
    vae_synthesise("interleaved", df_video_vae_preset(DF_PRESET_TINY), &df_format_bf16);
    vae_save_as_diffusers("interleaved", "planar");
    for (int i = 0; i < 2; i++) {
        vae_file *file = vae_open(i ? "planar" : "interleaved");
        const tensor *want = decode_in_batches(file, 1);
        require_same_tensor(decode_in_batches(file, 2), want);
        require_same_tensor(decode_in_batches(file, 4), want);
        vae_close(file);
    }
}

/* Each clip is encoded alone, so it gives the same wherever it lies in the film. */
static void later_clips_land_in_their_place(void **state)
{
    (void)state;
    const df_pictures whole = random_pictures(39, 32, 32);
    const df_pictures end = {22, 32, 32, whole.rgb + INT64_C(17) * 32 * 32 * 3};
    const float *all = encode_moments(video_setting(cpus[1]), small, whole)->data;
    const float *last = encode_moments(video_setting(cpus[1]), small, end)->data;
    for (int64_t c = 0; c < DF_VAE_MOMENTS; c++)
        assert_memory_equal(all + (12 * c + 5) * 4, last + 7 * c * 4, sizeof(float[7][4]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_does_not_grow_with_the_frames),
        cmocka_unit_test(threads_and_budgets_change_no_byte),
        cmocka_unit_test(quantised_files_give_the_results_of_their_decoded_weights),
        cmocka_unit_test(both_orders_of_several_heads_agree),
        cmocka_unit_test(sizes_that_the_model_lacks_are_refused),
        cmocka_unit_test(only_encoding_needs_the_encoder),
        cmocka_unit_test(non_finite_values_stop_a_stage),
        cmocka_unit_test(flat_frames_get_a_warning),
        cmocka_unit_test(the_observer_and_the_sink_can_stop_a_stage),
        cmocka_unit_test(a_background_sink_may_lag_or_fail),
        cmocka_unit_test(tiles_of_a_batch_stay_apart),
        cmocka_unit_test(later_clips_land_in_their_place),
    };
    return cmocka_run_group_tests(tests, open_all, close_all);
}
