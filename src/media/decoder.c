#include "media/decoder.h"

#include <string.h>

#include "media/fit.h"

#define FRESH_COPY "is damaged or cut short; copy it again or save a fresh copy"

df_status df_decoder_start(FILE *file, const char *before, const char *after, df_child *out,
                           df_error *err)
{
    char arguments[3072];
    /* Each thread holds frames, so their number is part of the plan. */
    snprintf(arguments, sizeof arguments,
             "-nostdin -filter_threads 1 -threads 2 -protocol_whitelist file -max_pixels %d %s -i "
             "%s %s -threads 1 pipe:1",
             DF_MAX_PIXELS, before, DF_FFMPEG_FILE(3), after);
    return df_ffmpeg_start("ffmpeg", arguments, &file, 1, out, err);
}

/* Up to 4K it is always allowed, so that a refusal can name the budget that would do. */
int64_t df_prober_pixels(int64_t budget)
{
    return budget ? df_min(df_max(budget / 8, 10000000), DF_MAX_PIXELS) : DF_MAX_PIXELS;
}

df_status df_prober_start(FILE *file, int64_t budget, const char *options, df_child *out,
                          df_error *err)
{
    char arguments[2048];
    snprintf(arguments, sizeof arguments,
             "-loglevel level+warning -protocol_whitelist file " DF_DECODER_FORMATS
             " -max_pixels %d %s -i %s",
             (int)df_prober_pixels(budget), options, DF_FFMPEG_FILE(3));
    return df_ffmpeg_start("ffprobe", arguments, &file, 1, out, err);
}

df_status df_decoder_blame_program(const df_error *cause, df_error *err)
{
    return df_failed(err, "was not read, because %s%s", cause->message,
                     df_ffmpeg_was_stopped(cause) ? "" : "; " DF_FFMPEG_ADVICE);
}

/* MP4's demuxer calls some harmless things errors, such as a chapter track that was left out. What
 * it cannot read is found by probing. */
static bool is_damage(const char *line)
{
    return strstr(line, "[error] ") && !df_starts_with(line, "[mov,");
}

df_status df_decoder_finish(df_child *decoder, bool got_some, bool strict, df_error *err)
{
    df_error cause;
    const df_status ending = df_ffmpeg_wait(decoder, &cause);
    if (ending != DF_OK &&
        (df_ffmpeg_was_stopped(&cause) || !df_ffmpeg_complaints(decoder).text[0]))
        return df_decoder_blame_program(&cause, err);
    if (ending != DF_OK)
        return df_bad_input(err, FRESH_COPY " (%s)", cause.message);
    const df_text damage = df_ffmpeg_find_line(decoder, is_damage);
    if (damage.text[0] && (strict || !got_some))
        return df_bad_input(err, FRESH_COPY " (%s)", damage.text);
    return got_some ? DF_OK : df_bad_input(err, "decodes to nothing; save a fresh copy");
}
