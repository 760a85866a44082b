/* What the first release saved still opens, with the same results, and its examples still run.
 *
 * tests/fixtures/README.md describes the files. They are judged only through the program and the
 * public interface. A failure here is a broken promise: mend the product, not the fixtures. */
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <spawn.h>
#include <string.h>
#include <unistd.h>

#include "support/media.h"
#include "support/tensors.h"

#define MODELS "fixtures/pipeline/tiny-h3"
#define DIT "fixtures/dit/comfy_pruned.safetensors"
#define OUT "out.safetensors"
#define STATE OUT ".state.safetensors"

/* The portable kernels give the same bits on every x86-64 CPU. On AArch64 they fuse each multiply
 * and add, so other machines are held to relative L2 errors. INT8 codes amplify a last bit. */
#ifdef __x86_64__
static const bool rounds_alike = true;
#else
static const bool rounds_alike = false;
#endif
#define LIMIT 1e-5
#define LIMIT_WITH_INT8_ACTIVATIONS 1e-2

enum { STEPS = 4, STEPS_OF_UNFINISHED = 2 };

static const char *const denoise_jobs[] = {"denoise_euler", "denoise_multistep", "denoise_custom"};
static const char *const generate_jobs[] = {"generate_euler", "generate_multistep"};
static const char *const reports[] = {"report_generate", "report_dry_run", "report_profile",
                                      "report_compare"};

static int enter(void **state)
{
    char here[PATH_MAX];
    return scratch_enter(state) || !getcwd(here, sizeof here) ||
           setenv("DITFUSE_CACHE_DIR", scratch_printf("%s/cache", here), 1) ||
           setenv("DITFUSE_CPU", "portable", 1);
}

/* A cached encoding would hide a change in an encoder, and an old output the lack of a new one. */
static void forget_earlier_runs(void)
{
    make_folder("cache");
    unlink(OUT);
    unlink(STATE);
    unlink("latents");
}

static const char *saved(const char *name, const char *kind)
{
    return scratch_printf("fixtures/release/%s.%s", name, kind);
}

/* The command line that the release was given, less its outputs. */
static const char *arguments_of(const char *name)
{
    return scratch_replace(read_file(saved(name, "arguments")).data, "\n", "");
}

static json_t *header_of(const char *path)
{
    const file_bytes file = read_file(path);
    uint64_t length = 0;
    require(file.size > (int64_t)sizeof length, "%s is no safetensors file", path);
    memcpy(&length, file.data, sizeof length);
    return scratch_keep(json_loadb(file.data + sizeof length, length, 0, NULL));
}

static void require_close_tensor(const tensor *got, const tensor *want, double limit)
{
    if (want->dtype == DF_U8) {
        const uint8_t *a = got->data, *b = want->data;
        for (int64_t i = 0; i < want->count; i++)
            require(abs(a[i] - b[i]) <= 1, "%s has %d for %d", want->name, a[i], b[i]);
        return;
    }
    const double error = tensor_error(got, want);
    require(error <= limit, "%s is off by %g, where the limit is %g", want->name, error, limit);
}

/* `got` has the tensors and the metadata of the release's JOB.KIND.safetensors, and beyond them
 * only the two keys that came later. */
static void require_same_result(const char *got, const char *job, const char *kind)
{
    const char *want = saved(job, scratch_printf("%s.safetensors", kind));
    json_t *header = header_of(got);
    json_object_del(json_object_get(header, "__metadata__"), "sources");
    json_object_del(json_object_get(header, "__metadata__"), "ditfuse.label");
    require(json_equal(header, header_of(want)), "%s has another header than %s", got, want);
    const bool int8 = strstr(arguments_of(job), "--precision native") != NULL;
    const tensor_file *file = tensors_load(got);
    for (const tensor *t = tensors_load(want)->first; t; t = t->next) {
        const tensor *own = tensors_get(file, t->name);
        require_close_tensor(own, t, int8 ? LIMIT_WITH_INT8_ACTIVATIONS : LIMIT);
        require(!rounds_alike ||
                    memcmp(own->data, t->data, (size_t)(t->count * df_dtype_size(t->dtype))) == 0,
                "%s of %s is close to that of %s, but differs", t->name, got, want);
    }
}

static void denoise_gives_the_same_latents(void **state)
{
    (void)state;
    for (size_t i = 0; i < DF_COUNT(denoise_jobs); i++) {
        forget_earlier_runs();
        assert_lacks(run_ok("%s -o " OUT, arguments_of(denoise_jobs[i])).err, "warning");
        require_same_result(OUT, denoise_jobs[i], "latents");
    }
}

static void generate_gives_the_same_latents_and_clip(void **state)
{
    (void)state;
    for (size_t i = 0; i < DF_COUNT(generate_jobs); i++) {
        forget_earlier_runs();
        run_ok("%s -o " OUT " --save-latents latents", arguments_of(generate_jobs[i]));
        require_same_result("latents", generate_jobs[i], "latents");
        require_same_result(OUT, generate_jobs[i], "clip");
    }
}

