#include "models/dit/step_heads.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "formats/fingerprint.h"
#include "formats/weight_rows.h"

static df_text layer_name(const df_dit *dit, int step)
{
    return df_format("%spdd_proj_out.%d", dit->identity.prefix.text, step);
}

static bool has_layer(const df_dit *dit, int step)
{
    return df_weight_codes(dit->checkpoint, layer_name(dit, step).text);
}

void df_step_heads_find(df_dit *dit, df_arena *arena)
{
    const char *folder = dit->checkpoint->folder;
    dit->heads.are_layers = has_layer(dit, 0);
    if (dit->heads.are_layers || !folder)
        return;
    const char *path = df_arena_printf(arena, "%s/" DF_HEADS_FILE, folder);
    dit->heads.file = path && df_path_exists(path) ? path : NULL;
}

static df_status parse_sigmas(const json_t *list, df_step_heads *heads, df_error *err)
{
    static const double published[] = {1,    0.9675236940383911, 0.8875485062599182,
                                       0.75, 0.5327739119529724, 0.23200887441635132};
    const size_t count = (size_t)heads->count, given = json_array_size(list);
    if (!list && count == DF_COUNT(published)) {
        memcpy(heads->sigmas, published, sizeof published);
        return DF_OK;
    }
    bool falling = given == count || given == count + 1;
    for (size_t i = 0; i < given && falling; i++) {
        heads->sigmas[i] = json_number_value(json_array_get(list, i));
        falling = json_is_number(json_array_get(list, i)) &&
                  (i ? heads->sigmas[i] < heads->sigmas[i - 1] : heads->sigmas[i] <= 1);
    }
    if (falling && heads->sigmas[count - 1] > 0 && heads->sigmas[count] == 0)
        return DF_OK;
    return df_bad_input(err,
                        "it has %d heads, but transformer.pdd_sigmas in its metadata's config does "
                        "not give a falling sigma for each",
                        heads->count);
}

static df_status read_sigmas(df_dit *dit, df_error *err)
{
    const char *text = df_checkpoint_metadata(dit->checkpoint, "config");
    json_t *config = NULL;
    if (text)
        DF_TRY_IN(df_json_parse(text, (int64_t)strlen(text), &config, err), err,
                  "the config in its metadata");
    const df_status status = parse_sigmas(
        json_object_get(json_object_get(config, "transformer"), "pdd_sigmas"), &dit->heads, err);
    json_decref(config);
    return status;
}

static df_weight head_of(const float *values, const float *bias, int64_t rows, int64_t cols)
{
    df_weight head = df_weight_of_floats(values, rows, cols);
    head.parts[0].bias = (df_array){bias, DF_F32, rows};
    return head;
}

/* In a `relative` bank, later heads are differences from the first. */
static df_status split_bank(df_dit *dit, const df_weight *bank, bool relative, df_arena *arena,
                            df_error *err)
{
    df_step_heads *h = &dit->heads;
    const int64_t cols = bank->cols, each = DF_PATCH_VALUES * cols;
    if (bank->rows > (int64_t)DF_MAX_STEPS * DF_PATCH_VALUES)
        return df_bad_input(err, "it has more than %d heads", DF_MAX_STEPS);
    h->count = (int)(bank->rows / DF_PATCH_VALUES);
    h->shift_video = h->shift_audio = 1;
    h->owner = "MiniMax-H3-Image";
    h->layers = df_arena_new(arena, df_weight, (int64_t)h->count * DF_DIT_LAYERS);
    h->sigmas = df_arena_new(arena, double, h->count + 1);
    float *values = df_arena_new(arena, float, bank->rows *(cols + 1));
    if (!h->layers || !h->sigmas || !values)
        return df_out_of_memory(err);
    float *biases = values + bank->rows * cols;
    for (int64_t r = 0; r < bank->rows; r++) {
        const df_weight_row row = df_weight_locate(bank, r);
        const int64_t base = relative && r >= DF_PATCH_VALUES ? r % DF_PATCH_VALUES : -1;
        const float scale = df_weight_row_scale(row);
        bank->format->decode(row, 0, cols, values + r * cols);
        for (int64_t k = 0; k < cols; k++)
            values[r * cols + k] =
                values[r * cols + k] * scale + (base < 0 ? 0 : values[base * cols + k]);
        biases[r] = df_weight_row_bias(row) + (base < 0 ? 0 : biases[base]);
    }
    h->digest = df_sha256_plain(values, 4 * bank->rows * (cols + 1));
    for (int64_t i = 0; i < h->count; i++) {
        df_weight *layers = memcpy(h->layers + i * DF_DIT_LAYERS, dit->layers, sizeof dit->layers);
        df_weight *head = &layers[DF_DIT_VIDEO_OUT];
        *head = head_of(values + i * each, biases + i * DF_PATCH_VALUES, DF_PATCH_VALUES, cols);
        head->rotation = bank->rotation;
        head->pre_quant_scale = bank->pre_quant_scale;
    }
    return read_sigmas(dit, err);
}

static df_status read_file(df_dit *dit, const df_checkpoint *file, df_arena *arena, df_error *err)
{
    const df_stored *weight = NULL, *bias = NULL;
    DF_TRY(df_checkpoint_input(file, "video_out.weight", 3, "[steps, 96, D]", &weight, err));
    DF_TRY(df_checkpoint_input(file, "video_out.bias", 2, "[steps, 96]", &bias, err));
    const int64_t steps = weight->shape.dims[0];
    if (!df_shape_equal(&weight->shape, &DF_SHAPE(steps, DF_PATCH_VALUES, dit->size.width)))
        return df_bad_input(err, "video_out.weight is %s, but must be [steps, 96, %" PRId64 "]",
                            df_stored_text(weight).text, dit->size.width);
    df_stored rows = *weight;
    df_weight bank;
    rows.shape = DF_SHAPE(steps * DF_PATCH_VALUES, dit->size.width);
    DF_TRY(df_weight_bind_kernel(&rows, bias, &bank, err));
    return split_bank(dit, &bank, false, arena, err);
}

