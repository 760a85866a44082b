#include "support/check.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/floats.h"

#define FENCE 128
#define FENCE_BYTE 0xff

struct check_buffer {
    struct check_buffer *next;
    int64_t lead, bytes;
    _Alignas(16) uint8_t memory[];
};

bool check_benchmarking;

void check_read_arguments(int argc, char **argv)
{
    check_benchmarking = argc > 1 && strcmp(argv[1], "--bench") == 0;
}

static void release_buffers(check *c)
{
    while (c->buffers) {
        struct check_buffer *b = c->buffers;
        for (int64_t i = 0; i < FENCE; i++)
            require(b->memory[b->lead - 1 - i] == FENCE_BYTE &&
                        b->memory[b->lead + b->bytes + i] == FENCE_BYTE,
                    "%s: wrote outside a buffer of %" PRId64 " bytes", c->name.text, b->bytes);
        c->buffers = b->next;
        free(b);
    }
}

static void run_table(void (*fn)(check *c), const df_cpu_kernels *kernels, bool emulated,
                      bool own_vectors)
{
    check c = {kernels, emulated, own_vectors, {2024}};
    fn(&c);
    release_buffers(&c);
}

/* The last two have the vector kernels of the one before them, and their own products. */
static void run_tables(void **state, bool of_products)
{
    void (*fn)(check *) = (void (*)(check *)) * state;
    run_table(fn, &df_kernels_portable, false, true);
#ifdef __x86_64__
    const df_cpu_kernels *const tables[][2] = {
        {&df_kernels_avx2, &emulated_kernels_avx2},
        {&df_kernels_avx512, &emulated_kernels_avx512},
        {&df_kernels_avx512_vnni, &emulated_kernels_avx512_vnni},
        {&df_kernels_avx512_bf16, &emulated_kernels_avx512_bf16},
        {&df_kernels_amx, &emulated_kernels_amx}};
    for (size_t i = 0; i < DF_COUNT(tables); i++) {
        const bool own_vectors = i + 2 < DF_COUNT(tables);
        if (!own_vectors && !of_products)
            break;
        if (df_cpu_can_run(tables[i][0]))
            run_table(fn, tables[i][0], false, own_vectors);
        run_table(fn, tables[i][1], true, own_vectors);
    }
#else
    (void)of_products;
#endif
}

void check_each_table(void **state)
{
    run_tables(state, false);
}

void check_each_products(void **state)
{
    run_tables(state, true);
}

void check_case(check *c, const char *format, ...)
{
    release_buffers(c);
    df_text name;
    va_list args;
    va_start(args, format);
    vsnprintf(name.text, sizeof name.text, format, args);
    va_end(args);
    c->name = df_format("%s%s %s [%" PRIx64 "]", c->emulated ? "emulated " : "", c->kernels->name,
                        name.text, c->random.state);
}

bool check_takes_bf16(const check *c, size_t index)
{
    return !c->emulated || c->kernels->products->bf16.is_faster || in_sample((int64_t)index, 7);
}

int64_t check_range(check *c, int64_t least, int64_t most)
{
    return least + (int64_t)(df_random_next(&c->random) % (uint64_t)(most - least + 1));
}

void *check_poisoned(check *c, int64_t count, int64_t size)
{
    const int64_t lead = FENCE + size * check_range(c, 0, 7), total = lead + count * size + FENCE;
    struct check_buffer *b = malloc(sizeof *b + (size_t)total);
    require(b, "out of memory");
    *b = (struct check_buffer){c->buffers, lead, count * size};
    memset(b->memory, FENCE_BYTE, (size_t)total);
    c->buffers = b;
    return b->memory + lead;
}

float *check_floats(check *c, int64_t count, float deviation)
{
    float *values = check_poisoned(c, count, sizeof(float));
    df_random_floats(&c->random, 0, deviation, values, count);
    return values;
}

void *check_bytes(check *c, int64_t count)
{
    void *bytes = check_poisoned(c, count, 1);
    df_random_bytes(&c->random, bytes, count);
    return bytes;
}

void check_same_floats(const check *c, const float *got, const float *want, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        require(df_f32_bits(got[i]) == df_f32_bits(want[i]) || (isnan(got[i]) && isnan(want[i])),
                "%s: element %" PRId64 " is %.9g, not %.9g", c->name.text, i, got[i], want[i]);
}

void check_same_bytes(const check *c, const void *got, const void *want, int64_t count)
{
    const uint8_t *a = got, *b = want;
    for (int64_t i = 0; i < count; i++)
        require(a[i] == b[i], "%s: byte %" PRId64 " is %d, not %d", c->name.text, i, a[i], b[i]);
}

void check_close(const check *c, const float *got, const double *want, int64_t count,
                 double tolerance)
{
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(want[i]));
    for (int64_t i = 0; i < count; i++)
        require(fabs(got[i] - want[i]) <= tolerance * largest,
                "%s: element %" PRId64 " is %.9g, not %.9g", c->name.text, i, got[i], want[i]);
}
