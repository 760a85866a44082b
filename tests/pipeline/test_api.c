/* The library as an application uses it: many calls in one process. */
#include <pthread.h>
#include <string.h>

#include "ditfuse/ditfuse.h"
#include "support/resident.h"

#define MODEL "fixtures/dit/quantised/pruned_nvfp4.safetensors"
#define REQUEST "fixtures/dit/first.request.safetensors"
#define OTHER_MODEL "fixtures/dit/diffusers"
#define OTHER_REQUEST "fixtures/dit/outlier.request.safetensors"

static df_options *options;

static int make_options(void **state)
{
    assert_ok(df_options_new(DF_TASK_DENOISE, &options, &test_error));
    assert_ok(df_options_set(options, "overwrite", NULL, &test_error));
    assert_ok(df_options_set(options, "steps", "3", &test_error));
    assert_ok(df_options_set(options, "precision", "native", &test_error));
    assert_ok(df_options_set(options, "threads", "2", &test_error));
    return scratch_enter(state);
}

static int free_options(void **state)
{
    df_options_free(options);
    return scratch_leave(state);
}

static df_status denoise(const char *output, const df_observer *observer)
{
    return df_denoise(MODEL, REQUEST, output, options, observer, NULL, &test_error);
}

static void earlier_calls_do_not_change_a_result(void **state)
{
    (void)state;
    assert_ok(denoise("a", NULL));
    assert_ok(df_denoise(OTHER_MODEL, OTHER_REQUEST, "b", NULL, NULL, NULL, &test_error));
    assert_ok(denoise("again", NULL));
    run_ok("denoise --overwrite --diffusion-model " MODEL " --request " REQUEST
           " -o fresh --steps 3 --precision native --threads 1");
    assert_true(same_bytes("a", "again"));
    assert_true(same_bytes("a", "fresh"));
    assert_false(same_bytes("a", "b"));
}

static void *denoise_on_thread(void *output)
{
    return df_denoise(MODEL, REQUEST, output, options, NULL, NULL, NULL) == DF_OK ? output : NULL;
}

static void calls_may_run_on_several_threads(void **state)
{
    (void)state;
    static char outputs[][2] = {"0", "1", "2"};
    pthread_t threads[DF_COUNT(outputs)];
    void *results[DF_COUNT(outputs)];
    assert_ok(denoise("a", NULL));
    for (size_t i = 0; i < DF_COUNT(outputs); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, denoise_on_thread, outputs[i]), 0);
    for (size_t i = 0; i < DF_COUNT(outputs); i++)
        pthread_join(threads[i], &results[i]);
    for (size_t i = 0; i < DF_COUNT(outputs); i++)
        assert_true(results[i] && same_bytes(outputs[i], "a"));
}

typedef struct watcher {
    int calls, stop_at; /* the call that cancels; 0 for none */
    int step, steps_seen;
    double fraction;
    bool in_order;
    int notes;
} watcher;

static bool watch(void *user, const df_progress *progress)
{
    watcher *w = user;
    w->in_order &= progress->fraction >= 0 && progress->fraction <= 1;
    if (progress->steps) {
        w->in_order &= progress->steps == 3 && progress->fraction >= w->fraction - 1e-9 &&
                       (progress->step == w->step || progress->step == w->step + 1);
        w->steps_seen += progress->step != w->step;
        w->step = progress->step;
        w->fraction = progress->fraction;
    }
    return ++w->calls != w->stop_at;
}

static void count_note(void *user, df_note_level level, const char *text)
{
    ((watcher *)user)->notes += level == DF_NOTE_INFO && text[0];
}

static void progress_counts_each_step_and_can_cancel_anywhere(void **state)
{
    (void)state;
    watcher whole = {.in_order = true};
    assert_ok(denoise("a", &(df_observer){&whole, watch, count_note}));
    assert_true(whole.in_order && whole.fraction > 1 - 1e-9 && whole.notes > 0);
    assert_int_equal(whole.steps_seen, 3);

    make_folder("d");
    write_text("d/out", "older");
    for (int stop = whole.calls; stop > 0; stop = stop * 3 / 4) {
        watcher w = {.stop_at = stop};
        remove("d/out.state.safetensors");
        assert_int_equal(denoise("d/out", &(df_observer){&w, watch, NULL}), DF_CANCELLED);
        assert_int_equal(w.calls, stop);
    }
    watcher w = {.stop_at = 5};
    assert_int_equal(df_synth_model("d/out", NULL, &(df_observer){&w, watch, NULL}, NULL, NULL),
                     DF_CANCELLED);
    assert_string_equal(read_file("d/out").data, "older");
    assert_null(find_files("d/.ditfuse*")[0]);
}

static void succeed_fail_and_cancel(int round)
{
    (void)round;
    char *report = NULL;
    watcher w = {.stop_at = 40};
    assert_ok(df_denoise(OTHER_MODEL, REQUEST, "a", options, NULL, &report, &test_error));
    df_report_free(report);
    assert_refused(df_denoise(MODEL, MODEL, "a", options, NULL, NULL, &test_error), "--request");
    assert_int_equal(denoise("a", &(df_observer){&w, watch, NULL}), DF_CANCELLED);
}

static void fifty_requests_leak_nothing(void **state)
{
    (void)state;
    require_no_leak(succeed_fail_and_cancel, 10, 50);
    assert_false(is_mapped(".safetensors"));
}

static void misuse_is_refused(void **state)
{
    (void)state;
    char *report = NULL;
    df_options *other = NULL;
    assert_refused(df_inspect(MODEL, options, NULL, &report, &test_error), "made for denoise");
    assert_refused(df_inspect(NULL, NULL, NULL, &report, &test_error), "NULL");
    assert_refused(denoise(NULL, NULL), "NULL");
    assert_int_equal(df_inspect("absent", NULL, NULL, &report, NULL), DF_BAD_INPUT);
    assert_null(report);
    assert_refused(df_options_new((df_task)99, &other, &test_error), "known task");
    assert_refused(df_options_set(options, NULL, "1", &test_error), "a name");
    assert_null(df_option_at((df_task)99, 0));
    df_options_free(other);
}

static void a_refused_option_changes_nothing(void **state)
{
    (void)state;
    assert_ok(denoise("a", NULL));
    assert_refused(df_options_set(options, "steps", "0", &test_error), "--steps 0");
    assert_refused(df_options_set(options, "sigmas", "1,0.5", &test_error), "--sigmas");
    assert_refused(df_options_set(options, "fusion", "off,other", &test_error), "--fusion");
    char *text = NULL;
    assert_ok(df_denoise(MODEL, REQUEST, "b", options, NULL, &text, &test_error));
    const json_t *report = scratch_keep(json_loads(text, 0, NULL));
    df_report_free(text);
    assert_string_equal(report_text(report, "environment/options/fusion"), "on");
    assert_true(same_bytes("a", "b"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(earlier_calls_do_not_change_a_result),
        cmocka_unit_test(calls_may_run_on_several_threads),
        cmocka_unit_test(progress_counts_each_step_and_can_cancel_anywhere),
        cmocka_unit_test(fifty_requests_leak_nothing),
        cmocka_unit_test(misuse_is_refused),
        cmocka_unit_test(a_refused_option_changes_nothing),
    };
    return cmocka_run_group_tests(tests, make_options, free_options);
}
