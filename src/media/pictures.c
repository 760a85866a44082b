/* Keyframes, and image and video references. ffmpeg sends PAM pictures, which state their size. */
#include <inttypes.h>

#include <stdlib.h>
#include <string.h>

#include "media/file.h"
#include "media/resize.h"

#define PAM_OUTPUT "-c:v pam -f image2pipe"
#define CONVERT_TO "scale=flags=bilinear+accurate_rnd+full_chroma_int+bitexact,format="
/* ffmpeg picks the nearest, so that a lossless file's samples reach us as they are. */
#define STILL_FORMATS "rgb24|rgba|gray|ya8|rgb48be|rgba64be|gray16be|ya16be"
/* In one step from YUV, some versions repeat the colour samples where libjpeg interpolates. */
#define STILL_FILTER CONVERT_TO "yuvj444p|yuva444p|" STILL_FORMATS "," CONVERT_TO STILL_FORMATS

typedef struct reader {
    df_media_file media;
    df_child decoder;
    df_arena scratch;
    const df_observer *observer;
    df_error *err;
    df_pictures picture; /* the last one read, upright; its count is 0 after the last */
    uint8_t *rgb, *row;
    int64_t layout[4]; /* of the first picture, which all must share */
    bool transparent;
} reader;

enum { WIDTH, HEIGHT, DEPTH, MAXVAL };

static bool read_header(df_child *decoder, int64_t layout[4])
{
    static const char *const keys[] = {"WIDTH ", "HEIGHT ", "DEPTH ", "MAXVAL "};
    char header[160] = "";
    for (size_t i = 0; !df_ends_with(header, "ENDHDR\n"); i++)
        if (i + 1 == sizeof header || df_child_read(decoder, header + i, 1) != 1)
            return false;
    for (size_t i = 0; i < DF_COUNT(keys); i++) {
        const char *found = strstr(header, keys[i]);
        layout[i] = found ? strtol(found + strlen(keys[i]), NULL, 10) : 0;
        if (layout[i] < 1 || layout[i] > INT32_MAX / 8)
            return false;
    }
    return layout[DEPTH] <= 4;
}

/* As Pillow converts: alpha is dropped, and 16-bit samples keep their high byte. */
static void place_row(reader *r, int64_t y, int orientation)
{
    const int64_t width = r->layout[WIDTH], height = r->layout[HEIGHT], depth = r->layout[DEPTH];
    const int64_t size = r->layout[MAXVAL] > 255 ? 2 : 1, colour = depth >= 3 ? size : 0;
    const bool mirror = orientation == 2 || orientation == 3 || orientation >= 7;
    const bool flip = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    const int64_t v = flip ? height - 1 - y : y;
    for (int64_t x = 0; x < width; x++) {
        const uint8_t *from = r->row + x * depth * size;
        const int64_t u = mirror ? width - 1 - x : x;
        uint8_t *to = r->rgb + 3 * (orientation >= 5 ? u * height + v : v * width + u);
        for (int64_t c = 0; c < 3; c++)
            to[c] = from[c * colour];
        r->transparent |= depth % 2 == 0 && from[(depth - 1) * size] < 255;
    }
}

static df_status read_picture(reader *r)
{
    int64_t layout[4];
    r->picture.count = 0;
    if (!read_header(&r->decoder, layout))
        return DF_OK;
    const int64_t row_bytes = layout[WIDTH] * layout[DEPTH] * (layout[MAXVAL] > 255 ? 2 : 1);
    if (!r->rgb) {
        memcpy(r->layout, layout, sizeof layout);
        r->rgb = df_arena_new(&r->scratch, uint8_t, layout[WIDTH] * layout[HEIGHT] * 3);
        r->row = df_arena_new(&r->scratch, uint8_t, row_bytes);
    }
    if (!r->rgb || !r->row)
        return df_out_of_memory(r->err);
    if (memcmp(r->layout, layout, sizeof layout) != 0)
        return df_bad_input(r->err, "%s: its frames change in size; save it at one size",
                            r->media.path);
    const int orientation = r->media.is_still ? r->media.container.orientation : 1;
    for (int64_t y = 0; y < layout[HEIGHT]; y++) {
        if (df_child_read(&r->decoder, r->row, row_bytes) != row_bytes)
            return DF_OK;
        place_row(r, y, orientation);
    }
    const bool turned = orientation >= 5;
    r->picture =
        (df_pictures){1, layout[turned ? WIDTH : HEIGHT], layout[turned ? HEIGHT : WIDTH], r->rgb};
    return DF_OK;
}

