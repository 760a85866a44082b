/* Under mpirun, ranks give the results of one process. */
#include <string.h>

#include "support/clip_case.h"
#include "support/layouts.h"
#include "support/weights.h"

#define LIMIT 2e-5
#define COMFY "--diffusion-model cases/dit/comfy.safetensors "
#define T2VA "--request cases/dit/t2va.request.safetensors "

/* Returns the reports: of one process, and of the ranks. */
static void compare(int ranks, const char *options, const json_t *reports[2])
{
    use_ranks(1);
    reports[0] = run_report("denoise --overwrite %s -o alone", options);
    use_ranks(ranks);
    reports[1] = run_report("denoise --overwrite %s -o shared", options);
    assert_int_equal(report_integer(reports[1], "environment/ranks"), ranks);
    require_close_latents("shared", "alone", LIMIT, options);
}

/* The counts take turns. */
static void every_request_matches(void **state)
{
    (void)state;
    const json_t *reports[2];
    int index = 0;
    for (const char **request = find_files("cases/dit/*.request.safetensors"); *request; request++)
        if (!strstr(*request, "_portrait") && in_sample(++index, 4))
            compare(2 + index % 3, scratch_printf(COMFY "--request %s --steps 2", *request),
                    reports);
    assert_true(index >= 9);
    for (int ranks = 2; ranks <= 4; ranks++) {
        compare(ranks, COMFY T2VA "--steps 4 --precision f32", reports);
        require_close_latents("shared", "cases/dit/t2va.expected.safetensors", LIMIT, "upstream");
    }
}

static void formats_and_options_match(void **state)
{
    (void)state;
    static const char *const cases[] = {
        "--diffusion-model cases/dit/quantised/pruned_nvfp4.safetensors --precision native",
        "--diffusion-model cases/dit/quantised/pruned_nvfp4.safetensors --precision native "
        "--fusion off",
        "--diffusion-model cases/dit/quantised/pruned_int8_convrot.safetensors --precision native",
        "--diffusion-model cases/dit/official --sampler res_multistep --qk-layout token",
        "--diffusion-model cases/dit/diffusers --fusion generated --sampler renoise",
        COMFY "--fusion off --mlp-chunk 7 --query-chunk 16",
    };
    const json_t *reports[2];
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        if (in_sample((int64_t)i, 2))
            compare(2 + (int)i % 3, scratch_printf("%s " T2VA "--steps 3", cases[i]), reports);
}

static void packed_formats_with_a_lora_match(void **state)
{
    (void)state;
    static const char *const formats[] = {"fp8", "mxfp8", "w4a4", "q4_k"};
    const json_t *reports[2];
    run_ok("synth -o plain");
    run_ok("synth --request -W 96 -H 64 --frames 5 -o request");
    tensors_save(random_lora("plain", 4, 1), "lora");
    for (size_t i = 0; i < DF_COUNT(formats); i++) {
        if (!in_sample((int64_t)i, 3))
            continue;
        use_ranks(1);
        run_ok("synth --format %s -o model", formats[i]);
        compare(
            3, "--diffusion-model model --request request --steps 1 --precision native --lora lora",
            reports);
    }
}

/* Five heads and 400-odd rows divide by none of the counts. */
static void every_attention_mode_matches_and_routes_alike(void **state)
{
    (void)state;
    static const char *const modes[] = {"exact", "sage2",    "int8",
                                        "sol",   "sol-int8", "sol --sparse-rule exact"};
    const json_t *reports[2];
    run_ok("synth --heads 5 --blocks 2 -o model");
    run_ok("synth --request -W 256 -H 224 --frames 22 --text-tokens 13 -o request");
    for (size_t i = 0; i < DF_COUNT(modes); i++) {
        if (!in_sample((int64_t)i, 4))
            continue;
        compare(2 + (int)i % 3,
                scratch_printf(
                    "--diffusion-model model --request request --steps 2 --attention %s%s",
                    modes[i], i >= 3 ? " --dense-steps 0 --dense-blocks 1 --sparse-tau 0.3" : ""),
                reports);
        if (i < 3)
            continue;
        assert_true(report_number(reports[0], "density") < 1);
        assert_string_equal(report_dump(reports[1], "density"), report_dump(reports[0], "density"));
        assert_int_equal(report_integer(reports[1], "sparse_calls"), 2);
    }
}

