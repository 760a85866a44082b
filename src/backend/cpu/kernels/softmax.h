/* The exponential of attention's softmax. */
#ifndef DF_BACKEND_CPU_KERNELS_SOFTMAX_H
#define DF_BACKEND_CPU_KERNELS_SOFTMAX_H

#include "backend/cpu/kernels/simd.h"

/* 2^x for x <= 0, to 2e-7; a NaN survives. It stops at 2^-80, which adds nothing to a sum that is
 * at least 1 and keeps products clear of the slow subnormals. */
DF_INLINE df_vf softmax_exp2(df_vf x)
{
    x = larger(df_vsplat(-80), x);
    const df_vf shifted = x + (0x1.8p23f + 127), f = x - (shifted - (0x1.8p23f + 127));
    df_vf p = multiply_add(f, df_vsplat(1.54035304e-4f), df_vsplat(1.33335581e-3f));
    p = multiply_add(p, f, df_vsplat(9.61812911e-3f));
    p = multiply_add(p, f, df_vsplat(5.55041087e-2f));
    p = multiply_add(p, f, df_vsplat(2.40226507e-1f));
    p = multiply_add(p, f, df_vsplat(6.93147181e-1f));
    return multiply_add(p, f, df_vsplat(1)) * (df_vf)((df_vu)shifted << 23);
}

#endif
