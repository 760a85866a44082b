#include "media/heif_tags.h"

#include "base/loader.h"
#include "base/lock.h"

#define LIBRARY "libheif.so.1"

typedef struct outcome {
    int code, subcode; /* 0 is success */
    const char *message;
} outcome;

typedef struct nclx {
    uint8_t version;
    int primaries, transfer, matrix;
    uint8_t full_range;
    float xy[4][2];
} nclx;

static struct {
    void *(*heif_context_alloc)(void);
    void (*heif_context_free)(void *context);
    outcome (*heif_context_read_from_file)(void *context, const char *path, const void *options);
    outcome (*heif_context_get_primary_image_handle)(void *context, void **image);
    void (*heif_image_handle_release)(const void *image);
    outcome (*heif_image_handle_get_nclx_color_profile)(const void *image, nclx **tags);
    void (*heif_nclx_color_profile_free)(nclx *tags);
} heif;
static df_error absence;

static void bind(void)
{
    const df_import symbols[] = {DF_IMPORT(heif, heif_context_alloc),
                                 DF_IMPORT(heif, heif_context_free),
                                 DF_IMPORT(heif, heif_context_read_from_file),
                                 DF_IMPORT(heif, heif_context_get_primary_image_handle),
                                 DF_IMPORT(heif, heif_image_handle_release),
                                 DF_IMPORT(heif, heif_image_handle_get_nclx_color_profile),
                                 DF_IMPORT(heif, heif_nclx_color_profile_free)};
    df_loader_bind(LIBRARY, symbols, DF_COUNT(symbols), &absence);
}

static void take_tags(const void *image, df_heif_tags *out)
{
    nclx *tags = NULL;
    if (heif.heif_image_handle_get_nclx_color_profile(image, &tags).code != 0)
        return;
    out->code = (df_colour_code){tags->primaries, tags->transfer};
    for (int i = 0; i < 4; i++)
        for (int k = 0; k < 2; k++)
            out->primaries.xy[i][k] = tags->xy[i][k];
    heif.heif_nclx_color_profile_free(tags);
}

df_status df_heif_read_tags(const char *path, df_heif_tags *out, df_error *err)
{
    DF_STATIC_ONCE(once);
    df_run_once(&once, bind);
    if (absence.message[0])
        return df_bad_input(err, "its colours need libheif (%s); install it, or save it as PNG",
                            absence.message);
    *out = (df_heif_tags){0};
    void *context = heif.heif_context_alloc(), *image = NULL;
    if (!context)
        return df_out_of_memory(err);
    outcome result = heif.heif_context_read_from_file(context, path, NULL);
    if (result.code == 0)
        result = heif.heif_context_get_primary_image_handle(context, &image);
    const df_status status =
        result.code == 0
            ? DF_OK
            : df_bad_input(err, "is damaged or cut short; copy it again (%s)", result.message);
    if (status == DF_OK) {
        take_tags(image, out);
        heif.heif_image_handle_release(image);
    }
    heif.heif_context_free(context);
    return status;
}
