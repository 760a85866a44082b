/* The order of qkv_proj's rows. Both orders have the same names and shapes, and the wrong one
 * gives finite noise, so the choice is always reported. */
#ifndef DF_MODELS_DIT_QKV_ORDER_H
#define DF_MODELS_DIT_QKV_ORDER_H

#include "formats/weight.h"

typedef enum df_qkv_order {
    DF_QKV_AUTO,
    DF_QKV_PLANAR,      /* all q, all k, all v */
    DF_QKV_INTERLEAVED, /* q, k, v of head 0, then of head 1 */
    DF_QKV_SEPARATE     /* three layers */
} df_qkv_order;

typedef struct df_qkv_choice {
    df_qkv_order order;
    const char *reason;
    bool is_guess; /* neither the user nor the file stated it */
} df_qkv_choice;

const char *df_qkv_order_name(df_qkv_order order);

/* Decides from the override and the headers. */
df_status df_qkv_choose(const df_checkpoint *checkpoint, bool diffusers, df_qkv_order override,
                        df_qkv_choice *out, df_error *err);

/* The order that the values point to, or DF_QKV_AUTO if they do not clearly. Trained q, k and v
 * rows differ in size, so sorted the right way the heads' sizes fall into three classes. */
df_qkv_order df_qkv_order_from_values(const df_weight *qkv);

#endif
