/* Which table of kernels a CPU gets. */
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "backend/cpu/cpu.h"
#include "base/host.h"

static const char *const caps[] = {"portable", "avx2", "avx512", "avx512-bf16", "amx"};

#define AVX512 (DF_CPU_AVX2 | DF_CPU_AVX512)
#define BF16 (AVX512 | DF_CPU_VNNI | DF_CPU_BF16)

/* The fastest first. */
static const struct table {
    const df_cpu_kernels *kernels;
    size_t cap;
    unsigned needs, gains_with;
} tables[] = {
#ifdef __x86_64__
    {&df_kernels_amx, 4, BF16 | DF_CPU_AMX},
    {&df_kernels_avx512_bf16, 3, BF16, DF_CPU_QUICK_BF16},
    {&df_kernels_avx512_vnni, 2, AVX512 | DF_CPU_VNNI},
    {&df_kernels_avx512, 2, AVX512},
    {&df_kernels_avx2, 1, DF_CPU_AVX2},
#endif
    {&df_kernels_portable, 0},
};

/* Clang 14 cannot ask about F16C, which every CPU with AVX2 has, nor about AMX. */
static unsigned host_features(void)
{
    unsigned features = 0;
#ifdef __x86_64__
    const unsigned amx = 1u << 22 | 1u << 24 | 1u << 25; /* BF16, tiles and INT8 */
    unsigned a = 0, b = 0, c = 0, d = 0;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        features |= DF_CPU_AVX2;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        features |= DF_CPU_AVX512;
    if (__builtin_cpu_supports("avx512vnni"))
        features |= DF_CPU_VNNI;
    if (__builtin_cpu_supports("avx512bf16"))
        features |= DF_CPU_BF16;
    if (__builtin_cpu_is("amd"))
        features |= DF_CPU_QUICK_BF16;
    if (__get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & amx) == amx)
        features |= DF_CPU_AMX;
#endif
    return features;
}

static bool can_run(const struct table *t, unsigned features, bool (*allow_tiles)(void))
{
    return (t->needs & ~features) == 0 && (!(t->needs & DF_CPU_AMX) || allow_tiles());
}

bool df_cpu_can_run(const df_cpu_kernels *kernels)
{
    for (const struct table *t = tables; t < tables + DF_COUNT(tables); t++)
        if (t->kernels == kernels)
            return can_run(t, host_features(), df_host_allow_tiles);
    return false;
}

df_status df_cpu_kernels_for(unsigned features, bool (*allow_tiles)(void), const char *cap_name,
                             const df_cpu_kernels **out, df_error *err)
{
    size_t cap = 0;
    while (cap < DF_COUNT(caps) && !(cap_name && strcmp(cap_name, caps[cap]) == 0))
        cap++;
    if (cap == DF_COUNT(caps) && cap_name && cap_name[0])
        return df_bad_input(
            err, "DITFUSE_CPU is %s, but must be portable, avx2, avx512, avx512-bf16 or amx",
            cap_name);
    const struct table *t = tables;
    while (t->cap > cap || t->gains_with & ~features || !can_run(t, features, allow_tiles))
        t++;
    *out = t->kernels;
    return DF_OK;
}

df_status df_cpu_choose_kernels(const df_cpu_kernels **out, df_error *err)
{
    return df_cpu_kernels_for(host_features(), df_host_allow_tiles, df_host_variable("DITFUSE_CPU"),
                              out, err);
}
