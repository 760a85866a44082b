/* AMX's registers and the few instructions that the kernels use, as Intel's manual defines them.
 * What would be an invalid opcode there, such as a tile that is not configured, stops the test. */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/kernels/amx_instructions.h"
#include "base/floats.h"

enum { TILES = 8, SIDE = 16, ROW_BYTES = 64 };

typedef union tile {
    float floats[SIDE][SIDE];
    uint32_t words[SIDE][SIDE];
    uint16_t halves[SIDE][2 * SIDE];
    uint8_t bytes[SIDE][ROW_BYTES];
} tile;

static _Thread_local struct {
    bool configured;
    tile of[TILES];
} tiles;

static void demand(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "AMX: %s\n", what);
        abort();
    }
}

static tile *numbered(int number)
{
    demand(tiles.configured, "the tiles are not configured");
    demand(number >= 0 && number < TILES, "no such tile");
    return &tiles.of[number];
}

void emulated_tile_configure(const df_tile_config *config)
{
    df_tile_config whole = {.palette = 1};
    for (int i = 0; i < TILES; i++) {
        whole.row_bytes[i] = ROW_BYTES;
        whole.rows[i] = SIDE;
    }
    _Static_assert(sizeof whole == 64, "LDTILECFG reads 64 bytes");
    demand(memcmp(config, &whole, sizeof whole) == 0, "only eight whole tiles are emulated");
    demand(!tiles.configured, "the tiles were never released");
    memset(&tiles, 0, sizeof tiles);
    tiles.configured = true;
}

void emulated_tile_release(void)
{
    tiles.configured = false;
}

void emulated_tile_zero(int number)
{
    *numbered(number) = (tile){0};
}

void emulated_tile_load(int number, const void *from, int64_t stride)
{
    tile *t = numbered(number);
    for (int row = 0; row < SIDE; row++)
        memcpy(t->bytes[row], (const char *)from + row * stride, ROW_BYTES);
}

void emulated_tile_store(int number, void *to, int64_t stride)
{
    const tile *t = numbered(number);
    for (int row = 0; row < SIDE; row++)
        memcpy((char *)to + row * stride, t->bytes[row], ROW_BYTES);
}

static tile *sums_of(int sums, int a, int b)
{
    demand(sums != a && sums != b && a != b, "a product needs three different tiles");
    return numbered(sums);
}

static float flushed(float x)
{
    return fabsf(x) < 0x1p-126f ? 0 * x : x;
}

/* Even and odd elements have sums of their own, which meet at the end. A product is exact, so it
 * needs no fused instruction. Subnormal inputs and results are zeros. */
void emulated_tdpbf16ps(int sums, int a, int b)
{
    tile *out = sums_of(sums, a, b);
    const tile *left = numbered(a), *right = numbered(b);
    float columns[SIDE][2 * SIDE];
    for (int k = 0; k < SIDE; k++)
        for (int i = 0; i < 2 * SIDE; i++)
            columns[k][i] = flushed(df_bf16_to_f32(right->halves[k][i]));
    for (int m = 0; m < SIDE; m++) {
        float partial[2 * SIDE] = {0};
        for (int k = 0; k < 2 * SIDE; k += 2) {
            const float even = flushed(df_bf16_to_f32(left->halves[m][k]));
            const float odd = flushed(df_bf16_to_f32(left->halves[m][k + 1]));
            for (int i = 0; i < 2 * SIDE; i += 2) {
                partial[i] += even * columns[k / 2][i];
                partial[i + 1] += odd * columns[k / 2][i + 1];
            }
        }
        for (int i = 0; i < 2 * SIDE; i += 2)
            out->floats[m][i / 2] = flushed(out->floats[m][i / 2] + (partial[i] + partial[i + 1]));
    }
}

static void dot_bytes(int sums, int a, int b, bool b_is_signed)
{
    tile *out = sums_of(sums, a, b);
    const tile *left = numbered(a), *right = numbered(b);
    int16_t columns[SIDE][ROW_BYTES];
    for (int n = 0; n < SIDE; n++)
        for (int k = 0; k < ROW_BYTES; k++) {
            const int byte = right->bytes[k / 4][4 * n + k % 4];
            columns[n][k] = (int16_t)(b_is_signed ? (byte ^ 128) - 128 : byte);
        }
    for (int m = 0; m < SIDE; m++)
        for (int n = 0; n < SIDE; n++) {
            int32_t sum = 0;
            for (int k = 0; k < ROW_BYTES; k++)
                sum += (int16_t)((left->bytes[m][k] ^ 128) - 128) * columns[n][k];
            out->words[m][n] += (uint32_t)sum;
        }
}

void emulated_tdpbssd(int sums, int a, int b)
{
    dot_bytes(sums, a, b, true);
}

void emulated_tdpbsud(int sums, int a, int b)
{
    dot_bytes(sums, a, b, false);
}