/* Of the three heads, the last of four ranks has none. */
static void vsa_and_its_gates_match(void **state)
{
    (void)state;
    static const char *const modes[] = {"vsa --query-chunk 100", "vsa-int8"};
    const json_t *reports[2];
    run_ok("synth --heads 3 --attention vsa -o model");
    run_ok("synth --request -W 192 -H 160 --frames 22 --text-tokens 13 -o request");
    for (size_t i = 0; i < DF_COUNT(modes); i++)
        compare(2 + 2 * (int)i,
                scratch_printf("--diffusion-model model --request request --steps 2 --vsa-sparsity "
                               "0.6 --attention %s",
                               modes[i]),
                reports);
}

static void tcp_on_the_loopback_matches(void **state)
{
    (void)state;
    const json_t *reports[2];
    setenv("OMPI_MCA_btl", "self,tcp", 1);
    setenv("OMPI_MCA_btl_tcp_if_include", "lo", 1);
    compare(3, COMFY T2VA "--steps 2", reports);
    unsetenv("OMPI_MCA_btl");
    unsetenv("OMPI_MCA_btl_tcp_if_include");
}

static void clips_match_upstream(void **state)
{
    (void)state;
    use_ranks(3);
    const outcome result = check_clip_case(
        "fixtures", "end_to_end/2",
        scratch_printf("-d %s --precision f32", lay_out_comfyui("fixtures")), F32_CLIP);
    assert_holds(result.err, "sent a step");
}

/* Two chunks of 2 x 2 tiles. */
static void a_tiled_clip_has_the_same_bytes(void **state)
{
    (void)state;
    const char *models = lay_out_comfyui("fixtures");
    const char *job = scratch_printf("generate -d %s -p fox -W 288 -H 288 --frames %d --steps 1",
                                     models, runs_whole() ? 39 : 22);
    run_ok("%s --overwrite -o alone.safetensors --save-latents latents", job);
    for (int ranks = 2; ranks <= 4; ranks++) {
        if (!in_sample(ranks, 3))
            continue;
        use_ranks(ranks);
        if (ranks == 3)
            run_ok("decode -d %s --latents latents -o shared.safetensors", models);
        else
            run_ok("%s -o shared.safetensors", job);
        assert_true(same_bytes("shared.safetensors", "alone.safetensors"));
        remove("shared.safetensors");
    }
}

static void the_profile_shows_each_ranks_memory_and_traffic(void **state)
{
    (void)state;
    use_ranks(2);
    const json_t *report = run_report("profile step " COMFY "--rows 101 --iterations 1");
    assert_int_equal(report_integer(report, "ranks/0/rows"), 51);
    assert_int_equal(report_integer(report, "ranks/1/rows"), 50);
    /* Q, K and V of its rows for the other's heads; the result of its heads for the other's rows.
     */
    const int64_t own = report_integer(report, "ranks/0/heads"),
                  other = report_integer(report, "ranks/1/heads");
    assert_int_equal(report_integer(report, "ranks/0/block_sent_bytes"),
                     (3 * other * 51 + own * 50) * 128 * 4);
    assert_true(report_integer(report, "ranks/1/activation_bytes") > 0);
    assert_true(report_number(report, "timings/exchange_to_heads/mean_s") > 0);
    assert_true(report_number(report, "timings/exchange_to_rows/mean_s") > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        with_ranks(every_request_matches),
        with_ranks(formats_and_options_match),
        with_ranks(packed_formats_with_a_lora_match),
        with_ranks(every_attention_mode_matches_and_routes_alike),
        with_ranks(vsa_and_its_gates_match),
        with_ranks(tcp_on_the_loopback_matches),
        with_ranks(clips_match_upstream),
        with_ranks(a_tiled_clip_has_the_same_bytes),
        with_ranks(the_profile_shows_each_ranks_memory_and_traffic),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
