/* Pictures, films and sound as users bring them. */
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "support/media.h"
#include "support/tensors.h"

#define STILLS "fixtures/media/stills/"

static df_arena arena;
static df_pictures pictures;
static df_sound sound;
static df_media_info info;

static df_status load_keyframe(const char *path, int64_t width, int64_t height, bool cover)
{
    return read_keyframe(path, width, height, cover, &arena, listen_for_notes(), &pictures);
}

static df_status load(df_reference_kind kind, const char *path, int64_t frames)
{
    return read_reference(&(df_reference){kind, {path}}, frames, &arena, listen_for_notes(),
                          &pictures, &sound);
}

static df_status load_film(const char *path, int64_t frames)
{
    return load(DF_REFERENCE_VIDEO, path, frames);
}

static df_status load_sound(const char *path, int64_t frames)
{
    return load(DF_REFERENCE_AUDIO, path, frames);
}

static df_status probe(df_reference_kind kind, const char *path)
{
    return df_media_probe((df_fitter){path, .err = &test_error}, kind, &info);
}

static void require_pixels(const char *path, const tensor *want, bool cover, int limit)
{
    assert_ok(load_keyframe(path, want->shape.dims[1], want->shape.dims[0], cover));
    for (int64_t i = 0; i < want->count; i++)
        require(abs(pictures.rgb[i] - ((const uint8_t *)want->data)[i]) <= limit,
                "%s: value %d is %d, not %d", path, (int)i, pictures.rgb[i],
                ((const uint8_t *)want->data)[i]);
}

/* The files have all of EXIF's orientations. */
static void stills_are_what_pillow_reads(void **state)
{
    (void)state;
    int count = 0;
    const tensor_file *expected = tensors_load("fixtures/media/stills.safetensors");
    for (const tensor *want = expected->first; want; want = want->next, count++) {
        require_pixels(scratch_printf(STILLS "%s", want->name), want, false, 0);
        assert_string_equal(notes, "");
    }
    assert_int_equal(count, 10);
    assert_ok(probe(DF_REFERENCE_IMAGE, STILLS "phone.jpg"));
    assert_true(info.width == 18 && info.height == 24 && info.frames == 1 && !info.has_sound);
}

static void a_turned_picture_is_scaled_as_an_upright_one(void **state)
{
    (void)state;
    static const int sizes[][2] = {{7, 5}, {40, 32}, {9, 31}, {17, 4}};
    uint8_t scaled[40 * 32 * 3];
    const tensor_file *expected = tensors_load("fixtures/media/stills.safetensors");
    for (const tensor *t = expected->first; t; t = t->next)
        for (size_t i = 0; i < 2 * DF_COUNT(sizes); i++) {
            const df_pictures upright = {1, t->shape.dims[0], t->shape.dims[1], t->data};
            const int64_t width = sizes[i / 2][0], height = sizes[i / 2][1];
            assert_ok((i % 2 ? df_resize_cover : df_resize)(upright, DF_FILTER_LANCZOS, width,
                                                            height, scaled, &test_error));
            assert_ok(load_keyframe(scratch_printf(STILLS "%s", t->name), width, height, i % 2));
            assert_memory_equal(pictures.rgb, scaled, (size_t)(width * height * 3));
        }
}

