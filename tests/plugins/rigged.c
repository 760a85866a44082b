/* The example plug-in, made to misbehave as RIGGED says: a word, and for some a number.
 *
 *   delay N   each call on the CPU takes N microseconds more
 *   repeat N  each call on a GPU does its work N times
 *   spoil N   row N of the sequence changes sign; `nan N` puts one NaN there
 *   idle      computes nothing, and leaves zeros
 *   drift     every call gives another result
 *   others    replaces the other four ops on the CPU, written from the header's contracts
 *
 * The words in `rig` make it wrong as a whole. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "ditfuse/plugin.h"

#undef DF_PLUGIN
#define DF_PLUGIN static const df_plugin example
/* NOLINTNEXTLINE(bugprone-suspicious-include): its kernels are static */
#include "../../examples/plugins/qk_rope.c"

static bool is(const char *word)
{
    const char *rigged = getenv("RIGGED");
    return rigged && strncmp(rigged, word, strlen(word)) == 0;
}

static long number(void)
{
    const char *rigged = getenv("RIGGED");
    return rigged ? strtol(rigged + strcspn(rigged, " "), NULL, 10) : 0;
}

static long microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static const char *rigged_prepare(const df_plugin_call *call, int64_t *scratch_bytes)
{
    return is("refuse") ? "it is the wrong day" : prepare(call, scratch_bytes);
}

static const char *rigged_on_cpu(const df_plugin_call *call)
{
    static int calls;
    const int64_t *dims = call->out.layout.shape.dims, row = number() - call->first_row;
    const bool here = row >= 0 && row < dims[0];
    for (int64_t i = 0; is("idle") && i < dims[0] * dims[1]; i++)
        memset(vector_of(&call->out, i / dims[1], i % dims[1]), 0, HEAD * sizeof(float));
    if (!is("idle"))
        run_on_cpu(call);
    for (const long end = microseconds() + number(); is("delay") && microseconds() < end;)
        continue;
    for (int64_t i = 0; is("spoil") && here && i < dims[1] * HEAD; i++)
        vector_of(&call->out, row, i / HEAD)[i % HEAD] *= -1;
    if (is("nan") && here)
        *vector_of(&call->out, row, 0) = NAN;
    if (is("drift"))
        *vector_of(&call->out, 0, 0) += 1e-3f * (float)++calls;
    return is("fail") ? "it gave up" : NULL;
}

static const char *rigged_on_cuda(const df_plugin_call *call)
{
    if (is("misname"))
        call->launch(call, "absent", (df_plugin_grid){1, 1, 32}, NULL, 0);
    for (long i = is("repeat") ? number() : 1; i > 0; i--)
        run_on_cuda(call);
    return NULL;
}

static const float *table_row(const df_plugin_call *call, int table, int index, int64_t row)
{
    const df_plugin_tensor *picks = &call->in[index];
    return vector_of(&call->in[table], ((int32_t *)picks->data)[row * picks->layout.strides[0]], 0);
}

static const char *ada_norm(const df_plugin_call *call)
{
    const int64_t *dims = call->out.layout.shape.dims;
    for (int64_t row = 0; row < dims[0]; row++) {
        const float *x = vector_of(&call->in[0], row, 0), *w = call->in[4].data;
        const float *scale = table_row(call, 1, 3, row), *shift = table_row(call, 2, 3, row);
        float squares = 0;
        for (int64_t i = 0; i < dims[1]; i++)
            squares += x[i] * x[i];
        const float factor = 1 / sqrtf(squares / (float)dims[1] + call->epsilon);
        for (int64_t i = 0; i < dims[1]; i++)
            vector_of(&call->out, row, 0)[i] = x[i] * factor * w[i] * (1 + scale[i]) + shift[i];
    }
    return NULL;
}

static const char *gated_residual(const df_plugin_call *call)
{
    for (int64_t row = 0; row < call->out.layout.shape.dims[0]; row++)
        for (int64_t i = 0; i < call->out.layout.shape.dims[1]; i++)
            *vector_of(&call->out, row, i) =
                *vector_of(&call->in[0], row, i) +
                table_row(call, 2, 3, row)[i] * *vector_of(&call->in[1], row, i);
    return NULL;
}

static const char *swiglu(const df_plugin_call *call)
{
    const int64_t *dims = call->out.layout.shape.dims;
    for (int64_t row = 0; row < dims[0]; row++) {
        const float *x = vector_of(&call->in[0], row, 0);
        for (int64_t i = 0; i < dims[1]; i++)
            *vector_of(&call->out, row, i) = x[i] / (1 + expf(-x[i])) * x[dims[1] + i];
    }
    return NULL;
}

static const char *prepare_attention(const df_plugin_call *call, int64_t *scratch_bytes)
{
    *scratch_bytes = INT64_C(4) * call->threads * call->in[1].layout.shape.dims[0];
    return NULL;
}

static void attend(const void *context, int64_t item, int thread)
{
    const df_plugin_call *call = context;
    const int64_t heads = call->out.layout.shape.dims[1], keys = call->in[1].layout.shape.dims[0];
    const int64_t row = item / heads, head = item % heads;
    float *weights = (float *)call->scratch + thread * keys, total = 0;
    for (int64_t key = 0; key < keys; key++) {
        float score = 0;
        for (int c = 0; c < HEAD; c++)
            score += vector_of(&call->in[0], row, head)[c] * vector_of(&call->in[1], key, head)[c];
        total += weights[key] = expf(score / sqrtf(HEAD));
    }
    for (int c = 0; c < HEAD; c++) {
        float sum = 0;
        for (int64_t key = 0; key < keys; key++)
            sum += weights[key] * vector_of(&call->in[2], key, head)[c];
        vector_of(&call->out, row, head)[c] = sum / total;
    }
}

static const char *attention(const df_plugin_call *call)
{
    const int64_t *dims = call->out.layout.shape.dims;
    call->parallel(call, dims[0] * dims[1], attend, call);
    return NULL;
}

static const df_plugin_kernel others[] = {{"attention", "cpu", prepare_attention, attention},
                                          {"ada_norm", "cpu", NULL, ada_norm},
                                          {"gated_residual", "cpu", NULL, gated_residual},
                                          {"swiglu", "cpu", NULL, swiglu}};

static df_plugin_kernel rigged[] = {{"qk_norm_rope", "cuda", prepare, rigged_on_cuda, cuda_source},
                                    {"qk_norm_rope", "cpu", rigged_prepare, rigged_on_cpu}};

__attribute__((visibility("default"))) df_plugin ditfuse_plugin;

__attribute__((constructor)) static void rig(void)
{
    ditfuse_plugin = (df_plugin){example.abi + is("newer"), 2, "rigged", rigged};
    if (is("others"))
        ditfuse_plugin = (df_plugin){example.abi, 4, "others", others};
    ditfuse_plugin.kernel_count -= is("gpu-only") + 2 * is("empty");
    rigged[0].cuda_source = is("syntax") ? "this is not CUDA" : cuda_source;
    rigged[1].op = is("unknown-op") ? "softmax" : rigged[0].op;
    rigged[1].device = is("unknown-device") ? "metal" : is("twice") ? "cuda" : "cpu";
    rigged[1].run = is("incomplete") ? NULL : rigged_on_cpu;
}
