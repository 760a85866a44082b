#include "models/adapters/time_curve.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/pool.h"
#include "formats/weight_rows.h"
#include "models/dit/graphs.h"

#define GRID "silu_t_emb_grid"
#define BASIS "adaln_basis"
#define MEAN "adaln_mean"
#define TABLE "adaln_t_table"
#define BATCH 32 /* times that share a reading of the embedder's weights */
/* The published grid is BF16, and is reported to fit its own table to 0.0016. */
#define MOST_MISFIT 0.005
#define MOST_FITTED 64 /* columns of a table; a wider one fits any curve */

typedef struct reader {
    const df_checkpoint *file;
    int64_t rows, own, width; /* the table's rows and columns, and the embedding's columns */
    float *table;             /* [rows, own + width] */
    df_digest digest;
    df_arena scratch;
    df_error *err;
    df_weight embedder[2];
    float *room; /* each thread's */
} reader;

/* Under any prefix. */
static const df_stored *find(const df_checkpoint *file, const char *name)
{
    const df_text ending = df_format(".%s", name);
    for (const df_stored *t = file->tensors; t < file->tensors + file->count; t++)
        if (strcmp(t->name, name) == 0 || df_ends_with(t->name, ending.text))
            return t;
    return NULL;
}

static const df_stored *embedder_weight(const df_checkpoint *file, int which)
{
    const df_layer layer = df_outer_layer(&(df_dit_size){0}, which);
    const df_stored *native = find(file, df_format("%s.weight", layer.native).text);
    return native ? native : find(file, df_format("%s.weight", layer.diffusers).text);
}

df_curve_source df_time_curve_source(const df_checkpoint *file)
{
    if (embedder_weight(file, DF_DIT_TIME_IN) && embedder_weight(file, DF_DIT_TIME_OUT))
        return DF_CURVE_EMBEDDER;
    if (find(file, GRID))
        return DF_CURVE_GRID;
    return find(file, BASIS) && find(file, MEAN) ? DF_CURVE_AFFINE : DF_CURVE_NONE;
}

static float *row_of(const reader *r, int64_t row)
{
    return r->table + row * (r->own + r->width);
}

static void add_to_digest(void *user, df_bytes array)
{
    reader *r = user;
    r->digest = df_digest_add(r->digest, array.data, array.size);
}

static df_status bind(reader *r, const char *name, df_weight *out)
{
    DF_TRY(df_weight_bind_plain(find(r->file, name), out, r->err));
    df_weight_visit(out, add_to_digest, r);
    return DF_OK;
}

static df_status check_width(const reader *r, int64_t width)
{
    return width == r->width ? DF_OK
                             : df_bad_input(r->err,
                                            "its time embedding is %" PRId64
                                            " wide, but the adapter's is %" PRId64,
                                            width, r->width);
}

/* Reads an even grid of times at the time of one of the table's rows. `room` is for one row. */
static void interpolate(const reader *r, const df_weight *grid, int64_t row, float *room,
                        float *out)
{
    const double place = (double)(row * (grid->rows - 1)) / (double)(r->rows - 1);
    const int64_t low = (int64_t)place;
    df_weight_read_row(grid, low, out);
    df_weight_read_row(grid, df_min(low + 1, grid->rows - 1), room);
    for (int64_t k = 0; k < grid->cols; k++)
        out[k] += (float)(place - (double)low) * (room[k] - out[k]);
}

static df_status from_grid(reader *r)
{
    df_weight grid;
    DF_TRY(bind(r, GRID, &grid));
    DF_TRY(check_width(r, grid.cols));
    if (grid.rows < 2)
        return df_bad_input(r->err, GRID " needs at least two rows");
    float *room = df_arena_new(&r->scratch, float, r->width);
    if (!room)
        return df_out_of_memory(r->err);
    for (int64_t row = 0; row < r->rows; row++)
        interpolate(r, &grid, row, room, row_of(r, row) + r->own);
    return DF_OK;
}

