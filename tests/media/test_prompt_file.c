/* However a prompt was saved, it reads the same. */
#include <string.h>
#include <unistd.h>

#include "media/prompt_file.h"
#include "support/scratch.h"

#define CLEAN " a \xc3\xa9\n\n\xf0\x9f\xa6\x8a \"b\" "
#define BYTES(literal) literal, sizeof(literal) - 1

static df_status read_prompt(const char *path, const char **out)
{
    df_arena arena = {0};
    const char *text = "";
    const df_status status = df_read_prompt_file(path, &arena, &text, &test_error);
    *out = scratch_printf("%s", text);
    df_arena_free(&arena);
    return status;
}

static void require_clean(const char *path)
{
    const char *text = NULL;
    assert_ok(read_prompt(path, &text));
    assert_string_equal(text, CLEAN);
}

static void marks_and_line_ends_make_no_difference(void **state)
{
    (void)state;
    static const char *const forms[] = {CLEAN, CLEAN "\n", "\xef\xbb\xbf" CLEAN "\n\n",
                                        " a \xc3\xa9\r\n\r\n\xf0\x9f\xa6\x8a \"b\" \r\n",
                                        " a \xc3\xa9\r\r\xf0\x9f\xa6\x8a \"b\" \r"};
    for (size_t i = 0; i < DF_COUNT(forms); i++) {
        write_text("prompt", forms[i]);
        require_clean("prompt");
    }
}

static void a_dash_is_standard_input_which_may_be_a_pipe(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], BYTES(CLEAN "\r\n")), sizeof CLEAN + 1);
    assert_int_equal(dup2(ends[0], STDIN_FILENO), STDIN_FILENO);
    close(ends[0]);
    close(ends[1]);
    require_clean("-");
}

static void what_is_not_text_is_refused(void **state)
{
    (void)state;
    static const struct {
        const char *bytes;
        int64_t size;
        const char *cause;
    } cases[] = {
        {BYTES("one\r\ncaf\xe9 noir"), "prompt: line 2 is not valid UTF-8"},
        {BYTES("cut \xf0\x9f"), "not valid UTF-8"},
        {BYTES("\xed\xa0\x80"), "not valid UTF-8"},
        {BYTES("a fox\0in snow"), "line 1 holds a NUL"},
        {BYTES("\xff\xfe`O}Y"), "not valid UTF-8 (byte 0xFF); save the prompt as plain UTF-8"},
        {BYTES("\xfe\xff\0x"), "not UTF-16"},
        {BYTES("`O}Y\n\0"), "line 2 holds a NUL"}, /* UTF-16 without a mark */
        {BYTES("\x11\x62"), "line 1 holds the control character U+0011"},
        {BYTES("a\n\x1b[0m"), "line 2 holds the control character U+001B"},
        {BYTES("it\xc2\x92s"), "U+0092"},
        {BYTES("a\n\xef\xbb\xbf fox"), "line 2 holds a stray byte-order mark"},
        {BYTES(" \t\n"), "is empty"},
        {BYTES(""), "is empty"},
        {BYTES("\xef\xbb\xbf\r\n"), "is empty"},
        {BYTES("{\\rtf1\\ansi a fox}"), "rich-text"},
    };
    const char *text = NULL;
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        write_file("prompt", cases[i].bytes, cases[i].size);
        assert_refused(read_prompt("prompt", &text), cases[i].cause);
    }
    assert_refused(read_prompt("absent", &text), "absent: No such file");
    assert_refused(read_prompt(".", &text), "directory");
    assert_refused(read_prompt("/dev/zero", &text), "larger than 1 MiB");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(marks_and_line_ends_make_no_difference),
        cmocka_unit_test(a_dash_is_standard_input_which_may_be_a_pipe),
        cmocka_unit_test(what_is_not_text_is_refused),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
