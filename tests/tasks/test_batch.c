/* --count, --prompts and --seed random. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "support/resident.h"
#include "support/small_models.h"

#define SMALL "-W 64 -H 32 --frames 5 --steps 2 "
#define GENERATE "generate -d models " SMALL
#define OUT "out/clip.safetensors"
#define BATCH "--prompts prompts.txt --count 2 "
#define ALL_FOUR                                                                                   \
    "clip-001.safetensors clip-002.safetensors clip-003.safetensors clip-004.safetensors "

static int begin_anew(void **state)
{
    (void)state;
    make_folder("out");
    write_text("prompts.txt", "fox\nwolf\n");
    return 0;
}

#define anew(test) cmocka_unit_test_setup_teardown(test, begin_anew, use_one_rank)

/* Each clip of the report has the bytes that its prompt and seed give alone. */
static void require_single_clips(const json_t *report, size_t count)
{
    use_ranks(1);
    assert_int_equal(json_array_size(report_at(report, "clips")), count);
    for (size_t i = 0; i < count; i++) {
        const json_t *clip = json_array_get(report_at(report, "clips"), i);
        run_ok(GENERATE ANEW "-p %s --seed %s -o alone.safetensors", report_text(clip, "prompt"),
               report_text(clip, "seed"));
        assert_string_equal(report_text(clip, "output"),
                            scratch_printf("out/clip-%03zu.safetensors", i + 1));
        assert_true(same_bytes(report_text(clip, "output"), "alone.safetensors"));
    }
}

static void each_prompt_gets_each_seed(void **state)
{
    (void)state;
    write_text("prompts.txt", "\xef\xbb\xbf"
                              "fox\r\n\r\n \t\r\nn\xc3\xa9\r\n");
    const json_t *report = run_report(GENERATE BATCH "--seed 5 -o " OUT);
    assert_string_equal(list_folder("out"), ALL_FOUR);
    assert_string_equal(report_text(report, "clips/1/prompt"), "fox");
    assert_string_equal(report_text(report, "clips/1/seed"), "6");
    assert_string_equal(report_text(report, "clips/2/prompt"), "n\xc3\xa9");
    assert_string_equal(report_text(report, "clips/2/seed"), "5");
    require_single_clips(report, 4);
}

static void other_outputs_are_numbered_too(void **state)
{
    (void)state;
    const outcome result =
        run_ok(GENERATE
               "-p fox --count 2 -o out/a.b.mp4 --save-latents out/latents --json out/report.json");
    assert_string_equal(list_folder("out"),
                        "a.b-001.mp4 a.b-002.mp4 latents-001 latents-002 report.json ");
    assert_holds(result.err, "All 2 clips take");
    assert_holds(result.err, "wrote out/a.b-001.mp4 to out/a.b-002.mp4");
    run_ok("report out/report.json -o out/report.md");
}

static void a_random_seed_is_told_and_can_be_repeated(void **state)
{
    (void)state;
    const json_t *first = run_report(GENERATE "-p fox --seed random --count 2 -o " OUT);
    require_single_clips(first, 2);
    const outcome single =
        run_ok(GENERATE "-p fox --seed random -o random.safetensors --json single.json");
    const char *seed = report_text(scratch_keep(json_load_file("single.json", 0, NULL)), "seed");
    assert_holds(single.err, scratch_printf("seed: %s\n", seed));
    assert_string_not_equal(seed, report_text(first, "clips/0/seed"));
    run_ok(GENERATE ANEW "-p fox --seed %s -o alone.safetensors", seed);
    assert_true(same_bytes("random.safetensors", "alone.safetensors"));
    assert_holds(run("synth --seed random -o model").err, "only a clip");
}

typedef struct watcher {
    int kill_in_clip; /* at its second step; 0 for none */
    int clips, step, late_encodings, encodings;
} watcher;

static bool watch(void *user, const df_progress *progress)
{
    watcher *w = user;
    const bool encoding = strcmp(progress->stage, "encoding text") == 0;
    w->clips += progress->step == 1 && w->step != 1;
    w->step = progress->step;
    *(w->clips ? &w->late_encodings : &w->encodings) += encoding;
    if (w->clips == w->kill_in_clip && w->step == 2)
        raise(SIGKILL);
    return true;
}

