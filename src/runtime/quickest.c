#include "runtime/quickest.h"

#include "backend/cuda/rates.h"
#include "runtime/device.h"
#include "runtime/self_test.h"

/* The quickest first. */
static const df_attention_mode by_speed[] = {DF_ATTENTION_SOL_INT8, DF_ATTENTION_SOL,
                                             DF_ATTENTION_INT8, DF_ATTENTION_SAGE2};

bool df_gains_by_int8(const df_device *device, const df_weight *weight)
{
    if (df_device_is_cuda(device))
        return df_cuda_gains_by_int8(device, weight);
    return device->fast_operands >> DF_OPERAND_INT8 & 1 &&
           weight->format->operand != DF_OPERAND_INT8;
}

/* `failed` has a bit for each mode. */
static bool can_run(const df_device *device, df_attention_mode mode, unsigned failed)
{
    if (mode == DF_ATTENTION_EXACT)
        return true;
    if (!df_device_is_cuda(device))
        return !df_attention_quantises(mode) || device->fast_operands >> DF_OPERAND_INT8 & 1;
    return !(failed >> mode & 1) && !df_cuda_path_obstacle(device, df_cuda_attention_path(mode));
}

static df_attention_mode first_mode(const df_device *device, df_precision precision, bool tiled,
                                    unsigned failed)
{
    const bool int8_gains_nothing = device->softmax_bound && df_rounds_products(device, precision);
    if (tiled)
        return !int8_gains_nothing && can_run(device, DF_ATTENTION_VSA_INT8, failed)
                   ? DF_ATTENTION_VSA_INT8
                   : DF_ATTENTION_VSA;
    if (df_device_is_cuda(device) &&
        (precision == DF_PRECISION_F32 || !df_cuda_gains_by_fast_attention(device)))
        return DF_ATTENTION_EXACT;
    if (int8_gains_nothing)
        return DF_ATTENTION_SOL;
    for (size_t i = 0; i < DF_COUNT(by_speed); i++)
        if (can_run(device, by_speed[i], failed) &&
            can_run(device, df_attention_modes[by_speed[i]].dense, failed))
            return by_speed[i];
    return DF_ATTENTION_EXACT;
}

df_attention_mode df_quickest_attention(const df_device *device, df_precision precision, bool tiled)
{
    return first_mode(device, precision, tiled, 0);
}

/* Adds the mode to `failed` if its kernels give wrong results. */
static df_status test_mode(df_device *gpu, df_attention_mode mode, const df_observer *observer,
                           unsigned *failed, df_error *err)
{
    df_error cause;
    const df_status status =
        mode == DF_ATTENTION_EXACT ? DF_OK : df_self_test_attention(gpu, mode, observer, &cause);
    if (status == DF_OK)
        return DF_OK;
    if (status != DF_FAILED || df_cuda_has_faulted(gpu) || df_cuda_lacked_memory(gpu)) {
        df_error_copy(err, &cause);
        return status;
    }
    df_note(observer, DF_NOTE_WARNING, "--fast passes over a mode of attention: %s", cause.message);
    *failed |= 1u << mode;
    return DF_OK;
}

df_status df_quickest_tested_attention(df_device *device, df_precision precision, bool tiled,
                                       const df_observer *observer, df_attention_mode *out,
                                       df_error *err)
{
    df_attention_mode mode = first_mode(device, precision, tiled, 0);
    for (unsigned failed = 0; df_device_is_cuda(device);
         mode = first_mode(device, precision, tiled, failed)) {
        const unsigned before = failed;
        DF_TRY(test_mode(device, mode, observer, &failed, err));
        if (failed == before)
            DF_TRY(test_mode(device, df_attention_modes[mode].dense, observer, &failed, err));
        if (failed == before)
            break;
    }
    df_device_forget_attention(device);
    *out = mode;
    return DF_OK;
}
