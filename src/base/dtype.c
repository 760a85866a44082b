#include "base/dtype.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/floats.h"

static const struct {
    const char *name;
    int size;
} dtypes[DF_DTYPE_COUNT] = {
    [DF_BOOL] = {"BOOL", 1},    [DF_U8] = {"U8", 1},        [DF_U16] = {"U16", 2},
    [DF_U32] = {"U32", 4},      [DF_U64] = {"U64", 8},      [DF_I8] = {"I8", 1},
    [DF_I16] = {"I16", 2},      [DF_I32] = {"I32", 4},      [DF_I64] = {"I64", 8},
    [DF_F16] = {"F16", 2},      [DF_BF16] = {"BF16", 2},    [DF_F32] = {"F32", 4},
    [DF_F64] = {"F64", 8},      [DF_C64] = {"C64", 8},      [DF_E4M3] = {"F8_E4M3", 1},
    [DF_E5M2] = {"F8_E5M2", 1}, [DF_E8M0] = {"F8_E8M0", 1}, [DF_E2M1] = {"E2M1", 1},
};

const char *df_dtype_name(df_dtype dtype)
{
    return dtypes[dtype].name;
}

int64_t df_dtype_size(df_dtype dtype)
{
    return dtypes[dtype].size;
}

bool df_dtype_from_name(const char *name, df_dtype *out)
{
    for (int i = 0; i < DF_DTYPE_COUNT; i++)
        if (i != DF_E2M1 && strcmp(name, dtypes[i].name) == 0) {
            *out = (df_dtype)i;
            return true;
        }
    return false;
}

bool df_dtype_is_plain_float(df_dtype dtype)
{
    return dtype == DF_F32 || dtype == DF_F16 || dtype == DF_BF16;
}

void df_array_read(df_array array, int64_t first, int64_t count, float *out)
{
    assert(df_dtype_is_plain_float(array.dtype) && first + count <= array.count);
    const uint8_t *bytes = (const uint8_t *)array.data + first * df_dtype_size(array.dtype);
    if (array.dtype == DF_F32) {
        memcpy(out, bytes, (size_t)count * sizeof *out);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        uint16_t half;
        memcpy(&half, bytes + 2 * i, sizeof half);
        out[i] = array.dtype == DF_BF16 ? df_bf16_to_f32(half) : df_f16_to_f32(half);
    }
}

float df_array_get(df_array array, int64_t index)
{
    float value = 0;
    df_array_read(array, index, 1, &value);
    return value;
}

int64_t df_array_get_integer(df_array array, int64_t index)
{
    int32_t narrow;
    int64_t wide;
    if (array.dtype == DF_I64) {
        memcpy(&wide, (const char *)array.data + 8 * index, sizeof wide);
        return wide;
    }
    memcpy(&narrow, (const char *)array.data + 4 * index, sizeof narrow);
    return narrow;
}

int64_t df_array_find_non_finite(df_array array)
{
    float values[1024];
    for (int64_t first = 0; first < array.count; first += (int64_t)DF_COUNT(values)) {
        const int64_t count = df_min((int64_t)DF_COUNT(values), array.count - first);
        df_array_read(array, first, count, values);
        int any = 0; /* a loop with no exit vectorises */
        for (int64_t i = 0; i < count; i++)
            any |= !isfinite(values[i]);
        for (int64_t i = 0; any && i < count; i++)
            if (!isfinite(values[i]))
                return first + i;
    }
    return -1;
}
