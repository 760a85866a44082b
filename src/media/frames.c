/* ffmpeg sends PAM pictures, which state their size and whether they have alpha. */
#include "media/frames.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "media/decoder.h"
#include "media/rows.h"

#define CONVERT "scale=flags=bilinear+accurate_rnd+full_chroma_int+bitexact"
/* Of a list, ffmpeg picks the format that loses least. */
#define FORMATS "rgb24|rgba"
#define DEEP_FORMATS FORMATS "|gray|rgb48be|gray16be"
/* That a codec may refer to, and that its threads and ffmpeg's queues hold. */
#define HELD_FRAMES 40
#define OUTPUT_BYTES_PER_PIXEL 24

typedef struct reader {
    df_fitter fitter;
    const df_frames_order *order;
    df_child decoder;
    df_arena scratch;
    df_rows rows;
    uint8_t *row;
    int64_t header[4]; /* of the first frame, which all must share */
} reader;

enum { WIDTH, HEIGHT, DEPTH, MAXVAL };

int64_t df_frames_decoder_bytes(int64_t pixels, double pixel_bytes, bool maps_colours)
{
    const double each = HELD_FRAMES * pixel_bytes + OUTPUT_BYTES_PER_PIXEL +
                        (maps_colours ? DF_MAPPING_BYTES_PER_PIXEL : 0);
    return DF_DECODER_BYTES + (int64_t)((double)pixels * each);
}

static bool read_header(df_child *decoder, int64_t header[4])
{
    static const char *const keys[] = {"WIDTH ", "HEIGHT ", "DEPTH ", "MAXVAL "};
    char text[160] = "";
    for (size_t i = 0; !df_ends_with(text, "ENDHDR\n"); i++)
        if (i + 1 == sizeof text || df_child_read(decoder, text + i, 1) != 1)
            return false;
    for (size_t i = 0; i < DF_COUNT(keys); i++) {
        const char *found = strstr(text, keys[i]);
        header[i] = found ? strtol(found + strlen(keys[i]), NULL, 10) : 0;
        if (header[i] < 1)
            return false;
    }
    return header[DEPTH] <= 4;
}

static df_status check_header(reader *r, const int64_t header[4])
{
    const df_scaling *s = &r->order->scaling;
    df_error *err = r->fitter.err;
    if (header[WIDTH] != s->from_width ||
        header[HEIGHT] != (r->order->frames_are_rows ? 1 : s->from_height) ||
        (r->row && memcmp(r->header, header, sizeof r->header) != 0))
        return df_bad_input(err, "its frames change in size or kind; save a fresh copy");
    if (r->row)
        return DF_OK;
    const int depth = (int)header[DEPTH];
    const df_pixel_layout layout = {depth >= 3 ? 3 : 1, depth, header[MAXVAL] > 255 ? 2 : 1, true};
    memcpy(r->header, header, sizeof r->header);
    DF_TRY(df_rows_open(layout, NULL, *s, &r->scratch, &r->rows, err));
    r->row = df_arena_new(&r->scratch, uint8_t, s->from_width * df_pixel_bytes(layout));
    return r->row ? DF_OK : df_out_of_memory(err);
}

/* `*got` is false at the end of the output. */
static df_status read_picture(reader *r, uint8_t *rgb, bool *got)
{
    const df_scaling *s = &r->order->scaling;
    *got = false;
    for (int64_t y = 0; y < s->from_height; y++) {
        int64_t header[4];
        if (y == 0 || r->order->frames_are_rows) {
            if (!read_header(&r->decoder, header))
                return DF_OK;
            DF_TRY(check_header(r, header));
        }
        if (y == 0)
            df_scaler_begin(r->rows.scaler, rgb);
        const int64_t bytes = s->from_width * df_pixel_bytes(r->rows.layout);
        if (df_child_read(&r->decoder, r->row, bytes) != bytes)
            return DF_OK;
        df_rows_add(&r->rows, r->row);
    }
    *got = true;
    return DF_OK;
}

static df_status start(reader *r, int64_t count)
{
    const df_frames_order *o = r->order;
    const bool maps = df_colour_code_needs_mapping(o->colours);
    char options[1536];
    snprintf(options, sizeof options,
             "%s -frames:v %" PRId64 " -vf %s" CONVERT "%s,%s%s%sformat=%s -c:v pam -f image2pipe",
             o->output_options, o->frames_are_rows ? o->scaling.from_height : count + o->whole,
             o->first_filters, o->assumes_bt709 ? ":in_color_matrix=bt709" : "",
             maps ? "format=" DF_MAPPING_FORMATS "," : "",
             maps ? df_colour_code_filters(o->colours).text : "", maps ? "," CONVERT "," : "",
             o->is_deep ? DEEP_FORMATS : FORMATS);
    return df_decoder_start(o->file, df_format("-xerror %s", o->input_options).text, options,
                            &r->decoder, r->fitter.err);
}

static df_status read_all(reader *r, uint8_t *rgb, int64_t *count)
{
    const df_fitter f = r->fitter;
    const int64_t room = *count, bytes = r->order->scaling.width * r->order->scaling.height * 3;
    DF_TRY(start(r, room));
    bool got = true;
    for (*count = 0; got && *count < room; *count += got) {
        const df_progress progress = {"reading a reference", 0, 0, (double)*count / (double)room};
        DF_TRY(df_report_progress(f.observer, progress, f.err));
        DF_TRY(read_picture(r, rgb + *count * bytes, &got));
    }
    int64_t header[4];
    if (got && r->order->whole && read_header(&r->decoder, header))
        return df_bad_input(f.err, "is longer than its timestamps say; save a fresh copy");
    const df_status status = df_decoder_finish(&r->decoder, *count > 0, true, f.err);
    if (status == DF_BAD_INPUT && df_ffmpeg_logged(&r->decoder, "No such filter"))
        return df_bad_input(f.err,
                            "is HDR or has a wide gamut, and this ffmpeg lacks the filter that "
                            "converts it, " DF_MAPPING_FILTER
                            "; install one that has it (`apt install ffmpeg`), or export the file "
                            "as SDR in BT.709");
    return status;
}

df_status df_frames_read(df_fitter f, const df_frames_order *order, uint8_t *rgb, int64_t *count)
{
    reader r = {f, order};
    const df_status status = read_all(&r, rgb, count);
    df_child_close(&r.decoder);
    df_arena_free(&r.scratch);
    return status;
}
