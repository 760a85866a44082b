/* AVX-512 with VNNI. Every CPU that has more has this, so their tables differ only in products. */
#define DF_WITH_VNNI
#define DF_FOR_INTEL /* all of AMD's that have it take the BF16 table */
#include "backend/cpu/kernels/avx512.h"

#include "backend/cpu/kernels/table.h"

const df_cpu_kernels NAMED(kernels_avx512_vnni) = TABLE("avx512-vnni", &products);
const df_cpu_kernels NAMED(kernels_avx512_bf16) = TABLE("avx512-bf16",
                                                        &NAMED(products_avx512_bf16));
const df_cpu_kernels NAMED(kernels_amx) = TABLE("amx", &NAMED(products_amx));
