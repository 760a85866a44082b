#include "models/latent_statistics.h"

#include <math.h>
#include <string.h>

static const char *const names[] = {DF_LATENT_MEANS, DF_LATENT_DEVIATIONS};

static df_status read_values(const json_t *list, const df_stored *tensor, int which,
                             df_latent_statistics s, df_error *err)
{
    float *out = s.out[which];
    bool sound = list ? json_array_size(list) == (size_t)s.channels
                      : tensor && tensor->array.count == s.channels &&
                            df_dtype_is_plain_float(tensor->array.dtype);
    for (int i = 0; i < s.channels && sound; i++) {
        const json_t *item = json_array_get(list, (size_t)i);
        out[i] = list ? (float)json_number_value(item) : df_array_get(tensor->array, i);
        sound = (!list || json_is_number(item)) && isfinite(out[i]) && (which == 0 || out[i] > 0);
    }
    if (sound)
        return DF_OK;
    if (!list && !tensor)
        return df_bad_input(err, "it has %s but no %s; use the model's own file and config",
                            names[!which], names[which]);
    return df_bad_input(err, "%s must be %d %s numbers; the %s is damaged or another model's",
                        names[which], s.channels, which ? "positive" : "finite",
                        list ? "config" : "tensor");
}

df_status df_latent_statistics_read(const df_checkpoint *c, const json_t *config,
                                    df_latent_statistics s, const df_observer *observer,
                                    df_error *err)
{
    const json_t *lists[2];
    const df_stored *tensors[2];
    bool has_any = false;
    for (int i = 0; i < 2; i++) {
        const json_t *list = json_object_get(config, names[i]);
        lists[i] = json_is_null(list) ? NULL : list;
        tensors[i] = df_checkpoint_find(c, "%s", names[i]);
        has_any |= lists[i] || tensors[i];
    }
    for (int i = 0; i < 2; i++)
        if (has_any)
            DF_TRY(read_values(lists[i], tensors[i], i, s, err));
        else
            memcpy(s.out[i], s.published[i], (size_t)s.channels * sizeof(float));
    if (!has_any)
        df_note(observer, DF_NOTE_INFO,
                "%s: it has no " DF_LATENT_MEANS " or " DF_LATENT_DEVIATIONS
                ", so H3's published ones are used",
                c->path);
    return DF_OK;
}