/* mean + basisᵀ e, where e is from the file's own table if it has one. */
static df_status from_affine(reader *r, df_weight table)
{
    df_weight basis, mean;
    DF_TRY(bind(r, BASIS, &basis));
    DF_TRY(bind(r, MEAN, &mean));
    if (find(r->file, TABLE))
        DF_TRY(bind(r, TABLE, &table));
    DF_TRY(check_width(r, basis.cols));
    if (basis.rows != table.cols || mean.rows != 1 || mean.cols != r->width)
        return df_bad_input(
            r->err, BASIS " and " MEAN " must be [%" PRId64 ", %" PRId64 "] and [%" PRId64 "]",
            table.cols, r->width, r->width);
    float *e = df_arena_new(&r->scratch, float, table.cols);
    float *room = df_arena_new(&r->scratch, float, df_max(table.cols, r->width));
    if (!e || !room)
        return df_out_of_memory(r->err);
    for (int64_t row = 0; row < r->rows; row++) {
        float *out = row_of(r, row) + r->own;
        interpolate(r, &table, row, room, e);
        df_weight_read_row(&mean, 0, out);
        for (int64_t i = 0; i < basis.rows; i++) {
            df_weight_read_row(&basis, i, room);
            for (int64_t k = 0; k < r->width; k++)
                out[k] += e[i] * room[k];
        }
    }
    return DF_OK;
}

/* SiLU(x Wᵀ + bias) for `count` rows of x. `room` is for a row of W. */
static void apply(const df_weight *w, const float *x, int64_t count, float *room, float *out,
                  int64_t stride)
{
    for (int64_t n = 0; n < w->rows; n++) {
        const float bias = df_weight_row_bias(df_weight_locate(w, n));
        df_weight_read_row(w, n, room);
        for (int64_t i = 0; i < count; i++) {
            const double y = df_dot(room, x + i * w->cols, w->cols) + bias;
            out[i * stride + n] = (float)(y / (1 + exp(-y)));
        }
    }
}

static int64_t room_of_thread(const reader *r)
{
    return (BATCH + 1) * (DF_SINUSOID_VALUES + r->embedder[0].rows);
}

static void embed_batch(const void *context, int64_t batch, int thread)
{
    const reader *r = context;
    const int64_t first = batch * BATCH, count = df_min(BATCH, r->rows - first);
    const int64_t width = r->embedder[0].rows;
    float *features = r->room + thread * room_of_thread(r);
    float *hidden = features + (int64_t)BATCH * DF_SINUSOID_VALUES, *room = hidden + BATCH * width;
    for (int64_t i = 0; i < count; i++)
        df_dit_sinusoid((float)(first + i) / (float)(r->rows - 1),
                        features + i * DF_SINUSOID_VALUES);
    apply(&r->embedder[0], features, count, room, hidden, width);
    apply(&r->embedder[1], hidden, count, room, row_of(r, first) + r->own, r->own + r->width);
}

static df_status bind_embedder(reader *r, int which, int64_t cols, df_weight *out)
{
    const char *name = embedder_weight(r->file, which)->name;
    const df_text layer = df_format("%.*s", (int)(strlen(name) - strlen(".weight")), name);
    DF_TRY(df_weight_bind(r->file, layer.text, out, r->err));
    const df_array bias = out->parts[0].bias;
    if (!bias.data || !df_weight_fit(out, out->rows, cols))
        return df_bad_input(r->err, "%s must have %" PRId64 " columns and a bias", layer.text,
                            cols);
    df_weight_visit(out, add_to_digest, r);
    add_to_digest(r, (df_bytes){bias.data, bias.count * df_dtype_size(bias.dtype)});
    return DF_OK;
}

static df_status from_embedder(reader *r, int threads)
{
    const int64_t batches = df_div_up(r->rows, BATCH);
    df_pool *pool = NULL;
    DF_TRY(bind_embedder(r, DF_DIT_TIME_IN, DF_SINUSOID_VALUES, &r->embedder[0]));
    DF_TRY(bind_embedder(r, DF_DIT_TIME_OUT, r->embedder[0].rows, &r->embedder[1]));
    DF_TRY(check_width(r, r->embedder[1].rows));
    threads = (int)df_min(threads, batches);
    r->room = df_arena_new(&r->scratch, float, room_of_thread(r) * threads);
    if (!r->room)
        return df_out_of_memory(r->err);
    DF_TRY(df_pool_new(threads, &pool, r->err));
    df_pool_run(pool, batches, embed_batch, r);
    df_pool_free(pool);
    return DF_OK;
}

