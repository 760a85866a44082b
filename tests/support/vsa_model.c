/* VSA by its formulas, in doubles, with no use of graph/tiling.h. */
#include <math.h>

#include "support/vsa.h"

enum { C = DF_FAST_HEAD };

typedef struct tiles {
    int64_t count;
    int64_t *of_row, *rows; /* the latter by tile */
    int *region;            /* by tile: its part's number from 1, or 0 in the prefix */
} tiles;

/* Numbers the tiles of the prefix, or else those of the videos. */
static void number(const vsa_layout *layout, bool videos, tiles *t)
{
    const int64_t across = layout->wide ? 8 : 4;
    int64_t row = 0;
    for (int i = 0; i < VSA_MAX_PARTS; i++) {
        const int64_t frames = layout->parts[i][0], height = layout->parts[i][1],
                      width = layout->parts[i][2];
        const int64_t first = t->count, rows = frames ? frames * height * width : width;
        for (int64_t r = 0; r < rows && videos == (frames > 0); r++) {
            int64_t tile = first + r / (16 * across);
            if (videos)
                tile = first + r % width / across +
                       df_div_up(width, across) * (r / width % height / 4 +
                                                   df_div_up(height, 4) * (r / width / height / 4));
            t->of_row[row + r] = tile;
            t->rows[tile]++;
            t->region[tile] = videos ? 1 + i : 0;
            t->count = df_max(t->count, tile + 1);
        }
        row += rows;
    }
}

static double *means_of(const vsa_problem *p, const tiles *t, const float *x, int64_t head)
{
    double *means = scratch_new(double, t->count *C);
    for (int64_t i = 0; i < p->rows * C; i++) {
        const int64_t row = i / C, tile = t->of_row[row];
        means[tile * C + i % C] += x[(row * p->heads + head) * C + i % C] / (double)t->rows[tile];
    }
    return means;
}

static bool keeps(const tiles *t, double sparsity, const double *scores, int64_t own, int64_t tile)
{
    double rivals = 0, better = 0;
    for (int64_t other = 0; other < t->count; other++)
        if (t->region[other] == t->region[tile]) {
            rivals++;
            better +=
                scores[other] > scores[tile] || (scores[other] == scores[tile] && other < tile);
        }
    return !t->region[own] || !t->region[tile] || better < fmax(ceil((1 - sparsity) * rivals), 1);
}

/* Turns logits into weights that sum to 1. */
static void softmax(double *x, int64_t count)
{
    double peak = -INFINITY, total = 0;
    for (int64_t i = 0; i < count; i++)
        peak = fmax(peak, x[i]);
    for (int64_t i = 0; i < count; i++)
        total += x[i] = exp(x[i] - peak);
    for (int64_t i = 0; i < count; i++)
        x[i] /= total;
}

/* Adds to `sums` the attention of a row to the rows of the tiles that it keeps. */
static void add_fine(const vsa_problem *p, const tiles *t, const uint8_t *keep, int64_t row,
                     int64_t head, double *weights, double sums[C])
{
    const float *q = p->q + (row * p->heads + head) * C;
    for (int64_t key = 0; key < p->rows; key++) {
        const float *k = p->k + (key * p->heads + head) * C;
        double logit = keep[t->of_row[key]] ? 0 : -INFINITY;
        for (int c = 0; c < C && keep[t->of_row[key]]; c++)
            logit += (double)q[c] * k[c];
        weights[key] = logit / sqrt(C);
    }
    softmax(weights, p->rows);
    for (int64_t key = 0; key < p->rows; key++)
        for (int c = 0; c < C && weights[key] > 0; c++)
            sums[c] += weights[key] * p->v[(key * p->heads + head) * C + c];
}

static void model_head(const vsa_problem *p, const tiles *t, int64_t head, const vsa_result *r)
{
    const double *q = means_of(p, t, p->q, head), *k = means_of(p, t, p->k, head);
    const double *v = means_of(p, t, p->v, head);
    const int64_t n = t->count;
    double *coarse = scratch_new(double, n *C), *weights = scratch_new(double, p->rows);
    for (int64_t own = 0; own < n; own++) {
        double *scores = scratch_new(double, n);
        for (int64_t i = 0; i < n * C; i++)
            scores[i / C] += q[own * C + i % C] * k[i] / sqrt(C);
        for (int64_t tile = 0; tile < n; tile++)
            r->keep[(head * n + own) * n + tile] = keeps(t, p->layout.sparsity, scores, own, tile);
        softmax(scores, n);
        for (int64_t i = 0; i < n * C; i++)
            coarse[own * C + i % C] += scores[i / C] * v[i];
    }
    for (int64_t row = 0; row < p->rows; row++) {
        const int64_t own = t->of_row[row], at = (row * p->heads + head) * C;
        double sums[C] = {0};
        add_fine(p, t, (p->keep ? p->keep : r->keep) + (head * n + own) * n, row, head, weights,
                 sums);
        for (int c = 0; c < C; c++)
            r->out[at + c] =
                (float)(sums[c] + (p->gate ? p->gate[at + c] * coarse[own * C + c] : 0));
    }
}

vsa_result vsa_model(const vsa_problem *p)
{
    tiles t = {0, scratch_new(int64_t, p->rows), scratch_new(int64_t, p->rows),
               scratch_new(int, p->rows)};
    number(&p->layout, false, &t);
    number(&p->layout, true, &t);
    const vsa_result r = {scratch_new(float, vsa_count(p)),
                          scratch_new(uint8_t, p->heads * t.count * t.count), t.count};
    for (int64_t head = 0; head < p->heads; head++)
        model_head(p, &t, head, &r);
    return r;
}
