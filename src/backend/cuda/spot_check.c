/* Judging what the plain kernels of a spot check have computed. */
#include "backend/cuda/spot_check.h"

#include <inttypes.h>
#include <math.h>

#include "base/host.h"

/* Errors are relative L2, over a run of this many values: a head, or part of a GEMM's tile. Over a
 * whole row, one loud channel would hide a fault in all the others. */
#define RUN 128
/* A run that is nearly zero counts as if it had this share of its row's mean square. */
#define LEAST_SHARE 1e-4

bool df_spot_begin(df_cuda *cuda, const df_row_sample *rows, int64_t width, int64_t spare_bytes,
                   df_spot_check *out)
{
    const int64_t row_bytes = width * (int64_t)sizeof(df_spot_value);
    if (!rows || row_bytes > cuda->transfers.piece_bytes)
        return false;
    char *room = cuda->library_workspace, *values = room + DF_BUFFER_ALIGNMENT;
    const int64_t most = (DF_LIBRARY_WORKSPACE - DF_BUFFER_ALIGNMENT) / (row_bytes + spare_bytes);
    *out = (df_spot_check){*rows, width, (const int *)room, (df_spot_value *)values};
    out->rows.count = (int)df_min(rows->count, most);
    out->spare = values + out->rows.count * row_bytes;
    /* The check's time begins when the work before it has ended. */
    if (!cuda->rehearsing)
        (void)DF_CU(cuda, StreamSynchronize, cuda->stream);
    out->start = df_host_seconds();
    df_cuda_write(cuda, room, rows->rows, out->rows.count * (int64_t)sizeof *rows->rows);
    return out->rows.count > 0;
}

/* Row `index`, given the row before it. Rows come down as many at once as a piece of the ring
 * holds. NULL in a rehearsal, and after a failure. */
static const df_spot_value *download_row(df_cuda *cuda, const df_spot_check *check, int index,
                                         const df_spot_value *before)
{
    const int64_t row_bytes = check->width * (int64_t)sizeof(df_spot_value);
    const int64_t at_once = cuda->transfers.piece_bytes / row_bytes;
    if (index % at_once != 0)
        return before + check->width;
    const int64_t bytes = df_min(at_once, check->rows.count - index) * row_bytes;
    void *row = cuda->rehearsing ? NULL : df_ring_take(cuda, &cuda->transfers, bytes);
    const bool there = row &&
                       DF_CU(cuda, MemcpyDtoHAsync, row, check->values + index * check->width,
                             (size_t)bytes, cuda->stream) &&
                       DF_CU(cuda, StreamSynchronize, cuda->stream);
    return there ? row : NULL;
}

/* NaN if only one side is finite. If neither is, the operands were not, and the check of the
 * stage's results will say so without blaming a kernel. */
static double run_error(const df_spot_value *v, int64_t count, double least_size)
{
    double off = 0, size = 0, got_size = 0;
    for (int64_t i = 0; i < count; i++) {
        const double beyond = fabs((double)v[i].got - v[i].want) - v[i].slack;
        off += beyond <= 0 ? 0 : beyond * beyond;
        size += (double)v[i].want * v[i].want;
        got_size += (double)v[i].got * v[i].got;
    }
    if (!isfinite(size) || !isfinite(got_size))
        return isfinite(size) || isfinite(got_size) ? NAN : 0;
    return off == 0 ? 0 : sqrt(off / fmax(size, least_size));
}

static double row_error(const df_spot_value *row, int64_t width)
{
    double squares = 0, worst = 0;
    for (int64_t i = 0; i < width; i++)
        squares += isfinite(row[i].want) ? (double)row[i].want * row[i].want : 0;
    for (int64_t first = 0; first < width && !isnan(worst); first += RUN) {
        const int64_t count = df_min(RUN, width - first);
        const double error =
            run_error(row + first, count, LEAST_SHARE * squares * (double)count / (double)width);
        worst = error <= worst ? worst : error;
    }
    return worst;
}

/* The kernel that is being checked. */
typedef struct suspect {
    const char *name;
    double limit;
    df_text cure;
} suspect;

static void refuse(df_cuda *cuda, const suspect *s, int64_t row, double error)
{
    const df_text found =
        isnan(error) ? df_format("is finite in only one of it and the plain kernel")
                     : df_format("differs from the plain kernel's by %.2g, where the limit is %.2g",
                                 error, s->limit);
    df_cuda_fail(cuda,
                 "the kernel %s gives wrong results on %s (%s): row %" PRId64 " %s. %s avoids it",
                 s->name, cuda->device.name.text, cuda->device.instruction_set, row, found.text,
                 s->cure.text);
}

static void count_time(df_cuda *cuda, const df_spot_check *check)
{
    if (!cuda->rehearsing)
        cuda->device.spot_checks.seconds += df_host_seconds() - check->start;
}

/* Rows are named counting from `first_row`. */
static void judge(df_cuda *cuda, const df_spot_check *check, const suspect *s, int64_t first_row)
{
    df_spot_counts *counts = &cuda->device.spot_checks;
    const df_spot_value *row = NULL;
    for (int i = 0; i < check->rows.count && (row = download_row(cuda, check, i, row)); i++) {
        const double error = row_error(row, check->width);
        if (error <= s->limit)
            counts->worst_share = fmax(counts->worst_share, error / s->limit);
        else
            refuse(cuda, s, first_row + check->rows.rows[i], error);
        counts->launches += i == 0;
    }
    count_time(cuda, check);
}

/* A model that is trained with VSA takes no other attention. */
static const char *in_place_of_mode(df_cuda_path path)
{
    return path == df_cuda_attention_path(DF_ATTENTION_VSA)        ? "--device cpu"
           : path == df_cuda_attention_path(DF_ATTENTION_VSA_INT8) ? "--attention vsa"
                                                                   : "--attention exact";
}

void df_spot_judge(df_cuda *cuda, const df_spot_check *check, df_cuda_path path)
{
    const df_text cure =
        path >= DF_PATH_FIRST_MODE
            ? df_format("No --cuda-paths value has another kernel for this mode; %s",
                        in_place_of_mode(path))
            : df_format("--cuda-paths %.400s", df_cuda_paths_without(cuda, path).text);
    judge(cuda, check, &(suspect){df_cuda_path_name(path), df_cuda_spot_limit(path), cure},
          cuda->first_row);
}

void df_spot_judge_only_kernel(df_cuda *cuda, const df_spot_check *check, const char *name,
                               int64_t first_row)
{
    const suspect s = {name,
                       df_cuda_spot_limit(DF_PATH_GEMM_BF16),
                       {"No --cuda-paths value has another kernel for this; --device cpu"}};
    judge(cuda, check, &s, first_row);
}

void df_spot_fetch(df_cuda *cuda, const df_spot_check *check, float *out)
{
    const df_spot_value *row = NULL;
    for (int i = 0; i < check->rows.count && (row = download_row(cuda, check, i, row)); i++)
        for (int64_t c = 0; c < check->width; c++)
            out[i * check->width + c] = row[c].want;
    count_time(cuda, check);
}
