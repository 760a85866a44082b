/* Which table each kind of CPU gets. */
#include "backend/cpu/cpu.h"
#include "support/unit.h"

#define SKYLAKE (DF_CPU_AVX2 | DF_CPU_AVX512)
#define COOPER_LAKE (SKYLAKE | DF_CPU_VNNI | DF_CPU_BF16)
#define SAPPHIRE_RAPIDS (COOPER_LAKE | DF_CPU_AMX)
#define ZEN_3 (DF_CPU_AVX2 | DF_CPU_QUICK_BF16)
#define ZEN_4 (COOPER_LAKE | DF_CPU_QUICK_BF16)

static bool answer;
static int requests;

static bool allow_tiles(void)
{
    requests++;
    return answer;
}

static void each_cpu_gets_its_fastest_table(void **state)
{
    (void)state;
    static const struct {
        unsigned features;
        bool allowed;
        const char *cap, *table;
        int requests;
    } cases[] = {
        {0, true, NULL, "portable"},
        {SAPPHIRE_RAPIDS, true, "portable", "portable"},
#ifdef __x86_64__
        {ZEN_3, true, "", "avx2"},
        {ZEN_3, true, "amx", "avx2"},
        {SKYLAKE, true, NULL, "avx512"},
        {COOPER_LAKE, true, NULL, "avx512-vnni"},
        {ZEN_4, true, NULL, "avx512-bf16"},
        {ZEN_4, true, "avx512", "avx512-vnni"},
        {SAPPHIRE_RAPIDS, true, NULL, "amx", 1},
        {SAPPHIRE_RAPIDS, false, NULL, "avx512-vnni", 1},
        {SAPPHIRE_RAPIDS, true, "avx512-bf16", "avx512-vnni"},
        /* A hypervisor may hide what AMX's kernels need beside it. */
        {SAPPHIRE_RAPIDS & ~DF_CPU_BF16, true, NULL, "avx512-vnni"},
#endif
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const df_cpu_kernels *kernels = NULL;
        answer = cases[i].allowed;
        requests = 0;
        assert_ok(df_cpu_kernels_for(cases[i].features, allow_tiles, cases[i].cap, &kernels,
                                     &test_error));
        assert_string_equal(kernels->name, cases[i].table);
        assert_int_equal(requests, cases[i].requests);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_cpu_gets_its_fastest_table)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
