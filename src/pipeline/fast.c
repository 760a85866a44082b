#include "pipeline/fast.h"

#include "models/dit/graphs.h"
#include "runtime/quickest.h"

/* A file may mix formats, and then most of its blocks' weights decide. */
static df_precision quickest_precision(const df_device *device, const df_dit *dit)
{
    int64_t balance = 0;
    for (int block = 0; block < dit->size.blocks; block++) {
        const df_weight *first = df_dit_main_block.weights(dit, block);
        for (const df_weight *w = first; w < first + df_dit_main_block.weight_count; w++)
            if (w->format && !w->full_precision)
                balance += (df_gains_by_int8(device, w) ? 1 : -1) * w->rows * w->cols;
    }
    return balance > 0 ? DF_PRECISION_INT8 : DF_PRECISION_AUTO;
}

void df_fast_suppose(const df_device *device, const df_dit *dit, df_options *options)
{
    if (!df_options_were_set(options, "precision"))
        options->precision = (int)quickest_precision(device, dit);
    if (!df_options_were_set(options, "attention"))
        options->attention =
            (int)df_quickest_attention(device, (df_precision)options->precision, dit->size.gated);
}

df_status df_fast_resolve(df_device *device, const df_dit *dit, df_options *options,
                          const df_observer *observer, df_error *err)
{
    df_fast_suppose(device, dit, options);
    df_attention_mode mode = (df_attention_mode)options->attention;
    if (!df_options_were_set(options, "attention"))
        DF_TRY(df_quickest_tested_attention(device, (df_precision)options->precision,
                                            dit->size.gated, observer, &mode, err));
    options->attention = (int)mode;
    options->fast = false;
    return DF_OK;
}

json_t *df_fast_json(const df_options *options)
{
    return json_pack("{s:s, s:s}", "attention", df_options_word(options, "attention").text,
                     "precision", df_options_word(options, "precision").text);
}
