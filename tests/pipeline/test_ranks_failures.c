/* One rank's trouble ends the whole job, once, and loses no step. */
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "support/layouts.h"
#include "support/program.h"
#include "support/weights.h"

#define MODEL "fixtures/dit/comfy_pruned.safetensors"
#define REQUEST "fixtures/dit/first.request.safetensors"
#define DENOISE "denoise --overwrite --diffusion-model " MODEL " --request " REQUEST " "
#define LONG_JOB DENOISE "--steps 300 --sampler res_multistep -q "

static void assert_one_error(outcome result)
{
    assert_lacks(strstr(result.err, "ditfuse: error: ") + 1, "ditfuse: error: ");
}

static void a_rank_with_another_job_stops_all(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"--steps 2", "--steps 3", "rank 2: it differs from rank 0 in --steps"},
        {"-o out", "-o out --attention int8", "rank 2: it differs from rank 0 in --attention"},
        {"-o out", "-o out --fast", "rank 2: it differs from rank 0 in --attention"},
        {"--precision f32", "--precision bf16", "in whether its CPU multiplies BF16"},
        {MODEL, "other", "rank 2: it differs from rank 0 in its diffusion model"},
        {"first.request", "last.request", "in its request"},
        {MODEL, "absent", "rank 2: "},
        {"-o out", "-o out --max-memory 1M", "rank 2: not enough memory"},
    };
    use_ranks(3);
    rewrite(MODEL, "other", EDITS(SET("blocks.1.mlp.fc2.weight", 0.5f)));
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        vary_last_rank(cases[i][0], cases[i][1]);
        assert_one_error(run_refused(cases[i][2], DENOISE "--steps 2 --precision f32 -o out"));
    }
    const char *models = lay_out_comfyui("fixtures");
    vary_last_rank("fox", "dog");
    assert_one_error(run_refused("in its prompt",
                                 "generate -d %s -p fox -W 32 -H 32 --frames 5 -o clip.safetensors",
                                 models));
}

/* --resume goes by the same digest. */
static void a_loras_stored_alpha_must_be_the_same(void **state)
{
    (void)state;
    tensors_save(random_lora(MODEL, 3, 1), "lora");
    for (int i = 1; i <= 2; i++)
        rewrite(
            "lora", scratch_printf("lora%d", i),
            EDITS(METADATA("alpha", NULL),
                  METADATA("lora_adapter_metadata", scratch_printf("{\"lora_alpha\": %d}", i))));
    use_ranks(2);
    vary_last_rank("lora1", "lora2");
    run_refused("in its LoRAs", DENOISE "-o out --lora lora1");
}

static void what_all_ranks_find_is_said_once(void **state)
{
    (void)state;
    use_ranks(2);
    const outcome result = run_refused("absent", "denoise --overwrite --diffusion-model " MODEL
                                                 " -o out --request absent");
    assert_one_error(result);
    assert_lacks(result.err, "error: rank");
    assert_one_error(run_refused("rank 0: ", DENOISE "-o nowhere/out"));
    assert_one_error(run_refused("several ranks", DENOISE "-o out --save-trace trace"));
}

static void paths_threads_and_budgets_may_differ(void **state)
{
    (void)state;
    copy_file(MODEL, "copy");
    run_ok(DENOISE "--steps 2 -o alone");
    use_ranks(2);
    vary_last_rank(MODEL " -o shared", "copy --threads 2 --max-memory 1G -o nowhere/out");
    const outcome result = run_ok("denoise --overwrite --diffusion-model " MODEL
                                  " -o shared --steps 2 --request " REQUEST);
    assert_true(same_bytes("shared", "alone"));
    assert_lacks(strstr(result.err, "wrote") + 1, "wrote");
    assert_lacks(strstr(result.err, "step 1/2") + 1, "step 1/2");
}

static void ranks_can_run_separate_jobs(void **state)
{
    (void)state;
    use_ranks(2);
    vary_last_rank("2 -o first", "3 -o second");
    run_ok(DENOISE "--ranks off --steps 2 -o first");
    assert_false(same_bytes("first", "second"));
}

/* Once a step has been saved, sends the signal to the last rank that mpirun started. */
static int stop_a_rank(const char *arguments, const char *saved, int signal)
{
    const int log = open("log", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    const pid_t launcher = start_program(arguments, log, log);
    for (int i = 0; i < 600000 && !df_path_exists(saved); i++)
        usleep(100);
    char children[256] = "", *next = children;
    const int list =
        open(df_format("/proc/%d/task/%d/children", launcher, launcher).text, O_RDONLY | O_CLOEXEC);
    require(read(list, children, sizeof children - 1) > 0, "the launcher has no children");
    long last = 0;
    for (long child; (child = strtol(next, &next, 10)) > 0;)
        last = child;
    require(last > 0 && kill((pid_t)last, signal) == 0, "cannot signal a rank");
    close(list);
    close(log);
    return wait_for_program(launcher);
}

static void a_dead_or_interrupted_rank_ends_the_job_and_any_count_resumes(void **state)
{
    (void)state;
    static const int cases[][3] = {{SIGKILL, 3, 2}, {SIGINT, 2, 1}};
    run_ok(LONG_JOB "-o whole");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        use_ranks(cases[i][1]);
        assert_int_equal(stop_a_rank(LONG_JOB "-o broken", "broken.state.safetensors", cases[i][0]),
                         128 + cases[i][0]);
        assert_holds(read_file("log").data,
                     cases[i][0] == SIGKILL ? "exited on signal 9" : "same command again");
        assert_false(df_path_exists("broken"));
        use_ranks(cases[i][2]);
        assert_true(report_integer(run_report(LONG_JOB "-o broken"), "resumed_steps") > 0);
        assert_true(same_bytes("broken", "whole"));
        unlink("broken");
    }
}

/* Only rank 0 has the finished latents, which every rank's tiles need. */
static void ranks_resume_a_clip_that_only_lacks_decoding(void **state)
{
    (void)state;
    const char *job = scratch_printf("generate -d %s -p fox -W 288 -H 32 --frames 5 --steps 1",
                                     lay_out_comfyui("fixtures"));
    run_ok("%s -o whole.safetensors", job);
    const char *decoder = find_files(COMFYUI_MODELS "/vae/*video*")[0];
    rewrite(decoder, "damaged", EDITS(SET("decoder.proj_out.weight", NAN)));
    assert_int_equal(run("%s -o clip.safetensors --vae damaged", job).status, DF_FAILED);
    use_ranks(2);
    assert_holds(run_ok("%s -o clip.safetensors --resume", job).err, "resuming after step 1 of 1");
    assert_true(same_bytes("clip.safetensors", "whole.safetensors"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        with_ranks(a_rank_with_another_job_stops_all),
        with_ranks(a_loras_stored_alpha_must_be_the_same),
        with_ranks(what_all_ranks_find_is_said_once),
        with_ranks(paths_threads_and_budgets_may_differ),
        with_ranks(ranks_can_run_separate_jobs),
        with_ranks(a_dead_or_interrupted_rank_ends_the_job_and_any_count_resumes),
        with_ranks(ranks_resume_a_clip_that_only_lacks_decoding),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
