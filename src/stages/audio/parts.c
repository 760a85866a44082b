#include "stages/audio/parts.h"

#include "graph/ops.h"
#include "models/audio/graphs.h"
#include "models/audio/weights.h"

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
    if (!part->weights)
        return df_out_of_memory(err);
    df_stage_count(stage, layers->count * (int64_t)sizeof(df_weight));
    df_stage_reserve_host(stage, df_audio_weights(layers, NULL, part->weights), &part->derived);
    const df_stack_spec spec = {part->weights, layers->count,     1, .runs = runs, .build = build,
                                .user = part,  .identity = layers};
    DF_TRY_IN(df_stage_add(stage, spec, &part->stack), err, "%s", part->vae->checkpoint->path);
    return DF_OK;
}

void df_audio_stack_derive(const df_audio_stack *part)
{
    df_audio_weights(&part->vae->parts[part->part], part->derived, part->weights);
}
