/* Pictures and films as phones and editors save them reach the model as their plain equivalents
 * do. */
#include <math.h>

#include "support/equivalents.h"

static df_arena arena;

static int release(void **state)
{
    df_arena_free(&arena);
    return scratch_leave(state);
}

static void pictures_are_as_shown(void **state)
{
    (void)state;
    require_plain(CASES "p3.jpg", 1.5);
    require_plain(CASES "p3.heic", 1.5);
    require_plain(CASES "photo.avif", 3); /* decoders scale its colour planes differently */
    require_plain(CASES "jpeg.tiff", 0.5);
    require_plain(CASES "odd.jpg", 0.5);
    require_plain(CASES "cutout.png", 0.5);
}

static void every_way_to_state_colours_is_followed(void **state)
{
    (void)state;
    require_plain(FIXTURES "p3_tags.heic", 1.5);
    require_plain(FIXTURES "p3_deep.png", 0.5);
    require_plain(FIXTURES "grey.png", 0.5);
    require_plain(FIXTURES "press.jpg", 3); /* Little CMS 2.14 and 2.19 differ by 2.4 on it */
    require_plain(FIXTURES "srgb.png", 0);
    require_plain(FIXTURES "turned.heic", 1.5);
    require_plain(FIXTURES "bitmap.bmp", 0);
}

static void an_animation_gives_its_first_frame(void **state)
{
    (void)state;
    require_plain(FIXTURES "animated.gif", 0);
    require_plain(FIXTURES "animated.webp", 0);
    assert_holds(notes, "has several pictures; using the first");
}

static void untagged_hd_is_bt709(void **state)
{
    (void)state;
    require_same_film(CASES "untagged_hd.mp4", CASES "tagged_hd.mp4", 0);
}

static void a_films_hidden_pixels_are_white(void **state)
{
    (void)state;
    ffmpeg(
        "-loop 1 -framerate 24 -i " FIXTURES "cutout.png -loop 1 -framerate 24 -i " FIXTURES
        "cutout.png.plain.png -map 0 -frames:v 5 -c:v png cutout.mov -map 1 -frames:v 5 -c:v png "
        "plain.mov");
    require_same_film("cutout.mov", "plain.mov", 0);
    require_same_film(FIXTURES "cutout.webm", "plain.mov", 3);
}

static df_sound sound_of(const char *path)
{
    df_pictures none;
    df_sound sound = {0};
    assert_ok(read_reference(&(df_reference){DF_REFERENCE_AUDIO, {path}}, 22, &arena, NULL, &none,
                             &sound));
    return sound;
}

/* The first sample from `from` on that is louder than a hiss. */
static int64_t onset(df_sound sound, int64_t from)
{
    while (from < sound.samples && fabsf(sound.values[from]) < 0.02f)
        from++;
    return from;
}

static void require_near(int64_t sample, int64_t wanted)
{
    assert_in_range(sample, wanted - DF_SAMPLE_RATE / 1000, wanted + DF_SAMPLE_RATE / 1000);
}

static void sound_keeps_its_time(void **state)
{
    (void)state;
    const df_sound late = sound_of(CASES "late_sound.mkv");
    const df_sound padded = sound_of(CASES "padded_sound.mkv");
    print_message("late_sound.mkv: %ld samples\n", onset(late, 0) - onset(padded, 0));
    require_near(onset(late, 0), onset(padded, 0));
    require_near(late.samples, padded.samples);

    /* The tone starts 0.3 s into its track, which is cut into packets of 0.1 s. */
    ffmpeg("-itsoffset 0.2 -i " FIXTURES "sdr.mp4 -i " FIXTURES "sdr.mp4 "
           "-f lavfi -i aevalsrc=0.5*trunc(t/0.3)*sin(2000*t):s=32000:d=0.5:n=3200 "
           "-map 0 -map 2 -c:v copy -c:a pcm_s16le early.mkv "
           "-map 1 -map 2 -c:v copy -c:a pcm_s16le -af asetpts=PTS+trunc(T/0.15)*0.2/TB gaps.mkv "
           "-map 1 -map 2 -c:v copy -c:a pcm_s16le -af asetpts=PTS+60/TB after.mkv");
    require_near(onset(sound_of("early.mkv"), 0), DF_SAMPLE_RATE / 10);
    require_near(onset(sound_of("gaps.mkv"), 0), DF_SAMPLE_RATE * 7 / 10);
    const df_sound after = sound_of("after.mkv");
    assert_true(after.samples > 0 && onset(after, 0) == after.samples);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pictures_are_as_shown),
        cmocka_unit_test(every_way_to_state_colours_is_followed),
        cmocka_unit_test(an_animation_gives_its_first_frame),
        cmocka_unit_test(untagged_hd_is_bt709),
        cmocka_unit_test(a_films_hidden_pixels_are_white),
        cmocka_unit_test(sound_keeps_its_time),
    };
    return cmocka_run_group_tests(tests, scratch_enter, release);
}
