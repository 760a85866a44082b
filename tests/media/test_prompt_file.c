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

static void utf16_is_read_in_either_order_with_or_without_a_mark(void **state)
{
    (void)state;
    static const uint16_t units[] = u"\ufeff a \u00e9\r\n\r\n\U0001f98a \"b\" \r\n";
    enum { SIZE = sizeof units - 2 };
    char bytes[2][SIZE];
    memcpy(bytes[0], units, SIZE);
    swab(bytes[0], bytes[1], SIZE);
    for (int order = 0; order < 2; order++) {
        for (int skipped = 0; skipped <= 2; skipped += 2) {
            write_file("prompt", bytes[order] + skipped, SIZE - skipped);
            require_clean("prompt");
        }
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
        {BYTES("\xff\xfex\0\x3e\xd8x\0"), "not valid UTF-16"},
        {BYTES("\xfe\xff\0x\0"), "not valid UTF-16"},
        {BYTES("\xff\xfe\0\0x\0\0\0"), "holds a NUL"},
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
        cmocka_unit_test(utf16_is_read_in_either_order_with_or_without_a_mark),
        cmocka_unit_test(a_dash_is_standard_input_which_may_be_a_pipe),
        cmocka_unit_test(what_is_not_text_is_refused),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
