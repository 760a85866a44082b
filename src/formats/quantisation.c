#include "formats/quantisation.h"

#include <openssl/evp.h>
#include <string.h>

#include "formats/checkpoint.h"

#define MAX_BLOCK (INT64_C(1) << 20)

static df_status read_fp8(const json_t *config, df_quantisation *q, df_error *err)
{
    const char *type = json_string_value(json_object_get(config, "fmt"));
    const json_t *block = json_object_get(config, "weight_block_size");
    q->is_scaled_fp8 = true;
    if (type && strcmp(type, "e4m3") != 0)
        return df_bad_input(err, "its fmt %.40s is not supported, only e4m3", type);
    if (!block || json_is_null(block))
        return DF_OK;
    q->block_rows = json_integer_value(json_array_get(block, 0));
    q->block_cols = json_integer_value(json_array_get(block, 1));
    if (json_array_size(block) != 2 || df_min(q->block_rows, q->block_cols) < 1 ||
        df_max(q->block_rows, q->block_cols) > MAX_BLOCK)
        return df_bad_input(err, "its weight_block_size must be two positive integers");
    return DF_OK;
}

/* MLX names no method. Its layers, bitsandbytes' and quanto's describe themselves. */
static df_status read_method(const json_t *config, df_quantisation *q, df_error *err)
{
    const char *method = json_string_value(json_object_get(config, "quant_method"));
    if (!method || strcmp(method, "bitsandbytes") == 0 || strcmp(method, "quanto") == 0)
        return DF_OK;
    if (strcmp(method, "fp8") == 0)
        return read_fp8(config, q, err);
    return df_bad_input(err,
                        "its quant_method %.40s is not supported; use a model of fp8, quanto "
                        "or bitsandbytes, or a file of ComfyUI's formats or GGUF",
                        method);
}

static df_status read_config(df_checkpoint *c, df_error *err)
{
    json_t *config = NULL;
    DF_TRY(df_checkpoint_load_json(c, "config.json", &config, err));
    const df_status status =
        read_method(json_object_get(config, "quantization_config"), &c->quantisation, err);
    json_decref(config);
    DF_TRY_IN(status, err, "quantization_config in config.json");
    return DF_OK;
}

static df_status read_quanto_map(df_checkpoint *c, df_error *err)
{
    json_t **map = &c->quantisation.quanto_map;
    const char *coded = df_checkpoint_metadata(c, "quantization_map_base64");
    if (!coded)
        return df_checkpoint_load_json(c, "quanto_qmap.json", map, err);
    char *text = df_arena_new(&c->arena, char, (int64_t)strlen(coded) + 1);
    if (!text)
        return df_out_of_memory(err);
    /* Padding decodes to NULs. A failure cuts the text short, which the parser then reports. */
    (void)EVP_DecodeBlock((unsigned char *)text, (const unsigned char *)coded, (int)strlen(coded));
    DF_TRY_IN(df_json_parse(text, (int64_t)strlen(text), map, err), err,
              "quantization_map_base64 in its metadata");
    return DF_OK;
}

df_status df_quantisation_read(df_checkpoint *c, df_error *err)
{
    df_quantisation *q = &c->quantisation;
    df_error problem;
    if (df_checkpoint_search(c, "." DF_BLOCK_SCALES))
        q->block_rows = q->block_cols = DF_USUAL_BLOCK;
    df_status status = read_config(c, &problem);
    if (status == DF_OK && df_checkpoint_search(c, ".weight._data"))
        status = read_quanto_map(c, &problem);
    if (status == DF_OK)
        return DF_OK;
    q->problem = df_arena_printf(&c->arena, "%s", problem.message);
    return q->problem ? DF_OK : df_out_of_memory(err);
}

df_digest df_quantisation_add(const df_quantisation *q, df_digest digest)
{
    const int64_t block[] = {q->block_rows, q->block_cols};
    return q->block_rows ? df_digest_add(digest, block, sizeof block) : digest;
}
