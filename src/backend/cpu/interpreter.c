/* Element-wise ops without a compiler: runs of elements are brought to dense arrays of their
 * working type, put through a vector loop, and stored. Operands that already are such arrays are
 * used where they lie. */
#include <assert.h>
#include <string.h>

#include "backend/cpu/threads.h"

#define RUN 512
#define SHORT_AXIS 8
#define MAX_INPUTS 3

typedef struct run_buffer {
    _Alignas(DF_CACHE_LINE) uint64_t words[RUN];
} run_buffer;

/* A complex number is aligned only as its halves are. */
typedef struct two_words {
    uint32_t halves[2];
} two_words;

typedef struct job {
    const df_cpu_kernels *kernels;
    df_loop_fn *loop; /* NULL for a copy */
    const df_tensor *out, *in;
    df_walk walk;
    int64_t length, runs_per_row, runs, piece;
} job;

void df_cpu_copy_strided(void *to, int64_t to_stride, const void *from, int64_t from_stride,
                         int64_t n, int64_t size)
{
    char *out = to;
    const char *in = from;
#define COPY_AS(type)                                                                              \
    do {                                                                                           \
        type value;                                                                                \
        memcpy(&value, in, sizeof value);                                                          \
        for (int64_t i = 0; from_stride == 0 && to_stride == 1 && i < n; i++)                      \
            ((type *)out)[i] = value;                                                              \
        for (int64_t i = 0; (from_stride != 0 || to_stride != 1) && i < n; i++)                    \
            memcpy(out + i * to_stride * size, in + i * from_stride * size, sizeof value);         \
    } while (0)
    if (to_stride == 1 && from_stride == 1)
        memcpy(out, in, (size_t)(n * size));
    else if (size == 1)
        COPY_AS(uint8_t);
    else if (size == 2)
        COPY_AS(uint16_t);
    else if (size == 4)
        COPY_AS(uint32_t);
    else
        COPY_AS(two_words);
}

static const void *bring(const job *j, int input, const void *data, int64_t n, run_buffer *room,
                         run_buffer *spare)
{
    const df_dtype dtype = j->in[input].layout.dtype;
    const int64_t stride = df_walk_inner_stride(&j->walk, 1 + input);
    df_loop_fn *unpack = j->kernels->unpack[dtype];
    if (stride != 1) {
        run_buffer *dense = unpack ? spare : room;
        df_cpu_copy_strided(dense, 1, data, stride, n, df_dtype_size(dtype));
        data = dense;
    }
    if (!unpack)
        return data;
    unpack(room, &data, n);
    return room;
}

static void compute(const job *j, void *to, const void **in, int64_t n)
{
    const df_dtype dtype = j->out->layout.dtype;
    const int64_t stride = df_walk_inner_stride(&j->walk, 0);
    df_loop_fn *pack = j->kernels->pack[dtype];
    run_buffer rooms[MAX_INPUTS], result, spare;
    for (int i = 0; i < j->walk.count - 1; i++)
        in[i] = bring(j, i, in[i], n, &rooms[i], &spare);
    void *dense = stride == 1 ? to : &spare;
    j->loop(pack ? &result : dense, in, n);
    if (pack)
        pack(dense, (const void *[]){&result}, n);
    if (stride != 1)
        df_cpu_copy_strided(to, stride, dense, 1, n, df_dtype_size(dtype));
}

static void run_piece(const void *context, int64_t item, int thread)
{
    (void)thread;
    const job *j = context;
    const df_walk *walk = &j->walk;
    for (int64_t run = item * j->piece; run < df_min((item + 1) * j->piece, j->runs); run++) {
        const int64_t first = run % j->runs_per_row * RUN, n = df_min(RUN, j->length - first);
        int64_t offsets[1 + MAX_INPUTS];
        const void *in[MAX_INPUTS] = {0};
        df_walk_offsets(walk, walk->shape.rank - 1, run / j->runs_per_row, offsets);
        assert(walk->count > 1);
        for (int i = 1; i < walk->count; i++)
            in[i - 1] =
                df_tensor_at(&j->in[i - 1], offsets[i] + first * df_walk_inner_stride(walk, i));
        void *to = df_tensor_at(j->out, offsets[0] + first * df_walk_inner_stride(walk, 0));
        if (j->loop)
            compute(j, to, in, n);
        else
            df_cpu_copy_strided(to, df_walk_inner_stride(walk, 0), in[0],
                                df_walk_inner_stride(walk, 1), n,
                                df_dtype_size(j->out->layout.dtype));
    }
}

void df_cpu_interpret(const df_cpu *cpu, df_op op, const df_tensor *out, const df_tensor *in,
                      int input_count)
{
    const int64_t elements = df_shape_count(&out->layout.shape);
    if (elements == 0)
        return;
    job j = {.kernels = cpu->kernels, .out = out, .in = in};
    if (op == DF_OP_CAST)
        j.loop = df_cpu_cast_loop(in[0].layout.dtype, out->layout.dtype);
    else if (op != DF_OP_COPY)
        j.loop = df_cpu_op_loop(cpu->kernels, op, in[input_count - 1].layout.dtype);
    df_walk_start(&j.walk, &out->layout.shape);
    df_walk_add(&j.walk, &out->layout);
    for (int i = 0; i < input_count; i++)
        df_walk_add(&j.walk, &in[i].layout);
    df_walk_collapse(&j.walk, false);

    /* Strided runs along a longer axis beat dense runs of a few elements. */
    const int last = j.walk.shape.rank - 1;
    const int64_t *dims = j.walk.shape.dims;
    if (last > 0 && dims[last] < SHORT_AXIS && dims[last - 1] > 4 * dims[last])
        df_walk_swap_axes(&j.walk, last - 1, last);
    j.length = dims[last];
    j.runs_per_row = df_div_up(j.length, RUN);
    j.runs = elements / j.length * j.runs_per_row;
    j.piece = df_cpu_piece(&cpu->device, j.runs, df_min(j.length, RUN));
    df_pool_run(cpu->pool, df_div_up(j.runs, j.piece), run_piece, &j);
}
