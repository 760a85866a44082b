/* Pictures that ffmpeg decodes, brought to SDR in BT.709's primaries and scaled as they come. */
#ifndef DF_MEDIA_FRAMES_H
#define DF_MEDIA_FRAMES_H

#include <stdio.h>

#include "media/colour_code.h"
#include "media/fit.h"

typedef struct df_frames_order {
    FILE *file;
    const char *input_options, *output_options;
    const char *first_filters; /* each ends in a comma */
    df_colour_code colours;
    bool assumes_bt709; /* in place of the frames' own matrix */
    bool is_deep;       /* 16-bit RGB and grey come as they are, for us to round as Pillow does */
    df_scaling scaling;
    bool frames_are_rows; /* of one picture */
    bool whole;           /* more pictures than were asked for are an error */
} df_frames_order;

/* Scales up to `*count` pictures into `rgb`, and lowers that to the number there are. Errors leave
 * out the path. */
df_status df_frames_read(df_fitter fitter, const df_frames_order *order, uint8_t *rgb,
                         int64_t *count);

/* The most that ffmpeg takes for frames of so many pixels, and bytes for each as they are coded. */
int64_t df_frames_decoder_bytes(int64_t pixels, double pixel_bytes, bool maps_colours);

#endif
