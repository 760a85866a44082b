/* A checkasm-style harness. A check runs once for every kernel table that this CPU can execute,
 * natively or in emulation, on buffers that are misaligned and fenced. Pass --bench to a test
 * program to time the calls marked with CHECK_BENCH. */
#ifndef DF_TESTS_SUPPORT_CHECK_H
#define DF_TESTS_SUPPORT_CHECK_H

#include "backend/cpu/cpu.h"
#include "base/host.h"
#include "base/random.h"
#include "support/unit.h"

typedef struct check {
    const df_cpu_kernels *kernels;
    bool emulated;
    bool own_vectors; /* or else only its products differ from an earlier table's */
    df_random random;
    df_text name; /* of the current case, with the random state that reproduces it */
    struct check_buffer *buffers;
} check;

extern bool check_benchmarking;
void check_read_arguments(int argc, char **argv);

/* An entry of a cmocka test list, for a `void fn(check *c)`. */
#define KERNEL_TEST(fn)                                                                            \
    {                                                                                              \
#fn, check_each_table, NULL, NULL, (void *)(fn)                                            \
    }
void check_each_table(void **state);
/* The same for one that uses df_cpu_products, in which more tables differ. */
#define PRODUCTS_TEST(fn)                                                                          \
    {                                                                                              \
#fn, check_each_products, NULL, NULL, (void *)(fn)                                         \
    }
void check_each_products(void **state);

extern const df_cpu_kernels emulated_kernels_avx2, emulated_kernels_avx512,
    emulated_kernels_avx512_vnni, emulated_kernels_avx512_bf16, emulated_kernels_amx;

/* Starts a case, after checking the fences of the last one's buffers and freeing them. */
void check_case(check *c, const char *format, ...) DF_PRINTF(2, 3);

/* Whether case `index` of a sweep in BF16 is to run. Tables without instructions for it share their
 * code with the portable one, so their slow emulations take only a sample. */
bool check_takes_bf16(const check *c, size_t index);

int64_t check_range(check *c, int64_t least, int64_t most);
/* Aligned to `size` only, and filled with ones, which are NaN in every float type. */
void *check_poisoned(check *c, int64_t count, int64_t size);
float *check_floats(check *c, int64_t count, float deviation);
void *check_bytes(check *c, int64_t count);

/* Any two NaNs count as equal. */
void check_same_floats(const check *c, const float *got, const float *want, int64_t count);
void check_same_bytes(const check *c, const void *got, const void *want, int64_t count);
/* Each element must be within `tolerance` of the largest wanted one. NaN fails. */
void check_close(const check *c, const float *got, const double *want, int64_t count,
                 double tolerance);

#define CHECK_BENCH(c, call)                                                                       \
    do {                                                                                           \
        if (!check_benchmarking || (c)->emulated)                                                  \
            break;                                                                                 \
        const double start = df_host_seconds();                                                    \
        int64_t calls = 0;                                                                         \
        for (; calls % 16 || df_host_seconds() - start < 0.01; calls++)                            \
            (call);                                                                                \
        print_message("%-70s %10.1f ns\n", (c)->name.text,                                         \
                      1e9 * (df_host_seconds() - start) / (double)calls);                          \
    } while (0)

#endif