static df_status run_watched(const char *prompt, const char *words, watcher *w)
{
    df_options *options = options_from(DF_TASK_GENERATE, scratch_printf(SMALL "%s", words));
    const df_status status =
        df_generate("models", prompt, OUT, options, &(df_observer){w, watch}, NULL, &test_error);
    df_options_free(options);
    return status;
}

static void kill_in_clip(int number, const char *prompt, const char *words)
{
    const pid_t child = fork();
    if (child == 0)
        _exit(run_watched(prompt, words, &(watcher){number}));
    assert_int_equal(wait_for_program(child), -SIGKILL);
}

static void every_prompt_is_encoded_first(void **state)
{
    (void)state;
    watcher w = {0};
    write_text("prompts.txt", "one that is not cached\nnor is this\nor this\n");
    assert_ok(run_watched(NULL, "--prompts prompts.txt", &w));
    assert_int_equal(w.clips, 3);
    assert_true(w.encodings > 0);
    assert_int_equal(w.late_encodings, 0);
}

static void a_batch_needs_no_cache(void **state)
{
    (void)state;
    const char *cache = scratch_printf("%s", getenv("DITFUSE_CACHE_DIR"));
    setenv("DITFUSE_CACHE_DIR", "prompts.txt/cache", 1);
    const json_t *report = run_report(GENERATE "--prompts prompts.txt -o " OUT);
    setenv("DITFUSE_CACHE_DIR", cache, 1);
    require_single_clips(report, 2);
}

static void the_same_command_goes_on_after_a_kill(void **state)
{
    (void)state;
    kill_in_clip(3, NULL, BATCH "--seed random");
    assert_ok(df_output_check(OUT, &test_error)); /* which takes away its locks */
    assert_string_equal(list_folder("out"),
                        "clip-001.safetensors clip-002.safetensors "
                        "clip-003.safetensors.state.safetensors clip.safetensors.batch.json ");
    assert_int_equal(unlink("out/clip-002.safetensors"), 0);
    const json_t *report = run_report(GENERATE BATCH "--seed random -o " OUT);
    assert_string_equal(report_dump(report, "clips/0/finished_before"), "true");
    assert_string_equal(report_dump(report, "clips/1/finished_before"), "false");
    assert_int_equal(report_integer(report, "clips/2/resumed_steps"), 1);
    assert_int_equal(report_integer(report, "clips/3/resumed_steps"), 0);
    assert_string_equal(list_folder("out"), ALL_FOUR);
    require_single_clips(report, 4);
}

static void a_random_seed_outlasts_a_kill(void **state)
{
    (void)state;
    kill_in_clip(1, "fox", "--seed random");
    const json_t *report = run_report(GENERATE "-p fox --seed random -o " OUT);
    assert_int_equal(report_integer(report, "resumed_steps"), 1);
    run_ok(GENERATE ANEW "-p fox --seed %s -o alone.safetensors", report_text(report, "seed"));
    assert_true(same_bytes(OUT, "alone.safetensors"));
}

static void require_refusal(const char *cause, const char *arguments)
{
    const outcome result = run("%s", arguments);
    assert_holds(result.err, cause);
    assert_int_equal(result.status, DF_BAD_INPUT);
}

static void other_clips_are_refused_before_the_first_is_made(void **state)
{
    (void)state;
    kill_in_clip(4, NULL, BATCH);
    assert_int_equal(unlink("out/clip-001.safetensors"), 0);
    write_text("prompts.txt", "fox\nbear\n");
    require_refusal("clip 3 of 4: out/clip-003.safetensors exists", GENERATE BATCH "-o " OUT);
    require_refusal("clip 4 of 4: out/clip-004.safetensors.state",
                    GENERATE BATCH "--overwrite -o " OUT);
    assert_null(find_files("out/clip-001*")[0]);
    assert_int_equal(unlink("out/clip-004.safetensors.state.safetensors"), 0);
    const json_t *report = run_report(GENERATE BATCH "--overwrite -o " OUT);
    assert_string_equal(report_dump(report, "clips/1/finished_before"), "true");
    assert_string_equal(report_dump(report, "clips/2/finished_before"), "false");
    assert_string_equal(list_folder("out"), ALL_FOUR);
    require_single_clips(report, 4);
    assert_lacks(run_ok(GENERATE BATCH "-o " OUT).err, "wrote");
}

