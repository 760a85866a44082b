#include "media/colour_code.h"

#include <string.h>

enum { BT709 = 1, BT2020 = 9, DCI_P3 = 11, DISPLAY_P3 = 12 };
enum { PQ = 16, HLG = 18 };

/* White is at 203 nits (ITU-R BT.2408). Up to half of its light nothing changes, and the rest, to
 * the usual peak of 1000 nits, is eased into what is left. */
#define WHITE_NITS "203"
#define TONE_CURVE "tonemap=mobius:param=0.5:peak=4.926:desat=0,"

df_colour_code df_colour_code_named(const char *primaries, const char *transfer)
{
    return (df_colour_code){strcmp(primaries, "bt2020") == 0     ? BT2020
                            : strcmp(primaries, "smpte431") == 0 ? DCI_P3
                            : strcmp(primaries, "smpte432") == 0 ? DISPLAY_P3
                            : strcmp(primaries, "bt709") == 0    ? BT709
                                                                 : 0,
                            strcmp(transfer, "smpte2084") == 0      ? PQ
                            : strcmp(transfer, "arib-std-b67") == 0 ? HLG
                                                                    : 0};
}

bool df_colour_code_is_hdr(df_colour_code code)
{
    return code.transfer == PQ || code.transfer == HLG;
}

static bool is_wide(df_colour_code code)
{
    return code.primaries == BT2020 || code.primaries == DCI_P3 || code.primaries == DISPLAY_P3;
}

bool df_colour_code_needs_mapping(df_colour_code code)
{
    return df_colour_code_is_hdr(code) || is_wide(code);
}

df_text df_colour_code_filters(df_colour_code code)
{
    const bool hdr = df_colour_code_is_hdr(code);
    /* HDR that does not name its primaries has those of its standard. */
    const int primaries = is_wide(code) || code.primaries == BT709 ? code.primaries : BT2020;
    return df_format("setparams=range=pc:colorspace=gbr:color_primaries=%d:color_trc=%d,"
                     "zscale=t=linear:npl=" WHITE_NITS ",format=gbrpf32le|gbrapf32le,"
                     "zscale=p=bt709,%szscale=t=bt709,format=gbrp|gbrap",
                     primaries, hdr ? code.transfer : BT709, hdr ? TONE_CURVE : "");
}
