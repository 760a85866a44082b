/* The main loop of all-INT8 attention on Hopper's wgmma; graph/attention.h defines it. Variants:
 * SPARSE, what it takes, and BOUNDED.
 *
 * A thread block is one warpgroup with 64 queries. Three share a multiprocessor, so that one's
 * softmax hides behind the others' products. A step takes any two tiles, which share each row's
 * maximum: first the routed blocks of keys, two by two, and then the tiles of centroids. Where
 * either list is odd, its last tile is copied twice and masked once. VSA's blocks come with
 * their entries in the tile table, which say how many keys they have. */
#include "backend/cuda/kernels/attention_codes.cuh"
#include "backend/cuda/kernels/attention_loop.cuh"
#include "backend/cuda/kernels/hopper.cuh"

enum {
    TILE = 8192,
    K_AT = 0, /* two stages of two tiles each, as of V */
    V_AT = K_AT + 4 * TILE,
    Q_AT = V_AT + 4 * TILE,
    SCALES_AT = Q_AT + TILE,
    K_FULL = SCALES_AT + 4 * DF_SCALE_BYTES, /* a barrier for each stage */
    V_FULL = K_FULL + 16,
    Q_FULL = V_FULL + 16,
    COPIERS_AT = Q_FULL + 16,
    ENTRIES_AT = COPIERS_AT + 32,
    ENTRY = sizeof(df_block_entry)
};
static_assert(ENTRIES_AT <= DF_HOPPER_ATTENTION_SHARED && 4 * ENTRY == DF_HOPPER_ENTRIES_SHARED,
              "the host asks for this much");

/* sums [64, 128] = a b^T over 32 bytes, plus what they were if operand 64 is true. */
#define PRODUCT(types, a_and_b, ...)                                                               \
    asm volatile("{ .reg .pred adds; setp.ne.u32 adds, %64, 0;"                                    \
                 " wgmma.mma_async.sync.aligned.m64n128k32.s32." types " {" NUMBERS_TO_59          \
                 ",%60,%61,%62,%63}, " a_and_b ", adds; }"                                         \
                 : SUMS_32("+r", 0), SUMS_32("+r", 32)                                             \
                 : __VA_ARGS__                                                                     \
                 : "memory")

DF_FN void start_scores(int (&sums)[64], unsigned queries, unsigned keys)
{
    const unsigned long q = descriptor_of<128>(queries), k = descriptor_of<128>(keys);
    begin_products();
    DF_UNROLL for (int depth = 0; depth < 4; depth++)
    {
        PRODUCT("s8.s8", "%65, %66", "r"(depth), "l"(advanced(q, 2 * depth)),
                "l"(advanced(k, 2 * depth)));
    }
    commit_products();
}

DF_FN void start_values(int (&sums)[64], unsigned (&weights)[2][2][4], unsigned values)
{
    const unsigned long v = descriptor_of<64>(values);
    DF_UNROLL for (int depth = 0; depth < 4; depth++)
    {
        pin(weights[depth / 2][depth % 2]);
    }
    begin_products();
    DF_UNROLL for (int depth = 0; depth < 4; depth++)
    {
        const unsigned(&p)[4] = weights[depth / 2][depth % 2];
        PRODUCT("u8.u8", "{%65, %66, %67, %68}, %69", "r"(depth), "r"(p[0]), "r"(p[1]), "r"(p[2]),
                "r"(p[3]), "l"(advanced(v, depth / 2 * TILE / 16 + depth % 2 * 2)));
    }
    commit_products();
}

/* One thread walks the route to copy K, and one of another warp to copy V. Their places are kept
 * in shared memory, as the registers are full. */
struct __align__(16) copier
{
    walk route;
    int tile; /* the next */
};

