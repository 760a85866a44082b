#include "formats/gaps.h"

#include <string.h>

#include "base/page_cache.h"

#define SMALL_BYTES (64 * DF_MIB)
#define PAGE_BYTES (4 * DF_KIB)
#define SAMPLES 2048
#define PROBE_BYTES 128
#define LEAST_RUN 256
#define LEAST_TORN_RUN DF_KIB
#define CHANCE_BYTES 32 /* of zeros, that a row of values may start or end with */
#define EMPTY_SHARE 8
#define HEAD_ROWS 128
#define DEAD_ROWS 16

/* Zeros from `begin` to `end` of a tensor's bytes. */
typedef struct run {
    const df_stored *tensor;
    const uint8_t *data;
    int64_t size, row, begin, end;
} run;

static bool is_zero(const uint8_t *data, int64_t size)
{
    return size <= 0 || (data[0] == 0 && memcmp(data, data + 1, (size_t)size - 1) == 0);
}

/* Where the zeros that end at `end` begin. */
static int64_t zeros_before(const uint8_t *data, int64_t end)
{
    while (end >= PROBE_BYTES && is_zero(data + end - PROBE_BYTES, PROBE_BYTES))
        end -= PROBE_BYTES;
    while (end > 0 && data[end - 1] == 0)
        end--;
    return end;
}

static int64_t zeros_after(const uint8_t *data, int64_t begin, int64_t size)
{
    while (begin + PROBE_BYTES <= size && is_zero(data + begin, PROBE_BYTES))
        begin += PROBE_BYTES;
    while (begin < size && data[begin] == 0)
        begin++;
    return begin;
}

/* In words of four bytes, since half the bytes of a widened BF16 are zero. */
static bool is_dense(const run *r, int64_t begin, int64_t end)
{
    int64_t words = 0, filled = 0;
    for (int64_t at = df_max(begin, 0); at + 4 <= df_min(end, r->size); at += 4, words++)
        filled += !is_zero(r->data + at, 4);
    return 4 * filled > 3 * words;
}

/* Whether values stop, or start, at `edge` as no sparse or block-diagonal matrix's do. */
static bool tears(const run *r, int64_t edge, bool values_before)
{
    const int64_t into = edge % r->row;
    if (into <= CHANCE_BYTES || r->row - into <= CHANCE_BYTES)
        return false;
    const int64_t first = edge - into;
    return values_before ? is_dense(r, first, edge) && is_dense(r, edge - r->row, edge)
                         : is_dense(r, edge, first + r->row) && is_dense(r, edge, edge + r->row);
}

static bool is_matrix(const df_stored *t)
{
    return t->shape.rank > 1 && t->shape.dims[0] > 1 &&
           df_shape_count(&t->shape) > t->shape.dims[0];
}

/* Whether the other half of a down matrix's pair is all zeros. */
static bool has_empty_partner(const df_tensor_file *file, const char *name, const char *down,
                              const char *up)
{
    const char *at = strstr(name, down);
    const df_text partner = df_format("%.*s%s%s", (int)(at - name), name, up, at + strlen(down));
    for (const df_stored *t = file->tensors; t < file->tensors + file->count; t++)
        if (strcmp(t->name, partner.text) == 0)
            return is_zero(t->array.data, df_stored_bytes(t));
    return false;
}

/* Fused and split adapters leave out a half, a third or whole heads. Within a row of that, the
 * zeros of a block-diagonal matrix may go on. */
static bool is_seam(const run *r, int64_t edge)
{
    const int64_t rows = r->size / r->row;
    for (int64_t row = edge / r->row; row <= df_div_up(edge, r->row); row++)
        if (row % HEAD_ROWS == 0 || 6 * row % rows == 0)
            return true;
    return false;
}

/* An up matrix starts as zeros, and may have a few dead rows. A down matrix starts as noise, but
 * tools pad its rank with rows of zeros, and turn a block off by emptying both halves. */
static bool is_adapters_gap(const df_tensor_file *file, const run *r)
{
    const char *name = r->tensor->name;
    const bool is_a = strstr(name, "lora_A"), is_down = is_a || strstr(name, "lora_down");
    const int64_t length = r->end - r->begin;
    const bool at_seams = is_seam(r, r->begin) && is_seam(r, r->end);
    if (!is_down)
        return !at_seams && length >= df_max(LEAST_TORN_RUN, DEAD_ROWS * r->row);
    if (length < r->row)
        return false;
    const bool is_off =
        has_empty_partner(file, name, is_a ? "lora_A" : "lora_down", is_a ? "lora_B" : "lora_up");
    if (length < r->size)
        return is_off || !(at_seams || r->end == r->size);
    if (is_off)
        return zeros_before(r->data, file->mapping.data + file->mapping.size - r->data) == 0;
    /* A few adapters start the other way round, but no download stops at just a tensor's ends. */
    const int64_t after = file->mapping.data + file->mapping.size - r->data - r->size;
    return (r->data - file->mapping.data >= CHANCE_BYTES &&
            is_zero(r->data - CHANCE_BYTES, CHANCE_BYTES)) ||
           (after >= CHANCE_BYTES && is_zero(r->data + r->size, CHANCE_BYTES));
}

