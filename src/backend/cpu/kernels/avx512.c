/* AVX-512 F, BW, DQ and VL. */
#define DF_FOR_INTEL
#include "backend/cpu/kernels/avx512.h"

#include "backend/cpu/kernels/table.h"

const df_cpu_kernels NAMED(kernels_avx512) = TABLE("avx512", &products);
