/* Colours as films and HEIF pictures tag them, and the ffmpeg filters that bring them to BT.709,
 * whose primaries are sRGB's. */
#ifndef DF_MEDIA_COLOUR_CODE_H
#define DF_MEDIA_COLOUR_CODE_H

#include "base/text.h"

/* In the numbers of ITU-T H.273. Zeroed, nothing is known, which counts as BT.709. */
typedef struct df_colour_code {
    int primaries, transfer;
} df_colour_code;

/* From ffprobe's `color_primaries` and `color_transfer`. */
df_colour_code df_colour_code_named(const char *primaries, const char *transfer);
bool df_colour_code_is_hdr(df_colour_code code);
/* Whether it is HDR, or has a wider gamut than BT.709. */
bool df_colour_code_needs_mapping(df_colour_code code);

/* The planar formats that the filters below take. */
#define DF_MAPPING_FORMATS "gbrp16le|gbrap16le"
/* Bytes for each pixel of a frame that they take while they run. */
#define DF_MAPPING_BYTES_PER_PIXEL 96
/* The filter among them that not every build of ffmpeg has. */
#define DF_MAPPING_FILTER "zscale"
/* For a code that needs mapping. They end in 8-bit planar RGB, with any alpha. */
df_text df_colour_code_filters(df_colour_code code);

#endif
