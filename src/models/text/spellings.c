#include "models/text/spellings.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "formats/weight.h"
#include "models/text/config.h"

#define OFFICIAL "model.language_model."
#define REAL_WIDTH 5120

/* H3 takes the stream before the last norm, and rotary frequencies are computed. */
#define UNUSED "norm.weight", "rotary_emb.inv_freq", "rotary_emb.original_inv_freq"

/* The last of each is ComfyUI's. */
static const df_text_spelling language_models[] = {
    {"official", OFFICIAL, false, "embed_tokens", {UNUSED}},
    {"official", "language_model.", false, "embed_tokens", {UNUSED}},
    {"llama.cpp", "", true, "token_embd", {"output_norm.weight", "output.weight"}},
    {"comfyui", "model.", false, "embed_tokens", {UNUSED}},
};
static const df_text_spelling towers[] = {
    {"official", "model.visual.", false, "patch_embed.proj", {"rotary_pos_emb.inv_freq"}, {"*"}},
    {"llama.cpp", "", true, "v.patch_embd", {NULL}, {"v.*", "mm.*"}},
    {"comfyui", "visual.", false, "patch_embed.proj", {"rotary_pos_emb.inv_freq"}, {"*"}},
};

static const df_text_spelling *spelling_among(const df_checkpoint *c, const df_text_spelling *s,
                                              size_t count)
{
    for (; count > 1; count--, s++)
        if ((s->prefix[0] && df_checkpoint_search(c, s->prefix)) ||
            df_weight_codes(c, df_format("%s%s", s->prefix, s->anchor).text))
            break;
    return s;
}

const df_text_spelling *df_language_spelling(const df_checkpoint *checkpoint)
{
    return spelling_among(checkpoint, language_models, DF_COUNT(language_models));
}

const df_text_spelling *df_tower_spelling(const df_checkpoint *checkpoint)
{
    return spelling_among(checkpoint, towers, DF_COUNT(towers));
}

bool df_text_has_tower(const df_checkpoint *checkpoint)
{
    return df_checkpoint_search(checkpoint, "visual.") || df_tower_spelling(checkpoint)->llama_cpp;
}

bool df_text_encoder_needs(const char *tensor)
{
    if (df_starts_with(tensor, OFFICIAL "layers."))
        return strtol(tensor + strlen(OFFICIAL "layers."), NULL, 10) < DF_TEXT_LAYERS;
    return strcmp(tensor, OFFICIAL "norm.weight") != 0 && strcmp(tensor, "lm_head.weight") != 0;
}

static const char *text_key(const df_checkpoint *c, const char *key)
{
    const char *text = json_string_value(df_gguf_key(c->files, key));
    return text ? text : "";
}

bool df_text_encoder_is_thinking(const df_checkpoint *c)
{
    return strcasestr(text_key(c, "general.finetune"), "thinking") != NULL;
}

/* Of the dense Qwen3-VL models, only the 32B is this deep. */
bool df_text_encoder_is_h3(const df_checkpoint *c)
{
    const bool llama_cpp = df_language_spelling(c)->llama_cpp;
    if (df_text_encoder_is_thinking(c))
        return false;
    if (!df_checkpoint_search(c, llama_cpp ? "blk.49.ffn_gate.weight"
                                           : "layers.49.mlp.gate_proj.weight") &&
        !df_checkpoint_metadata(c, DF_TEXT_LAYERS_KEY))
        return false;
    return llama_cpp
               ? strcmp(text_key(c, "general.architecture"), DF_TEXT_ARCHITECTURE) == 0
               : df_checkpoint_search(c, "visual.deepstack_merger_list.0.norm.weight") != NULL;
}

bool df_mmproj_suits(const df_checkpoint *mmproj, const df_checkpoint *encoder)
{
    const df_stored *outputs = df_checkpoint_find(mmproj, "mm.2.bias");
    /* Qwen3.5's towers are of the same type and width, but have no DeepStack. */
    if (!outputs || !df_checkpoint_search(mmproj, "v.deepstack.") ||
        strcmp(text_key(mmproj, "clip.projector_type"), DF_TOWER_PROJECTOR) != 0)
        return false;
    if (!encoder)
        return outputs->array.count == REAL_WIDTH;
    /* Instruct and Thinking have the same shapes. */
    const df_stored *norm = df_checkpoint_find(encoder, "blk.0.attn_norm.weight");
    const char *own = text_key(mmproj, "general.finetune"),
               *other = text_key(encoder, "general.finetune");
    return norm && norm->array.count == outputs->array.count &&
           (!own[0] || !other[0] || strcasecmp(own, other) == 0);
}
