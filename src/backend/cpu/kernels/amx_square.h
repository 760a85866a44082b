/* A square of 32 by 32 sums in AMX's registers, which every kernel of that table is made of.
 *
 * Tiles 0 to 3 hold the sums, 4 and 5 rows of the left operand, and 6 and 7 columns of the right
 * one. A step takes 16 words of depth: four products of 16 cycles each, and four loads. The
 * second-level cache can deliver about two tiles in that time, so one operand streams from there
 * and the other should be in the first level. */
#ifndef DF_BACKEND_CPU_KERNELS_AMX_SQUARE_H
#define DF_BACKEND_CPU_KERNELS_AMX_SQUARE_H

#include "backend/cpu/kernels/amx_instructions.h"
#include "backend/cpu/kernels/simd.h"

#define TILE_SIDE INT64_C(16) /* rows, and words of a row */
#define SQUARE (2 * TILE_SIDE)

typedef enum square_kind { SQUARE_BF16, SQUARE_INT8, SQUARE_SIGNED_BY_UNSIGNED } square_kind;
/* Operands that are read once, and should not stay in the first-level cache. */
enum { STREAM_LEFT = 1, STREAM_RIGHT = 2 };

/* A thread's tiles are set up for each work item and released after it, so another library in the
 * process may configure them differently, and a sleeping thread has no tiles to be saved. */
static void configure_tiles(void)
{
    static const df_tile_config config = {.palette = 1,
                                          .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                                          .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    TILE_CONFIGURE(&config);
}

static void release_tiles(void)
{
    TILE_RELEASE();
}

/* The stride of the sums counts words. */
DF_INLINE void start_square(const float *sums, int64_t stride, bool add)
{
    if (add) {
        TILE_LOAD(0, sums, 4 * stride);
        TILE_LOAD(1, sums + TILE_SIDE, 4 * stride);
        TILE_LOAD(2, sums + TILE_SIDE * stride, 4 * stride);
        TILE_LOAD(3, sums + TILE_SIDE * stride + TILE_SIDE, 4 * stride);
    } else {
        TILE_ZERO(0);
        TILE_ZERO(1);
        TILE_ZERO(2);
        TILE_ZERO(3);
    }
}

DF_INLINE void store_square(float *sums, int64_t stride)
{
    TILE_STORE(0, sums, 4 * stride);
    TILE_STORE(1, sums + TILE_SIDE, 4 * stride);
    TILE_STORE(2, sums + TILE_SIDE * stride, 4 * stride);
    TILE_STORE(3, sums + TILE_SIDE * stride + TILE_SIDE, 4 * stride);
}

#define SQUARE_LOAD(once, tile, from, stride)                                                      \
    do {                                                                                           \
        if (once)                                                                                  \
            TILE_LOAD_ONCE(tile, from, stride);                                                    \
        else                                                                                       \
            TILE_LOAD(tile, from, stride);                                                         \
    } while (0)

#define SQUARE_DOT(kind, sums, a, b)                                                               \
    do {                                                                                           \
        if ((kind) == SQUARE_BF16)                                                                 \
            TILE_DOT(tdpbf16ps, sums, a, b);                                                       \
        else if ((kind) == SQUARE_INT8)                                                            \
            TILE_DOT(tdpbssd, sums, a, b);                                                         \
        else                                                                                       \
            TILE_DOT(tdpbsud, sums, a, b);                                                         \
    } while (0)

/* Adds a [32, 16] times b [16, 32], whose strides count bytes. A load must wait for the products
 * that read its tile, so each comes just before the first product that needs it. */
DF_INLINE void square_step(square_kind kind, unsigned streams, const void *a, int64_t a_stride,
                           const float *b, int64_t b_stride)
{
    SQUARE_LOAD(streams & STREAM_LEFT, 4, a, a_stride);
    SQUARE_LOAD(streams & STREAM_RIGHT, 6, b, b_stride);
    SQUARE_DOT(kind, 0, 4, 6);
    SQUARE_LOAD(streams & STREAM_RIGHT, 7, b + TILE_SIDE, b_stride);
    SQUARE_DOT(kind, 1, 4, 7);
    SQUARE_LOAD(streams & STREAM_LEFT, 5, (const char *)a + TILE_SIDE * a_stride, a_stride);
    SQUARE_DOT(kind, 2, 5, 6);
    SQUARE_DOT(kind, 3, 5, 7);
}

/* Writes the left operand of the latest step; `stride` counts words. */
DF_INLINE void keep_left(float *to, int64_t stride)
{
    TILE_STORE(4, to, 4 * stride);
    TILE_STORE(5, to + TILE_SIDE * stride, 4 * stride);
}

#endif
