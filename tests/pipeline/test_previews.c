/* Previews during a run, and the estimate of a run that has stopped. */
#include <string.h>
#include <unistd.h>

#include "pipeline/origin.h"
#include "support/resident.h"
#include "support/small_models.h"
#include "support/taeh3.h"

#define TAEH3 "models/vae_approx/taeh3.safetensors"
#define SIZE "-W 32 -H 32 --frames 5 --steps 2 "
#define CLIP "generate -d models -p fox " SIZE
#define STATE "stopped.safetensors.state.safetensors"

static int enter(void **state)
{
    scratch_enter(state);
    run_ok("synth --part all -o models");
    make_folder("models/vae_approx");
    taeh3_synthesise(TAEH3);
    run_ok(CLIP "-o plain.safetensors");
    return 0;
}

static void a_preview_leaves_the_clip_as_it_was(void **state)
{
    (void)state;
    const json_t *report = run_report(CLIP "--preview p.gif -o a.safetensors");
    assert_true(same_bytes("a.safetensors", "plain.safetensors"));
    assert_string_equal(report_text(report, "files/preview_vae"), TAEH3);
    assert_int_equal(report_integer(report, "preview/written"), 2);
    assert_int_equal(report_integer(report, "preview/width"), 32);
    const json_t *label = run_report("inspect p.gif");
    assert_string_equal(report_dump(label, "origin/preview"), "{'step': 2, 'steps': 2}");
    assert_int_equal(report_integer(label, "origin/frames"), 5);

    const json_t *plain = run_report(CLIP "--dry-run");
    const json_t *planned = run_report(CLIP "--dry-run --preview q.safetensors");
    assert_true(report_integer(planned, "plan/stages/1/host_bytes") >
                report_integer(plain, "plan/stages/1/host_bytes"));
    assert_int_equal(access("q.safetensors", F_OK), -1);
}

static void what_could_not_be_previewed_is_refused_first(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"--preview p.wav", "holds pictures"},
        {"--preview p.png", "put %04d in the name"},
        {"--preview plain.safetensors", "is no preview"},
        {"--preview " TAEH3 " --overwrite", "never replaced"},
        {"--preview-vae none", "without --preview"},
        {"--preview p.safetensors --preview-vae " SMALL_VIDEO, "is a video VAE, not taeh3"},
        {"--preview p.safetensors --preview-vae taew", "taeh3's would be [16, 24, 3, 3]"},
        {"--vae " TAEH3, "a tiny decoder for previews"},
    };
    rewrite(TAEH3, "taew", EDITS(PUT("decoder.1.weight", DF_F16, 16, 16, 3, 3)));
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        run_refused(cases[i][1], CLIP "%s -o b.safetensors", cases[i][0]);
}

typedef struct viewer {
    int calls, stop_at;
    uint8_t first[5 * 2 * 2 * 3];
} viewer;

static bool view(void *user, const df_preview *preview)
{
    viewer *v = user;
    const df_pictures *p = &preview->pictures;
    assert_int_equal(preview->step, ++v->calls);
    assert_int_equal(p->count * p->height * p->width * 3, sizeof v->first);
    if (preview->step == 1)
        memcpy(v->first, p->rgb, sizeof v->first);
    return preview->step != v->stop_at;
}

static df_status generate(const char *words, const char *path, viewer *v,
                          const df_observer *observer)
{
    df_pipeline *pipeline = open_pipeline("models", "--preview-vae none " SIZE);
    df_options *options = options_from(DF_TASK_CLIP, words);
    const df_clip_settings clip = {sizeof clip, "fox", .options = options,
                                   .preview = {v ? view : NULL, v}};
    const df_status status =
        df_pipeline_generate(pipeline, &clip, &(df_sink){path}, observer, NULL, &test_error);
    df_options_free(options);
    df_pipeline_close(pipeline);
    return status;
}

static bool take_the_folder_away(void *user, const df_progress *progress)
{
    (void)user;
    if (progress->step == 1)
        (void)rename("gone", "away");
    return true;
}

static void a_preview_that_cannot_be_written_only_warns(void **state)
{
    (void)state;
    df_observer observer = *listen_for_notes();
    observer.progress = take_the_folder_away;
    make_folder("gone");
    assert_ok(generate("--preview gone/p.safetensors", "c.safetensors", NULL, &observer));
    assert_holds(notes, "warning: the preview of step 1 was not written");
    assert_lacks(notes, "step 2 was not");
    assert_true(same_bytes("c.safetensors", "plain.safetensors"));
}

/* One Euler step all the way to 0 is the first step's estimate, whatever the schedule. */
static void a_stopped_run_shows_the_estimate_that_its_preview_did(void **state)
{
    (void)state;
    viewer v = {.stop_at = 1};
    assert_int_equal(generate("--preview p.safetensors", "stopped.safetensors", &v, NULL),
                     DF_CANCELLED);
    assert_memory_equal(tensors_get(tensors_load("p.safetensors"), "frames")->data, v.first,
                        sizeof v.first);
    run_ok(CLIP "--steps 1 --preview-vae none --preview one%%d.png -o one.safetensors");
    assert_memory_equal(ffmpeg("-i one%%d.png -f rawvideo -").data, v.first, sizeof v.first);

    assert_holds(run_ok("decode -d models --latents " STATE " -o guess.safetensors").err,
                 "only its estimate after step 1 of 2");
    assert_true(file_error("guess.safetensors", "one.safetensors", "waveform") == 0);
    const tensor *frames = tensors_get(tensors_load("guess.safetensors"), "frames");
    assert_memory_equal(frames->data, tensors_get(tensors_load("one.safetensors"), "frames")->data,
                        (size_t)frames->count);
    run_refused("that these settings and files do not make", CLIP "-o guess.safetensors");
}

/* As a kill among the renames leaves them. */
static void pngs_of_two_previews_are_replaced_but_not_a_clip_s(void **state)
{
    (void)state;
    run_ok(CLIP "--preview two%%d.png -o e.safetensors");
    copy_file("two1.png", "one1.png");
    run_ok(CLIP "--preview one%%d.png --dry-run");
    run_ok(CLIP "-o frame%%d.png");
    copy_file("frame4.png", "one4.png");
    run_refused("is no preview", CLIP "--preview one%%d.png --dry-run");
}

static void a_state_without_its_estimate_can_only_be_finished(void **state)
{
    (void)state;
    rewrite(STATE, "damaged", EDITS(SET("video_estimate", 1)));
    run_refused("its estimate is damaged", "decode -d models --latents damaged -o d.safetensors");
    rewrite(STATE, STATE, EDITS(DROP("*_estimate"), METADATA("estimate_sha256", NULL)));
    run_refused("kept no estimate", "decode -d models --latents " STATE " -o d.safetensors");
    assert_holds(run_ok(CLIP "--preview p.safetensors -o stopped.safetensors").err,
                 "resuming after step 1");
    assert_true(same_bytes("stopped.safetensors", "plain.safetensors"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_preview_leaves_the_clip_as_it_was),
        cmocka_unit_test(what_could_not_be_previewed_is_refused_first),
        cmocka_unit_test(a_preview_that_cannot_be_written_only_warns),
        cmocka_unit_test(a_stopped_run_shows_the_estimate_that_its_preview_did),
        cmocka_unit_test(pngs_of_two_previews_are_replaced_but_not_a_clip_s),
        cmocka_unit_test(a_state_without_its_estimate_can_only_be_finished),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
