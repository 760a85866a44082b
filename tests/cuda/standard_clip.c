/* The standard clip through every stage, at the real sizes of the default files. Kernel bodies are
 * skipped, so this checks the plan, and every launch and copy with their order, but no value. */
#include <utime.h>

#include "cuda/suite.h"
#include "support/default_set.h"
#include "support/layouts.h"

#define HOST_BUDGET 4000000000
#define BLOCK_BYTES 19.2e9 /* of all the DiT's blocks */

/* Returns the bytes of weights that are streamed in every step. */
static double make_clip(int64_t card_bytes)
{
    /* Kernels must really run to pass their self-tests, whose verdicts are then kept. */
    gpu_open(NULL);
    gpu_close(NULL);
    static bool written; /* once for all cards, so that its pages stay in the cache */
    if (!written)
        write_default_set();
    written = true;
    setenv("GPUSIM_SKIP_KERNELS", "1", 1);
    setenv("GPUSIM_VRAM", scratch_printf("%ld", card_bytes), 1);
    /* With new dates, no encoding in the cache is of these files. */
    for (const char **file = find_files(COMFYUI_MODELS "/*/*.safetensors"); *file; file++)
        assert_int_equal(utime(*file, NULL), 0);
    const json_t *report =
        run_report("generate -d " COMFYUI_MODELS " --allow-zeros " ANEW
                   "-p fox -W 1344 -H 768 --frames 124 --steps 2 "
                   "--first-frame fixtures/pipeline/text_wide.png --device cuda --max-memory %ld "
                   "-o clip.safetensors",
                   HOST_BUDGET);
    print_message("%s\n%s\n", report_dump(report, "memory"), report_dump(report, "stage_s"));
    assert_false(json_is_true(report_at(report, "prompt_cached")));
    assert_int_equal(json_object_size(report_at(report, "stage_s")), 5);
    assert_int_equal(report_integer(report, "steps"), 2);
    assert_in_range(report_integer(report, "rows"), 39000, 40000);
    assert_holds(report_text(report, "environment/kernels/paths"), "cudnn");
    const int64_t planned = report_integer(report, "plan/device_bytes");
    assert_in_range(planned, 1, card_bytes);
    assert_in_range(report_integer(report, "memory/device/observed_bytes"), 1, planned);
    if (!SANITIZED)
        assert_in_range(report_integer(report, "memory/observed_bytes"), 1,
                        report_integer(report, "plan/host_bytes"));

    const json_t *clip = run_report("inspect clip.safetensors");
    assert_string_equal(report_dump(clip, "tensors/frames/shape"), "[124, 768, 1344, 3]");
    assert_string_equal(report_dump(clip, "tensors/waveform/shape"), "[2, 165600]");
    assert_int_equal(remove("clip.safetensors"), 0);
    return report_number(report, "memory/device/streamed_weight_bytes");
}

static void standard_clip_on_8_gb(void **state)
{
    (void)state;
    assert_true(make_clip(8000000000) > BLOCK_BYTES - 8e9);
}

static void standard_clip_on_12_gb(void **state)
{
    (void)state;
    assert_in_range(make_clip(12000000000), BLOCK_BYTES - 12e9, BLOCK_BYTES - 4e9);
}

static void standard_clip_on_24_gb(void **state)
{
    (void)state;
    assert_true(make_clip(24000000000) < BLOCK_BYTES - 16e9);
}

static void standard_clip_on_80_gb(void **state)
{
    (void)state;
    assert_true(make_clip(80000000000) == 0);
}

static const struct CMUnitTest tests[] = {
    only_if(on_simulator, with_staging(standard_clip_on_8_gb)),
    only_if(on_simulator, with_staging(standard_clip_on_12_gb)),
    only_if(on_simulator, with_staging(standard_clip_on_24_gb)),
    only_if(on_simulator, with_staging(standard_clip_on_80_gb)),
};
const test_list standard_clip_tests = {tests, DF_COUNT(tests)};