/* In every orientation: for 12x4 it loses whole rows, and for 3x12 whole columns. */
static void a_picture_may_be_cut_before_it_is_scaled(void **state)
{
    (void)state;
    static const int sizes[][2] = {{12, 4}, {3, 12}};
    const tensor_file *expected = tensors_load("fixtures/media/stills.safetensors");
    for (const tensor *t = expected->first; t; t = t->next)
        for (int i = 0; i < 2; i++) {
            const int64_t height = t->shape.dims[0], width = t->shape.dims[1];
            const int64_t left = i ? llrint(((double)width - (double)height / 4) / 2) : 0;
            const int64_t top = i ? 0 : llrint(((double)height - (double)width / 3) / 2);
            const int64_t w = width - 2 * left, h = height - 2 * top;
            uint8_t *middle = scratch_new(uint8_t, w * h * 3), want[12 * 4 * 3];
            for (int64_t y = 0; y < h; y++)
                memcpy(middle + y * w * 3,
                       (const uint8_t *)t->data + ((top + y) * width + left) * 3, (size_t)w * 3);
            assert_ok(df_resize((df_pictures){1, h, w, middle}, DF_FILTER_LANCZOS, sizes[i][0],
                                sizes[i][1], want, &test_error));
            df_probed_source source;
            df_fitted fitted = {{1, sizes[i][1], sizes[i][0]}, .cover = true, .cuts_first = true};
            assert_ok(df_source_probe_any((df_fitter){"it", .err = &test_error},
                                          &(df_source){scratch_printf(STILLS "%s", t->name)},
                                          &source));
            assert_ok(df_source_read(&source, &arena, NULL, &fitted, &test_error));
            assert_memory_equal(fitted.pictures.rgb, want, (size_t)(sizes[i][0] * sizes[i][1] * 3));
        }
}

static void keyframes_fit_the_canvas_exactly(void **state)
{
    (void)state;
    const tensor_file *file = tensors_load("cases/pipeline/keyframe_resize.safetensors");
    const char *large = "cases/pipeline/image_480x288.png",
               *small = "cases/pipeline/image_96x64.png";
    require_pixels(large, tensors_get(file, "stretch_down"), false, 0);
    require_pixels(large, tensors_get(file, "cover_down"), true, 0);
    require_pixels(small, tensors_get(file, "stretch_up"), false, 0);
    require_pixels(small, tensors_get(file, "cover_up"), true, 0);
}

static void a_name_is_only_a_name(void **state)
{
    (void)state;
    const char *name = "-i concat:a|b 'c' \"d\"\n%03d*.mp3";
    copy_file(STILLS "rgb.png", name);
    const tensor_file *file = tensors_load("fixtures/media/resized.safetensors");
    require_pixels(name, tensors_get(file, "cover.9x31"), true, 0);
    assert_holds(notes, "scaled and cropped from 23x17 to 9x31");
}

static void an_image_reference_has_a_short_side_of_2048(void **state)
{
    (void)state;
    assert_ok(load(DF_REFERENCE_IMAGE, STILLS "phone.jpg", 5));
    assert_true(pictures.count == 1 && pictures.width == 2048 && pictures.height == 2720);
    write_text("strip.pgm", "P5\n5 1\n255\nabcde");
    assert_refused(load(DF_REFERENCE_IMAGE, "strip.pgm", 5),
                   "is 5x1, but a reference must be between 1:4 and 4:1");
}

/* Frame i of each film has the grey level 20 i + 10 on its left, and is black on its right. The
 * films are lossless, in codecs that every build has. The AAC coder is named because the default
 * of ffmpeg 4.4, `fast`, stores a tone that is off by a ninth of its height. */
static int make_files(void **state)
{
    scratch_enter(state);
    uint8_t frames[12][16][32] = {0};
    for (int i = 0; i < 12; i++)
        for (int y = 0; y < 16; y++)
            memset(frames[i][y], 20 * i + 10, 16);
    write_file("frames", frames, sizeof frames);
    ffmpeg("-f rawvideo -pixel_format gray -video_size 32x16 -framerate 30 -i frames "
           "-f lavfi -i aevalsrc=0.5*sin(2*PI*440*t):s=44100:d=0.4 "
           "-f lavfi -i aevalsrc=0.9|0|0.9|0|0.9|0:c=5.1:s=32000:d=0.1 "
           "-map 0 -map 1 -c:v png -aac_coder twoloop -b:a 192k -movflags +faststart film.mp4 "
           "-map 0 -frames:v 4 -c:v png short.mov "
           "-map 0 -frames:v 5 -vf settb=1/1000,setpts=N*N*20 -enc_time_base 1/1000 "
           "-c:v ffv1 -live 1 uneven.mkv "
           "-map 1 -c:a pcm_s24le mono.wav -map 2 surround.wav "
           "-map 1 -map 0 -c:v png -vf select=not(n) -disposition:v attached_pic song.mp3 "
           "-map 1 song.flac -map 1 -seekable 0 piped.wav");
    ffmpeg("-f lavfi -i testsrc2=s=160x96 -f lavfi -i anoisesrc=r=8000:d=2:seed=1 -map 0 -frames:v "
           "1 busy.jpg "
           "-map 0 -frames:v 5 busy.gif -map 0 -frames:v 5 -c:v ffv1 -level 3 busy.mkv "
           "-map 1 -c:a flac -frame_size 256 noise.ogg");
    return 0;
}

