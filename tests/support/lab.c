#include "support/lab.h"

#include "base/file.h"
#include "ditfuse/ditfuse.h"

bool copy_plugins(void)
{
    if (!df_path_exists(DITFUSE_EXAMPLE_PLUGIN) || !df_path_exists(DITFUSE_RIGGED_PLUGIN))
        return false;
    copy_file(DITFUSE_EXAMPLE_PLUGIN, "example.so");
    copy_file(DITFUSE_RIGGED_PLUGIN, "rigged.so");
    return true;
}

json_t *run_failed_check(const char *cause, const char *arguments)
{
    const outcome result = run("%s --json -", arguments);
    assert_holds(result.err, cause);
    assert_int_equal(result.status, DF_CHECK_FAILED);
    return scratch_keep(json_loads(result.out, 0, NULL));
}

static bool before_second_step(void *user, const df_progress *progress)
{
    (void)user;
    return progress->step < 2;
}

void denoise_halfway(const char *name, const char *value)
{
    df_options *options = NULL;
    assert_ok(df_options_new(DF_TASK_DENOISE, &options, &test_error));
    assert_ok(df_options_set(options, "steps", "2", &test_error));
    assert_ok(df_options_set(options, "overwrite", NULL, &test_error));
    if (name)
        assert_ok(df_options_set(options, name, value, &test_error));
    const df_status status = df_denoise(LAB_MODEL, LAB_REQUEST, "out", options,
                                        &(df_observer){NULL, before_second_step}, NULL, NULL);
    df_options_free(options);
    assert_int_equal(status, DF_CANCELLED);
}
