/* The models' linears and attention give work to every thread of a large server. */
#include <inttypes.h>

#include "backend/cpu/linear.h"
#include "support/check.h"

enum { THREADS = 128 };

static df_cpu server(const check *c, int threads, int64_t cache_bytes)
{
    return (df_cpu){
        {.threads = threads}, c->kernels, .cache_bytes = cache_bytes, .block_rows = 2112};
}

/* The share of the threads' time that goes to `work`, if items of `each` are dealt out evenly. */
static double busy_share(int64_t work, int64_t items, int64_t each)
{
    return (double)work / (double)(df_round_up(items, THREADS) * each);
}

enum { IN_F32, IN_BF16, IN_INT8, REQUANTISED, KINDS };

static df_node linear_of(size_t kind)
{
    return (df_node){
        DF_OP_LINEAR,
        .attrs = {.bf16_products = kind == IN_BF16,
                  .operand = kind >= IN_INT8 ? DF_OPERAND_INT8 : DF_OPERAND_FLOAT,
                  .requantise = kind == REQUANTISED ? DF_OPERAND_INT8 : DF_OPERAND_FLOAT}};
}

static void check_linears(check *c)
{
    /* Rows and outputs: the DiT and a LoRA's first half, a short prompt, a tile of the video
     * decoder and two layers of its encoder, and the audio decoder's first and last layers. */
    static const int64_t shapes[][2] = {{1024, 5376}, {1024, 28672}, {8448, 5376}, {4196, 128},
                                        {64, 5120},   {64, 51200},   {1797, 2048}, {65536, 128},
                                        {1024, 1024}, {1035, 512},   {8448, 48}};
    for (size_t i = 0; i < DF_COUNT(shapes) * KINDS; i++) {
        const int64_t rows = shapes[i / KINDS][0];
        const df_weight weight = {.rows = shapes[i / KINDS][1]};
        const df_cpu cpu = server(c, THREADS, 2 * DF_MIB);
        const df_node node = linear_of(i % KINDS);
        const df_linear_cut cut = df_linear_cut_for(&cpu, &node, &weight, rows);
        const int64_t items = df_div_up(rows, cut.rows) * df_div_up(weight.rows, cut.cols);
        const double busy = busy_share(rows * weight.rows, items, cut.rows * cut.cols);
        require(busy >= 0.6, "%s: %" PRId64 " by %" PRId64 " is %" PRId64 " items, busy for %g",
                c->kernels->name, rows, weight.rows, items, busy);
    }
}

/* Scratch is planned for a chunk, and the last chunk may have any fewer rows. */
static void check_cuts_fit_their_room(check *c)
{
    for (int trial = 0; trial < 300; trial++) {
        const df_cpu cpu =
            server(c, 1 << check_range(c, 0, 7), check_range(c, 1, 32) * 128 * DF_KIB);
        const df_node node = linear_of((size_t)trial % KINDS);
        const df_weight weight = {.rows = check_range(c, 1, 1 << check_range(c, 1, 15))};
        const int64_t chunk = check_range(c, 1, 1 << check_range(c, 1, 14));
        const df_linear_room room = df_linear_room_for(&cpu, &node, &weight, chunk);
        const df_linear_cut cut = df_linear_cut_for(&cpu, &node, &weight, check_range(c, 1, chunk));
        const df_cpu_gemm *g = df_gemm_of(c->kernels, df_cpu_product(&node));
        require(cut.cols <= room.cols && cut.rows * cut.cols <= room.sums && cut.rows > 0 &&
                    cut.rows % g->rows == 0 && cut.cols % g->cols == 0,
                "%s: trial %d", c->kernels->name, trial);
    }
}

static void check_requantising_holds_a_weight_about_once(check *c)
{
    const df_cpu cpu = server(c, THREADS, 2 * DF_MIB);
    const df_weight fc1 = {.rows = 28672, .cols = 5376};
    const df_node requantised = linear_of(REQUANTISED), stored = linear_of(IN_INT8);
    const int64_t more = df_cpu_linear_scratch(&cpu, &requantised, &fc1, 1024) -
                         df_cpu_linear_scratch(&cpu, &stored, &fc1, 1024);
    assert_true(more <= fc1.rows * fc1.cols * 5 / 4);
}

static void check_attention(check *c)
{
    /* Queries, heads and channels: the DiT, a short prompt and the video decoder. */
    static const int64_t shapes[][3] = {
        {1024, 56, 128}, {4196, 56, 128}, {8448, 56, 128}, {537, 64, 128}, {1797, 32, 64}};
    for (size_t i = 0; i < 2 * DF_COUNT(shapes); i++) {
        const int64_t *shape = shapes[i / 2];
        const df_node node = {DF_OP_ATTENTION, .attrs.bf16_products = i % 2,
                              .layout.shape = DF_SHAPE(shape[0], shape[1], shape[2])};
        const df_cpu cpu = server(c, THREADS, 2 * DF_MIB);
        const int64_t rows = df_cpu_attention_block_rows(&cpu, &node, shape[0]);
        const double busy =
            busy_share(shape[0] * shape[1], shape[1] * df_div_up(shape[0], rows), rows);
        require(busy >= 0.75, "%s: %" PRId64 " queries, busy for %g", c->kernels->name, shape[0],
                busy);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {PRODUCTS_TEST(check_linears),
                                       PRODUCTS_TEST(check_cuts_fit_their_room),
                                       PRODUCTS_TEST(check_requantising_holds_a_weight_about_once),
                                       PRODUCTS_TEST(check_attention)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