static int release(void **state)
{
    df_arena_free(&arena);
    return scratch_leave(state);
}

static int grey_at(int64_t frame, double across, double down)
{
    const int64_t x = (int64_t)(across * (double)pictures.width);
    const int64_t y = (int64_t)(down * (double)pictures.height);
    return pictures.rgb[((frame * pictures.height + y) * pictures.width + x) * 3 + 1];
}

static void require_frames(const char *sources, double across, double down)
{
    assert_int_equal(pictures.count, strlen(sources));
    for (int64_t i = 0; i < pictures.count; i++) {
        const int source = sources[i] - (sources[i] >= 'a' ? 'a' - 10 : '0');
        assert_in_range(grey_at(i, across, down), 20 * source + 8, 20 * source + 12);
        assert_in_range(grey_at(i, 1 - across, 1 - down), 0, 2);
    }
}

static void require_tone(double limit)
{
    for (int64_t i = 2000; i < 10000; i++) {
        const double want = 0.5 * sin(2 * M_PI * 440 * (double)i / DF_SAMPLE_RATE);
        require(fabs(sound.values[i] - want) <= limit &&
                    sound.values[i] == sound.values[sound.samples + i],
                "sample %d is %g, not %g", (int)i, sound.values[i], want);
    }
}

static void a_film_comes_at_24_frames_a_second_with_its_sound(void **state)
{
    (void)state;
    assert_ok(probe(DF_REFERENCE_VIDEO, "film.mp4"));
    assert_true(info.width == 32 && info.height == 16 && info.frames == 10);
    assert_in_range(info.samples, 12800, 13600);
    assert_ok(load_film("film.mp4", 124));
    assert_true(pictures.width == 1440 && pictures.height == 704);
    require_frames("01345689ab", 0.25, 0.5);
    assert_in_range(sound.samples, 12800, 13600); /* AAC pads its last frame */
    require_tone(0.05);
}

static void a_phones_film_is_turned_upright_and_cut(void **state)
{
    (void)state;
    static const uint8_t quarter_turn[20] = {[5] = 1, [12] = 0xff, [13] = 0xff};
    const file_bytes film = read_file("film.mp4");
    char *track = memmem(film.data, (size_t)film.size, "tkhd", 4);
    require(track, "no track header");
    memcpy(track + 44, quarter_turn, sizeof quarter_turn);
    write_file("turned.mp4", film.data, film.size);
    assert_ok(load_film("turned.mp4", 5));
    assert_true(pictures.width == 704 && pictures.height == 1440);
    require_frames("01345", 0.5, 0.25);
    assert_int_equal(sound.samples, 6667);
}

static void uneven_frames_keep_their_times(void **state)
{
    (void)state;
    assert_ok(load_film("uneven.mkv", 8)); /* at 0, 20, 80, 180 and 320 ms, and with no duration */
    require_frames("11223333", 0.25, 0.5);
    assert_int_equal(sound.samples, 0);
    assert_refused(load_film("short.mov", 124), "gives 3 frames at 24 a second, but");
}

