/* Finding a layer's format and tensors in a checkpoint. */
#include <string.h>

#include "formats/format_support.h"

/* The metadata may name a layer with or without the prefix that its tensors carry. */
static json_t *descriptor_in_metadata(const df_checkpoint *checkpoint, const char *layer)
{
    static const char *const prefixes[] = {"", "model.diffusion_model.", "diffusion_model."};
    json_t *found = NULL;
    for (size_t i = 0; i < DF_COUNT(prefixes) && !found; i++)
        if (df_starts_with(layer, prefixes[i]))
            found = json_object_get(checkpoint->descriptors, layer + strlen(prefixes[i]));
    return found;
}

/* Leaves `*out` NULL if the layer has no descriptor. */
static df_status find_descriptor(const df_checkpoint *checkpoint, const char *layer, json_t **out,
                                 df_error *err)
{
    *out = json_incref(descriptor_in_metadata(checkpoint, layer));
    const df_stored *text = df_checkpoint_find(checkpoint, "%s.comfy_quant", layer);
    if (*out || !text)
        return DF_OK;
    if (text->array.count > 0 && *(const char *)text->array.data == '\0')
        return df_bad_input(err, "its comfy_quant descriptor is blank (NUL bytes); the download "
                                 "is probably damaged, so fetch it again");
    DF_TRY_IN(df_json_parse(text->array.data, df_stored_bytes(text), out, err), err,
              "its comfy_quant descriptor");
    return DF_OK;
}

static df_status described_format(const json_t *descriptor, const df_weight_format **out,
                                  df_error *err)
{
    const char *name = json_string_value(
        json_is_string(descriptor) ? descriptor : json_object_get(descriptor, "format"));
    if (!name)
        return df_bad_input(err, "its descriptor names no format");
    df_text known = {""};
    for (int i = 0; i < DF_FORMAT_COUNT; i++) {
        *out = df_weight_formats[i];
        if (!(*out)->descriptor)
            continue;
        if (strcmp(name, (*out)->descriptor) == 0)
            return DF_OK;
        df_text_list_add(&known, (*out)->descriptor);
    }
    return df_bad_input(err, "its format %.100s is not supported; this version reads %s", name,
                        known.text);
}

static df_status choose_format(const df_checkpoint *checkpoint, const char *layer,
                               const df_stored *codes, const json_t *descriptor,
                               const df_weight_format **out, df_error *err)
{
    const df_dtype dtype = codes->array.dtype;
    if (descriptor)
        return described_format(descriptor, out, err);
    if (!df_ends_with(codes->name, ".weight"))
        *out = &df_format_quanto;
    else if (dtype == DF_BLOCKS)
        *out = df_weight_formats[codes->blocks];
    else if (df_checkpoint_find(checkpoint, "%s.weight.absmax", layer))
        *out = &df_format_nf4;
    else if (dtype == DF_U32 && df_checkpoint_find(checkpoint, "%s.scales", layer))
        *out = &df_format_mlx;
    else if (dtype == DF_E4M3 && checkpoint->quantisation.block_rows)
        *out = &df_format_fp8_block;
    else if (dtype == DF_E4M3 || dtype == DF_E5M2)
        *out = dtype == DF_E4M3 ? &df_format_fp8 : &df_format_e5m2;
    else
        *out = df_plain_format(dtype);
    if (*out)
        return DF_OK;
    return df_bad_input(
        err,
        "its weight is %s with no quantisation descriptor, so its packing and rotation are unknown",
        df_stored_text(codes).text);
}

static df_weight single_part(const df_weight_format *format, const df_stored *codes)
{
    const int64_t rows = codes->shape.rank == 2 ? codes->shape.dims[0] : 1;
    const int64_t row_bytes = df_stored_bytes(codes) / rows;
    const int64_t cols = format->code_bits ? row_bytes * 8 / format->code_bits : 0;
    return (df_weight){
        .format = format,
        .rows = rows,
        .cols = cols,
        .parts =
            {{.rows = rows, .codes = codes->array.data, .row_bytes = row_bytes, .width = cols}},
        .part_count = 1,
    };
}

/* Finds a vector that runs along `*extent` of the weight, and so shows how much of that extent
 * is the format's padding. */
static df_status bind_vector(const df_checkpoint *checkpoint, const char *layer, const char *suffix,
                             int64_t padding, int64_t *extent, df_array *out, df_error *err)
{
    const df_stored *vector = df_checkpoint_find(checkpoint, "%s.%s", layer, suffix);
    if (vector && df_round_up(vector->array.count, padding) == *extent)
        *extent = vector->array.count;
    return df_find_floats(checkpoint, layer, suffix, *extent, out, err);
}

static df_status bind_described(const df_checkpoint *checkpoint, const char *layer,
                                const df_stored *codes, const json_t *descriptor, df_weight *out,
                                df_error *err)
{
    const df_weight_format *format = NULL;
    DF_TRY(choose_format(checkpoint, layer, codes, descriptor, &format, err));
    if (codes->shape.rank != 2 || codes->array.count == 0)
        return df_bad_input(err, "its weight is %s, not a matrix", df_stored_text(codes).text);
    df_weight weight = single_part(format, codes);
    df_weight_part *part = &weight.parts[0];
    DF_TRY(
        df_descriptor_flag(descriptor, "full_precision_matrix_mult", &weight.full_precision, err));
    DF_TRY(format->bind(checkpoint, layer, codes, descriptor, &weight, err));
    DF_TRY(bind_vector(checkpoint, layer, "bias", format->padding, &part->rows, &part->bias, err));
    DF_TRY(bind_vector(checkpoint, layer, "pre_quant_scale", format->padding, &weight.cols,
                       &weight.pre_quant_scale, err));
    weight.rows = part->rows;
    *out = weight;
    return DF_OK;
}

