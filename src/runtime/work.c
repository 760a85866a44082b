#include "runtime/work.h"

#include "backend/cuda/rates.h"

df_kernel_rate df_rate_of(const df_device *device, const df_graph *graph, const df_node *node)
{
    const bool linear = node->op == DF_OP_LINEAR;
    if (df_device_is_cuda(device))
        return linear ? df_cuda_linear_rate(device, graph, node)
                      : df_cuda_attention_rate(device, node);
    const double integers = linear ? node->attrs.operand == DF_OPERAND_INT8
                                   : df_attention_modes[node->attrs.attention.mode].int8_share;
    df_kernel_rate rate = {{[DF_CEILING_INT8] = integers}, 1};
    rate.cost[node->attrs.bf16_products && device->fast_bf16 ? DF_CEILING_BF16 : DF_CEILING_FLOAT] =
        1 - integers;
    return rate;
}

void df_work_add(df_work *work, double operations, df_kernel_rate rate)
{
    work->operations += operations;
    for (int i = 0; i < DF_CEILING_COUNT; i++)
        work->by_ceiling[i] += operations * rate.cost[i];
}

double df_work_seconds(const df_work *work, const df_ceilings *ceilings)
{
    const double rates[DF_CEILING_COUNT] = {
        ceilings->float_operations, ceilings->int8_operations, ceilings->mma_float_operations,
        ceilings->mma_int8_operations, ceilings->bf16_operations};
    double seconds = 0;
    for (int i = 0; i < DF_CEILING_COUNT; i++)
        seconds += work->by_ceiling[i] > 0 ? work->by_ceiling[i] / rates[i] : 0;
    return seconds;
}
