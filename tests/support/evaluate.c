#include "support/evaluate.h"

#include <string.h>
#include <sys/mman.h>

#include "backend/cpu/drivers.h"
#include "runtime/device.h"
#include "support/unit.h"

#define FENCE 256

int64_t evaluate(evaluation how, df_graph *graph, void *const *inputs, void *const *outputs)
{
    df_device *device = NULL;
    df_program program;
    if (!how.kernels)
        assert_ok(df_cpu_choose_kernels(&how.kernels, &test_error));
    assert_ok(df_cpu_open(how.kernels, how.threads ? how.threads : 2, &device, &test_error));
    device->fast_bf16 = false;
    ((df_cpu *)device)->shares_cores = how.threads > 2;
    assert_ok(df_program_compile(device, graph, how.options, &program, &test_error));
    const int64_t rows = how.chunk_rows;
    const df_chunking chunking = {device->preferred_rows, {0, rows, rows, rows}};
    assert_ok(df_program_lay_out(&program, &chunking, &test_error));

    const int64_t bytes = program.workspace_bytes;
    void *workspace = NULL;
    assert_ok(device->backend->allocate(device, bytes + FENCE, &workspace, &test_error));
    memset(workspace, 0xff, (size_t)(bytes + FENCE));
    assert_ok(df_program_run(&program, workspace,
                             (df_bindings){inputs, outputs, program.graph.weights}, NULL,
                             &test_error));
    for (int i = 0; i < FENCE; i++)
        assert_int_equal(((uint8_t *)workspace)[bytes + i], 0xff);

    device->backend->release(device, workspace);
    df_program_free(&program);
    df_device_close(device);
    return bytes;
}

df_weight f32_weight(const float *values, int64_t rows, int64_t cols)
{
    const df_stored tensor = {"weight", DF_SHAPE(rows, cols), {values, DF_F32, rows * cols}};
    df_weight weight;
    assert_ok(df_weight_bind_plain(&tensor, &weight, &test_error));
    return weight;
}

void *reserve_sparse(int64_t bytes)
{
    void *memory = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(memory != MAP_FAILED, "cannot reserve %s of address space",
            df_format_bytes(bytes).text);
    madvise(memory, (size_t)bytes, MADV_NOHUGEPAGE);
    return memory;
}

void release_sparse(void *memory, int64_t bytes)
{
    munmap(memory, (size_t)bytes);
}
