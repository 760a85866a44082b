/* The few AMX instructions that the kernels use. A tile register is named by a literal number, and
 * a stride counts bytes. With DF_EMULATE_X86 they are calls to the tests' emulation.
 *
 * They are written out because GCC 12's intrinsics do not say that they read memory, which lets it
 * drop or move the stores that fill their operands. */
#ifndef DF_BACKEND_CPU_KERNELS_AMX_INSTRUCTIONS_H
#define DF_BACKEND_CPU_KERNELS_AMX_INSTRUCTIONS_H

#include <stdint.h>

/* What LDTILECFG reads. */
typedef struct df_tile_config {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} df_tile_config;

void emulated_tile_configure(const df_tile_config *config);
void emulated_tile_release(void);
void emulated_tile_zero(int number);
void emulated_tile_load(int number, const void *from, int64_t stride);
void emulated_tile_store(int number, void *to, int64_t stride);
void emulated_tdpbf16ps(int sums, int a, int b);
void emulated_tdpbssd(int sums, int a, int b);
void emulated_tdpbsud(int sums, int a, int b);

#ifdef DF_EMULATE_X86
#define TILE_CONFIGURE(config) emulated_tile_configure(config)
#define TILE_RELEASE() emulated_tile_release()
#define TILE_ZERO(tile) emulated_tile_zero(tile)
#define TILE_LOAD(tile, from, stride) emulated_tile_load(tile, from, stride)
#define TILE_LOAD_ONCE(tile, from, stride) emulated_tile_load(tile, from, stride)
#define TILE_STORE(tile, to, stride) emulated_tile_store(tile, to, stride)
#define TILE_DOT(instruction, sums, a, b) emulated_##instruction(sums, a, b)
#else
#define TILE_OPERANDS(at, stride) : : "r"(at), "r"((int64_t)(stride)) : "memory"
#define TILE_CONFIGURE(config) __asm__ volatile("ldtilecfg %0" : : "m"(*(config)))
#define TILE_RELEASE() __asm__ volatile("tilerelease" : :)
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define TILE_LOAD(tile, from, stride)                                                              \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile TILE_OPERANDS(from, stride))
/* The same, without pushing other lines out of the first-level cache. */
#define TILE_LOAD_ONCE(tile, from, stride)                                                         \
    __asm__ volatile("tileloaddt1 (%0,%1,1), %%tmm" #tile TILE_OPERANDS(from, stride))
#define TILE_STORE(tile, to, stride)                                                               \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" TILE_OPERANDS(to, stride))
/* sums[m, n] += the sum over k of the dot product of the words a[m, k] and b[k, n] */
#define TILE_DOT(instruction, sums, a, b)                                                          \
    __asm__ volatile(#instruction " %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)
#endif

#endif
