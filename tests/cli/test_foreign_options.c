/* A command line of sd-cli or of h3.c is answered with ours. */
#include <string.h>

#include "cli/foreign_table.h"
#include "options/table.h"
#include "support/program.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyz0123456789-_"

static void all_are_answered_at_once(void **state)
{
    (void)state;
    const outcome sd =
        run_refused("sd-cli's or h3.c's. In their place:\n",
                    "generate -p --reuse --cfg-scale 1.0 -v -W 864 --diffusion-fa -i "
                    "a.png --video-frames=56 --preview tae --seed -1 --stpes 4 -o out");
    static const char *const lines[] = {"\n  --cfg-scale          leave it out",
                                        "\n  --diffusion-fa       leave it out",
                                        "\n  -i                   use --first-frame",
                                        "\n  --video-frames       use --frames\n",
                                        "\n  --preview            ours takes a file",
                                        "\n  --seed               use --seed random\n",
                                        "\n  --stpes              is unknown\n"};
    for (size_t i = 0; i < DF_COUNT(lines); i++)
        assert_holds(sd.err, lines[i]);
    assert_lacks(sd.err, "--reuse"); /* which is the prompt */
    assert_lacks(sd.err, "-W");

    const outcome h3 = run_refused("Start with `ditfuse generate`",
                                   "--model-dir m -p fox --reuse 2 --use-slower-bf16-mlp");
    assert_holds(h3.err, "use --models");
    assert_holds(h3.err, "use --step-cache");
    assert_holds(h3.err, "\n  --use-slower-bf16-mlp ");
    run_refused("did you mean --steps?", "generate --stpes 4 --seed 1 --preview tae.gif");
}

/* Where the advice goes on with a number, or with one of a list of words, that must be taken. */
static void require_ours(const char *at, const char *help)
{
    const size_t length = strspn(at, LETTERS);
    assert_holds(help, scratch_printf("\n  %.*s ", (int)length, at));
    const df_option *option = df_option_named(scratch_printf("%.*s", (int)length - 2, at + 2));
    const char *next = at + length + 1;
    if (!option || at[length] != ' ' || df_starts_with(next, "or ") ||
        (option->type != &df_word_type && !strchr("0123456789", next[0])))
        return;
    df_options *options = NULL;
    assert_ok(df_options_new(DF_TASK_GENERATE, &options, &test_error));
    assert_ok(df_options_set(options, option->info.name,
                             scratch_printf("%.*s", (int)strspn(next, LETTERS "."), next),
                             &test_error));
    df_options_free(options);
}

static void what_is_recommended_exists_and_what_is_answered_does_not(void **state)
{
    (void)state;
    const char *help = run_ok("generate --help").out, *commands = run_ok("--help").out;
    for (const cli_foreign_option *row = cli_foreign_options; row->names; row++) {
        for (const char *at = row->advice; (at = strstr(at, "--")) != NULL; at += 2)
            require_ours(at, help);
        for (const char *at = row->advice; (at = strstr(at, "`ditfuse ")) != NULL; at++)
            assert_holds(commands, scratch_printf("\n  %.*s ", (int)strcspn(at + 9, "`"), at + 9));
        for (const char *at = row->names; !row->values && (at = strstr(at, "--")) != NULL;
             at += 2) {
            const int length = (int)strspn(at, LETTERS);
            assert_lacks(help,
                         scratch_printf("\n  %.*s%s", length, at, at[length] == '*' ? "" : " "));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_are_answered_at_once),
        cmocka_unit_test(what_is_recommended_exists_and_what_is_answered_does_not),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
