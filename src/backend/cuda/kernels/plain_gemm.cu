/* The GEMM for any shape, alignment and pair of formats, in F32. Variants: X_CODES, W_CODES, OUT,
 * the tile's ROWS, and SIDE, the type of any side term. A thread makes ROWS / 16 x 4 results, 16
 * apart. */
enum { DEPTH = 16, DOWN = ROWS / 16 };

typedef float slab[DEPTH][DF_PLAIN_TILE + 2]; /* the padding spreads its writes over the banks */

DF_FN long source_row(const int *sample, long row)
{
    return ROWS == DF_SAMPLED_TILE && sample ? sample[row] : row;
}

template <int CODES, int RUNS>
DF_FN void fill(slab &to, const df_matrix &m, const int *sample, long first_row, long rows,
                long first, long cols)
{
    const unsigned k = threadIdx.x % DEPTH;
    DF_UNROLL for (unsigned r = threadIdx.x / DEPTH, i = 0; i < RUNS; i++, r += 16)
    {
        const bool inside = first_row + r < rows && first + k < cols;
        to[k][r] = inside ? element<CODES>(m, source_row(sample, first_row + r), first + k) : 0;
    }
}

DF_KERNEL(256) df_plain_gemm(const df_gemm_arguments a)
{
    __shared__ slab x, w;
    const unsigned across = (a.n - 1) / DF_PLAIN_TILE + 1;
    const long first_row = (long)(blockIdx.x / across) * ROWS;
    const long first_col = (long)(blockIdx.x % across) * DF_PLAIN_TILE;
    const unsigned r = threadIdx.x / 16, c = threadIdx.x % 16;
    float sums[4 * DOWN] = {};
    for (long first = 0; first < a.k; first += DEPTH) {
        fill<X_CODES, DOWN>(x, a.x, a.sample, first_row, a.m, first, a.k);
        fill<W_CODES, 4>(w, a.w, nullptr, first_col, a.n, first, a.k);
        __syncthreads();
        if (first_row + (r & ~1u) < a.m) { /* with few rows, most warps have none */
            DF_UNROLL for (int k = 0; k < DEPTH; k++)
            {
                DF_UNROLL for (int i = 0; i < 4 * DOWN; i++)
                {
                    sums[i] = fmaf(x[k][r + i / 4 * 16], w[k][c + i % 4 * 16], sums[i]);
                }
            }
        }
        __syncthreads();
    }
    DF_UNROLL for (int i = 0; i < 4 * DOWN; i++)
    {
        const long row = first_row + r + i / 4 * 16, col = first_col + c + i % 4 * 16;
        if (row >= a.m || col >= a.n)
            continue;
        const long from = source_row(a.sample, row);
        float y =
            fmaf(sums[i], row_scale(a.x, from) * row_scale(a.w, col), a.bias ? a.bias[col] : 0);
#ifdef SIDE
        y += widen(row_of<SIDE>(a.side, from)[col]);
#endif
        put(row_of<OUT>(a.out, row) + col, y);
    }
}
