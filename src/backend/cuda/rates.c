/* The shares are estimates from instruction counts and from others' published times at H3's sizes.
 * None has been measured with these kernels. */
#include "backend/cuda/rates.h"

#include "backend/cuda/cudnn.h"

/* The tensor cores of the A100, H100 and B200 are so wide that feeding them binds a kernel sooner
 * than on an RTX card. */
enum { RTX, DATA_CENTRE };

enum { B300 = 103 }; /* which has few INT8 units */

typedef struct path_rate {
    df_ceiling ceiling;
    double multiple; /* of it, that the path's instructions can reach */
    double shares[2];
} path_rate;

static const path_rate plain = {DF_CEILING_MMA_FLOAT, 1, {0.12, 0.03}};

/* clang-format off */
static const path_rate of_path[DF_PATH_COUNT] = {
    [DF_PATH_GEMM_BF16] =         {DF_CEILING_MMA_FLOAT, 1, {0.88, 0.70}},
    [DF_PATH_GEMM_INT8] =         {DF_CEILING_MMA_INT8,  1, {0.80, 0.70}},
    [DF_PATH_GEMM_FP8] =          {DF_CEILING_MMA_FLOAT, 2, {0.70, 0.30}},
    [DF_PATH_CUBLASLT_BF16] =     {DF_CEILING_FLOAT,     1, {0.92, 0.75}},
    /* An RTX card sums FP8 in F32 at half the rate, but for an RTX 50's block-scaled products. */
    [DF_PATH_CUBLASLT_FP8] =      {DF_CEILING_INT8,      1, {0.47, 0.66}},
    [DF_PATH_CUBLASLT_NVFP4] =    {DF_CEILING_INT8,      2, {0.65, 0.60}},
    [DF_PATH_CUBLASLT_BIAS] =     {DF_CEILING_FLOAT,     1, {0.85, 0.65}},
    [DF_PATH_CUBLASLT_INT8] =     {DF_CEILING_INT8,      1, {0.45, 0.55}},
    [DF_PATH_CUBLASLT_FP8_ROWS] = {DF_CEILING_INT8,      1, {0.47, 0.62}},
    [DF_PATH_GEMM_INT8_WGMMA] =   {DF_CEILING_INT8,      1, {0.68, 0.68}},
    [DF_PATH_CONVOLUTION] =       {DF_CEILING_MMA_FLOAT, 1, {0.80, 0.62}},
    [DF_PATH_FLASH] =             {DF_CEILING_MMA_FLOAT, 1, {0.88, 0.49}},
    [DF_PATH_CUDNN] =             {DF_CEILING_FLOAT,     1, {0.95, 0.64}},
    [DF_PATH_CUDNN_64] =          {DF_CEILING_FLOAT,     1, {0.85, 0.45}},
    [DF_PATH_ATTENTION_WGMMA] =   {DF_CEILING_INT8,      1, {0.44, 0.44}},
};

static const path_rate of_mode[DF_ATTENTION_MODES] = {
    [DF_ATTENTION_SAGE2] =    {DF_CEILING_MMA_INT8,  1, {0.70, 0.60}},
    [DF_ATTENTION_INT8] =     {DF_CEILING_MMA_INT8,  1, {0.75, 0.50}},
    [DF_ATTENTION_SOL] =      {DF_CEILING_MMA_FLOAT, 1, {0.82, 0.45}},
    [DF_ATTENTION_SOL_INT8] = {DF_CEILING_MMA_INT8,  1, {0.73, 0.43}},
    /* They run Sol's loops. */
    [DF_ATTENTION_VSA] =      {DF_CEILING_MMA_FLOAT, 1, {0.82, 0.45}},
    [DF_ATTENTION_VSA_INT8] = {DF_CEILING_MMA_INT8,  1, {0.73, 0.43}},
};
/* clang-format on */

static int kind_of(const df_cuda *cuda)
{
    const int architecture = cuda->architecture;
    return architecture == 80 || architecture == DF_HOPPER || architecture / 10 == 10 ? DATA_CENTRE
                                                                                      : RTX;
}

static df_kernel_rate rate_on(const df_cuda *cuda, path_rate path)
{
    df_kernel_rate rate = {.share = path.shares[kind_of(cuda)]};
    rate.cost[path.ceiling] = 1 / path.multiple;
    return rate;
}

/* The list ends with DF_PATH_COUNT, which stands for the plain kernel. */
static df_cuda_path first_on(const df_cuda *cuda, const df_cuda_path *paths)
{
    while (*paths != DF_PATH_COUNT && !df_cuda_has(cuda, *paths))
        paths++;
    return *paths;
}

#define FIRST_ON(...) first_on(cuda, (const df_cuda_path[]){__VA_ARGS__, DF_PATH_COUNT})

static df_kernel_rate rate_of(const df_cuda *cuda, df_cuda_path path)
{
    return rate_on(cuda, path == DF_PATH_COUNT ? plain : of_path[path]);
}

