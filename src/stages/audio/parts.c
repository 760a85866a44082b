#include "stages/audio/parts.h"

#include "base/pool.h"
#include "graph/ops.h"
#include "models/audio/graphs.h"
#include "models/audio/weights.h"

/* Deriving reads every weight. With more threads than this, the largest layer sets its time. */
#define DERIVING_THREADS 16
#define STACK_BYTES (32 * DF_KIB) /* the most of its stack that one of them touches */

static int deriving_threads(const df_stage *stage)
{
    return (int)df_min(stage->context.device->threads, DERIVING_THREADS);
}

/* As df_audio_weights, for one layer. */
static int64_t derive(const df_audio_stack *part, int64_t layer, float *memory)
{
    const df_audio_layers one = {.bound = &part->vae->parts[part->part].bound[layer], .count = 1};
    return df_audio_weights(&one, memory, &part->weights[layer]);
}

void df_audio_stage_open(const df_stage_context *context, const char *name, df_stage *out)
{
    df_stage_context own = *context;
    /* In BF16 the decoder is far too quiet. */
    own.engine.compile.precision = DF_PRECISION_F32;
    /* The few element-wise ops would not win back the time of a C compiler. */
    if (!own.device->limits.single_ops)
        own.engine.compile.fusions &= ~(unsigned)DF_FUSE_REGIONS;
    df_stage_open(&own, name, out);
}

static void build(df_graph *graph, void *user, int block)
{
    (void)block;
    const df_audio_stack *p = user;
    df_graph_free(graph);
    *graph = df_audio_graph(p->vae, p->part, p->weights, p->length);
}

df_status df_audio_stack_add(df_stage *stage, df_audio_stack *part, int64_t runs)
{
    const df_audio_layers *layers = &part->vae->parts[part->part];
    df_error *err = stage->context.err;
    part->weights = df_arena_new(&stage->engine.arena, df_weight, layers->count);
    part->starts = df_arena_new(&stage->engine.arena, int64_t, layers->count + 1);
    if (!part->weights || !part->starts)
        return df_out_of_memory(err);
    for (int i = 0; i < layers->count; i++)
        part->starts[i + 1] = part->starts[i] + derive(part, i, NULL);
    df_stage_count(stage, layers->count * (int64_t)(sizeof(df_weight) + sizeof *part->starts) +
                              (deriving_threads(stage) - 1) * STACK_BYTES);
    df_stage_reserve_host(stage, part->starts[layers->count], &part->derived);
    const df_stack_spec spec = {part->weights, layers->count,     1, .runs = runs, .build = build,
                                .user = part,  .identity = layers};
    DF_TRY_IN(df_stage_add(stage, spec, &part->stack), err, "%s", part->vae->checkpoint->path);
    return DF_OK;
}

static void derive_item(const void *context, int64_t layer, int thread)
{
    (void)thread;
    const df_audio_stack *part = context;
    derive(part, layer, part->derived + part->starts[layer]);
}

df_status df_audio_stack_derive(const df_stage *stage, const df_audio_stack *part)
{
    df_pool *pool = NULL;
    DF_TRY(df_pool_new(deriving_threads(stage), &pool, stage->context.err));
    df_pool_run_interleaved(pool, part->vae->parts[part->part].count, derive_item, part);
    df_pool_free(pool);
    return DF_OK;
}
