#include "support/adapters.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "base/random.h"

#define RANK 2
#define LOKR_FACTOR 4

typedef struct maker {
    tensor_file *file;
    const char *stem;
    df_random seeds;
} maker;

static tensor *put(maker *m, const char *ending, df_shape shape, float deviation)
{
    tensor *t = tensors_put(m->file, scratch_printf("%s%s", m->stem, ending), DF_F32, shape);
    tensor_randomise(t, df_random_next(&m->seeds));
    for (int64_t i = 0; i < t->count; i++)
        ((float *)t->data)[i] *= deviation;
    return t;
}

/* Of each row. */
static float *lengths_of(const float *values, int64_t rows, int64_t cols)
{
    float *lengths = scratch_new(float, rows);
    for (int64_t row = 0; row < rows; row++) {
        double square = 0;
        for (int64_t k = 0; k < cols; k++)
            square += (double)values[row * cols + k] * values[row * cols + k];
        lengths[row] = (float)sqrt(square);
    }
    return lengths;
}

static void put_lokr_side(maker *m, const char *name, bool whole, int64_t rows, int64_t cols,
                          float deviation)
{
    if (whole) {
        put(m, name, DF_SHAPE(rows, cols), deviation);
        return;
    }
    put(m, scratch_printf("%s_a", name), DF_SHAPE(rows, RANK), deviation);
    put(m, scratch_printf("%s_b", name), DF_SHAPE(RANK, cols), 1);
}

static void put_update(maker *m, adapter_kind kind, const tensor *w, float deviation)
{
    const int64_t rows = w->shape.dims[0], cols = w->shape.dims[1];
    tensor_set(put(m, ".alpha", DF_SCALAR, 0), 0, RANK / 2.0f);
    if (kind > KIND_DORA) {
        put_lokr_side(m, ".lokr_w1", kind != KIND_TWICE_LOW_LOKR, LOKR_FACTOR, LOKR_FACTOR / 2, 1);
        put_lokr_side(m, ".lokr_w2", kind == KIND_LOKR, rows / LOKR_FACTOR, 2 * cols / LOKR_FACTOR,
                      deviation);
        return;
    }
    put(m, ".lora_A.weight", DF_SHAPE(RANK, cols), 1);
    put(m, ".lora_B.weight", DF_SHAPE(rows, RANK), deviation);
    if (kind != KIND_DORA)
        return;
    const float *lengths = lengths_of(tensor_floats(w), rows, cols);
    float *magnitudes = put(m, ".lora_magnitude_vector", DF_SHAPE(rows), 0.2f)->data;
    for (int64_t row = 0; row < rows; row++)
        magnitudes[row] = (1 + magnitudes[row]) * lengths[row];
}

static const char *stem_of(const tensor *t)
{
    const char *dot = strrchr(t->name, '.');
    return dot ? scratch_printf("%.*s", (int)(dot - t->name), t->name) : t->name;
}

tensor_file *random_adapter(const tensor_file *model, adapter_kind kind, const char *pattern,
                            uint64_t seed)
{
    maker m = {tensors_new(), NULL, {seed}};
    for (const tensor *t = model->first; t; t = t->next) {
        const bool is_bias = df_ends_with(t->name, ".bias");
        if (fnmatch(pattern, t->name, 0) != 0 || !(is_bias || df_ends_with(t->name, ".weight")))
            continue;
        const float size = *lengths_of(tensor_floats(t), 1, t->count) / sqrtf((float)t->count);
        m.stem = stem_of(t);
        if (kind == KIND_DIFFS)
            put(&m, is_bias ? ".diff_b" : ".diff", t->shape, size / 4);
        else if (t->shape.rank == 2)
            put_update(&m, kind, t, size / 4);
    }
    assert_non_null(m.file->first);
    return m.file;
}

typedef struct module {
    const tensor_file *file;
    const char *stem;
} module;

static const tensor *part(module m, const char *ending)
{
    const tensor *t = tensors_find(m.file, scratch_printf("%s%s", m.stem, ending));
    return t ? t : tensors_find(m.file, scratch_printf("diffusion_model.%s%s", m.stem, ending));
}

static tensor product(const tensor *left, const tensor *right)
{
    const int64_t rows = left->shape.dims[0], rank = left->shape.dims[1];
    const int64_t cols = right->shape.dims[1];
    const float *a = tensor_floats(left), *b = tensor_floats(right);
    float *out = scratch_new(float, rows *cols);
    for (int64_t i = 0; i < rows * cols; i++)
        for (int64_t r = 0; r < rank; r++)
            out[i] += a[i / cols * rank + r] * b[r * cols + i % cols];
    return (tensor){.dtype = DF_F32, DF_SHAPE(rows, cols), rows * cols, out};
}

static tensor lokr_side(module m, const char *name)
{
    return part(m, name) ? *part(m, name)
                         : product(part(m, scratch_printf("%s_a", name)),
                                   part(m, scratch_printf("%s_b", name)));
}

static const float *kronecker(module m)
{
    const tensor p = lokr_side(m, ".lokr_w1"), q = lokr_side(m, ".lokr_w2");
    const float *a = tensor_floats(&p), *b = tensor_floats(&q);
    const int64_t height = q.shape.dims[0], width = q.shape.dims[1];
    const int64_t cols = p.shape.dims[1] * width;
    float *out = scratch_new(float, p.count *q.count);
    for (int64_t i = 0; i < p.count * q.count; i++)
        out[i] = a[i / cols / height * p.shape.dims[1] + i % cols / width] *
                 b[i / cols % height * width + i % width];
    return out;
}