/* A run that passed over the state would give the same bytes, so its steps are counted too. */
static void resume(const char *job, const char *kind, int steps_left, const char *result)
{
    forget_earlier_runs();
    copy_file(saved(job, scratch_printf("%s.safetensors", kind)), STATE);
    const outcome resumed = run_ok("%s -o " OUT " --resume --json report", arguments_of(job));
    assert_holds(resumed.err, scratch_printf("resuming after step %d of", STEPS - steps_left));
    assert_lacks(resumed.err, "round differently");
    const json_t *report = scratch_keep(json_load_file("report", 0, NULL));
    assert_int_equal(json_integer_value(json_object_get(report, "steps")), steps_left);
    require_same_result(OUT, job, result);
    assert_int_not_equal(access(STATE, F_OK), 0);
}

static void states_of_denoise_resume(void **state)
{
    (void)state;
    for (size_t i = 0; i < DF_COUNT(denoise_jobs); i++)
        resume(denoise_jobs[i], "unfinished", STEPS - STEPS_OF_UNFINISHED, "latents");
}

static void states_of_generate_resume(void **state)
{
    (void)state;
    for (size_t i = 0; i < DF_COUNT(generate_jobs); i++) {
        resume(generate_jobs[i], "unfinished", STEPS - STEPS_OF_UNFINISHED, "clip");
        resume(generate_jobs[i], "finished", 0, "clip");
    }
}

static void decode(const char *job, const char *file)
{
    forget_earlier_runs();
    run_ok("decode -d " MODELS " --latents %s -o " OUT, saved(job, file));
    require_same_result(OUT, job, "clip");
}

static void latents_and_finished_states_decode(void **state)
{
    (void)state;
    decode("denoise_euler", "latents.safetensors");
    for (size_t i = 0; i < DF_COUNT(generate_jobs); i++) {
        decode(generate_jobs[i], "latents.safetensors");
        decode(generate_jobs[i], "finished.safetensors");
    }
}

/* Its MP4s had as their comment what its raw clips have as `ditfuse.settings`. */
static void its_clips_can_be_made_again_from_their_settings(void **state)
{
    (void)state;
    const char *clip = saved("generate_euler", "clip.safetensors");
    json_t *metadata = tensors_load(clip)->metadata;
    write_text("tags", scratch_printf(";FFMETADATA1\ncomment=%s\n",
                                      report_text(metadata, "ditfuse.settings")));
    ffmpeg("-f lavfi -i color=size=32x32 -i tags -map_metadata 1 -frames:v 5 old.mp4");
    const char *const sources[] = {clip, "old.mp4"};
    for (size_t i = 0; i < DF_COUNT(sources); i++) {
        forget_earlier_runs();
        assert_holds(run_ok("inspect %s", sources[i]).out, "fox");
        run_ok("generate -d " MODELS " --diffusion-model " DIT " --from %s -o " OUT, sources[i]);
        require_same_result(OUT, "generate_euler", "clip");
    }
}

static void the_trace_replays_as_matched(void **state)
{
    (void)state;
    const json_t *report = run_report("profile block --diffusion-model " DIT " --trace %s",
                                      saved("trace", "safetensors"));
    assert_true(json_is_true(report_at(report, "trace/matched")) || !rounds_alike);
    assert_true(report_number(report, "trace/rel_l2") <= LIMIT);
    assert_int_equal(report_integer(report, "sampler_step"), 2);
    assert_int_equal(report_integer(report, "block_index"), 1);
}

