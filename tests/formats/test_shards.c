/* Folders, indexes and config.json. Each test damages its own copy of the official layout. */
#include <unistd.h>

#include "support/program.h"
#include "support/tensors.h"

#define OFFICIAL "fixtures/dit/official"
#define INDEX "m/model.safetensors.index.json"
#define FIRST "m/model-00001-of-00002.safetensors"
#define SECOND "m/model-00002-of-00002.safetensors"
#define DENOISE                                                                                    \
    "denoise --overwrite --precision f32 --request fixtures/dit/tiny.request.safetensors --steps " \
    "4 "                                                                                           \
    "--diffusion-model "

static int copy_model(void **state)
{
    (void)state;
    copy_folder(OFFICIAL, "m");
    return 0;
}

static void refused(const char *path, const char *cause)
{
    run_refused(cause, DENOISE "%s -o out", path);
    run_refused(cause, "inspect %s", path);
}

static void gives_the_expected_latents(const char *path)
{
    run_ok(DENOISE "%s -o out", path);
    require_close_latents("out", "fixtures/dit/tiny.expected.safetensors", 2e-5, path);
}

static void a_missing_or_cut_shard_is_named(void **state)
{
    (void)state;
    assert_int_equal(truncate(SECOND, read_file(SECOND).size - 1), 0);
    refused("m", SECOND ": tensor");
    write_text(SECOND, "version https://git-lfs.github.com/spec/v1\n");
    refused("m", SECOND ": is a Git LFS pointer");
    assert_int_equal(unlink(SECOND), 0);
    refused("m", SECOND ": this shard is missing");
    refused(INDEX, SECOND ": this shard is missing");
}

static void shards_without_their_index_are_refused(void **state)
{
    (void)state;
    refused(FIRST, "one shard of several");
    refused(SECOND, "one shard of several");
    assert_int_equal(unlink(INDEX), 0);
    refused("m", "download the index too");
    assert_int_equal(unlink(SECOND), 0);
    refused("m", "one shard of several");
}

static void shards_must_hold_what_the_index_says(void **state)
{
    (void)state;
    const char *name = tensors_load(SECOND)->first->name;
    rewrite(SECOND, SECOND, EDITS(DROP(name)));
    refused("m", scratch_printf(SECOND ": lacks the tensor %s", name));
    copy_file(FIRST, SECOND);
    refused("m", "two shards hold");
}

static void a_bad_index_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "is empty"},
        {"{\"weight_map\": {", "not valid JSON (line 1"},
        {"{\"weight_map\": []}", "has no weight_map"},
        {"{\"weight_map\": {\"a\": 1}}", "no file name for a"},
        {"{\"weight_map\": {\"a\": \"../a.safetensors\"}}", "outside the index's folder"},
        {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
        {"<!DOCTYPE html>", "web page"},
        {"\xff\xfe{", "UTF-16"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        write_text(INDEX, cases[i][0]);
        refused("m", cases[i][1]);
        assert_holds(run("inspect m").err, INDEX);
    }
    refused("m/config.json", "not a safetensors index");
}

static void the_config_is_optional_but_must_agree(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{\"num_layers\": 3}", "num_layers is 3, but this model would run with 2"},
        {"{\"token_refiner_num_layers\": 2}", "token_refiner_num_layers is 2"},
        {"{\"norm_eps\": 1e-6}", "norm_eps is 1e-6"},
        {"{\"rope_theta\": 500000.0}", "rope_theta is 500000"},
        {"{\"num_layers\": 2,}", "config.json: is not valid JSON"},
        {"<!doctype html>", "config.json: is a web page"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        write_text("m/config.json", cases[i][0]);
        refused("m", cases[i][1]);
    }
    assert_int_equal(unlink("m/config.json"), 0);
    gives_the_expected_latents("m");
}

static void json_saved_by_windows_tools_loads(void **state)
{
    (void)state;
    static const char *const files[] = {INDEX, "m/config.json"};
    for (size_t i = 0; i < DF_COUNT(files); i++)
        write_text(files[i], scratch_printf("\xef\xbb\xbf%s\r\n", read_file(files[i]).data));
    gives_the_expected_latents("m");
}

/* As in the cache of huggingface_hub, where a snapshot's files are links to nameless blobs. */
static void a_folder_of_links_loads(void **state)
{
    (void)state;
    make_folder("blobs");
    int count = 0;
    for (const char **path = find_files("m/*"); *path; path++, count++) {
        assert_int_equal(rename(*path, scratch_printf("blobs/%d", count)), 0);
        assert_int_equal(symlink(scratch_printf("../blobs/%d", count), *path), 0);
    }
    gives_the_expected_latents("m/");
    gives_the_expected_latents(INDEX);
}

static void a_folder_needs_exactly_one_checkpoint(void **state)
{
    (void)state;
    make_folder("m");
    refused("m", "holds no .safetensors file");
    copy_file("fixtures/dit/comfy.safetensors", "m/a.safetensors");
    write_text("m/._a.safetensors", "left by macOS");
    gives_the_expected_latents("m");
    copy_file("m/a.safetensors", "m/b.safetensors");
    run_refused("name one of a.safetensors, b.safetensors", DENOISE "m -o out");
}

static void no_output_may_replace_a_file_of_the_model(void **state)
{
    (void)state;
    int count = 0;
    for (const char **path = find_files("m/*"); *path; path++, count++) {
        run_refused("is never replaced", DENOISE "m -o %s", *path);
        run_refused("is never replaced", "inspect m --json %s", *path);
        assert_true(same_bytes(*path, scratch_printf(OFFICIAL "%s", *path + 1)));
    }
    assert_int_equal(count, 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_missing_or_cut_shard_is_named, copy_model),
        cmocka_unit_test_setup(shards_without_their_index_are_refused, copy_model),
        cmocka_unit_test_setup(shards_must_hold_what_the_index_says, copy_model),
        cmocka_unit_test_setup(a_bad_index_is_refused, copy_model),
        cmocka_unit_test_setup(the_config_is_optional_but_must_agree, copy_model),
        cmocka_unit_test_setup(json_saved_by_windows_tools_loads, copy_model),
        cmocka_unit_test_setup(a_folder_of_links_loads, copy_model),
        cmocka_unit_test(a_folder_needs_exactly_one_checkpoint),
        cmocka_unit_test_setup(no_output_may_replace_a_file_of_the_model, copy_model),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
