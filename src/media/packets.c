#include "media/packets.h"

#include <math.h>
#include <string.h>

#include "media/decoder.h"

#define QUESTION                                                                                   \
    "-of compact -show_entries packet=stream_index,pts_time,dts_time,duration_time,size,pos,flags"
#define MAX_SECONDS 1e7

/* NaN if the line lacks it, or has "N/A". */
static double field(const char *line, const char *key, double limit)
{
    const char *found = strstr(line, key);
    char *end = NULL;
    const double value = found ? df_read_number(found + strlen(key), &end) : NAN;
    return found && end != found + strlen(key) && fabs(value) < limit ? value : NAN;
}

static void add_packet(df_track_span *track, const char *line)
{
    const char *flags = strstr(line, "flags=");
    const double shown = field(line, "|pts_time=", MAX_SECONDS),
                 decoded = field(line, "|dts_time=", MAX_SECONDS);
    const double time = !isnan(shown) ? shown : !isnan(decoded) ? decoded : track->end;
    const double duration = fmax(field(line, "|duration_time=", MAX_SECONDS), 0);
    track->packets++;
    if (flags && flags[strcspn(flags, "D|")] == 'D')
        return; /* an edit list leaves it out */
    track->start = fmin(track->start, time);
    track->end = fmax(track->end, time + duration);
    track->sum += duration;
    track->longest = fmax(track->longest, duration);
}

/* Packets of one Ogg page share its position. */
static void add_bytes(df_packets *p, const char *line, double *position)
{
    const double at = field(line, "|pos=", INFINITY),
                 size = fmax(field(line, "|size=", INFINITY), 0);
    p->reach = (at > *position ? at : p->reach) + size;
    p->largest = fmax(p->largest, size);
    *position = fmax(*position, at);
}

static df_status read_lines(df_fitter f, df_child *prober, df_packets *p)
{
    char text[16384];
    double position = -1;
    for (int64_t used = 0, got = 1; got > 0;) {
        got = df_child_read(prober, text + used, (int64_t)sizeof text - 1 - used);
        text[used + got] = '\0';
        char *line = text;
        for (char *end; (end = strchr(line, '\n')) != NULL; line = end + 1) {
            *end = '\0';
            add_bytes(p, line, &position);
            for (df_track_span *t = p->tracks; t < p->tracks + DF_COUNT(p->tracks); t++)
                if (field(line, "packet|stream_index=", MAX_SECONDS) == t->index)
                    add_packet(t, line);
        }
        used = (int64_t)strlen(line);
        memmove(text, line, (size_t)used);
        if (got > (int64_t)sizeof text / 2) /* so a short file shows no progress */
            DF_TRY(df_report_progress(f.observer, (df_progress){"checking a reference"}, f.err));
    }
    return DF_OK;
}

/* These demuxers skip what they cannot read, and say so only in the log. */
static bool tells_of_a_break(const char *line)
{
    return strstr(line, "partial file") ||
           (df_starts_with(line, "[ogg") && strstr(line, "CRC mismatch")) ||
           (df_starts_with(line, "[matroska") && strstr(line, "[error] "));
}

static df_status scan(df_fitter f, FILE *file, df_child *prober, df_packets *p)
{
    df_error cause;
    DF_TRY(df_prober_start(file, f.budget, QUESTION, prober, f.err));
    DF_TRY(read_lines(f, prober, p));
    if (df_ffprobe_wait(prober, &cause) != DF_OK)
        return df_decoder_blame_program(&cause, f.err);
    p->ends_within_packet = df_ffmpeg_logged(prober, "Packet corrupt");
    p->is_broken = df_ffmpeg_find_line(prober, tells_of_a_break).text[0];
    p->length_is_guessed = df_ffmpeg_logged(prober, "Estimating duration");
    return DF_OK;
}

df_status df_packets_scan(df_fitter f, FILE *file, df_packets *p)
{
    for (df_track_span *t = p->tracks; t < p->tracks + DF_COUNT(p->tracks); t++)
        *t = (df_track_span){t->index, .start = MAX_SECONDS};
    df_child prober = {0};
    const df_status status = scan(f, file, &prober, p);
    df_child_close(&prober);
    for (df_track_span *t = p->tracks; t < p->tracks + DF_COUNT(p->tracks); t++)
        t->start = fmin(t->start, t->end);
    return status;
}