/* A page may gain lines and change its style sheet. It must keep every other line, in order. */
static void require_same_page(const char *name, const char *extension)
{
    const char *page = scratch_printf("page.%s", extension);
    run_ok("report %s -o %s", saved(name, "json"), page);
    const char *got = scratch_printf("\n%s\n", read_file(page).data);
    char *want = read_file(saved(name, extension)).data, *rest = NULL;
    if (strcmp(extension, "html") == 0) {
        want = strstr(want, "<body>");
        require(want, "%s has no body", saved(name, extension));
    }
    for (char *line = strtok_r(want, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        got = strstr(got, scratch_printf("\n%s\n", line));
        require(got, "this line of %s is lost: %s", saved(name, extension), line);
        got += 1 + strlen(line);
    }
}

static void reports_render_as_before(void **state)
{
    (void)state;
    for (size_t i = 0; i < DF_COUNT(reports); i++) {
        require_same_page(reports[i], "md");
        require_same_page(reports[i], "html");
    }
}

/* Whether a field's value depends on the clock, the machine or the build, or is prose. */
static bool may_differ(const char *path)
{
    static const char *const patterns[] = {
        "*_s",       "*_bytes",   "*/ceiling_share", "*/bound",   "/ceilings/*",
        "*/ratio",   "/speedup*", "/verdict",        "*/version", "*/libraries",
        "*/kernels", "*_from",    "*/device_name",
    };
    for (size_t i = 0; i < DF_COUNT(patterns); i++)
        if (fnmatch(patterns[i], path, FNM_LEADING_DIR) == 0)
            return true;
    return false;
}

/* `got` may have more keys than `want`. */
static void require_fields(const json_t *got, json_t *want, const char *name, const char *path)
{
    require(got, "%s has lost %s", name, path);
    require(json_typeof(got) == json_typeof(want), "%s has another type or value at %s", name,
            path);
    if (json_is_object(want)) {
        const char *key;
        json_t *value;
        json_object_foreach(want, key, value)
        {
            require_fields(json_object_get(got, key), value, name,
                           scratch_printf("%s/%s", path, key));
        }
    } else if (json_is_array(want)) {
        require(json_array_size(got) == json_array_size(want) || may_differ(path),
                "%s has another length at %s", name, path);
        for (size_t i = 0; i < json_array_size(want) && i < json_array_size(got); i++)
            require_fields(json_array_get(got, i), json_array_get(want, i), name,
                           scratch_printf("%s/%zu", path, i));
    } else {
        require(json_equal(got, want) || may_differ(path), "%s has another value at %s", name,
                path);
    }
}

/* Programs read these, so the same command must still write all that it did. */
static void new_reports_keep_their_fields(void **state)
{
    (void)state;
    for (size_t i = 0; i < DF_COUNT(reports); i++) {
        json_t *old = scratch_keep(json_load_file(saved(reports[i], "json"), 0, NULL));
        json_object_del(json_object_get(old, "plan"), "lines"); /* text, which no page promised */
        forget_earlier_runs();
        require_fields(run_report("%s", arguments_of(reports[i])), old, reports[i], "");
    }
}

/* Returns all that it printed. `arguments` are split at spaces. */
static const char *run_example(const char *program, const char *arguments, int status)
{
    char **words = scratch_new(char *, (int64_t)strlen(arguments) + 2), *rest = NULL;
    words[0] = scratch_printf("%s", program);
    words[1] = strtok_r(scratch_printf("%s", arguments), " ", &rest);
    for (int i = 1; words[i]; i++)
        words[i + 1] = strtok_r(NULL, " ", &rest);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "printed",
                                     O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    pid_t child = 0;
    const int failure = posix_spawn(&child, program, &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    require(!failure, "%s: %s", program, strerror(failure));
    const int got = wait_for_program(child);
    const char *printed = read_file("printed").data;
    if (got != status)
        fputs(printed, stderr);
    require(got == status, "%s exited %d, not %d", program, got, status);
    return printed;
}

static void the_generate_example_makes_the_same_clip(void **state)
{
    (void)state;
    static const char *const builds[] = {RELEASE_GENERATE, RELEASE_GENERATE_BINARY};
    for (size_t i = 0; i < DF_COUNT(builds); i++) {
        forget_earlier_runs();
        const char *printed = run_example(
            builds[i],
            MODELS " fox " OUT " width 32 height 32 frames 5 steps 4 diffusion-model " DIT, 0);
        require_same_result(OUT, "generate_euler", "clip");
        /* These read df_progress and df_error where the example's headers put their fields. */
        assert_holds(printed, "\rdenoising ");
        assert_holds(printed, "100%");
        assert_holds(run_example(builds[i], MODELS " fox " OUT " steps many", 2), "many");
    }
}

static void the_fuse_example_prints_the_same_values(void **state)
{
    (void)state;
    static const char *const builds[] = {RELEASE_FUSE, RELEASE_FUSE_BINARY};
    for (size_t i = 0; i < DF_COUNT(builds); i++)
        assert_string_equal(run_example(builds[i], "", 0), "y[0][2] = 73.106, dx[0][2] = 92.767\n");
}

/* It rounds differently from the built-in kernel, so only a run that used it gives these bytes. */
static void the_plugin_gives_the_same_latents(void **state)
{
    (void)state;
    assert_false(same_bytes(saved("denoise_euler", "plugin.safetensors"),
                            saved("denoise_euler", "latents.safetensors")));
    forget_earlier_runs();
    copy_file(RELEASE_QK_ROPE, "qk_rope.so");
    assert_holds(
        run_ok("%s -o " OUT " --kernel-plugin qk_rope.so", arguments_of("denoise_euler")).err,
        "example Q/K norm + RoPE");
    require_same_result(OUT, "denoise_euler", "plugin");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(denoise_gives_the_same_latents),
        cmocka_unit_test(generate_gives_the_same_latents_and_clip),
        cmocka_unit_test(states_of_denoise_resume),
        cmocka_unit_test(states_of_generate_resume),
        cmocka_unit_test(latents_and_finished_states_decode),
        cmocka_unit_test(its_clips_can_be_made_again_from_their_settings),
        cmocka_unit_test(the_trace_replays_as_matched),
        cmocka_unit_test(reports_render_as_before),
        cmocka_unit_test(new_reports_keep_their_fields),
        cmocka_unit_test(the_generate_example_makes_the_same_clip),
        cmocka_unit_test(the_fuse_example_prints_the_same_values),
        cmocka_unit_test(the_plugin_gives_the_same_latents),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
