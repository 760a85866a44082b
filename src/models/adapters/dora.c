#include "models/adapters/dora.h"

#include <math.h>

#include "base/pool.h"
#include "formats/weight_rows.h"

#define ROWS_A_THREAD 256 /* at the least */

typedef struct job {
    const df_lora_module *module;
    double scale;
    int64_t rank;
    const float *a, *gram; /* A, and A Aᵀ */
    float *scratch;        /* for each thread, a row of W and one of B */
    float *out;
} job;

/* |w + s b A|² = w·w + 2 s b·(A w) + s² b A Aᵀ b */
static void find_gain(const void *context, int64_t row, int thread)
{
    const job *j = context;
    const df_lora_target *t = &j->module->target;
    const int64_t own = df_stored_row(t->order, t->rows, row);
    float *w = j->scratch + thread * (t->cols + j->rank), *b = w + t->cols;
    df_weight_read_row(t->weight, t->first_row + row, w);
    df_array_read(j->module->of[DF_LORA_B]->array, own * j->rank, j->rank, b);
    double square = df_dot(w, w, t->cols);
    for (int64_t r = 0; r < j->rank; r++)
        square += j->scale * b[r] *
                  (2 * df_dot(j->a + r * t->cols, w, t->cols) +
                   j->scale * df_dot(j->gram + r * j->rank, b, j->rank));
    const float magnitude = df_array_get(j->module->of[DF_LORA_MAGNITUDE]->array, own);
    j->out[row] = square <= 0 ? 0 : (float)(magnitude / sqrt(square));
}

df_status df_dora_gains(const df_lora_module *m, double scale, int threads, float *out,
                        df_error *err)
{
    const df_array stored = m->of[DF_LORA_A]->array;
    const int64_t cols = m->target.cols, rank = stored.count / cols;
    df_arena arena = {0};
    df_pool *pool = NULL;
    threads = (int)df_min(threads, df_div_up(m->target.rows, ROWS_A_THREAD));
    float *a = df_arena_new(&arena, float, stored.count);
    float *gram = df_arena_new(&arena, float, rank *rank);
    float *scratch = df_arena_new(&arena, float, (cols + rank) * threads);
    const df_status status =
        a && gram && scratch ? df_pool_new(threads, &pool, err) : df_out_of_memory(err);
    if (status == DF_OK) {
        df_array_read(stored, 0, stored.count, a);
        for (int64_t i = 0; i < rank * rank; i++)
            gram[i] = (float)df_dot(a + i / rank * cols, a + i % rank * cols, cols);
        df_pool_run(pool, m->target.rows, find_gain, &(job){m, scale, rank, a, gram, scratch, out});
    }
    df_pool_free(pool);
    df_arena_free(&arena);
    return status;
}