static void a_clip_is_finished_only_as_its_files_are(void **state)
{
    (void)state;
    static const char *const changes[] = {"", "--vae other.safetensors ",
                                          "--save-latents out/latents "};
    run_ok("synth --part vae --seed 1 -o other.safetensors");
    for (size_t i = 0; i < DF_COUNT(changes); i++) {
        make_folder("out");
        kill_in_clip(2, "fox", "--count 2");
        if (i == 0)
            run_ok(GENERATE "-p wolf --overwrite -o out/clip-001.safetensors");
        const json_t *report =
            run_report(GENERATE "-p fox --count 2 --overwrite %s-o " OUT, changes[i]);
        assert_string_equal(report_dump(report, "clips/0/finished_before"), "false");
        assert_int_equal(report_integer(report, "clips/1/resumed_steps"), 1);
    }
}

static void a_state_is_resumed_only_if_it_is_the_clips_own(void **state)
{
    (void)state;
    kill_in_clip(1, "fox", "--count 2");
    require_refusal("prompt (was", GENERATE "-p typo --count 2 -o " OUT);
    require_refusal("seed (was", GENERATE "-p fox --count 2 --seed random -o " OUT);
    write_text("out/clip-002.safetensors.state.safetensors", "cut short");
    require_refusal("clip 2 of 2: cannot resume", GENERATE "-p fox --count 2 -o " OUT);
    const json_t *report = run_report(GENERATE "-p typo --count 2 --restart -o " OUT);
    assert_int_equal(report_integer(report, "clips/0/resumed_steps"), 0);
    assert_string_equal(list_folder("out"), "clip-001.safetensors clip-002.safetensors ");
    require_single_clips(report, 2);
}

static void all_is_checked_before_the_first_clip(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {BATCH "-p fox -o " OUT, "give only one"},
        {"--prompts blank.txt -o " OUT, "blank.txt: is empty"},
        {"--prompts absent.txt -o " OUT, "absent.txt"},
        {"--prompts prompts.txt --count 5001 -o " OUT, "at most 10000"},
        {"-p fox --count 0 -o " OUT, "--count 0"},
        {BATCH, "needs -o"},
        {BATCH "-o " OUT " --json out/clip-004.safetensors", "both name"},
        {BATCH "--seed random -o " OUT " --json " OUT ".batch.json", "would replace"},
        {BATCH "-o out/x.safetensors --save-latents in.png --first-frame in-003.png",
         "would replace an input"},
        {BATCH "--seed random -o stray.safetensors", "not the record of a batch"},
        {"--prompts long.txt --max-memory 24M -o " OUT, "not enough memory"},
    };
    write_text("blank.txt", " \n\t\n");
    write_text("stray.safetensors.batch.json", "{}");
    write_text("long.txt", scratch_printf("fox\n%09000d", 0));
    copy_file("wide.png", "in-003.png");
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        require_refusal(cases[i][1], scratch_printf(GENERATE "%s", cases[i][0]));
    assert_holds(run_ok(GENERATE BATCH "--dry-run -o " OUT).out, "All 4 clips take");
    assert_string_equal(list_folder("out"), "");
}

static void ranks_share_a_batch(void **state)
{
    (void)state;
    kill_in_clip(2, NULL, BATCH "--seed random");
    use_ranks(2);
    const json_t *report = run_report(GENERATE BATCH "--seed random -o " OUT);
    assert_int_equal(report_integer(report, "clips/1/resumed_steps"), 1);
    require_single_clips(report, 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        anew(each_prompt_gets_each_seed),
        anew(other_outputs_are_numbered_too),
        anew(a_random_seed_is_told_and_can_be_repeated),
        anew(every_prompt_is_encoded_first),
        anew(a_batch_needs_no_cache),
        anew(the_same_command_goes_on_after_a_kill),
        anew(a_random_seed_outlasts_a_kill),
        anew(other_clips_are_refused_before_the_first_is_made),
        anew(a_clip_is_finished_only_as_its_files_are),
        anew(a_state_is_resumed_only_if_it_is_the_clips_own),
        anew(all_is_checked_before_the_first_clip),
        anew(ranks_share_a_batch),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