template <bool KEYS>
DF_FN void start_step(const df_fast_arguments &a, copier &kept, unsigned base, unsigned stage)
{
    copier c = kept;
    if (c.tile >= a.tiles)
        return;
    const bool centroids = CENTROIDS && c.tile >= a.blocks;
    const int second = after(a, c.route, c.tile);
    const bool paired = second < (centroids ? a.tiles : a.blocks);
    const int tiles[2] = {c.tile, paired ? second : c.tile};
    c.tile = paired ? after(a, c.route, second) : second;
    kept = c;

    const unsigned barrier = base + (KEYS ? K_FULL : V_FULL) + 8 * stage;
    arrive_expecting(barrier, 2 * (TILE + (KEYS ? DF_SCALE_BYTES + TILED * ENTRY : 0)));
    DF_UNROLL for (unsigned i = 0; i < 2; i++)
    {
        const char *from = coded_tile<KEYS>(a, tiles[i], centroids, KEYS ? DF_PACKED_BYTES : TILE);
        copy_bulk(base + (KEYS ? K_AT : V_AT) + (2 * stage + i) * TILE,
                  from + (KEYS ? DF_PACKED_CODES : 0), TILE, barrier);
        if (KEYS)
            copy_bulk(base + SCALES_AT + (2 * stage + i) * DF_SCALE_BYTES, from + DF_PACKED_SCALES,
                      DF_SCALE_BYTES, barrier);
        if (KEYS && TILED)
            copy_bulk(base + ENTRIES_AT + (2 * stage + i) * ENTRY,
                      (const char *)&a.table.blocks[tiles[i]], ENTRY, barrier);
    }
}

/* A tile that `mask` treats as it must the one at `place` in the steps' list, or -1 if that is
 * whole. `routed` blocks come first. Any tile past the last has no key. */
DF_FN int tile_to_mask(const df_fast_arguments &a, int routed, int place)
{
    const int last = a.blocks - 1, centroids = place - (routed + 1) / 2 * 2;
    if (place >= routed)
        return a.blocks + (centroids < 0 ? a.blocks / 64 + 1 : centroids);
    const bool ends = !SPARSE || routes_of(a)[1 + last / 32] >> last % 32 & 1;
    return place == routed - 1 && ends ? last : -1;
}

