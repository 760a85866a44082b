/* A model that changes during a run, or between two, never gives a clip of two models. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "support/resident.h"
#include "support/small_models.h"

#define SMALL "-W 64 -H 32 --frames 5 --steps 3"
#define CLIP "clip.safetensors"
#define WRITTEN "was written to while it was in use"

typedef enum accident { COPY_OVER, COPY_KEEPING_TIME, CUT, RENAME_OVER, STOP } accident;

typedef struct mishap {
    const char *stage;
    int step;
    accident kind;
    const char *path; /* which gets the bytes of "other" */
    bool happened;
} mishap;

static void cause(mishap *m)
{
    struct stat before;
    assert_int_equal(stat(m->path, &before), 0);
    if (m->kind == RENAME_OVER) {
        copy_file("other", "arrival");
        assert_int_equal(rename("arrival", m->path), 0);
    } else if (m->kind == CUT) {
        assert_int_equal(truncate(m->path, 0), 0);
    } else {
        copy_file("other", m->path);
    }
    const struct timespec times[] = {before.st_atim, before.st_mtim};
    if (m->kind == COPY_KEEPING_TIME)
        assert_int_equal(utimensat(AT_FDCWD, m->path, times, 0), 0);
}

static bool wait_for_moment(void *user, const df_progress *progress)
{
    mishap *m = user;
    if (m->happened || strcmp(progress->stage, m->stage) != 0 || progress->step != m->step)
        return true;
    m->happened = true;
    if (m->kind != STOP)
        cause(m);
    return m->kind != STOP;
}

static df_status generate_with(mishap m, const char *prompt, const char *words)
{
    df_options *options = options_from(DF_TASK_GENERATE, scratch_printf(SMALL " %s", words));
    const df_status status = df_generate("models", prompt, CLIP, options,
                                         &(df_observer){&m, wait_for_moment}, NULL, &test_error);
    df_options_free(options);
    assert_true(m.happened);
    return status;
}

static void nothing_is_kept_of_a_file_that_was_written_to(void **state)
{
    (void)state;
    static const struct {
        mishap mishap;
        const char *part;
    } cases[] = {
        {{"denoising", 2, COPY_OVER, SMALL_DIT}, "dit --blocks 1"},
        {{"denoising", 2, COPY_KEEPING_TIME, SMALL_DIT}, "dit --blocks 1"},
        {{"denoising", 2, CUT, SMALL_DIT}, "dit --blocks 1"},
        {{"encoding text", 0, COPY_OVER, SMALL_TEXT}, "llm"},
        {{"decoding audio", 0, CUT, SMALL_AUDIO}, "audio-vae"},
        {{"decoding video", 0, COPY_OVER, SMALL_VIDEO}, "vae"},
    };
    run_ok("generate -d models " SMALL " -p fox --encoding-cache off -o whole.safetensors");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const char *path = cases[i].mishap.path;
        run_ok("synth --part %s --seed 1 -o other", cases[i].part);
        copy_file(SMALL_TEXT, "original");
        assert_int_equal(rename("original", SMALL_TEXT), 0); /* which the cache has not seen */
        copy_file(path, "original");
        check_status(generate_with(cases[i].mishap, "fox", ""), DF_FAILED, WRITTEN, __FILE__,
                     __LINE__);
        assert_holds(test_error.message, path);
        assert_false(df_path_exists(CLIP));

        copy_file("original", path);
        const outcome rest = run_ok("generate -d models " SMALL " -p fox -o " CLIP);
        assert_int_equal(strstr(rest.err, "resuming") != NULL, i != 3);
        assert_true(same_bytes(CLIP, "whole.safetensors"));
        unlink(CLIP);
    }
}