df_cuda_path df_cuda_linear_path(const df_device *device, const df_weight *w, df_operand operand,
                                 bool requantised)
{
    const df_cuda *cuda = (const df_cuda *)device;
    const bool biased = df_weight_has_bias(w);
    const bool one_scale =
        !requantised && !df_format_is_plain(w->format) && df_weight_has_one_scale(w);
    if (operand == DF_OPERAND_INT8)
        return FIRST_ON(DF_PATH_GEMM_INT8_WGMMA, DF_PATH_CUBLASLT_INT8, DF_PATH_GEMM_INT8);
    if (operand == DF_OPERAND_FLOAT)
        return FIRST_ON(biased ? DF_PATH_CUBLASLT_BIAS : DF_PATH_CUBLASLT_BF16, DF_PATH_GEMM_BF16);
    if (operand == DF_OPERAND_NVFP4)
        return one_scale && !biased ? FIRST_ON(DF_PATH_CUBLASLT_NVFP4, DF_PATH_GEMM_BF16)
                                    : FIRST_ON(DF_PATH_GEMM_BF16);
    if (biased)
        return FIRST_ON(DF_PATH_GEMM_FP8, DF_PATH_GEMM_BF16);
    return FIRST_ON(one_scale ? DF_PATH_CUBLASLT_FP8 : DF_PATH_CUBLASLT_FP8_ROWS,
                    DF_PATH_CUBLASLT_FP8_ROWS, DF_PATH_GEMM_FP8, DF_PATH_GEMM_BF16);
}

df_kernel_rate df_cuda_linear_rate(const df_device *device, const df_graph *graph,
                                   const df_node *linear)
{
    const df_cuda *cuda = (const df_cuda *)device;
    const df_attrs *a = &linear->attrs;
    if (a->source == DF_OP_UNFOLD)
        return rate_of(cuda, FIRST_ON(DF_PATH_CONVOLUTION));
    if (a->operand == DF_OPERAND_FLOAT && graph->nodes[linear->inputs[0]].layout.dtype != DF_BF16)
        return rate_on(cuda, plain);
    return rate_of(cuda, df_cuda_linear_path(device, &graph->weights[a->slot], a->operand,
                                             a->requantise != DF_OPERAND_FLOAT));
}

/* That path is switched on along with the first mode that it serves. Until then it may be. */
static bool attends_by_wgmma(const df_cuda *cuda, df_attention_mode mode)
{
    const df_cuda_path wgmma = DF_PATH_ATTENTION_WGMMA;
    if (!df_cuda_wgmma_serves(mode))
        return false;
    return df_cuda_has(cuda, df_cuda_attention_path(mode)) ? df_cuda_has(cuda, wgmma)
                                                           : !cuda->obstacles[wgmma];
}

df_kernel_rate df_cuda_attention_rate(const df_device *device, const df_node *attention)
{
    const df_cuda *cuda = (const df_cuda *)device;
    const df_attention_mode mode = attention->attrs.attention.mode;
    if (attention->layout.dtype != DF_BF16)
        return rate_on(cuda, plain);
    if (attention->op == DF_OP_ATTENTION) {
        const df_cuda_path library = df_cudnn_path(df_shape_last(&attention->layout.shape));
        const bool suits = library != DF_PATH_COUNT && !attention->attrs.count;
        return rate_of(cuda, FIRST_ON(suits ? library : DF_PATH_FLASH, DF_PATH_FLASH));
    }
    path_rate path =
        attends_by_wgmma(cuda, mode) ? of_path[DF_PATH_ATTENTION_WGMMA] : of_mode[mode];
    /* Without FP8 units for mma.sync, Sage2's second product is F16 and takes twice as long. */
    if (mode == DF_ATTENTION_SAGE2 && (device->lacks_fp8 || kind_of(cuda) == DATA_CENTRE))
        path.multiple = 2.0 / 3;
    return rate_on(cuda, path);
}

/* A B200's mma.sync is slower than its libraries, even with half the bits. */
static bool outruns_our_kernels(const df_cuda *cuda, df_cuda_path library)
{
    return cuda->architecture > DF_HOPPER && kind_of(cuda) == DATA_CENTRE &&
           df_cuda_has(cuda, library);
}

bool df_cuda_gains_by_int8(const df_device *device, const df_weight *weight)
{
    const df_cuda *cuda = (const df_cuda *)device;
    const df_operand operand = weight->format->operand;
    if (!(device->requantises >> DF_OPERAND_INT8 & 1) || operand == DF_OPERAND_INT8 ||
        cuda->architecture == B300)
        return false;
    const bool as_stored = device->fast_operands >> operand & 1;
    const df_cuda_path path =
        df_cuda_linear_path(device, weight, as_stored ? operand : DF_OPERAND_FLOAT, false);
    if (path == DF_PATH_CUBLASLT_NVFP4)
        return false;
    if (path == DF_PATH_CUBLASLT_FP8 || path == DF_PATH_CUBLASLT_FP8_ROWS)
        return kind_of(cuda) == RTX;
    return df_cuda_has(cuda, DF_PATH_CUBLASLT_INT8) ||
           !outruns_our_kernels(cuda, DF_PATH_CUBLASLT_BF16);
}

bool df_cuda_gains_by_fast_attention(const df_device *device)
{
    return !outruns_our_kernels((const df_cuda *)device, DF_PATH_CUDNN);
}
