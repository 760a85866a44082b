/* Each table's kernels of quantised and sparse attention, against their contracts in doubles. */
#include <math.h>
#include <string.h>

#include "base/floats.h"
#include "support/check.h"

enum { C = DF_FAST_HEAD, B = DF_FAST_BLOCK, GROUP = DF_FAST_GROUP, TILE = B * C };

typedef struct block {
    df_attention_mode mode;
    int64_t width;
    int8_t *q, *k, *v; /* [Q, C], [B, C] and [B, C]; the floats are these numbers too */
    df_fast_panel panel;
    df_fast_tile tile;
} block;

static void pack_queries(check *c, block *b)
{
    const bool floats = b->mode == DF_ATTENTION_SOL;
    const int64_t depth = floats ? C : C / c->kernels->int8_per_word;
    float *panel = check_poisoned(c, depth * b->width, 4), words[C];
    for (int64_t lane = 0; lane < b->width; lane++) {
        for (int i = 0; i < C; i++)
            words[i] = b->q[lane * C + i];
        if (!floats)
            c->kernels->pack_int8_row(words, b->q + lane * C, C);
        for (int64_t i = 0; i < depth; i++)
            memcpy(panel + i * b->width + lane, words + i, sizeof *words);
    }
    b->panel.queries = panel;
}

static void pack_keys_and_values(check *c, block *b)
{
    const df_cpu_kernels *k = c->kernels;
    float *keys = check_poisoned(c, TILE, 4), *values = check_poisoned(c, TILE, 4);
    int32_t *offsets = check_poisoned(c, B, 4);
    int8_t slots[C * B];
    for (int64_t i = 0; i < TILE; i++) {
        slots[i] = b->v[df_key_in_slot(DF_I8, i % B) * C + i / B];
        keys[i] = b->k[i];
        const int64_t grouped = i / GROUP % B * C + i / GROUP / B * GROUP + i % GROUP;
        values[i] = b->mode == DF_ATTENTION_SOL ? (float)b->v[grouped] : (float)slots[i];
    }
    for (int64_t r = 0; b->mode != DF_ATTENTION_SOL && r < B; r++)
        offsets[r] = k->pack_int8_weights(keys + r * C / k->int8_per_word, b->k + r * C, C);
    if (b->mode == DF_ATTENTION_INT8)
        k->pack_int8_weights(values, slots, TILE);
    b->tile.keys = keys;
    b->tile.values = values;
    b->tile.offsets = offsets;
}

/* Fills one lane of `out` [C, Q] and returns its total, from the state that the panel starts in. */
static double expect_lane(const block *b, int64_t lane, double *out)
{
    double scores[B], own = -INFINITY, total = 0;
    for (int64_t key = 0; key < B; key++) {
        double dot = 0;
        for (int i = 0; i < C; i++)
            dot += b->q[lane * C + i] * b->k[key * C + i];
        scores[key] =
            dot * b->panel.scales[lane] * (b->mode == DF_ATTENTION_SOL ? 1 : b->tile.scales[key]) +
            b->panel.bias[key];
        own = fmax(own, scores[key]);
    }
    const double old = b->panel.peak[lane];
    const double peak = fmax(old, own - (b->mode == DF_ATTENTION_SAGE2 ? 8.807 : 0));
    for (int64_t i = 0; i < C; i++)
        out[i * b->width + lane] = b->panel.out[i * b->width + lane] * exp2(old - peak);
    for (int64_t key = 0; key < B; key++) {
        double p = exp2(scores[key] - peak);
        if (b->mode == DF_ATTENTION_INT8)
            p = rint(255 * exp2(scores[key] - own)) * exp2(own - peak);
        total += p;
        if (b->mode == DF_ATTENTION_SAGE2)
            p = df_e4m3_to_f32(df_f32_to_e4m3((float)p));
        for (int64_t i = 0; i < C; i++)
            out[i * b->width + lane] += p * b->v[key * C + i];
    }
    return total + b->panel.total[lane] * exp2(old - peak);
}

