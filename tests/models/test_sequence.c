/* What the cases leave out: the caps on pictures' sizes, long videos, and empty prompts. */
#include <string.h>

#include "support/text.h"

static df_tokenizer *tokenizer;
static df_arena arena;

static df_status make(const char *prompt, df_shown shown, int count, df_sequence *out)
{
    df_shown *kept = scratch_new(df_shown, 1);
    *kept = shown;
    return df_sequence_make(tokenizer, prompt, kept, count, &arena, out, &test_error);
}

static void pictures_are_scaled_as_qwen_does(void **state)
{
    (void)state;
    /* Frames, height and width; then grids, and their rows and columns. */
    static const int64_t sizes[][6] = {
        {1, 64, 96, 1, 7, 10},        {1, 768, 1344, 1, 24, 42},    {1, 2048, 8192, 1, 64, 256},
        {1, 4000, 5000, 1, 114, 143}, {1, 272, 304, 1, 8, 10},      {5, 32, 32, 1, 2, 2},
        {289, 768, 1344, 13, 24, 42}, {345, 768, 1344, 15, 22, 38},
    };
    for (size_t i = 0; i < DF_COUNT(sizes); i++) {
        const int64_t *s = sizes[i];
        df_sequence got;
        assert_ok(make("",
                       (df_shown){s[0] > 1 ? DF_SHOWN_VIDEO : DF_SHOWN_IMAGE, {s[0], s[1], s[2]}},
                       1, &got));
        assert_int_equal(got.grid_count, s[3]);
        assert_int_equal(got.grids[s[3] - 1].rows, s[4]);
        assert_int_equal(got.grids[s[3] - 1].cols, s[5]);
    }
}

static void a_video_is_labelled_with_its_times(void **state)
{
    (void)state;
#define CELLS "<|vision_start|><|video_pad|><|vision_end|>"
    df_sequence got, want;
    assert_ok(make("go", (df_shown){DF_SHOWN_VIDEO, {56, 32, 32}, true}, 1, &got));
    assert_ok(make("<Audio 1>: <Video 1>: <0.2 seconds>" CELLS "<1.2 seconds>" CELLS
                   "<2.0 seconds>" CELLS "go",
                   (df_shown){0}, 0, &want));
    assert_int_equal(got.count, want.count);
    assert_memory_equal(got.ids, want.ids, (size_t)want.count * sizeof *want.ids);
    assert_memory_equal(got.grids[1].frames, ((int64_t[]){24, 36}), 16);
    assert_memory_equal(got.grids[2].frames, ((int64_t[]){48, 48}), 16);
    assert_int_equal(want.grid_count, 0);
}

static void an_empty_prompt_is_one_token(void **state)
{
    (void)state;
    df_sequence got;
    assert_ok(make("", (df_shown){0}, 0, &got));
    assert_int_equal(got.count, 1);
    assert_int_equal(got.ids[0], df_tokenizer_added_id(tokenizer, "<|endoftext|>"));
    assert_ok(make("", (df_shown){DF_SHOWN_IMAGE, {1, 64, 64}}, 1, &got));
    assert_int_equal(got.ids[got.count - 1], df_tokenizer_added_id(tokenizer, "<|vision_end|>"));
}

static void impossible_input_is_refused(void **state)
{
    (void)state;
    enum { LENGTH = 262145 };
    df_sequence got;
    assert_refused(make("", (df_shown){DF_SHOWN_IMAGE, {1, 0, 64}}, 1, &got), "pictures of 64x0");
    assert_refused(make("", (df_shown){DF_SHOWN_IMAGE, {1, 1, 201}}, 1, &got), "pictures of 201x1");
    assert_refused(make("", (df_shown){DF_SHOWN_VIDEO, {0, 64, 64}}, 1, &got), "0 pictures");
    assert_refused(make("\xFF", (df_shown){0}, 0, &got), "UTF-8");
    assert_refused(make(memset(scratch_new(char, LENGTH + 1), 'x', LENGTH), (df_shown){0}, 0, &got),
                   "over 262144 tokens");
}

static int enter(void **state)
{
    return scratch_enter(state) || df_tokenizer_synthesise(".", DF_PRESET_TINY, NULL) != DF_OK ||
           df_tokenizer_open(".", &tokenizer, NULL) != DF_OK;
}

static int leave(void **state)
{
    df_tokenizer_close(tokenizer);
    df_arena_free(&arena);
    return scratch_leave(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pictures_are_scaled_as_qwen_does),
        cmocka_unit_test(a_video_is_labelled_with_its_times),
        cmocka_unit_test(an_empty_prompt_is_one_token),
        cmocka_unit_test(impossible_input_is_refused),
    };
    return cmocka_run_group_tests(tests, enter, leave);
}