static void a_sound_track_may_end_before_its_film(void **state)
{
    (void)state;
    assert_ok(probe(DF_REFERENCE_VIDEO, "fixtures/pipeline/e2e_references.mkv"));
    assert_int_equal(info.frames, 26);
    assert_in_range(info.samples, 4100 - 32, 4100 + 32); /* its times are in milliseconds */
    assert_ok(load_sound("fixtures/pipeline/e2e_references.mkv", 39));
    assert_int_equal(sound.samples, 4100);
    assert_lacks(notes, "warning");
}

static void sound_becomes_stereo_at_32_khz(void **state)
{
    (void)state;
    assert_ok(load_sound("mono.wav", 124));
    assert_int_equal(sound.samples, 12800);
    require_tone(1e-3);
    assert_ok(load_sound("piped.wav", 124)); /* which cannot state its size */
    assert_int_equal(sound.samples, 12800);
    assert_ok(load_sound("song.mp3", 124));
    assert_int_equal(sound.samples, 12800);
    require_tone(0.05);
    assert_ok(load_sound("surround.wav", 124));
    assert_holds(notes, "mixed 6 channels down");
    const float left = sound.values[100], right = sound.values[sound.samples + 100];
    assert_true(fabsf(left - 0.9f) <= 0.01f && right > 0.2f && right < 0.3f);
}

static void the_wrong_kind_of_file_is_named(void **state)
{
    (void)state;
    assert_refused(load_keyframe("film.mp4", 32, 32, false), "film.mp4: is a film, but a still");
    assert_refused(load_film("song.mp3", 22), "song.mp3: is a sound file, but a film");
    assert_refused(load_sound("short.mov", 22), "short.mov: is a silent film, but sound");
}

static void cut_pictures_are_refused(void **state)
{
    (void)state;
    static const char *const paths[] = {
        "stills/rgb.png",  "stills/phone.jpg", "stills/cmyk.jpg", "stills/lossless.webp",
        "stills/scan.tif", "jpeg.tiff",        "p3.heic",         "photo.avif",
    };
    for (size_t i = 0; i < DF_COUNT(paths); i++) {
        const file_bytes whole = read_file(scratch_printf("fixtures/media/%s", paths[i]));
        for (int64_t eighths = 3; eighths < 8; eighths += 2) {
            write_file("cut", whole.data, whole.size * eighths / 8);
            assert_refused(load_keyframe("cut", 32, 32, false), "cut: is damaged or cut short");
        }
    }
}

/* Though the part that a clip would use may be there. */
static void cut_films_and_sounds_are_refused(void **state)
{
    (void)state;
    static const struct {
        df_reference_kind kind;
        const char *path;
    } files[] = {
        {DF_REFERENCE_VIDEO, "film.mp4"},   {DF_REFERENCE_VIDEO, "short.mov"},
        {DF_REFERENCE_VIDEO, "uneven.mkv"}, {DF_REFERENCE_VIDEO, "fixtures/media/cutout.webm"},
        {DF_REFERENCE_AUDIO, "mono.wav"},   {DF_REFERENCE_AUDIO, "song.mp3"},
        {DF_REFERENCE_AUDIO, "song.flac"},  {DF_REFERENCE_AUDIO, "noise.ogg"}};
    assert_ok(probe(DF_REFERENCE_VIDEO, "busy.gif"));
    assert_ok(probe(DF_REFERENCE_AUDIO, "noise.ogg"));
    for (size_t i = 0; i < DF_COUNT(files); i++) {
        const file_bytes whole = read_file(files[i].path);
        write_file("cut", whole.data, whole.size * 7 / 10);
        assert_refused(probe(files[i].kind, "cut"), "cut short");
    }
    /* Some versions of ffmpeg find that only when they come to the frame. */
    const file_bytes gif = read_file("busy.gif");
    write_file("cut", gif.data, gif.size * 7 / 10);
    assert_refused(load_film("cut", 22), "cut short");
}

