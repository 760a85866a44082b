/* Requests with a source and masks. */
#ifndef DF_TESTS_SUPPORT_MASKS_H
#define DF_TESTS_SUPPORT_MASKS_H

#include "support/tensors.h"

/* Copies a request, with random sources and masks whose values are drawn from `values`. Each
 * value holds for a few cells, so that some rows have one and others several. */
tensor_file *write_masked(const char *from, const char *to, const float *values, int count);
#define WRITE_MASKED(from, to, ...)                                                                \
    write_masked(from, to, (const float[]){__VA_ARGS__}, DF_COUNT(((const float[]){__VA_ARGS__})))

#endif