static df_status copy_layer(const df_dit *dit, int step, bool *used, float *values, float *biases,
                            df_error *err)
{
    const df_text name = layer_name(dit, step);
    const int64_t cols = dit->size.width;
    df_weight head;
    DF_TRY(df_weight_take(dit->checkpoint, name.text, used, &head, err));
    if (!df_format_is_plain(head.format) || !head.parts[0].bias.data ||
        !df_weight_fit(&head, DF_PATCH_VALUES, cols))
        return df_bad_input(err, "%s must be an F32, F16 or BF16 [96, %" PRId64 "] with a bias",
                            name.text, cols);
    for (int64_t r = 0; r < DF_PATCH_VALUES; r++) {
        const df_weight_row row = df_weight_locate(&head, r);
        head.format->decode(row, 0, cols, values + r * cols);
        biases[r] = df_weight_row_bias(row);
    }
    return DF_OK;
}

static df_status read_layers(df_dit *dit, bool *used, df_arena *arena, df_error *err)
{
    int steps = 1;
    while (steps <= DF_MAX_STEPS && has_layer(dit, steps))
        steps++;
    const int64_t rows = (int64_t)steps * DF_PATCH_VALUES, cols = dit->size.width;
    float *values = malloc((size_t)(rows * (cols + 1)) * sizeof *values);
    if (!values)
        return df_out_of_memory(err);
    float *biases = values + rows * cols;
    df_status status = DF_OK;
    for (int64_t row = 0; row < rows && status == DF_OK; row += DF_PATCH_VALUES)
        status = copy_layer(dit, (int)(row / DF_PATCH_VALUES), used, values + row * cols,
                            biases + row, err);
    const df_weight bank = head_of(values, biases, rows, cols);
    if (status == DF_OK)
        status = split_bank(dit, &bank, false, arena, err);
    free(values);
    return status;
}

df_status df_step_heads_read(df_dit *dit, bool *used, df_arena *arena, df_error *err)
{
    const char *file = dit->heads.file;
    if (dit->heads.are_layers)
        return read_layers(dit, used, arena, err);
    if (!file)
        return split_bank(dit, &dit->layers[DF_DIT_VIDEO_OUT], true, arena, err);
    df_checkpoint heads;
    df_status status = df_checkpoint_open(file, NULL, &heads, err);
    if (status == DF_OK && (status = read_file(dit, &heads, arena, err)) != DF_OK)
        df_error_prefix(err, DF_HEADS_FILE);
    if (status == DF_OK)
        status = df_checkpoint_check_unchanged(&heads, err);
    df_checkpoint_close(&heads);
    return status;
}

/* The mean of a step's heads, each weighted by the fall in sigma over its interval. */
static void merge(df_array bank, int64_t size, const double *shares, int64_t first, int64_t count,
                  float *out)
{
    for (int64_t i = 0; i < size; i++) {
        double sum = 0;
        for (int64_t j = first; j < first + count; j++)
            sum += shares[j] * df_array_get(bank, j * size + i);
        out[i] = (float)sum;
    }
}

static void find_shares(int64_t intervals, int64_t per_step, double shift, double *out)
{
    double sigmas[DF_MAX_STEPS + 1];
    for (int64_t j = 0; j <= intervals; j++)
        sigmas[j] = df_shift_sigma(1 - (double)j / (double)intervals, shift);
    for (int64_t j = 0; j < intervals; j++) {
        const int64_t first = j - j % per_step;
        out[j] = (sigmas[j] - sigmas[j + 1]) / (sigmas[first] - sigmas[first + per_step]);
    }
}

df_status df_step_heads_merge(df_dit *dit, const df_head_banks *banks, df_arena *arena,
                              df_error *err)
{
    df_step_heads h = {(int)(banks->intervals / banks->per_step), .shift_video = 12,
                       .shift_audio = 3, .owner = banks->owner};
    h.layers = df_arena_new(arena, df_weight, (int64_t)h.count * DF_DIT_LAYERS);
    if (!h.layers)
        return df_out_of_memory(err);
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        const int layer = s == DF_STREAM_VIDEO ? DF_DIT_VIDEO_OUT : DF_DIT_AUDIO_OUT;
        const int64_t rows = dit->layers[layer].rows, cols = dit->size.width;
        double shares[DF_MAX_STEPS] = {0};
        find_shares(banks->intervals, banks->per_step,
                    s == DF_STREAM_VIDEO ? h.shift_video : h.shift_audio, shares);
        for (int64_t i = 0; i < h.count; i++) {
            float *values = df_arena_new(arena, float, (cols + 1) * rows);
            if (!values)
                return df_out_of_memory(err);
            float *bias = values + rows * cols;
            const int64_t first = i * banks->per_step;
            merge(banks->weights[s], rows * cols, shares, first, banks->per_step, values);
            merge(banks->biases[s], rows, shares, first, banks->per_step, bias);
            h.layers[i * DF_DIT_LAYERS + layer] = head_of(values, bias, rows, cols);
        }
    }
    /* The heads' values are in their file's digests. */
    h.digest = df_sha256_plain(&banks->per_step, sizeof banks->per_step);
    dit->heads = h;
    return DF_OK;
}

void df_step_heads_update(df_dit *dit)
{
    for (int64_t i = 0; i < dit->heads.count; i++)
        memcpy(dit->heads.layers + i * DF_DIT_LAYERS, dit->layers,
               DF_DIT_VIDEO_OUT * sizeof *dit->layers);
}
