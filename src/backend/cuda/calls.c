/* Failures and checks around calls of the driver. */
#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

#include "backend/cuda/device.h"

df_cuda_entry df_cuda_enter(df_cuda *cuda)
{
    df_cuda_entry entry = {0};
    df_cuda_check(cuda, df_cu.CtxGetCurrent(&entry.callers_context), "cuCtxGetCurrent");
    entry.switched = entry.callers_context != cuda->context;
    if (entry.switched)
        df_cuda_check(cuda, df_cu.CtxSetCurrent(cuda->context), "cuCtxSetCurrent");
    return entry;
}

void df_cuda_leave(const df_cuda_entry *entry)
{
    if (entry->switched)
        df_cu.CtxSetCurrent(entry->callers_context);
}

void df_cuda_fail(df_cuda *cuda, const char *format, ...)
{
    if (cuda->status != DF_OK)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(cuda->error.message, sizeof cuda->error.message, format, args);
    va_end(args);
    cuda->error.out_of_memory = false;
    cuda->status = DF_FAILED;
}

bool df_cuda_check(df_cuda *cuda, int result, const char *doing)
{
    const bool fault =
        result >= DF_CUDA_ERROR_ILLEGAL_ADDRESS && result <= DF_CUDA_ERROR_LAUNCH_FAILED;
    cuda->faulted |= fault;
    cuda->lacked_memory |= result == DF_CUDA_ERROR_OUT_OF_MEMORY;
    if (result == DF_CUDA_ERROR_OUT_OF_MEMORY && cuda->status == DF_OK) {
        df_cuda_fail(cuda,
                     "out of GPU or pinned memory in %s; close other programs that use the card, "
                     "or pass a lower --max-vram",
                     doing);
        df_error_blame_memory(&cuda->error);
    } else if (result != 0) {
        df_cuda_fail(cuda, "CUDA error %d in %s: %s%s", result, doing, df_cuda_result_text(result),
                     fault ? "; an earlier kernel may be the cause, so run `ditfuse doctor`" : "");
    }
    return cuda->status == DF_OK;
}

df_status df_cuda_status(df_cuda *cuda, df_error *err)
{
    const df_status status = cuda->status;
    if (status != DF_OK)
        df_error_copy(err, &cuda->error);
    cuda->status = DF_OK;
    return status;
}

void df_cuda_fall_back(df_cuda *cuda, df_cuda_path path, const char *why)
{
    if (!(cuda->warned >> path & 1))
        df_note(cuda->observer, DF_NOTE_WARNING, "%s: %s; using a slower kernel instead",
                df_cuda_path_name(path), why);
    cuda->warned |= 1u << path;
}

void df_cuda_allow(df_cuda *cuda, const void *address, int64_t bytes, bool written)
{
    assert(cuda->span_count < DF_MAX_SPANS);
    if (bytes > 0)
        cuda->spans[cuda->span_count++] = (df_cuda_span){address, bytes, written};
}

bool df_cuda_begin_work(df_cuda *cuda)
{
    if (cuda->rehearsing || cuda->status != DF_OK)
        return false;
    if (df_cu.declare_spans)
        df_cu.declare_spans(cuda->spans, cuda->span_count);
    return true;
}
