#include <string.h>

#include "backend/cpu/cpu.h"
#include "base/host.h"

bool df_cpu_can_run(const df_cpu_kernels *kernels)
{
#ifdef __x86_64__
    /* Every CPU with AVX2 has F16C, which Clang 14 cannot ask about. */
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                        __builtin_cpu_supports("avx512vl");
    if (kernels == &df_kernels_avx2)
        return avx2;
    if (kernels == &df_kernels_avx512)
        return avx512;
    if (kernels == &df_kernels_avx512_vnni)
        return avx512 && __builtin_cpu_supports("avx512vnni");
#endif
    return kernels == &df_kernels_portable;
}

df_status df_cpu_choose_kernels(const df_cpu_kernels **out, df_error *err)
{
    static const char *const caps[] = {"portable", "avx2", "avx512"};
    static const struct {
        const df_cpu_kernels *kernels;
        size_t cap;
    } tables[] = {
        {&df_kernels_portable, 0},
#ifdef __x86_64__
        {&df_kernels_avx2, 1},
        {&df_kernels_avx512, 2},
        {&df_kernels_avx512_vnni, 2},
#endif
    };
    const char *name = df_host_variable("DITFUSE_CPU");
    size_t cap = 0;
    while (cap < DF_COUNT(caps) && !(name && strcmp(name, caps[cap]) == 0))
        cap++;
    if (cap == DF_COUNT(caps) && name && name[0])
        return df_bad_input(err, "DITFUSE_CPU is %s, but must be portable, avx2 or avx512", name);
    for (size_t i = 0; i < DF_COUNT(tables); i++)
        if (tables[i].cap <= cap && df_cpu_can_run(tables[i].kernels))
            *out = tables[i].kernels;
    return DF_OK;
}
