#include "media/still.h"

#include <inttypes.h>

#include "base/file.h"
#include "media/frames.h"
#include "media/heif_tags.h"
#include "media/rows.h"
#include "media/vips.h"

/* What is learnt from its header. Zeroed, it is closed. */
typedef struct still {
    df_vips_picture picture;
    df_heif_tags tags;
    df_colour_profile *profile;
    df_arena scratch;
} still;

/* An ICC profile overrules the tags. */
static df_status open_still(df_fitter f, int64_t file_bytes, still *s)
{
    const df_vips_picture *p = &s->picture;
    DF_TRY(df_vips_open(f.name, file_bytes, &s->picture, f.err));
    if (p->is_known && p->width * p->height > DF_MAX_PIXELS)
        return df_bad_input(f.err, "is larger than %d megapixels; save a smaller copy",
                            DF_MAX_PIXELS / 1000000);
    return p->is_heif && !p->icc ? df_heif_read_tags(f.name, &s->tags, f.err) : DF_OK;
}

static df_status close_still(still *s, df_status status)
{
    df_colour_profile_free(s->profile);
    df_vips_close(&s->picture);
    df_arena_free(&s->scratch);
    return status;
}

static df_media_info info_of(const still *s)
{
    const df_vips_picture *p = &s->picture;
    const bool turned = p->orientation >= 5;
    df_media_info info = {.has_picture = true,
                          .is_still = true,
                          .is_animated = p->is_animated,
                          .decodes_zeros = p->is_jpeg || p->is_heif,
                          .width = turned ? p->height : p->width,
                          .height = turned ? p->width : p->height,
                          .frames = 1,
                          .decoder_bytes = p->decoder_bytes,
                          .picture = {p->width, p->height, p->orientation, true, s->tags.code}};
    if (df_colour_code_is_hdr(s->tags.code))
        info.decoder_bytes += p->width * p->height * df_pixel_bytes(p->layout) +
                              df_frames_decoder_bytes(p->width, 8, true);
    return info;
}

df_status df_still_probe(df_fitter f, int64_t file_bytes, df_media_info *out)
{
    still s = {0};
    const df_status status = open_still(f, file_bytes, &s);
    if (status == DF_OK && s.picture.is_known)
        *out = info_of(&s);
    return close_still(&s, status);
}

typedef df_status take_fn(void *user, const uint8_t *row, int64_t bytes, df_error *err);

static df_status read_rows(df_fitter f, df_vips_picture *p, take_fn *take, void *user)
{
    const int64_t bytes = p->width * df_pixel_bytes(p->layout);
    for (int64_t y = 0; y < p->height; y += DF_VIPS_STRIP_ROWS) {
        const int64_t count = df_min(DF_VIPS_STRIP_ROWS, p->height - y);
        const uint8_t *strip = NULL;
        DF_TRY(df_vips_read_rows(p, y, count, &strip, f.err));
        for (int64_t i = 0; i < count; i++)
            DF_TRY(take(user, strip + i * bytes, bytes, f.err));
        DF_TRY(df_report_progress(
            f.observer, (df_progress){"reading a picture", 0, 0, (double)y / (double)p->height},
            f.err));
    }
    return DF_OK;
}

static df_status scale_row(void *rows, const uint8_t *row, int64_t bytes, df_error *err)
{
    (void)bytes, (void)err;
    df_rows_add(rows, row);
    return DF_OK;
}

static df_status store_row(void *file, const uint8_t *row, int64_t bytes, df_error *err)
{
    return df_output_write(file, row, bytes, err);
}

/* ffmpeg tone-maps it as it does films. Each row is a frame, so that it holds few at once. */
static df_status read_hdr(df_fitter f, still *s, df_scaling scaling, df_output *file, uint8_t *rgb)
{
    static const char *const formats[2][2] = {{"rgb24", "rgba"}, {"rgb48le", "rgba64le"}};
    const df_pixel_layout layout = s->picture.layout;
    if (layout.colours != 3 || layout.bands > 4)
        return df_bad_input(f.err, "is HDR but not RGB; save it as sRGB");
    DF_TRY(df_output_open_in_memory(file, f.err));
    DF_TRY(read_rows(f, &s->picture, store_row, file));
    DF_TRY(df_output_commit(file, f.err));
    const df_text input =
        df_format("-f rawvideo -pixel_format %s -video_size %" PRId64 "x1",
                  formats[layout.sample_bytes - 1][layout.bands - 3], s->picture.width);
    const df_frames_order order = {
        file->file, input.text, "", "", s->tags.code, .scaling = scaling, .frames_are_rows = true};
    int64_t count = 1;
    return df_frames_read(f, &order, rgb, &count);
}

static df_status read_still(df_fitter f, still *s, df_scaling scaling, uint8_t *rgb)
{
    df_vips_picture *p = &s->picture;
    DF_TRY(open_still(f, 0, s));
    if (!p->is_known || p->width != scaling.from_width || p->height != scaling.from_height)
        return df_bad_input(f.err, "changed while it was read; run the command again");
    if (p->has_more_frames)
        df_note(f.observer, DF_NOTE_INFO, "%s: has several pictures; using the %s", f.name,
                p->is_heif ? "main one" : "first");
    if (df_colour_code_is_hdr(s->tags.code)) {
        df_output file = {0};
        const df_status status = read_hdr(f, s, scaling, &file, rgb);
        df_output_close(&file);
        return status;
    }
    if (p->icc)
        DF_TRY(df_colour_profile_read(p->icc, p->icc_size, p->layout, &s->profile, f.err));
    else if (df_colour_code_needs_mapping(s->tags.code) && p->layout.colours == 3)
        DF_TRY(df_colour_profile_make(&s->tags.primaries, p->layout, &s->profile, f.err));
    df_rows rows;
    DF_TRY(df_rows_open(p->layout, s->profile, scaling, &s->scratch, &rows, f.err));
    df_scaler_begin(rows.scaler, rgb);
    return read_rows(f, p, scale_row, &rows);
}

df_status df_read_still(df_fitter f, const df_media_info *info, df_scaling scaling, uint8_t *rgb)
{
    int64_t count = 1;
    if (!info->picture.by_libvips)
        return df_read_film(f, info, scaling, false, rgb, &count);
    still s = {0};
    DF_TRY_IN(close_still(&s, read_still(f, &s, scaling, rgb)), f.err, "%s", f.name);
    return DF_OK;
}