extern "C" __global__ void __launch_bounds__(DF_BLOCK_THREADS, 3)
    df_hopper_attention(const df_fast_arguments a)
{
    extern __shared__ __align__(1024) char shared[];
    const unsigned base = shared_address(shared);
    const int block = a.first_row / 64 + blockIdx.x;
    const char *queries = head_of<char>(a.q, block, blockIdx.y);
    const bool copies_keys = threadIdx.x == 0, copies_values = threadIdx.x == 32;
    if (copies_keys) {
        for (unsigned barrier = K_FULL; barrier <= Q_FULL; barrier += 8)
            init_barrier(base + barrier, 1);
        fence_for_async();
    }
    copier *copiers = (copier *)(shared + COPIERS_AT);
    if (copies_keys || copies_values) {
        copier first = {{0, -1}};
        first.tile = after(a, first.route, -1);
        copiers[copies_values] = first;
    }
    __syncthreads();
    if (copies_keys) {
        arrive_expecting(base + Q_FULL, TILE);
        copy_bulk(base + Q_AT, queries + DF_PACKED_CODES, TILE, base + Q_FULL);
        _Pragma("unroll 1") for (unsigned stage = 0; stage < 2; stage++)
        {
            start_step<true>(a, copiers[0], base, stage);
        }
    } else if (copies_values) {
        start_step<false>(a, copiers[1], base, 0);
    }

    /* The shuffle tells the compiler that all lanes agree, which frees their registers. */
    const int routed = SPARSE ? __shfl_sync(ALL_LANES, routes_of(a)[0], 0) : a.blocks;
    const int steps = (routed + 1) / 2 + (CENTROIDS ? (a.tiles - a.blocks + 1) / 2 : 0);
    const float *row_scales = (const float *)(queries + DF_PACKED_SCALES) + threadIdx.x / 32 * 16;
    const float scale[2] = {TO_BASE_2 * row_scales[threadIdx.x % 32 / 4],
                            TO_BASE_2 * row_scales[threadIdx.x % 32 / 4 + 8]};
    results bands[1] = {{{LOWEST, LOWEST}}};
    results &own = bands[0];
    await_phase(base + Q_FULL, 0);
    _Pragma("unroll 1") for (int step = 0; step < steps; step++)
    {
        const unsigned stage = step & 1, parity = step >> 1 & 1;
        int sums[64];
        await_phase(base + K_FULL + 8 * stage, parity);
        start_scores(sums, base + Q_AT, base + K_AT + stage * 2 * TILE);
        float factor[2][2];
        DF_UNROLL for (int half = 0; half < 2; half++)
        {
            /* A lane's scores are all of keys in one group. */
            const char *scales = shared + SCALES_AT + (2 * stage + half) * DF_SCALE_BYTES;
            const float of_keys = ((const float *)scales)[threadIdx.x % 4 * 2];
            factor[half][0] = scale[0] * of_keys;
            factor[half][1] = scale[1] * of_keys;
        }
        /* A byte for each of the two. */
        const df_block_entry *entries = (const df_block_entry *)(shared + ENTRIES_AT) + 2 * stage;
        const int counts =
            !TILED ? 0 : entries[0].rows | (2 * step + 1 < routed ? entries[1].rows << 8 : 0);
        await_products<0>();
        pin(sums);
        /* Every warp is now done with this step's K, and with the last step's V. */
        __syncthreads();
        if (copies_keys)
            start_step<true>(a, copiers[0], base, stage);
        else if (copies_values)
            start_step<false>(a, copiers[1], base, stage ^ 1);

        float scores[2][8][4], own_tops[2][2], gain[2];
        if (TILED ? counts == (64 | 64 << 8) : 2 * step + 2 < routed) {
            DF_UNROLL for (int i = 0; i < 4; i++)
            {
                const int half = i / 2, r = i % 2, *row = sums + 32 * half + 2 * r;
                int top = max(row[0], row[1]);
                DF_UNROLL for (int j = 4; j < 32; j += 4)
                {
                    top = __vimax3_s32(top, row[j], row[j + 1]);
                }
                own_tops[half][r] = __fmul_ru((float)top, factor[half][r]);
            }
            DF_UNROLL for (int i = 0; i < 64; i++)
            {
                scores[i / 32][i / 4 % 8][i % 4] = (float)sums[i];
            }
        } else {
            DF_UNROLL for (int half = 0; half < 2; half++)
            {
                DF_UNROLL for (int i = 0; i < 32; i++)
                {
                    scores[half][i / 4][i % 4] = (float)sums[32 * half + i];
                }
                if (TILED)
                    shorten(scores[half], counts >> 8 * half & 255);
                const int tile = TILED ? -1 : tile_to_mask(a, routed, 2 * step + half);
                if (tile >= 0)
                    mask(scores[half], factor[half], a, tile);
                own_tops[half][0] = own_top(scores[half], factor[half][0], 0);
                own_tops[half][1] = own_top(scores[half], factor[half][1], 1);
            }
        }
        const float level[2] = {integer_level(top_of_row(higher(own_tops[0][0], own_tops[1][0]))),
                                integer_level(top_of_row(higher(own_tops[0][1], own_tops[1][1])))};
        find_gains(own, level, gain);

        unsigned weights[2][2][4], totals[2] = {};
        DF_UNROLL for (int i = 0; i < 4; i++)
        {
            const int half = i / 2, r = i % 2;
            weigh_integers(weights[half], totals[r], scores[half], factor[half][r], level[r], r);
        }
        await_phase(base + V_FULL + 8 * stage, parity);
        int products[64];
        start_values(products, weights, base + V_AT + stage * 2 * TILE);
        add_sum(own.total[0], totals[0], gain[0]);
        add_sum(own.total[1], totals[1], gain[1]);
        await_products<0>();
        pin(products);
        DF_UNROLL for (int i = 0; i < 64; i++)
        {
            add_sum(own.out[i / 4][i % 4], products[i], gain[i / 2 % 2]);
        }
    }
    /* No copy is in flight, and no warp has read K since the last barrier. */
    finish<DF_CODES_INT8>(bands, a, shared + K_AT, 64 * block);
}
