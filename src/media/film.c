/* Video references, and the stills that libvips has no trusted loader for. */
#include <inttypes.h>

#include "media/decoder.h"
#include "media/frames.h"
#include "media/input.h"

/* The fps filter gives each frame the slots from its own time, rounded, to the next frame's. */
static df_status read_film(df_fitter f, const df_media_info *info, df_frames_order order,
                           uint8_t *rgb, int64_t *count)
{
    const df_picture_track *track = &info->picture;
    const df_text input =
        df_format(DF_DECODER_FORMATS " -err_detect crccheck %s %s", track->decoder ? "-c:v" : "",
                  track->decoder ? track->decoder : "");
    const df_text output = df_format("-map 0:%d", track->index);
    const df_text timing = df_format(
        "setpts=PTS-STARTPTS,fps=%d,%s", DF_FRAME_RATE,
        info->skipped_frames
            ? df_format("trim=start_frame=%" PRId64 ",setpts=PTS-STARTPTS,", info->skipped_frames)
                  .text
            : "");
    order.input_options = input.text;
    order.output_options = output.text;
    order.first_filters = info->is_still ? "" : timing.text;
    order.colours = track->colours;
    order.assumes_bt709 = track->assumes_bt709;
    order.is_deep = info->is_still;
    DF_TRY(df_input_open(f.name, &order.file, f.err));
    const df_status status = df_frames_read(f, &order, rgb, count);
    fclose(order.file);
    return status;
}

df_status df_read_film(df_fitter f, const df_media_info *info, df_scaling scaling, bool whole,
                       uint8_t *rgb, int64_t *count)
{
    DF_TRY_IN(read_film(f, info, (df_frames_order){.scaling = scaling, .whole = whole}, rgb, count),
              f.err, "%s", f.name);
    return DF_OK;
}
