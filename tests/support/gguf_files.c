#include "support/gguf_files.h"

#include <stdio.h>
#include <string.h>

#include "formats/gguf.h"
#include "support/text.h"

static void put_number(FILE *out, size_t size, int64_t value)
{
    assert_int_equal(fwrite(&value, size, 1, out), 1);
}

static void put_string(FILE *out, const char *text)
{
    put_number(out, 8, (int64_t)strlen(text));
    fputs(text, out);
}

static int type_of(const json_t *value)
{
    static const int types[] = {
        [JSON_ARRAY] = DF_GGUF_ARRAY, [JSON_STRING] = DF_GGUF_STRING, [JSON_INTEGER] = DF_GGUF_I32,
        [JSON_REAL] = DF_GGUF_F32,    [JSON_TRUE] = DF_GGUF_BOOL,     [JSON_FALSE] = DF_GGUF_BOOL};
    return types[json_typeof(value)];
}

static void put_value(FILE *out, const json_t *value)
{
    const float real = (float)json_real_value(value);
    switch (type_of(value)) {
    case DF_GGUF_ARRAY:
        put_number(out, 4, type_of(json_array_get(value, 0)));
        put_number(out, 8, (int64_t)json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++)
            put_value(out, json_array_get(value, i));
        break;
    case DF_GGUF_STRING:
        put_string(out, json_string_value(value));
        break;
    case DF_GGUF_I32:
        put_number(out, 4, json_integer_value(value));
        break;
    case DF_GGUF_F32:
        assert_int_equal(fwrite(&real, sizeof real, 1, out), 1);
        break;
    default:
        put_number(out, 1, json_is_true(value));
    }
}

static int64_t bytes_of(const tensor *t)
{
    return t->count * df_dtype_size(t->dtype);
}

void save_gguf(const tensor_file *file, const char *path)
{
    FILE *out = fopen(path, "wb");
    require(out, "%s cannot be written", path);
    int64_t count = 0, offset = 0;
    for (const tensor *t = file->first; t; t = t->next)
        count++;
    fputs("GGUF", out);
    put_number(out, 4, 3);
    put_number(out, 8, count);
    put_number(out, 8, (int64_t)json_object_size(file->metadata));
    const char *key;
    json_t *value;
    json_object_foreach(file->metadata, key, value)
    {
        put_string(out, key);
        put_number(out, 4, type_of(value));
        put_value(out, value);
    }
    for (const tensor *t = file->first; t; t = t->next) {
        put_string(out, t->name);
        put_number(out, 4, t->shape.rank);
        for (int i = t->shape.rank - 1; i >= 0; i--)
            put_number(out, 8, t->shape.dims[i]);
        put_number(out, 4, df_gguf_type_of(t->dtype, 0)->number);
        put_number(out, 8, offset);
        offset += df_round_up(bytes_of(t), DF_GGUF_ALIGNMENT);
    }
    for (const tensor *t = file->first;; t = t->next) {
        for (long at = ftell(out); at % DF_GGUF_ALIGNMENT != 0; at++)
            fputc(0, out);
        if (!t)
            break;
        assert_int_equal(fwrite(t->data, 1, (size_t)bytes_of(t), out), bytes_of(t));
    }
    assert_int_equal(fclose(out), 0);
}

void set_gguf_keys(tensor_file *file, const char *keys)
{
    while (strchr(keys, '\''))
        keys = scratch_replace(keys, "'", "\"");
    assert_int_equal(json_object_update(file->metadata, scratch_keep(json_loads(keys, 0, NULL))),
                     0);
}

/* The fixture taps blocks 0 and 1, so its mergers keep their numbers. */
static const char *llama_cpp_name(const char *name)
{
    static const char *const names[][2] = {
        {"model.language_model.embed_tokens", "token_embd"},
        {"model.language_model.norm", "output_norm"},
        {"model.language_model.layers", "blk"},
        {"lm_head", "output"},
        {"input_layernorm", "attn_norm"},
        {"post_attention_layernorm", "ffn_norm"},
        {"self_attn.o_proj", "attn_output"},
        {"self_attn.", "attn_"},
        {"mlp.linear_fc1", "ffn_up"},
        {"mlp.linear_fc2", "ffn_down"},
        {"mlp.", "ffn_"},
        {"_proj.", "."},
        {"model.visual.merger.norm", "v.post_ln"},
        {"model.visual.merger.linear_fc1", "mm.0"},
        {"model.visual.merger.linear_fc2", "mm.2"},
        {"model.visual.", "v."},
        {"blocks", "blk"},
        {"norm1", "ln1"},
        {"norm2", "ln2"},
        {"attn.qkv", "attn_qkv"},
        {"attn.proj", "attn_out"},
        {"pos_embed", "position_embd"},
        {"patch_embed.proj", "patch_embd"},
        {"deepstack_merger_list", "deepstack"},
        {"linear_fc", "fc"},
    };
    for (size_t i = 0; i < DF_COUNT(names); i++)
        name = scratch_replace(name, names[i][0], names[i][1]);
    return name;
}

static void put_frames(tensor_file *file, const char *name, const tensor *kernel)
{
    const int64_t bytes = df_dtype_size(kernel->dtype) * 16 * 16, rows = kernel->shape.dims[0];
    for (int frame = 0; frame < 2; frame++) {
        char *to = tensors_put(file, scratch_printf("%s%s", name, frame ? ".1" : ""), kernel->dtype,
                               DF_SHAPE(rows, 3, 16, 16))
                       ->data;
        for (int64_t i = 0; i < 3 * rows; i++)
            memcpy(to + i * bytes, (char *)kernel->data + (2 * i + frame) * bytes, (size_t)bytes);
    }
}

llama_cpp_files llama_cpp_encoder(void)
{
    const llama_cpp_files files = {tensors_new(), tensors_new()};
    const tensor_file *source = tensors_load("fixtures/" TEXT_MODEL);
    for (const tensor *t = source->first; t; t = t->next) {
        tensor_file *to = strstr(t->name, "visual.") ? files.mmproj : files.model;
        if (t->shape.rank == 5)
            put_frames(to, llama_cpp_name(t->name), t);
        else
            tensors_put(to, llama_cpp_name(t->name), t->dtype, t->shape)->data = t->data;
    }
    json_object_update(files.model->metadata, source->metadata);
    set_gguf_keys(files.model, "{'general.architecture': 'qwen3vl', 'general.finetune': 'Instruct',"
                               " 'qwen3vl.block_count': 4, 'qwen3vl.attention.key_length': 128,"
                               " 'qwen3vl.rope.dimension_sections': [24, 20, 20, 0],"
                               " 'qwen3vl.rope.freq_base': 5e6, 'qwen3vl.n_deepstack_layers': 2,"
                               " 'qwen3vl.attention.layer_norm_rms_epsilon': 1e-6,"
                               " 'tokenizer.ggml.tokens': ['a', 'b']}");
    set_gguf_keys(files.mmproj,
                  "{'general.architecture': 'clip', 'general.finetune': 'Instruct',"
                  " 'clip.projector_type': 'qwen3vl_merger', 'clip.use_gelu': true,"
                  " 'clip.vision.block_count': 3, 'clip.vision.image_mean': [0.5, 0.5, 0.5],"
                  " 'clip.vision.attention.layer_norm_epsilon': 1e-6,"
                  " 'clip.vision.is_deepstack_layers': [true, true, false]}");
    return files;
}