/* Zeros take the place of `count` bytes from `percent` of the way on, or of all the rest. */
static const char *blanked(const char *path, int percent, int64_t count)
{
    const file_bytes file = read_file(path);
    const int64_t at = file.size * percent / 100;
    memset(file.data + at, 0, (size_t)df_min(count, file.size - at));
    write_file("blanked", file.data, file.size);
    return "blanked";
}

static void damage_that_decoders_survive_is_refused(void **state)
{
    (void)state;
    assert_refused(load_keyframe(blanked(STILLS "rgb.png", 50, 8), 32, 32, false), "is damaged");
    assert_refused(load_film(blanked("busy.mkv", 50, 8), 5), "is damaged");
    assert_refused(load_sound(blanked("song.flac", 80, 8), 22), "damaged");
    assert_refused(probe(DF_REFERENCE_IMAGE, blanked("busy.jpg", 60, DF_MIB)), "ends in zeros");
    assert_refused(probe(DF_REFERENCE_IMAGE, blanked("fixtures/media/turned.heic", 75, DF_MIB)),
                   "ends in zeros");

    const file_bytes photo = read_file("busy.jpg");
    char *padded = scratch_new(char, 2 * photo.size);
    write_file("padded.jpg", memcpy(padded, photo.data, (size_t)photo.size), 2 * photo.size);
    assert_ok(load_keyframe("padded.jpg", 32, 32, false));
    memcpy(padded + photo.size, "trailer", sizeof "trailer");
    write_file("padded.jpg", padded, 2 * photo.size);
    assert_ok(load_keyframe("padded.jpg", 32, 32, false));
    const int64_t headers =
        (char *)memmem(photo.data, (size_t)photo.size, "\xff\xda", 2) - photo.data;
    char *stray = memcpy(scratch_new(char, photo.size + 2), photo.data, (size_t)headers);
    memcpy(stray + headers + 2, photo.data + headers, (size_t)(photo.size - headers));
    write_file("stray.jpg", stray, photo.size + 2);
    assert_ok(load_keyframe("stray.jpg", 32, 32, false));
    memcpy(padded + photo.size / 2, photo.data + photo.size - 2, 2); /* its end marker */
    write_file("early.jpg", padded, photo.size);
    assert_refused(load_keyframe("early.jpg", 32, 32, false), "Corrupt JPEG data");
}

static void odd_but_whole_sound_is_read(void **state)
{
    (void)state;
    ffmpeg("-f lavfi -i sine=d=0.4 short.mp3");
    const file_bytes song = read_file("short.mp3");
    char *longer = memcpy(scratch_new(char, 2 * song.size), song.data, (size_t)song.size);
    write_file("padded.mp3", longer, song.size + 128);
    assert_ok(load_sound("padded.mp3", 124));
    memcpy(longer + song.size, song.data, (size_t)song.size);
    write_file("joined.mp3", longer, 2 * song.size);
    assert_ok(load_sound("joined.mp3", 124));
    assert_int_equal(load_sound(blanked("short.mp3", 50, DF_MIB), 124), DF_BAD_INPUT);

    ffmpeg("-itsoffset 2 -f lavfi -i testsrc=size=64x64:rate=24:d=0.3 -f lavfi -i sine=d=0.5 "
           "-c:a pcm_s16le over.mkv");
    assert_ok(load_film("over.mkv", 5));
}

static void what_is_not_local_media_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "is empty"},
        {"<!DOCTYPE html>", "is a web page"},
        {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
        {"ffconcat version 1.0\nfile film.mp4\n", "is not a picture, film or sound"},
        {"P5\n60000 60000\n255\nabc", "larger than 180 megapixels"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        write_text("file", cases[i][0]);
        assert_refused(probe(DF_REFERENCE_VIDEO, "file"), cases[i][1]);
    }
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_refused(load_sound("pipe", 22), "not a regular file");
    assert_refused(load_sound(".", 22), "is a folder");
    assert_refused(load_sound("pipe:0", 22), "No such file");
    assert_refused(load_sound("file://mono.wav", 22), "only local files");
    assert_refused(load_film("fixtures/media/animated.webp", 22), "animated.webp: ");
}

