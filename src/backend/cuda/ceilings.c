/* The best rates of mma.sync and of copying. On Hopper and B200 the libraries use newer
 * instructions, and can pass the first. */
#include <math.h>

#include "backend/cuda/device.h"
#include "base/host.h"

#define TRIES 5
#define ENOUGH_SECONDS 0.02
#define MAX_ROUNDS (1 << 20)
#define THREADS 256

static double spin_rate(df_cuda *cuda, df_codes codes, void *buffer, int64_t bytes)
{
    df_device *device = &cuda->device;
    df_cuda_kernel *kernel =
        df_cuda_kernel_of(cuda, DF_CU_SPIN, "df_spin", df_format("CODES=%d", codes).text);
    const df_grid grid = {df_min(INT64_C(2) * cuda->multiprocessors, bytes / 4 / THREADS), THREADS};
    const double each = 2.0 * 16 * 8 * (codes == DF_CODES_BF16 ? 16 : 32) * DF_SPIN_CHAINS *
                        (double)grid.blocks * THREADS / 32;
    double best = 0, spent = 0;
    for (df_count_arguments a = {buffer, 1}; a.count <= MAX_ROUNDS && spent < ENOUGH_SECONDS;
         a.count *= 4) {
        const double start = df_host_seconds();
        device->backend->record(device, 0);
        df_cuda_launch(cuda, kernel, grid, &a, sizeof a);
        device->backend->record(device, 1);
        best = fmax(best, each * (double)a.count / device->backend->seconds_between(device, 0, 1));
        spent = df_host_seconds() - start;
    }
    return best;
}

df_ceilings df_cuda_measure(df_device *device, void *buffer, int64_t bytes)
{
    df_cuda *cuda = (df_cuda *)device;
    DF_IN_CONTEXT(cuda);
    cuda->span_count = 0;
    df_cuda_allow(cuda, buffer, bytes, true);
    df_ceilings ceilings = {spin_rate(cuda, DF_CODES_BF16, buffer, bytes),
                            spin_rate(cuda, DF_CODES_INT8, buffer, bytes)};
    const size_t half = (size_t)(bytes / 2 / DF_BUFFER_ALIGNMENT * DF_BUFFER_ALIGNMENT);
    (void)DF_CU(cuda, MemsetD8Async, buffer, 1, half, cuda->stream);
    for (int i = 0; i < TRIES; i++) {
        device->backend->record(device, 0);
        (void)DF_CU(cuda, MemcpyDtoDAsync, (char *)buffer + half, buffer, half, cuda->stream);
        device->backend->record(device, 1);
        ceilings.copy_bytes = fmax(
            ceilings.copy_bytes, 2 * (double)half / device->backend->seconds_between(device, 0, 1));
    }
    return ceilings;
}