static const char *const scale_tensors[] = {"weight_scale",
                                            "weight_scale_2",
                                            "weight_scale_inv",
                                            "weight._scale",
                                            "scale_weight",
                                            "weight_s_rel",
                                            "weight_s_channel",
                                            "weight_codebook",
                                            "scales",
                                            "biases",
                                            "weight.absmax",
                                            "weight.quant_map",
                                            "weight.nested_absmax",
                                            "weight.nested_quant_map",
                                            "weight.quant_state.bitsandbytes__nf4"};

df_status df_refuse_scales(const df_checkpoint *checkpoint, const char *layer,
                           const df_stored *codes, df_error *err)
{
    for (size_t i = 0; i < DF_COUNT(scale_tensors); i++)
        if (df_checkpoint_find(checkpoint, "%s.%s", layer, scale_tensors[i]))
            return df_bad_input(
                err, "its weight is %s with a scale, but no descriptor says how to apply it (%s)",
                df_stored_text(codes).text, scale_tensors[i]);
    return DF_OK;
}

const df_stored *df_weight_codes(const df_checkpoint *checkpoint, const char *layer)
{
    /* The last is of quanto's packed types, which its format then refuses. */
    static const char *const suffixes[] = {"weight", "weight._data", "weight._data._data"};
    const df_stored *codes = NULL;
    for (size_t i = 0; i < DF_COUNT(suffixes) && !codes; i++)
        codes = df_checkpoint_find(checkpoint, "%s.%s", layer, suffixes[i]);
    return codes;
}

df_status df_weight_bind(const df_checkpoint *checkpoint, const char *layer, df_weight *out,
                         df_error *err)
{
    if (checkpoint->quantisation.problem)
        return df_bad_input(err, "%s", checkpoint->quantisation.problem);
    const df_stored *codes = df_weight_codes(checkpoint, layer);
    if (!codes)
        return df_bad_input(err, "the tensor %s.weight is missing", layer);
    json_t *descriptor = NULL;
    df_status status = find_descriptor(checkpoint, layer, &descriptor, err);
    if (status == DF_OK)
        status = bind_described(checkpoint, layer, codes, descriptor, out, err);
    json_decref(descriptor);
    if (status != DF_OK)
        df_error_prefix(err, "layer %s", layer);
    return status;
}

static bool points_to(const df_weight *w, const df_stored *t)
{
    const df_weight_part *p = w->parts;
    const void *const arrays[] = {p->codes,
                                  p->block_scales.data,
                                  p->row_scales.data,
                                  p->bias.data,
                                  p->groups.biases.data,
                                  p->groups.codebook.data,
                                  p->groups.nested_map.data,
                                  p->groups.nested_scales.data,
                                  w->pre_quant_scale.data,
                                  w->input_scale.data};
    for (size_t i = 0; i < DF_COUNT(arrays); i++)
        if (arrays[i] == t->array.data)
            return t->array.count > 0; /* an empty one has its neighbour's address */
    return false;
}

static bool is_note(const df_weight_format *format, const df_stored *t, const char *suffix)
{
    for (size_t i = 0; i < DF_COUNT(format->notes); i++)
        if (format->notes[i] && strcmp(suffix, format->notes[i]) == 0)
            return true;
    /* One number by which activations are divided for rounding, and multiplied again. A format that
     * does not read it finds its own, or does not round. */
    if (strcmp(suffix, "input_scale") == 0 || strcmp(suffix, "scale_input") == 0)
        return t->array.count == 1;
    return strcmp(suffix, "comfy_quant") == 0;
}

df_status df_weight_take(const df_checkpoint *checkpoint, const char *layer, bool *used,
                         df_weight *out, df_error *err)
{
    DF_TRY(df_weight_bind(checkpoint, layer, out, err));
    const df_text stem = df_format("%s.", layer);
    const df_stored *all = checkpoint->tensors, *t = df_weight_codes(checkpoint, layer);
    while (t > all && df_starts_with(t[-1].name, stem.text))
        t--;
    for (; t < all + checkpoint->count && df_starts_with(t->name, stem.text); t++)
        used[t - all] |= points_to(out, t) || is_note(out->format, t, t->name + strlen(stem.text));
    return DF_OK;
}

df_status df_weight_bind_plain(const df_stored *tensor, df_weight *out, df_error *err)
{
    const df_weight_format *format = df_plain_format(tensor->array.dtype);
    if (!format || tensor->shape.rank > 2 || tensor->array.count == 0)
        return df_bad_input(err, "%s is %s, but must be an F32, F16 or BF16 vector or matrix",
                            tensor->name, df_stored_text(tensor).text);
    *out = single_part(format, tensor);
    return DF_OK;
}

df_status df_weight_bind_kernel(const df_stored *tensor, const df_stored *bias, df_weight *out,
                                df_error *err)
{
    const df_weight_format *format = df_plain_format(tensor->array.dtype);
    if (!format || tensor->shape.rank < 2 || tensor->array.count == 0)
        return df_bad_input(err, "%s is %s, but must be an F32, F16 or BF16 [out, in, taps...]",
                            tensor->name, df_stored_text(tensor).text);
    const int64_t rows = tensor->shape.dims[0];
    if (bias && (!df_plain_format(bias->array.dtype) || bias->array.count != rows))
        return df_bad_input(err, "%s is %s, but must have a float for each output of %s, %s",
                            bias->name, df_stored_text(bias).text, tensor->name,
                            df_stored_text(tensor).text);
    df_stored matrix = *tensor;
    matrix.shape = DF_SHAPE(rows, tensor->array.count / rows);
    *out = single_part(format, &matrix);
    out->parts[0].bias = bias ? bias->array : (df_array){0};
    return DF_OK;
}
