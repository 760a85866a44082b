/* Which weights an engine reads ahead, seen through the page cache. No block is run, so none comes
 * in any other way. */
#include <string.h>

#include "graph/build.h"
#include "runtime/stage.h"
#include "support/eviction.h"

enum { BLOCKS = 8, SIDE = 512 };
#define BLOCK_BYTES (INT64_C(4) * SIDE * SIDE)
#define LARGE_CACHE (12 * BLOCK_BYTES) /* its window is three blocks */
#define SMALL_CACHE (6 * BLOCK_BYTES)  /* one and a half */

/* Blocks 0 to 5 are the stage's. Block 6 is the next stage's, and no program reads block 7. */
static struct {
    df_mapping file;
    df_weight weights[BLOCKS][2];
    df_ranges following;
    df_stage stage;
    df_stack stack;
    const df_program *program;
} rig;

static df_bytes block(int index)
{
    return (df_bytes){rig.file.data + index * BLOCK_BYTES, BLOCK_BYTES};
}

static void build(df_graph *g, void *user, int index)
{
    (void)user;
    (void)index;
    df_graph_output(g, df_linear(g, df_input(g, DF_F32, DF_SHAPE(1, SIDE)), 0));
}

static void open_stage(int64_t runs, int64_t cache_bytes)
{
    memset(&rig, 0, sizeof rig);
    rig.file = map_evicted("weights", BLOCKS * BLOCK_BYTES);
    for (int b = 0; b < BLOCKS; b++)
        for (int slot = 0; slot < 2; slot++) {
            const df_array values = {block(slot ? 7 : b).data, DF_F32, BLOCK_BYTES / 4};
            assert_ok(df_weight_bind_plain(&(df_stored){"", DF_SHAPE(SIDE, SIDE), values},
                                           &rig.weights[b][slot], &test_error));
        }
    df_stage_context context = {
        .engine.reader = df_read_ahead_new(), .err = &test_error, .following = &rig.following};
    assert_ok(df_device_open("cpu", 0, &context.device, &test_error));
    df_ranges_add(&rig.following, block(6));
    df_stage_open(&context, "testing", &rig.stage);
    assert_ok(df_stage_add(
        &rig.stage, (df_stack_spec){rig.weights[0], 2, 6, sizeof rig.weights[0], runs, build},
        &rig.stack));
    rig.program = rig.stack.programs[0];
    df_engine *engine = &rig.stage.engine;
    if (cache_bytes)
        df_read_order_limit(&engine->reads, &engine->residency, cache_bytes);
}

static void close_stage(void)
{
    const df_stage_context context = rig.stage.context;
    df_stage_close(&rig.stage);
    df_read_ahead_free(context.engine.reader);
    df_device_close(context.device);
    df_mapping_close(&rig.file);
}

/* Starts a block on an empty cache. `wanted` has for each block '#', if it must then be read, '<'
 * or '>' for one half, or '.'. */
static bool block_reads(int index, const char *wanted)
{
    evict("weights");
    df_engine_prefetch(&rig.stage.engine, rig.program, rig.weights[index]);
    df_read_ahead_flush(rig.stage.engine.options.reader);
    int64_t total = 0;
    for (int b = 0; b < BLOCKS; b++) {
        const int64_t bytes = wanted[b] == '#'   ? BLOCK_BYTES
                              : wanted[b] == '.' ? 0
                                                 : BLOCK_BYTES / 2;
        const char *start = block(b).data;
        if (!becomes_cached((df_bytes){wanted[b] == '>' ? start + bytes : start, bytes}))
            return false;
        total += bytes;
    }
    assert_in_range(cached_bytes((df_bytes){rig.file.data, rig.file.size}), 0, total);
    return true;
}

static bool stage_reads(int64_t runs, int64_t cache_bytes, const char *const *reads, int count)
{
    bool came = true;
    open_stage(runs, cache_bytes);
    for (int i = 0; i < count && came; i++)
        came = block_reads(i % 6, reads[i]);
    close_stage();
    return came;
}

static void weights_that_fit_are_requested_once(void **state)
{
    (void)state;
    static const char *const reads[] = {"###.....", "...#....", "....#...", ".....#..",
                                        "........", "........", "........", "........",
                                        "........", "........", "......#.", "........"};
    require_in_some_attempt(stage_reads(2, LARGE_CACHE, reads, (int)DF_COUNT(reads)));
}

static void weights_that_do_not_fit_are_requested_in_every_round(void **state)
{
    (void)state;
    static const char *const reads[] = {"#<......", ".><.....", "..><....", "...><...",
                                        "....><..", "<....>..", "><......", ".><.....",
                                        "..><....", "...><...", "....><..", ".....><."};
    require_in_some_attempt(stage_reads(2, SMALL_CACHE, reads, (int)DF_COUNT(reads)));
}

static bool reads_around_a_resident_block(void)
{
    open_stage(2, LARGE_CACHE);
    df_weight_set held = {NULL, rig.program, rig.weights[1], .resident = true, .stored = true};
    rig.stage.engine.residency.sets = &held;
    const bool came = block_reads(0, "#.##....");
    assert_int_equal(
        df_read_order_repeated_bytes(&rig.stage.engine.reads, &rig.stage.engine.residency),
        5 * BLOCK_BYTES);
    close_stage();
    return came;
}

static void weights_on_the_device_are_left_out(void **state)
{
    (void)state;
    require_in_some_attempt(reads_around_a_resident_block());
}

static void the_window_follows_the_free_memory_by_default(void **state)
{
    (void)state;
    require_in_some_attempt(stage_reads(1, 0, (const char *[]){"#######."}, 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_that_fit_are_requested_once),
        cmocka_unit_test(weights_that_do_not_fit_are_requested_in_every_round),
        cmocka_unit_test(weights_on_the_device_are_left_out),
        cmocka_unit_test(the_window_follows_the_free_memory_by_default),
    };
    return cmocka_run_group_tests(tests, enter_on_disk, scratch_leave);
}
