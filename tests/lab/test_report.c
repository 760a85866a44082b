/* `report` on files with known figures, on damaged ones, and on what the commands write. */
#include <string.h>

#include "support/program.h"

#define TIMING(mean, median, slow)                                                                 \
    "{'mean_s': " #mean ", 'p50_s': " #median ", 'p95_s': " #slow ", 'min_s': 0, 'samples_s': []}"

/* Only the fields that every script writes, with one stage unknown and most missing. */
static const char bare[] =
    "{'block_index': 24, 'hidden_shape': [1, 4196, 5376], 'segments': [[0, 100, 'text']],\n"
    "'attention': 'sage2', 'warmup': 3, 'iterations': 10, 'timings': {\n"
    "'norm1': {'p50_s': 0.001}, 'gate_mlp': {'samples_s': [0.004, 0.002, 0.001]},\n"
    "'attn_v_bshd_contiguous': {'p50_s': 0.005}, 'attention_kernel': {'p50_s': 0.05},\n"
    "'attn_output_reshape': {'view': true}, 'café': {'p50_s': 0.007},\n"
    "'mlp_fc1+mlp_swiglu': {'p50_s': 0.02}, 'mlp_fc2': " TIMING(
        0.011, 0.01, 0.012) ",\n"
                            "'linear.mlp_fc2.activation_scale': {'p50_s': 0.0005},\n"
                            "'linear.mlp_fc2.bias_cast': {'p50_s': 0.00025}, "
                            "'linear.mlp_fc2.gemm': {'p50_s': 0.008},\n"
                            "'block_total': " TIMING(0.11, 0.1, 0.125) "}}\n";

static char *quoted(const char *text)
{
    char *json = scratch_printf("%s", text);
    for (char *c = json; (c = strchr(c, '\'')) != NULL;)
        *c = '"';
    return json;
}

/* Renders the file `in`. */
static const char *rendered(const char *ending)
{
    run_ok("report in -o page.%s", ending);
    return read_file(scratch_printf("page.%s", ending)).data;
}

static const char *render(const char *json, const char *ending)
{
    write_text("in", quoted(json));
    return rendered(ending);
}

static int count(const char *text, const char *fragment)
{
    int n = 0;
    for (; (text = strstr(text, fragment)) != NULL; text++)
        n++;
    return n;
}

static void a_bare_block_report_is_summed_by_group(void **state)
{
    (void)state;
    static const char *const lines[] = {
        "| hidden_shape | 1, 4196, 5376 |",
        "| segments | (0, 100, text) |",
        "| Block p50 | 100.000 | 100.0% |\n| Block p95 | 125.000 |",
        "| Attention plus layout | 55.000 | 55.0% |",
        "| MLP linears | 10.000 | 10.0% |",
        "| Norm, modulate and gate | 3.000 | 3.0% |",
        "| Other stages | 7.000 | 7.0% |\n| mlp_fc1+mlp_swiglu | 20.000 | 20.0% |",
        "| Sum of the stages | 95.000 | 95.0% |",
        "has no ceilings",
        "| gate_mlp | 2.333 | 2.000 | 3.800 |",
        "| attn_output_reshape | 0.000 | 0.000 | 0.000 | view |",
        "| mlp_fc2 | 0.500 | – | 8.000 | 10.000 |",
        "| bias_cast | – | 0.250 | – |",
        "\nSource: in\n",
    };
    const char *page = render(bare, "md");
    for (size_t i = 0; i < DF_COUNT(lines); i++) {
        assert_holds(page, lines[i]);
        page = strstr(page, lines[i]);
    }
    assert_lacks(rendered("md"), "| SwiGLU");
    assert_int_equal(count(rendered("HTML"), "class=\"bar "), 7);
    assert_lacks(rendered("html"), "Roofline");
    assert_holds(render("{'timings': {'a': {'p50_s': 1}, 'b': {'p50_s': 3}}}", "md"),
                 "| b | – | 3000.000 | – | 75.0% |");
}

static void targets_are_ranked_by_time_above_the_ceiling(void **state)
{
    (void)state;
    const char *page = render("{'timings': {'mlp_fc1': {'p50_s': 1, 'ceiling_share': 0.95},"
                              "'norm1': {'p50_s': 0.1, 'ceiling_share': 0.2, 'bound': 'memory'},"
                              "'norm2': {'p50_s': 0.5, 'ceiling_share': 1.1},"
                              "'block_total': {'p50_s': 2, 'ceiling_share': 0.1}}}",
                              "md");
    assert_holds(page, "--:|\n| norm1 | memory | 20.0% | 80.000 | 4.0% |\n"
                       "| mlp_fc1 | – | 95.0% | 50.000 | 2.5% |\n\n");
}

static void the_encoding_does_not_matter(void **state)
{
    (void)state;
    const char *wanted = render(bare, "md"), *text = quoted(bare);
    char *windows = scratch_printf("\xef\xbb\xbf");
    for (const char *line = text; *line; line += strcspn(line, "\n") + 1)
        windows = scratch_printf("%s%.*s\r\n", windows, (int)strcspn(line, "\n"), line);
    write_text("in", windows);
    assert_string_equal(rendered("md"), wanted);
}

