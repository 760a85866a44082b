/* The products of AVX-512 with VNNI and BF16. */
#define DF_WITH_VNNI
#define DF_WITH_BF16
#include "backend/cpu/kernels/avx512.h"

#include "backend/cpu/kernels/products.h"

const df_cpu_products NAMED(products_avx512_bf16) = VECTOR_PRODUCTS;
