#include "models/dit/layers.h"

const char *const df_separate_qkv[3] = {"attn.to_q", "attn.to_k", "attn.to_v"};

df_layer df_block_layer(const df_dit_size *size, int layer)
{
    const int64_t d = size->width, inner = size->heads * DF_HEAD_SIZE, m = size->ffn;
    const df_layer layers[DF_BLOCK_LAYERS] = {
        [DF_BLOCK_NORM1] = {"norm1", "norm1", DF_LAYER_NORM, 1, d, DF_BF16},
        [DF_BLOCK_QKV] = {"attn.qkv_proj", "attn.to_q", DF_LAYER_LINEAR, 3 * inner, d, DF_BF16},
        [DF_BLOCK_Q_NORM] = {"attn.q_norm", "attn.norm_q", DF_LAYER_NORM, 1, DF_HEAD_SIZE, DF_BF16},
        [DF_BLOCK_K_NORM] = {"attn.k_norm", "attn.norm_k", DF_LAYER_NORM, 1, DF_HEAD_SIZE, DF_BF16},
        [DF_BLOCK_OUT] = {"attn.out_proj", "attn.to_out.0", DF_LAYER_LINEAR, d, inner, DF_BF16},
        [DF_BLOCK_NORM2] = {"norm2", "norm2", DF_LAYER_NORM, 1, d, DF_BF16},
        [DF_BLOCK_FC1] = {"mlp.fc1", "ff.net.0.proj", DF_LAYER_LINEAR, 2 * m, d, DF_BF16},
        [DF_BLOCK_FC2] = {"mlp.fc2", "ff.net.2", DF_LAYER_LINEAR, d, m, DF_BF16},
        [DF_BLOCK_GATE] = {"attn.to_gate_compress", "attn.to_gate_compress", DF_LAYER_LINEAR,
                           size->gated ? inner : 0, d, DF_BF16},
        [DF_BLOCK_ADALN] = {"adaln_proj.linear", "adaln_proj.linear", DF_LAYER_BIASED_LINEAR,
                            d * DF_TAG_COUNT * DF_BLOCK_VECTORS, size->time_dim,
                            size->table_rows ? DF_F16 : DF_BF16},
    };
    return layers[layer];
}

df_layer df_outer_layer(const df_dit_size *size, int layer)
{
    const int64_t d = size->width, e = size->time_dim, u = size->time_hidden;
    const int64_t audio = size->silent ? 0 : DF_AUDIO_CHANNELS;
    const int64_t head = size->head_rows ? size->head_rows : DF_PATCH_VALUES;
    const df_layer_kind biased = DF_LAYER_BIASED_LINEAR;
    const df_layer layers[DF_DIT_LAYERS] = {
        [DF_DIT_VIDEO_IN] = {"video_patch_proj", "proj_in", biased, d, DF_PATCH_VALUES, DF_F32},
        [DF_DIT_AUDIO_IN] = {"audio_patch_proj", "audio_proj_in", biased, d, audio, DF_F32},
        [DF_DIT_TEXT_IN] = {"condition_proj", "context_embedder", biased, d, size->text_dim,
                            DF_BF16},
        [DF_DIT_TIME_IN] = {"time_embedder.proj_in", "time_embedder.linear_1", biased, u,
                            DF_SINUSOID_VALUES, DF_F32},
        [DF_DIT_TIME_OUT] = {"time_embedder.proj_out", "time_embedder.linear_2", biased, e, u,
                             DF_F32},
        [DF_DIT_TIME_TABLE] = {"adaln_t_table", "adaln_t_table", DF_LAYER_TABLE, size->table_rows,
                               e, DF_F32},
        [DF_DIT_REFINER_NORM] = {"token_refiner.final_norm", "token_refiner.final_norm",
                                 DF_LAYER_NORM, 1, d, DF_BF16},
        [DF_DIT_FINAL_NORM] = {"final_layer.norm", "norm_out.norm", DF_LAYER_NORM, 1, d, DF_BF16},
        [DF_DIT_FINAL_ADALN] = {"final_layer.adaln_proj.linear", "norm_out.linear", biased, 2 * d,
                                e, size->table_rows ? DF_F16 : DF_BF16},
        [DF_DIT_VIDEO_OUT] = {"final_layer.video_out", "proj_out", biased, head, d, DF_F32},
        [DF_DIT_AUDIO_OUT] = {"final_layer.audio_out", "audio_proj_out", biased, audio, d, DF_F32},
    };
    return layers[layer];
}

const char *df_block_stem(bool refiner, bool diffusers)
{
    if (refiner)
        return diffusers ? "token_refiner.refiner_blocks." : "token_refiner.blocks.";
    return diffusers ? "transformer_blocks." : "blocks.";
}