static void faults_are_refused_with_their_place(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "in: is empty"},
        {"{'timings':\n {'a': {'p50_s': 1},}}", "in: is not valid JSON (line 2, column 21"},
        {"{'timings': {'a': {'p50_s': NaN}}}", "line 1"},
        {"{'timings': {'a': {'p50_s': 1}, 'a': {'p50_s': 2}}}", "duplicate"},
        {"[1]", "not a JSON object"},
        {"{'name': 'x'}", "has no `timings`"},
        {"{'format': 'ditfuse-report', 'command': 'profile step'}", "has no `timings`"},
        {"{'timings': {}}", "in: timings is empty"},
        {"{'timings': []}", "timings should be an object"},
        {"{'timings': {'a': 0.5}}", "timings.a has no p50_s"},
        {"{'timings': {'a': {'p50_s': null, 'samples_s': []}}}", "timings.a has no p50_s"},
        {"{'timings': {'a': {'p50_s': -0.5}}}", "timings.a.p50_s is -0.5, but a time cannot"},
        {"{'timings': {'a': {'p50_s': 1, 'samples_s': [1, -1]}}}", "timings.a.samples_s[1] is -1"},
        {"{'timings': {'a': {'samples_s': [1, null]}}}", "samples_s[1] is not a number"},
        {"{'timings': {'a\\u001b': {'p50_s': '0,5'}}}", "timings.a?.p50_s is in quotes"},
        {"{'timings': {'a': {'p50_s': 1e300}}}", "too much for a time"},
        {"{'rows': [{}, {'fused_s': -1}]}", "rows[1].fused_s is -1"},
        {"{'rows': [[[[[[[[[[[[[[1]]]]]]]]]]]]]]}", "nested too deeply"},
        {"{'format': 'ditfuse-report', 'format_version': 2}", "format version 2"},
    };
    write_text("old.md", "old");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        write_text("in", quoted(cases[i][0]));
        run_refused(cases[i][1], "report in -o old.md");
    }
    assert_string_equal(read_file("old.md").data, "old");
    run_refused("must end in .md or .html", "report in -o out");
    run_refused("would replace an input", "report old.md -o old.md");
    run_refused("missing.json", "report missing.json -o old.md");
}

#define MARKUP "<x y=\\u0022z\\u0022>&a;|*b*_c_`d`[e](http://f)\\n#"
#define STAGE "{'p50_s': 1, 'operations': 1e9, 'bytes': 1e7, 'bound': '" MARKUP "'}"

static void markup_in_a_name_stays_text(void **state)
{
    (void)state;
    static const char *const files[] = {
        "{'attention': '" MARKUP "', 'ceilings': {'float_operations_per_s': 1e10, "
        "'copy_bytes_per_s': 1e9}, 'timings': {'" MARKUP "': " STAGE ", 'linear." MARKUP "." MARKUP
        "': " STAGE "}}",
        "{'format': 'ditfuse-report', 'command': '" MARKUP "', 'verdict': '" MARKUP "', '" MARKUP
        "': [{'name': '" MARKUP "', 'speedup': 2, '" MARKUP "': 1}]}",
    };
    for (size_t i = 0; i < DF_COUNT(files); i++) {
        const char *html = render(files[i], "html"), *markdown = rendered("md");
        assert_lacks(html, "<x");
        assert_lacks(html, "&a;");
        assert_holds(html, "<svg");
        assert_holds(html, "&lt;x y=&quot;z&quot;&gt;&amp;a;|*b*");
        assert_lacks(markdown, "<");
        const int whole =
            count(markdown, "&amp;a;\\|\\*b\\*\\_c\\_\\`d\\`\\[e\\](http\\://f)\xef\xbf\xbd\\#");
        assert_in_range(whole, 4, 20);
    }
}

static void each_pair_is_plotted(void **state)
{
    (void)state;
    const char *page = render("{'a': {'p50_s': 4, 'samples_s': [4, 3, 5]}, 'verdict': 'faster',"
                              "'b': {'p50_s': 2, 'samples_s': [2, 2, 2]}, 'speedup': 2,"
                              "'speedup_ci95': [1.5, 2.5], 'error': {'audio': {'rel_l2': 1e-3}}}",
                              "html");
    assert_int_equal(count(page, "class=\"pair\""), 3);
    assert_holds(page, "pair 2: 1.500×");
    assert_holds(page, "<g class=\"good\">");
    assert_holds(page, "2.000× (1.500 to 2.500)");
    assert_holds(rendered("md"), "| audio.rel_l2 | 0.001 |");
    assert_holds(rendered("md"), "| a | – | 4000.000 |");
}

static void every_command_s_report_is_rendered(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"profile block --preset tiny --rows 24 --format nvfp4 --precision native --fusion off",
         "## Linear mlp_fc2", "<h2>Roofline"},
        {"profile modulation --preset tiny --warmup 0 --iterations 1", "| op | shape |",
         "<h2>Speed-up"},
        {"compare block --preset tiny --rows 24 --a=--fusion=off --b=--fusion=on", "| verdict |",
         "class=\"pair\""},
        {"inspect fixtures/dit/comfy.safetensors", "comfyui", "comfyui"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        run_ok("%s --json in", cases[i][0]);
        assert_holds(rendered("md"), cases[i][1]);
        const char *html = rendered("html");
        assert_holds(html, cases[i][2]);
        static const char *const strangers[] = {"nan", "inf ", "<script", "src=", "href=", "url("};
        for (size_t s = 0; s < DF_COUNT(strangers); s++)
            assert_lacks(html, strangers[s]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bare_block_report_is_summed_by_group),
        cmocka_unit_test(targets_are_ranked_by_time_above_the_ceiling),
        cmocka_unit_test(the_encoding_does_not_matter),
        cmocka_unit_test(faults_are_refused_with_their_place),
        cmocka_unit_test(markup_in_a_name_stays_text),
        cmocka_unit_test(each_pair_is_plotted),
        cmocka_unit_test(every_command_s_report_is_rendered),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
