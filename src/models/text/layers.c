#include "models/text/layers.h"

/* Each takes transformers' name, and then llama.cpp's. */
#define NAME(own, llama) (llama_cpp ? (llama) : (own))
#define TENSOR(own, llama, ...)                                                                    \
    {                                                                                              \
        DF_TEXT_TENSOR, NAME(own, llama), DF_SHAPE(__VA_ARGS__)                                    \
    }
#define LINEAR(own, llama, rows, cols)                                                             \
    {                                                                                              \
        DF_TEXT_LINEAR, NAME(own, llama), DF_SHAPE(rows, cols)                                     \
    }
#define BIASED(own, llama, rows, cols)                                                             \
    {                                                                                              \
        DF_TEXT_BIASED_LINEAR, NAME(own, llama), DF_SHAPE(rows, cols)                              \
    }
#define RMS_NORM(own, llama, width) TENSOR(own ".weight", llama ".weight", width)
#define LAYER_NORM(own, llama, width)                                                              \
    RMS_NORM(own, llama, width), TENSOR(own ".bias", llama ".bias", width)

df_text_weights df_text_weights_of(const df_text_size *size, df_text_unit unit, bool llama_cpp)
{
    const int64_t d = size->width, q = size->heads * DF_TEXT_HEAD,
                  k = size->key_heads * DF_TEXT_HEAD;
    const int64_t e = size->vision_width, grid = size->vision_grid;
    const df_shape patches = llama_cpp ? DF_SHAPE(e, 3, 16, 16) : DF_SHAPE(e, 3, 2, 16, 16);
    /* clang-format off */
    switch (unit) {
    case DF_TEXT_LAYER:
        return (df_text_weights){NAME("layers.", "blk."), true, DF_TEXT_WEIGHTS, {
            RMS_NORM("input_layernorm", "attn_norm", d),
            LINEAR("self_attn.q_proj", "attn_q", q, d),
            LINEAR("self_attn.k_proj", "attn_k", k, d),
            LINEAR("self_attn.v_proj", "attn_v", k, d),
            RMS_NORM("self_attn.q_norm", "attn_q_norm", DF_TEXT_HEAD),
            RMS_NORM("self_attn.k_norm", "attn_k_norm", DF_TEXT_HEAD),
            LINEAR("self_attn.o_proj", "attn_output", d, q),
            RMS_NORM("post_attention_layernorm", "ffn_norm", d),
            LINEAR("mlp.gate_proj", "ffn_gate", size->mlp, d),
            LINEAR("mlp.up_proj", "ffn_up", size->mlp, d),
            LINEAR("mlp.down_proj", "ffn_down", d, size->mlp)}};
    case DF_VISION_INPUT:
        return (df_text_weights){NAME("", "v."), false, DF_VISION_SECOND_FRAME + 1, {
            {DF_TEXT_KERNEL, NAME("patch_embed.proj", "patch_embd"), patches},
            TENSOR("pos_embed.weight", "position_embd.weight", grid * grid, e),
            {llama_cpp ? DF_TEXT_BARE_KERNEL : DF_TEXT_ABSENT, "patch_embd.weight.1", patches}}};
    case DF_VISION_BLOCK:
        return (df_text_weights){NAME("blocks.", "v.blk."), true, DF_VISION_FC2 + 1, {
            LAYER_NORM("norm1", "ln1", e),
            BIASED("attn.qkv", "attn_qkv", 3 * e, e),
            BIASED("attn.proj", "attn_out", e, e),
            LAYER_NORM("norm2", "ln2", e),
            BIASED("mlp.linear_fc1", "ffn_up", size->vision_mlp, e),
            BIASED("mlp.linear_fc2", "ffn_down", e, size->vision_mlp)}};
    case DF_VISION_TAP:
        return (df_text_weights){NAME("deepstack_merger_list.", "v.deepstack."), true,
                                 DF_MERGER_FC2 + 1, {
            {DF_TEXT_TENSOR, "norm.weight", DF_SHAPE(4 * e)},
            {DF_TEXT_TENSOR, "norm.bias", DF_SHAPE(4 * e)},
            BIASED("linear_fc1", "fc1", 4 * e, 4 * e),
            BIASED("linear_fc2", "fc2", d, 4 * e)}};
    default:
        return (df_text_weights){NAME("merger.", ""), false, DF_MERGER_FC2 + 1, {
            LAYER_NORM("norm", "v.post_ln", e),
            BIASED("linear_fc1", "mm.0", 4 * e, 4 * e),
            BIASED("linear_fc2", "mm.2", d, 4 * e)}};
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