/* The weight at a strength of 1; NULL if the module leaves it alone. */
static float *adapted(module m, const tensor *w, float factor)
{
    const bool is_bias = df_ends_with(w->name, ".bias");
    const tensor *diff = part(m, is_bias ? ".diff_b" : ".diff");
    const float *update = NULL;
    if (!is_bias && part(m, ".lora_A.weight"))
        update = product(part(m, ".lora_B.weight"), part(m, ".lora_A.weight")).data;
    else if (!is_bias && (part(m, ".lokr_w1") || part(m, ".lokr_w1_a")))
        update = kronecker(m);
    if (!update && !diff)
        return NULL;
    if (part(m, ".lokr_w1") && part(m, ".lokr_w2"))
        factor = 1;
    float *values = tensor_floats(w);
    const float *added = diff ? tensor_floats(diff) : NULL;
    for (int64_t i = 0; i < w->count; i++)
        values[i] += (update ? factor * update[i] : 0) + (added ? added[i] : 0);
    if (is_bias || !part(m, ".lora_magnitude_vector"))
        return values;
    const int64_t cols = w->shape.dims[1];
    const float *lengths = lengths_of(values, w->shape.dims[0], cols);
    const float *magnitudes = tensor_floats(part(m, ".lora_magnitude_vector"));
    for (int64_t i = 0; i < w->count; i++)
        values[i] *= magnitudes[i / cols] / lengths[i / cols];
    return values;
}

void merge_adapter(tensor_file *model, const tensor_file *adapter, float strength, float factor)
{
    for (tensor *w = model->first; w; w = w->next) {
        const float *whole = adapted((module){adapter, stem_of(w)}, w, factor);
        if (!whole)
            continue;
        tensor_convert(w, DF_F32);
        float *values = w->data;
        for (int64_t i = 0; i < w->count; i++)
            values[i] += strength * (whole[i] - values[i]);
    }
}

const char *stack_adapters(tensor_file *merged)
{
    static const adapter_kind kinds[] = {KIND_DORA, KIND_PAIRS, KIND_LOKR, KIND_LOW_LOKR,
                                         KIND_DIFFS};
    const char *options = "";
    for (size_t i = 0; i < DF_COUNT(kinds); i++) {
        const tensor_file *adapter = random_adapter(merged, kinds[i], "*", i);
        tensors_save(adapter, scratch_printf("%zu", i));
        merge_adapter(merged, adapter, 0.5f, 0.5f);
        options = scratch_printf("%s --lora %zu:0.5", options, i);
    }
    return options;
}

tensor_file *pdd_adapter(tensor_file *merged)
{
    static const char *const layers[][2] = {{"final_layer.video_out", "proj_out"},
                                            {"final_layer.audio_out", "audio_proj_out"}};
    tensor_file *adapter = random_adapter(merged, KIND_PAIRS, "*fc2*", 1);
    merge_adapter(merged, adapter, 1, 0.5f);
    for (tensor *t = adapter->first; t; t = t->next)
        t->name = scratch_replace(scratch_replace(t->name, "lora_A.weight", "lora_down"),
                                  "lora_B.weight", "lora_up");
    for (int i = 0; i < 4; i++) {
        const char *ending = i % 2 ? "bias" : "weight";
        const float shift = i / 2 ? 3 : 12;
        const float last_share = shift / (3 + shift) / (shift / (1 + shift));
        tensor *own = tensors_get(merged, scratch_printf("%s.%s", layers[i / 2][0], ending));
        const int64_t *dims = own->shape.dims;
        tensor *bank =
            tensors_put(adapter, scratch_printf("%s.%s", layers[i / 2][1], ending), DF_F32,
                        i % 2 ? DF_SHAPE(4, dims[0]) : DF_SHAPE(4, dims[0], dims[1]));
        float *heads = bank->data;
        tensor_randomise(bank, (uint64_t)i);
        for (int64_t k = 0; k < 2 * own->count; k++)
            heads[k] *= 1e-12f; /* zeros would pass for a torn download */
        tensor_convert(own, DF_F32);
        for (int64_t k = 0; k < own->count; k++)
            tensor_set(own, k,
                       (1 - last_share) * heads[2 * own->count + k] +
                           last_share * heads[3 * own->count + k]);
    }
    json_object_set_new(adapter->metadata, "pdd_num_steps", json_string("4"));
    json_object_set_new(adapter->metadata, "pdd_block_size", json_string("2"));
    return adapter;
}

void run_merged(const tensor_file *merged, const char *base)
{
    /* An update of low rank can make the values look as if they had the other order. */
    if (!json_object_get(merged->metadata, "qkv_layout"))
        json_object_set_new(merged->metadata, "qkv_layout", json_string("global-qkv-slabs"));
    tensors_save(merged, "merged");
    run_ok(DENOISE "merged -o want");
    run_ok(DENOISE "%s -o base", base);
    assert_true(file_error("base", "want", "video") > 1e-3);
}

outcome require_merged(const char *model, const char *options)
{
    const outcome result = run_ok(DENOISE "%s -o got %s", model, options);
    require_close_latents("got", "want", 2e-5, result.arguments);
    return result;
}
