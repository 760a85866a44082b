/* HDR and wide gamuts come as SDR in sRGB's primaries. */
#include <string.h>

#include "support/equivalents.h"

#define TONE_CURVE_LIMIT 15 /* as no two programs' curves are the same */
#define NO_FILTER "this ffmpeg lacks the filter that converts it, zscale"

static void hdr_and_wide_gamuts_are_mapped(void **state)
{
    (void)state;
    if (!strstr(ffmpeg("-filters").data, " zscale "))
        skip_because("this ffmpeg lacks zscale; Debian's has it");
    require_same_film(CASES "hlg.mov", CASES "sdr.mp4", TONE_CURVE_LIMIT);
    require_same_film(CASES "pq.mov", CASES "sdr.mp4", TONE_CURVE_LIMIT);
    require_same_film(FIXTURES "wide.mp4", FIXTURES "sdr.mp4", 3);
    require_plain(FIXTURES "pq.heic", TONE_CURVE_LIMIT);
}

static void an_ffmpeg_that_cannot_map_them_is_named(void **state)
{
    (void)state;
    df_arena arena = {0};
    df_pictures frames;
    df_sound sound;
    fake_ffmpeg("exec ffmpeg $(echo \"$*\" | sed s/zscale/absent/g)");
    assert_refused(read_reference(&(df_reference){DF_REFERENCE_VIDEO, {FIXTURES "hlg.mov"}}, 5,
                                  &arena, NULL, &frames, &sound),
                   NO_FILTER);
    assert_refused(read_keyframe(FIXTURES "pq.heic", 32, 32, false, &arena, NULL, &frames),
                   NO_FILTER);
    fake_ffmpeg(NULL);
    df_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hdr_and_wide_gamuts_are_mapped),
        cmocka_unit_test(an_ffmpeg_that_cannot_map_them_is_named),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
