#include "support/media.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include "media/ffmpeg.h"

static file_bytes output_of(const char *program, const char *arguments)
{
    df_child child = {0};
    df_buffer output;
    char piece[4096];
    assert_ok(df_ffmpeg_start(program, arguments, NULL, 0, &child, &test_error));
    assert_ok(df_buffer_open(&output, &test_error));
    for (int64_t size; (size = df_child_read(&child, piece, sizeof piece)) > 0;)
        fwrite(piece, 1, (size_t)size, output.stream);
    assert_ok(df_buffer_finish(&output, df_ffmpeg_wait(&child, &test_error), &test_error));
    const file_bytes kept = {scratch_new(char, (int64_t)output.size + 1), (int64_t)output.size};
    memcpy(kept.data, output.data, output.size);
    df_buffer_free(&output);
    df_child_close(&child);
    return kept;
}

file_bytes ffmpeg(const char *format, ...)
{
    char arguments[4096] = "-nostdin -y ";
    const size_t used = strlen(arguments);
    va_list args;
    va_start(args, format);
    vsnprintf(arguments + used, sizeof arguments - used, format, args);
    va_end(args);
    return output_of("ffmpeg", arguments);
}

json_t *ffprobe(const char *path)
{
    const file_bytes text = output_of(
        "ffprobe", scratch_printf("-of json -count_frames -show_streams -show_format %s", path));
    return scratch_keep(json_loads(text.data, 0, NULL));
}

void fake_ffmpeg(const char *script)
{
    static const char *original;
    if (!original)
        original = scratch_printf("%s", getenv("PATH"));
    if (script) {
        make_folder("bin");
        write_text("bin/ffmpeg", scratch_printf("#!/bin/sh\nPATH=${PATH#*:}\n%s\n", script));
        assert_int_equal(chmod("bin/ffmpeg", 0700), 0);
    }
    setenv("PATH", script ? scratch_printf("bin:%s", original) : original, 1);
}

static df_status read_as_promised(const df_probed_source *source, df_arena *arena,
                                  const df_observer *observer, df_fitted *fitted)
{
    const int64_t limit = arena->bytes + df_source_measure(source, fitted).kept;
    const df_status status = df_source_read(source, arena, observer, fitted, &test_error);
    assert_in_range(arena->bytes, 0, limit);
    return status;
}

df_status read_keyframe(const char *path, int64_t width, int64_t height, bool cover,
                        df_arena *arena, const df_observer *observer, df_pictures *out)
{
    df_probed_source source;
    df_fitted fitted = {{1, height, width}, .cover = cover};
    DF_TRY(df_source_probe((df_fitter){"it", NULL, observer, &test_error}, &(df_source){path},
                           DF_REFERENCE_IMAGE, &source));
    DF_TRY(read_as_promised(&source, arena, observer, &fitted));
    *out = fitted.pictures;
    return DF_OK;
}

df_status read_reference(const df_reference *reference, int64_t max_frames, df_arena *arena,
                         const df_observer *observer, df_pictures *pictures, df_sound *sound)
{
    df_probed_source source;
    df_fitted fitted;
    DF_TRY(df_source_probe((df_fitter){"it", NULL, observer, &test_error}, &reference->source,
                           reference->kind, &source));
    DF_TRY(df_source_size_reference(&source, max_frames, &fitted, &test_error));
    DF_TRY(read_as_promised(&source, arena, observer, &fitted));
    *pictures = fitted.pictures;
    *sound = fitted.sound;
    return DF_OK;
}

const char *notes;

static void add_note(void *user, df_note_level level, const char *text)
{
    (void)user;
    notes = scratch_printf("%s%s%s\n", notes, level == DF_NOTE_WARNING ? "warning: " : "", text);
}

const df_observer *listen_for_notes(void)
{
    static const df_observer observer = {.note = add_note};
    notes = "";
    return &observer;
}

void paint_bars(df_pictures shape, int step, uint8_t *rgb)
{
    const int64_t pixels = shape.height * shape.width;
    for (int64_t i = 0; i < 3 * shape.count * pixels; i++) {
        const int64_t bar = i / 3 % shape.width / 32, frame = i / 3 / pixels;
        rgb[i] = (uint8_t)(bar == 3 ? step * frame : bar == i % 3 ? 230 : 20);
    }
}

void play_tone(int64_t samples, float *values)
{
    for (int64_t i = 0; i < samples; i++)
        values[i] = (float)(0.5 * sin(2 * M_PI * 440 * (double)i / DF_SAMPLE_RATE));
}
