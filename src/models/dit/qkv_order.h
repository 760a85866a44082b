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

/* What `qkv_layout` in a model's or an adapter's metadata says; DF_QKV_AUTO without that key. The
 * error for an unknown word names `flag`. */
df_status df_qkv_stated(const df_checkpoint *checkpoint, const char *flag, df_qkv_order *out,
                        df_error *err);
/* Decides from the override and the headers. */
df_status df_qkv_choose(const df_checkpoint *checkpoint, bool diffusers, df_qkv_order override,
                        df_qkv_choice *out, df_error *err);

static inline df_qkv_order df_qkv_other_order(df_qkv_order order)
{
    return order == DF_QKV_PLANAR ? DF_QKV_INTERLEAVED : DF_QKV_PLANAR;
}

typedef enum df_qkv_verdict {
    DF_QKV_STANDS,    /* no layer contradicts it, or the rest far outweigh those that do */
    DF_QKV_DOUBTED,   /* some contradict it, and the rest do not settle it */
    DF_QKV_OVERTURNED /* several agree on the other order, and none is against them */
} df_qkv_verdict;

/* What the values of some of a model's qkv_proj layers say of `order`. Trained q, k and v rows
 * differ in size, so sorted the right way the heads' sizes fall into three classes. */
df_qkv_verdict df_qkv_judge(const df_weight *const *layers, int count, df_qkv_order order);

#endif