static df_status finish(reader *r, bool got_some)
{
    DF_TRY(df_media_finish(&r->media, &r->decoder, got_some, r->observer, r->err));
    if (r->transparent)
        df_note(r->observer, DF_NOTE_WARNING,
                "%s: its transparency is ignored, so the colours hidden under it will show",
                r->media.path);
    if (r->media.is_hdr)
        df_note(r->observer, DF_NOTE_WARNING,
                "%s: is HDR and will look washed out; export it as SDR", r->media.path);
    return DF_OK;
}

static df_status close_reader(reader *r, df_status status)
{
    df_child_close(&r->decoder);
    df_media_close(&r->media);
    df_arena_free(&r->scratch);
    return status;
}

/* Which files ffmpeg turns by their EXIF depends on its version, so we turn them all. */
static df_status read_still(reader *r, const char *path)
{
    const df_media_file *media = &r->media;
    DF_TRY(df_media_open_still(path, &r->media, r->err));
    if (media->is_animation && media->info.frames > DF_MIN_FILM_FRAMES)
        df_note(r->observer, DF_NOTE_INFO, "%s: using its first frame", path);
    /* Under `explode`, the TIFF decoder would refuse any tag that it does not know. */
    const df_text strictly =
        df_format("-xerror -noautorotate -max_pixels %d -err_detect crccheck%s", DF_MAX_PIXELS,
                  media->container.demuxer ? "+explode" : "");
    DF_TRY(df_media_decode(media, strictly.text, "-frames:v 1 -vf " STILL_FILTER " " PAM_OUTPUT,
                           &r->decoder, r->err));
    DF_TRY(read_picture(r));
    return finish(r, r->picture.count > 0);
}

df_status df_read_still(df_fitter f, const df_media_info *info, bool cover, df_pictures *still)
{
    (void)info;
    reader r = {.observer = f.observer, .err = f.err};
    df_status status = read_still(&r, f.name);
    if (status == DF_OK)
        status = df_fit_picture(f, r.picture, still->width, still->height, cover, still);
    return close_reader(&r, status);
}

/* Fills up to `film->count` frames, and lowers that to the number there are. The fps filter gives
 * each frame the slots from its own time, rounded, to the next frame's. */
static df_status read_frames(reader *r, df_arena *arena, bool whole, df_pictures *film)
{
    const int64_t bytes = film->width * film->height * 3, room = film->count;
    uint8_t *rgb = df_arena_alloc(arena, room, (size_t)bytes);
    if (!rgb)
        return df_out_of_memory(r->err);
    const df_text options =
        df_format("-map 0:%d -frames:v %" PRId64 " -vf setpts=PTS-STARTPTS,fps=%d," CONVERT_TO
                  "rgb24 " PAM_OUTPUT,
                  r->media.picture_stream, room + whole, DF_FRAME_RATE);
    df_child_close(&r->decoder);
    DF_TRY(df_media_decode(&r->media, "-xerror", options.text, &r->decoder, r->err));
    film->rgb = rgb;
    for (film->count = 0; film->count < room; film->count++) {
        const df_progress progress = {"reading a reference", 0, 0,
                                      (double)film->count / (double)room};
        DF_TRY(df_report_progress(r->observer, progress, r->err));
        DF_TRY(read_picture(r));
        if (r->picture.count == 0)
            break;
        DF_TRY(df_resize(r->picture, DF_FILTER_LANCZOS, film->width, film->height,
                         rgb + film->count * bytes, r->err));
    }
    if (whole && film->count == room)
        DF_TRY(read_picture(r));
    if (whole && r->picture.count)
        return df_bad_input(r->err, "%s: is longer than it says; save a fresh copy", r->media.path);
    return finish(r, true);
}

df_status df_read_film(df_fitter f, const df_media_info *info, bool whole, df_pictures *film)
{
    (void)info;
    reader r = {.observer = f.observer, .err = f.err};
    df_status status = df_media_open(f.name, &r.media, f.err);
    if (status == DF_OK)
        status = read_frames(&r, f.arena, whole, film);
    return close_reader(&r, status);
}