static void a_file_that_is_renamed_over_harms_neither_the_run_nor_the_cache(void **state)
{
    (void)state;
    run_ok("synth --part llm --seed 1 -o other");
    run_ok("generate -d models " SMALL " -p wolf --encoding-cache off -o old.safetensors");
    run_ok("generate -d models " SMALL " -p wolf --llm other -o new.safetensors");
    assert_ok(generate_with((mishap){"planning", 0, RENAME_OVER, SMALL_TEXT}, "wolf", ""));
    assert_true(same_bytes(CLIP, "old.safetensors"));
    run_ok("generate -d models " SMALL " -p wolf --overwrite -o " CLIP);
    assert_true(file_error(CLIP, "new.safetensors", "waveform") == 0);
    unlink(CLIP);
}

static void the_encoders_config_is_part_of_its_identity(void **state)
{
    (void)state;
#define CONFIGURED "generate -d models " SMALL " -p fox --llm llm -o configured.safetensors"
    make_folder("llm");
    copy_file(SMALL_TEXT, "llm/model.safetensors");
    write_text("llm/config.json", "{\"vision_config\": {\"deepstack_visual_indexes\": [0, 1]}}");
    run_ok(CONFIGURED);
    write_text("llm/config.json",
               scratch_replace(read_file("llm/config.json").data, "{", "{\"rope_theta\": 100, "));
    run_refused("--overwrite", CONFIGURED);
    assert_string_equal(report_dump(run_report(CONFIGURED " --overwrite"), "prompt_cached"),
                        "false");
}

static void a_resident_model_reports_its_change_and_the_host_lives(void **state)
{
    (void)state;
    copy_file("fixtures/dit/comfy.safetensors", "dit");
    df_transformer *transformer = open_transformer("dit", "");
    const dit_case *c = load_dit_case("fixtures/dit/tiny.request.safetensors");
    df_preparation *preparation = prepare_case(transformer, c);
    assert_ok(evaluate_case(preparation, c, 1, 1));
    assert_int_equal(truncate("dit", 100), 0);
    check_status(evaluate_case(preparation, c, 1, 1), DF_FAILED, WRITTEN, __FILE__, __LINE__);
    df_dit_close(transformer);
}

/* Above 64 MiB, a fingerprint has only the middle of each tensor. */
static void a_change_outside_the_samples_is_another_model(void **state)
{
    (void)state;
    tensor_file *file = tensors_load(SMALL_DIT);
    tensors_put(file, "rope.inv_freq", DF_U8, DF_SHAPE(64 * DF_MIB));
    tensor *weight = tensors_get(file, "blocks.0.mlp.fc1.weight");
    tensors_save(file, "sound");
    tensor_set(weight, 0, 3);
    tensors_save(file, "damaged");

#define LARGE "generate -d models " SMALL " -p fox -o " CLIP " --diffusion-model "
    assert_int_equal(
        generate_with((mishap){"denoising", 2, STOP}, "fox", "--diffusion-model sound"),
        DF_CANCELLED);
    run_refused("changed: diffusion_model.", LARGE "damaged");
    copy_file("damaged", "sound.safetensors");
    rewrite(
        CLIP ".state.safetensors", "named",
        EDITS(METADATA("sources", scratch_replace(
                                      report_text(tensors_load(CLIP ".state.safetensors")->metadata,
                                                  "sources"),
                                      "\"sound\"", "\"sound.safetensors\""))));
    run_refused("made with: diffusion_model.", "generate -d models --from named --dry-run");
    copy_file("sound", "copy");
    assert_holds(run_ok(LARGE "copy").err, "resuming after step 1");
    run_refused("--overwrite", LARGE "damaged");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_kept_of_a_file_that_was_written_to),
        cmocka_unit_test(a_file_that_is_renamed_over_harms_neither_the_run_nor_the_cache),
        cmocka_unit_test(the_encoders_config_is_part_of_its_identity),
        cmocka_unit_test(a_resident_model_reports_its_change_and_the_host_lives),
        cmocka_unit_test(a_change_outside_the_samples_is_another_model),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
