#include "models/text/layers.h"

#define TENSOR(name, ...)                                                                          \
    {                                                                                              \
        DF_TEXT_TENSOR, name, DF_SHAPE(__VA_ARGS__)                                                \
    }
#define LINEAR(name, rows, cols)                                                                   \
    {                                                                                              \
        DF_TEXT_LINEAR, name, DF_SHAPE(rows, cols)                                                 \
    }
#define BIASED(name, rows, cols)                                                                   \
    {                                                                                              \
        DF_TEXT_BIASED_LINEAR, name, DF_SHAPE(rows, cols)                                          \
    }
#define LAYER_NORM(name, width) TENSOR(name ".weight", width), TENSOR(name ".bias", width)

df_text_weights df_text_weights_of(const df_text_size *size, df_text_unit unit)
{
    const int64_t d = size->width, q = size->heads * DF_TEXT_HEAD,
                  k = size->key_heads * DF_TEXT_HEAD;
    const int64_t e = size->vision_width, grid = size->vision_grid;
    const bool tap = unit == DF_VISION_TAP;
    /* clang-format off */
    switch (unit) {
    case DF_TEXT_LAYER:
        return (df_text_weights){"layers.", true, DF_TEXT_WEIGHTS, {
            TENSOR("input_layernorm.weight", d),
            LINEAR("self_attn.q_proj", q, d),
            LINEAR("self_attn.k_proj", k, d),
            LINEAR("self_attn.v_proj", k, d),
            TENSOR("self_attn.q_norm.weight", DF_TEXT_HEAD),
            TENSOR("self_attn.k_norm.weight", DF_TEXT_HEAD),
            LINEAR("self_attn.o_proj", d, q),
            TENSOR("post_attention_layernorm.weight", d),
            LINEAR("mlp.gate_proj", size->mlp, d),
            LINEAR("mlp.up_proj", size->mlp, d),
            LINEAR("mlp.down_proj", d, size->mlp)}};
    case DF_VISION_INPUT:
        return (df_text_weights){"", false, DF_VISION_POSITIONS + 1, {
            {DF_TEXT_KERNEL, "patch_embed.proj", DF_SHAPE(e, 3, 2, 16, 16)},
            TENSOR("pos_embed.weight", grid * grid, e)}};
    case DF_VISION_BLOCK:
        return (df_text_weights){"blocks.", true, DF_VISION_FC2 + 1, {
            LAYER_NORM("norm1", e),
            BIASED("attn.qkv", 3 * e, e),
            BIASED("attn.proj", e, e),
            LAYER_NORM("norm2", e),
            BIASED("mlp.linear_fc1", size->vision_mlp, e),
            BIASED("mlp.linear_fc2", e, size->vision_mlp)}};
    default:
        return (df_text_weights){tap ? "deepstack_merger_list." : "merger.", tap, DF_MERGER_FC2 + 1, {
            LAYER_NORM("norm", tap ? 4 * e : e),
            BIASED("linear_fc1", 4 * e, 4 * e),
            BIASED("linear_fc2", d, 4 * e)}};
    }
    /* clang-format on */
}

int df_text_unit_count(const df_text_size *size, df_text_unit unit)
{
    const int counts[] = {[DF_TEXT_LAYER] = size->layers,
                          [DF_VISION_INPUT] = 1,
                          [DF_VISION_BLOCK] = size->vision_blocks,
                          [DF_VISION_TAP] = size->tap_count,
                          [DF_VISION_MERGER] = 1};
    return counts[unit];
}

df_text df_text_weight_name(const char *prefix, const df_text_weights *weights, int index, int slot)
{
    const df_text number = weights->numbered ? df_format("%d.", index) : (df_text){""};
    return df_format("%s%s%s%s", prefix, weights->stem, number.text, weights->of[slot].name);
}