/* `extreme` makes every product as large as codes allow, and every weight its largest. */
static void check_block(check *c, df_attention_mode mode, df_fast_fn *attend, bool extreme)
{
    const int64_t width = c->kernels->fast_queries;
    check_case(c, "block of mode %d%s", mode, extreme ? ", extreme" : "");
    block b = {mode, width, check_bytes(c, width * C), check_bytes(c, TILE), check_bytes(c, TILE)};
    float *scales = check_poisoned(c, width, 4), *key_scales = check_poisoned(c, B, 4);
    float *bias = check_poisoned(c, B, 4);
    b.panel = (df_fast_panel){NULL,
                              scales,
                              bias,
                              check_floats(c, C * width, 100),
                              check_floats(c, width, 4),
                              check_floats(c, width, 1)};
    b.tile = (df_fast_tile){.scales = key_scales,
                            .scores = check_poisoned(c, B * width, 4),
                            .weights = check_poisoned(c, B * width, 4)};
    /* Powers of two and whole biases keep the logits exact, so few weights round the other way. */
    for (int64_t lane = 0; lane < width; lane++)
        scales[lane] = ldexpf(1, (int)check_range(c, -17, -14));
    for (int64_t key = 0; key < B; key++) {
        key_scales[key] = extreme ? 1 : ldexpf(1, (int)check_range(c, -1, 0));
        bias[key] = extreme ? 0 : key % 7 == 3 ? -INFINITY : (float)check_range(c, 0, 6);
    }
    if (extreme) {
        memset(b.q, -127, (size_t)(width * C));
        memset(b.k, 127, (size_t)B * C);
        memset(b.v, -127, (size_t)B * C);
        for (int64_t lane = 0; lane < width; lane++)
            b.panel.peak[lane] = -INFINITY;
    }
    pack_queries(c, &b);
    pack_keys_and_values(c, &b);

    double *out = check_poisoned(c, C * width, 8), *totals = check_poisoned(c, width, 8);
    for (int64_t lane = 0; lane < width; lane++)
        totals[lane] = expect_lane(&b, lane, out);
    df_begin_products(c->kernels);
    attend(&b.panel, &b.tile);
    check_close(c, b.panel.out, out, C * width, 2e-5);
    check_close(c, b.panel.total, totals, width, 2e-5);
    CHECK_BENCH(c, attend(&b.panel, &b.tile));
    df_end_products(c->kernels);
}

static void check_blocks(check *c)
{
    for (int extreme = 0; extreme < 2; extreme++) {
        check_block(c, DF_ATTENTION_SOL, c->kernels->attend_float, extreme);
        check_block(c, DF_ATTENTION_SAGE2, c->kernels->attend_sage, extreme);
        check_block(c, DF_ATTENTION_INT8, c->kernels->products->attend_int8, extreme);
    }
}

static void check_hadamard(check *c)
{
    static const uint32_t signs[] = {0x1035997b, 0x8087f5ee, 0xee2e4e1a, 0x71132418};
    check_case(c, "hadamard");
    float *row = check_floats(c, C, 1);
    double want[C] = {0};
    for (unsigned a = 0; a < C; a++)
        for (unsigned b = 0; b < C; b++)
            want[b] += row[a] * (signs[a / 32] >> a % 32 & 1 ? 1.0 : -1.0) *
                       (__builtin_parity(a & b) ? -1.0 : 1.0) / sqrt(C);
    c->kernels->hadamard(row);
    check_close(c, row, want, C, 1e-6);
    CHECK_BENCH(c, c->kernels->hadamard(row));
}

static void check_encode_row(check *c)
{
    for (int fp8 = 0; fp8 < 2; fp8++) {
        check_case(c, "encode_row %s", fp8 ? "e4m3" : "int8");
        float *x = check_floats(c, C, 20), *factors = check_floats(c, C, 1);
        uint8_t *got = check_poisoned(c, C, 1), want[C];
        for (int i = 0; i < 16; i++) { /* ties */
            x[i] = (float)i - 7.5f + (fp8 ? 16.0f : 0);
            factors[i] = 1;
        }
        for (int i = 0; i < C; i++)
            want[i] =
                fp8 ? df_f32_to_e4m3(x[i] * factors[i]) : (uint8_t)(int8_t)rintf(x[i] * factors[i]);
        c->kernels->encode_row(got, x, factors, fp8 ? DF_E4M3 : DF_I8);
        check_same_bytes(c, got, want, C);
        CHECK_BENCH(c, c->kernels->encode_row(got, x, factors, fp8 ? DF_E4M3 : DF_I8));
    }
}

int main(int argc, char **argv)
{
    check_read_arguments(argc, argv);
    const struct CMUnitTest tests[] = {PRODUCTS_TEST(check_blocks), KERNEL_TEST(check_hadamard),
                                       KERNEL_TEST(check_encode_row)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
