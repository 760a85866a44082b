#include "stages/audio/windows.h"

#include "graph/ops.h"
#include "models/audio/graphs.h"
#include "models/audio/weights.h"

df_windows df_windows_over(int64_t length, int64_t reach, int64_t most)
{
    most = df_max(most, 4 * reach);
    if (length <= most)
        return (df_windows){length, reach, 1, length};
    const int64_t inner = length - 2 * reach, count = df_div_up(inner, most - 2 * reach);
    return (df_windows){length, reach, count, df_div_up(inner, count) + 2 * reach};
}

df_excerpt df_windows_at(const df_windows *w, int64_t index)
{
    const int64_t step = w->size - 2 * w->reach;
    return (df_excerpt){df_min(index * step, w->length - w->size),
                        index == 0 ? 0 : index * step + w->reach,
                        index == w->count - 1 ? w->length : (index + 1) * step + w->reach};
}

void df_audio_runner_open(const df_stage_context *setting, const df_audio_vae *vae,
                          const char *stage, df_audio_runner *out)
{
    *out = (df_audio_runner){setting, vae, .meter = {setting->observer, {stage}}};
    df_stage_open(setting, &out->engine);
    df_compile_options *options = &out->engine.options.compile;
    /* In BF16 the decoder is far too quiet. */
    options->precision = DF_PRECISION_F32;
    /* The few element-wise ops would not win back the time of a C compiler. */
    if (!setting->device->limits.single_ops)
        options->fusions &= ~(unsigned)DF_FUSE_REGIONS;
}

df_status df_audio_runner_add(df_audio_runner *r, df_audio_part part, int64_t length, int64_t runs)
{
    const df_audio_layers *layers = &r->vae->parts[part];
    struct df_audio_program *p = &r->parts[part];
    p->weights = df_arena_new(&r->engine.arena, df_weight, layers->count);
    if (!p->weights)
        return df_out_of_memory(r->setting->err);
    df_engine_count(&r->engine, layers->count * (int64_t)sizeof(df_weight));
    df_engine_reserve(&r->engine, DF_ON_HOST, 4 * df_audio_weights(layers, NULL, p->weights),
                      &p->derived);
    df_graph graph = df_audio_graph(r->vae, part, p->weights, length);
    DF_TRY_IN(df_engine_add(&r->engine, &graph, &p->program, r->setting->err), r->setting->err,
              "%s", r->vae->checkpoint->path);
    df_stage_expect(r->setting, &r->engine, p->program, p->weights, runs);
    r->meter.total += (double)runs * p->program->operations;
    return DF_OK;
}

df_status df_audio_runner_fit(df_audio_runner *r)
{
    DF_TRY(df_stage_fit(r->setting, &r->engine));
    for (int part = 0; part < DF_AUDIO_PARTS && !r->setting->plan_only; part++)
        if (r->parts[part].program)
            df_audio_weights(&r->vae->parts[part], r->parts[part].derived, r->parts[part].weights);
    return DF_OK;
}

df_status df_audio_runner_run(df_audio_runner *r, df_audio_part part, void *in, void *out)
{
    const df_hooks hooks = df_meter_hooks(&r->meter);
    df_engine_prefetch(&r->engine, r->parts[part].program, r->parts[part].weights);
    return df_engine_run(&r->engine, r->parts[part].program,
                         (df_bindings){&in, &out, r->parts[part].weights}, &hooks, r->setting->err);
}