/* Takes from `v` its part along each of `count` orthonormal vectors; returns its squared length. */
static double orthogonalise(double *v, const double *others, int64_t count, int64_t rows)
{
    double square = 0;
    for (const double *u = others; u < others + count * rows; u += rows) {
        double along = 0;
        for (int64_t i = 0; i < rows; i++)
            along += u[i] * v[i];
        for (int64_t i = 0; i < rows; i++)
            v[i] -= along * u[i];
    }
    for (int64_t i = 0; i < rows; i++)
        square += v[i] * v[i];
    return square;
}

/* By least squares: what a constant and the table's columns leave of the embedding's. */
static df_status check_fit(reader *r)
{
    double *vectors = df_arena_new(&r->scratch, double, (r->own + 2) * r->rows);
    double left = 0, all = 0;
    int64_t count = 0;
    if (!vectors)
        return df_out_of_memory(r->err);
    for (int64_t k = -1; k < r->own + r->width; k++) {
        double *v = vectors + count * r->rows;
        for (int64_t i = 0; i < r->rows; i++)
            v[i] = k < 0 ? 1 : row_of(r, i)[k];
        const double before = orthogonalise(v, vectors, 0, r->rows);
        const double after = orthogonalise(v, vectors, count, r->rows);
        if (k >= r->own) {
            all += before;
            left += after;
        } else if (after > 1e-16 * before) {
            for (int64_t i = 0; i < r->rows; i++)
                v[i] /= sqrt(after);
            count++;
        }
    }
    const double misfit = sqrt(left / all);
    if (misfit <= MOST_MISFIT)
        return DF_OK;
    return df_bad_input(r->err,
                        "it is of other weights than this model: the model's " TABLE
                        " fits it only to %.2g%%, where its own would be within %g%%",
                        100 * misfit, 100 * MOST_MISFIT);
}

static df_status fill(reader *r, const df_weight *table, int threads)
{
    const df_curve_source source = df_time_curve_source(r->file);
    if (source == DF_CURVE_NONE)
        return df_bad_input(r->err, "it has no " GRID ", no " BASIS " and " MEAN
                                    ", and not the four tensors of time_embedder");
    r->table = df_arena_new(&r->scratch, float, (r->own + r->width) * r->rows);
    if (!r->table)
        return df_out_of_memory(r->err);
    for (int64_t row = 0; row < r->rows; row++)
        df_weight_read_row(table, row, row_of(r, row));
    if (source == DF_CURVE_EMBEDDER)
        DF_TRY(from_embedder(r, threads));
    else
        DF_TRY(source == DF_CURVE_GRID ? from_grid(r) : from_affine(r, *table));
    return r->own <= MOST_FITTED ? check_fit(r) : DF_OK;
}

df_status df_time_curve_read(const df_dit *dit, const df_checkpoint *file, int64_t width,
                             int threads, df_arena *arena, df_time_curve *out, df_error *err)
{
    const df_weight *table = &dit->layers[DF_DIT_TIME_TABLE];
    reader r = {file, table->rows, table->cols, width, .err = err};
    const int64_t count = r.rows * (r.own + width);
    df_status status = fill(&r, table, threads);
    float *kept = status == DF_OK ? df_arena_new(arena, float, count) : NULL;
    if (kept)
        *out =
            (df_time_curve){df_weight_of_floats(memcpy(kept, r.table, (size_t)count * sizeof *kept),
                                                r.rows, r.own + width),
                            r.digest};
    else if (status == DF_OK)
        status = df_out_of_memory(err);
    df_arena_free(&r.scratch);
    DF_TRY_IN(status, err, "%s", file->path);
    return DF_OK;
}
