#include "media/colour_profile.h"

#include <stdlib.h>

#include "base/loader.h"
#include "base/lock.h"

#define LIBRARY "liblcms2.so.2"
#define PERCEPTUAL 0
#define SRGB_CURVE_TYPE 4

typedef struct xyY {
    double x, y, luminance;
} xyY;

static struct {
    void *(*cmsOpenProfileFromMem)(const void *icc, uint32_t size);
    void *(*cmsCreate_sRGBProfile)(void);
    void *(*cmsCreateRGBProfile)(const xyY *white, const xyY primaries[3], void *const curves[3]);
    int (*cmsCloseProfile)(void *profile);
    uint32_t (*cmsGetColorSpace)(void *profile);
    void *(*cmsBuildParametricToneCurve)(void *context, int32_t type, const double *parameters);
    void (*cmsFreeToneCurve)(void *curve);
    df_colour_profile *(*cmsCreateTransform)(void *from, uint32_t from_format, void *to,
                                             uint32_t to_format, uint32_t intent, uint32_t flags);
    void (*cmsDoTransform)(const df_colour_profile *transform, const void *from, void *to,
                           uint32_t count);
    void (*cmsDeleteTransform)(df_colour_profile *transform);
} lcms;
static df_error absence;

static void bind(void)
{
    const df_import symbols[] = {
        DF_IMPORT(lcms, cmsOpenProfileFromMem), DF_IMPORT(lcms, cmsCreate_sRGBProfile),
        DF_IMPORT(lcms, cmsCreateRGBProfile),   DF_IMPORT(lcms, cmsCloseProfile),
        DF_IMPORT(lcms, cmsGetColorSpace),      DF_IMPORT(lcms, cmsBuildParametricToneCurve),
        DF_IMPORT(lcms, cmsFreeToneCurve),      DF_IMPORT(lcms, cmsCreateTransform),
        DF_IMPORT(lcms, cmsDoTransform),        DF_IMPORT(lcms, cmsDeleteTransform)};
    df_loader_bind(LIBRARY, symbols, DF_COUNT(symbols), &absence);
}

static df_status load(df_error *err)
{
    DF_STATIC_ONCE(once);
    df_run_once(&once, bind);
    return absence.message[0] ? df_bad_input(err,
                                             "its colours need Little CMS (%s); install it "
                                             "(`apt install liblcms2-2`)",
                                             absence.message)
                              : DF_OK;
}

/* By the number of colours: the ICC's signature, and Little CMS's number. */
static const struct {
    uint32_t signature, type;
} spaces[] = {[1] = {0x47524159, 3}, [3] = {0x52474220, 4}, [4] = {0x434d594b, 6}};

static uint32_t format_of(df_pixel_layout l)
{
    return spaces[l.colours].type << 16 |
           (uint32_t)((l.bands - l.colours) << 7 | l.colours << 3 | l.sample_bytes);
}

/* NULL if the profile is NULL or cannot be used. */
static df_colour_profile *to_srgb(void *profile, df_pixel_layout layout)
{
    void *srgb = profile ? lcms.cmsCreate_sRGBProfile() : NULL;
    if (!srgb)
        return NULL;
    df_colour_profile *transform = lcms.cmsCreateTransform(
        profile, format_of(layout), srgb, format_of((df_pixel_layout){3, 3, 1}), PERCEPTUAL, 0);
    lcms.cmsCloseProfile(srgb);
    return transform;
}

/* sRGB has many profiles, and a trip through any of them would only add rounding. */
static bool is_srgb(void *profile, int colours)
{
    enum { LEVELS = 16, STEP = 255 / (LEVELS - 1) };
    df_colour_profile *transform =
        colours == 4 ? NULL : to_srgb(profile, (df_pixel_layout){colours, colours, 1});
    int error = transform ? 0 : 255;
    for (int i = 0; transform && i < LEVELS * LEVELS * LEVELS; i++) {
        const uint8_t given[3] = {(uint8_t)(i % LEVELS * STEP),
                                  (uint8_t)(i / LEVELS % LEVELS * STEP),
                                  (uint8_t)(i / LEVELS / LEVELS * STEP)};
        uint8_t rgb[3];
        lcms.cmsDoTransform(transform, given, rgb, 1);
        for (int c = 0; c < 3; c++)
            error = (int)df_max(error, abs(rgb[c] - given[c % colours]));
    }
    df_colour_profile_free(transform);
    return error <= 2;
}

df_status df_colour_profile_read(const void *icc, int64_t size, df_pixel_layout layout,
                                 df_colour_profile **out, df_error *err)
{
    DF_TRY(load(err));
    void *profile = lcms.cmsOpenProfileFromMem(icc, (uint32_t)size);
    const bool needless =
        profile && (lcms.cmsGetColorSpace(profile) != spaces[layout.colours].signature ||
                    is_srgb(profile, layout.colours));
    *out = needless ? NULL : to_srgb(profile, layout);
    if (profile)
        lcms.cmsCloseProfile(profile);
    return needless || *out ? DF_OK
                            : df_bad_input(err, "its colour profile is damaged; save it as sRGB");
}

df_status df_colour_profile_make(const df_primaries *primaries, df_pixel_layout layout,
                                 df_colour_profile **out, df_error *err)
{
    static const double srgb_curve[] = {2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045};
    DF_TRY(load(err));
    xyY points[4];
    for (int i = 0; i < 4; i++)
        points[i] = (xyY){primaries->xy[i][0], primaries->xy[i][1], 1};
    void *curve = lcms.cmsBuildParametricToneCurve(NULL, SRGB_CURVE_TYPE, srgb_curve);
    if (!curve)
        return df_out_of_memory(err);
    void *profile = lcms.cmsCreateRGBProfile(&points[3], points, (void *[]){curve, curve, curve});
    *out = to_srgb(profile, layout);
    if (profile)
        lcms.cmsCloseProfile(profile);
    lcms.cmsFreeToneCurve(curve);
    return *out ? DF_OK : df_bad_input(err, "its colour tags make no sense; save it as sRGB");
}

void df_colour_profile_apply(const df_colour_profile *profile, const uint8_t *pixels, int64_t count,
                             uint8_t *rgb)
{
    lcms.cmsDoTransform(profile, pixels, rgb, (uint32_t)count);
}

void df_colour_profile_free(df_colour_profile *profile)
{
    if (profile)
        lcms.cmsDeleteTransform(profile);
}