static bool is_weights(const char *name)
{
    return df_ends_with(name, "weight") || df_ends_with(name, "weight_v") ||
           df_ends_with(name, "weight._data") || df_ends_with(name, "weight.1");
}

static bool is_gap(const df_tensor_file *file, const run *r)
{
    const char *name = r->tensor->name;
    const int64_t length = r->end - r->begin;
    const bool matrix = is_matrix(r->tensor), whole = length == r->size;
    if (length < LEAST_RUN)
        return false;
    if (matrix && length >= df_max(LEAST_TORN_RUN, r->row) &&
        (tears(r, r->begin, true) || tears(r, r->end, false)))
        return true;
    if (strstr(name, "lora"))
        return matrix && is_adapters_gap(file, r);
    /* These start as zeros, and need not have been trained. */
    if (strstr(name, "to_gate") || strstr(name, "logs_proj"))
        return false;
    /* Some of AdaLN's rows make gates. */
    if (matrix && !strstr(name, "adaln") && is_weights(name))
        return length * EMPTY_SHARE >= r->size;
    return whole && (df_ends_with(name, "weight") || strstr(name, "weight_scale") ||
                     df_ends_with(name, "weight._scale"));
}

/* The last that starts at or before `at`, or NULL. They are in the order of their places. */
static const df_stored *tensor_at(const df_tensor_file *file, const uint8_t *at)
{
    int64_t low = 0, high = file->count;
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if ((const uint8_t *)file->tensors[middle].array.data <= at)
            low = middle + 1;
        else
            high = middle;
    }
    while (low > 0 && file->tensors[low - 1].array.count == 0)
        low--;
    return low ? &file->tensors[low - 1] : NULL;
}

typedef struct search {
    const df_tensor_file *file;
    df_error *err;
    int64_t begin, end; /* in the file, of the last honest run, which is not measured again */
} search;

/* Judges the zeros at `offset`, if there are any. */
static df_status probe(search *s, int64_t offset)
{
    const df_tensor_file *file = s->file;
    const uint8_t *at = file->mapping.data + offset;
    if ((offset >= s->begin && offset < s->end) ||
        !is_zero(at, df_min(PROBE_BYTES, file->mapping.size - offset)))
        return DF_OK;
    const df_stored *t = tensor_at(file, at);
    if (!t)
        return DF_OK;
    run r = {t, t->array.data, df_stored_bytes(t)};
    if (at >= r.data + r.size)
        return DF_OK;
    r.row = df_max(t->shape.rank ? r.size / t->shape.dims[0] : r.size, 1);
    r.begin = zeros_before(r.data, at - r.data);
    r.end = zeros_after(r.data, at - r.data, r.size);
    s->begin = r.data - file->mapping.data + r.begin;
    s->end = r.data - file->mapping.data + r.end;
    if (!is_gap(file, &r))
        return DF_OK;
    return df_bad_input(s->err,
                        "%s: %s of %s is zeros, as an unfinished download leaves it; finish the "
                        "download, or fetch the file again. If the zeros are meant, pass "
                        "--allow-zeros",
                        file->path,
                        r.end - r.begin == r.size ? "all" : df_format_bytes(r.end - r.begin).text,
                        t->name);
}

static df_status probe_each(search *s, int64_t begin, int64_t end, int64_t stride)
{
    for (int64_t offset = begin; offset < end; offset += stride)
        DF_TRY(probe(s, offset));
    return DF_OK;
}

df_status df_gaps_check_range(const df_tensor_file *file, int64_t begin, int64_t end, df_error *err)
{
    return probe_each(&(search){file, err}, begin, end, PAGE_BYTES);
}

/* The middle of each tensor, then the samples, of which the first is the file's end. */
static int64_t place_of(const df_tensor_file *file, int64_t index)
{
    const int64_t last = file->mapping.size - PROBE_BYTES;
    if (index >= file->count)
        return last - (index - file->count) * (last / SAMPLES);
    const df_stored *t = &file->tensors[index];
    return df_min((const uint8_t *)t->array.data - file->mapping.data + df_stored_bytes(t) / 2,
                  last);
}

static df_status check_large(search *s)
{
    const df_tensor_file *file = s->file;
    /* Beyond so many holes, the samples are as good. */
    int64_t begin = 0, end = 0;
    for (int i = 0; i < SAMPLES && df_mapping_find_hole(&file->mapping, end, &begin, &end); i++)
        DF_TRY(probe_each(s, begin, end, PAGE_BYTES));
    /* Page faults would wait for the samples one by one, and read far around each. */
    for (int64_t i = 0; i < file->count + SAMPLES; i++)
        df_page_cache_advise((df_bytes){file->mapping.data + place_of(file, i), PROBE_BYTES});
    for (int64_t i = 0; i < file->count + SAMPLES; i++)
        DF_TRY(probe(s, place_of(file, i)));
    return DF_OK;
}

df_status df_gaps_check_quickly(const df_checkpoint *checkpoint, df_error *err)
{
    for (int i = 0; i < checkpoint->file_count; i++) {
        const df_tensor_file *file = &checkpoint->files[i];
        search s = {file, err};
        DF_TRY(file->mapping.size > SMALL_BYTES
                   ? check_large(&s)
                   : probe_each(&s, 0, file->mapping.size, PROBE_BYTES));
        df_mapping_release(file->mapping.data, file->mapping.size);
    }
    return DF_OK;
}