static void a_broken_program_is_not_blamed_on_the_file(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"exec ffprobe -show_entries absent \"$@\"", "ffprobe ended with exit status 1"},
        {"echo 'libavcodec.so: cannot open' >&2; exit 127", "127: libavcodec.so: cannot open"},
        {"kill -9 $$", "ffprobe ended with signal 9"},
        {"echo hello", "ffprobe did not answer in JSON"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        fake_ffmpeg(cases[i][0]);
        copy_file("bin/ffmpeg", "bin/ffprobe");
        assert_int_equal(chmod("bin/ffprobe", 0700), 0);
        assert_int_equal(probe(DF_REFERENCE_VIDEO, "film.mp4"), DF_FAILED);
        assert_holds(test_error.message, "film.mp4: was not read, because ");
        assert_holds(test_error.message, cases[i][1]);
    }
    fake_ffmpeg(NULL);
}

/* It has complained of the file before it ends. */
static void a_killed_ffmpeg_is_not_blamed_on_the_file(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"kill -9 $$", "signal 9 (Killed): it was killed, most likely because memory ran out"},
        {"kill -HUP $$", "signal 1 (Hangup): it was stopped from outside"},
        {"exit 255", "a signal stopped it"},
        {"echo '[fatal] Cannot allocate memory' >&2; exit 1", "Free some"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        fake_ffmpeg(scratch_printf("echo '[error] a bad tag' >&2; %s", cases[i][0]));
        assert_int_equal(i % 2 ? load_film("film.mp4", 5) : load_sound("mono.wav", 5), DF_FAILED);
        assert_holds(test_error.message, ": was not read, because ffmpeg ended with ");
        assert_holds(test_error.message, cases[i][1]);
        assert_lacks(test_error.message, "install");
    }
    fake_ffmpeg(NULL);
}

static bool stop(void *user, const df_progress *progress)
{
    (void)user;
    return progress->fraction == 0;
}

static void reading_a_film_can_be_cancelled(void **state)
{
    (void)state;
    const df_observer observer = {.progress = stop};
    assert_int_equal(read_reference(&(df_reference){DF_REFERENCE_VIDEO, {"film.mp4"}}, 22, &arena,
                                    &observer, &pictures, &sound),
                     DF_CANCELLED);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stills_are_what_pillow_reads),
        cmocka_unit_test(a_turned_picture_is_scaled_as_an_upright_one),
        cmocka_unit_test(a_picture_may_be_cut_before_it_is_scaled),
        only_if(has_larger_cases, cmocka_unit_test(keyframes_fit_the_canvas_exactly)),
        cmocka_unit_test(a_name_is_only_a_name),
        cmocka_unit_test(an_image_reference_has_a_short_side_of_2048),
        cmocka_unit_test(a_film_comes_at_24_frames_a_second_with_its_sound),
        cmocka_unit_test(a_phones_film_is_turned_upright_and_cut),
        cmocka_unit_test(uneven_frames_keep_their_times),
        cmocka_unit_test(a_sound_track_may_end_before_its_film),
        cmocka_unit_test(sound_becomes_stereo_at_32_khz),
        cmocka_unit_test(the_wrong_kind_of_file_is_named),
        cmocka_unit_test(cut_pictures_are_refused),
        cmocka_unit_test(cut_films_and_sounds_are_refused),
        cmocka_unit_test(damage_that_decoders_survive_is_refused),
        cmocka_unit_test(odd_but_whole_sound_is_read),
        cmocka_unit_test(what_is_not_local_media_is_refused),
        cmocka_unit_test(a_broken_program_is_not_blamed_on_the_file),
        cmocka_unit_test(a_killed_ffmpeg_is_not_blamed_on_the_file),
        cmocka_unit_test(reading_a_film_can_be_cancelled),
    };
    return cmocka_run_group_tests(tests, make_files, release);
}
