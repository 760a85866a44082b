#include "stages/denoise/attention_error.h"

#include <math.h>

#define AUDIO_ROWS 6

void df_attention_errors_reserve(df_attention_errors *errors, df_stage *stage,
                                 const df_attention_policy *policy, const df_packing *packing,
                                 int64_t heads)
{
    *errors = (df_attention_errors){0};
    /* A model that is trained with VSA is not meant to be near exact attention. */
    if (!stage->engine.options.spot_checks || policy->chosen.mode == DF_ATTENTION_EXACT ||
        df_attention_is_tiled(policy->chosen.mode))
        return;
    errors->packing = packing;
    df_engine_reserve(&stage->engine, DF_ON_HOST, df_attention_probe_bytes(heads),
                      &errors->probe.memory);
}

void df_attention_errors_place(df_attention_errors *errors, const df_attention_policy *policy,
                               int steps, int blocks)
{
    const bool sparse = df_policy_is_sparse(policy, steps - 1, blocks - 1);
    errors->approximates = errors->packing && (sparse || policy->dense.mode != DF_ATTENTION_EXACT);
    errors->first_step = sparse ? (int)policy->dense_steps : 0;
    errors->last_step = steps - 1;
    errors->first_block = sparse ? (int)policy->dense_blocks : 0;
    errors->last_block = blocks - 1;
}

static bool is_measured(int place, int first, int last)
{
    return place == first || place == (first + last) / 2 || place == last;
}

df_attention_probe *df_attention_errors_probe(df_attention_errors *errors, int step, int block)
{
    const df_packing *packing = errors->packing;
    if (!errors->approximates || errors->count == DF_COUNT(errors->measured) ||
        !is_measured(step, errors->first_step, errors->last_step) ||
        !is_measured(block, errors->first_block, errors->last_block))
        return NULL;
    const uint64_t seed = (uint64_t)step << 32 | (uint64_t)block;
    df_attention_probe *probe = &errors->probe;
    *probe = (df_attention_probe){.memory = probe->memory};
    df_row_sample_spread(&probe->sample, df_packing_target(packing, DF_STREAM_AUDIO), AUDIO_ROWS,
                         seed);
    df_row_sample_spread(&probe->sample, df_packing_target(packing, DF_STREAM_VIDEO),
                         DF_SAMPLE_ROWS - probe->sample.count, seed);
    return probe;
}

static bool has_audio(const df_attention_errors *errors)
{
    return errors->packing->target_rows[DF_STREAM_AUDIO] > 0;
}

static void note_step(const df_attention_errors *errors, const df_observer *observer, int step)
{
    df_text blocks = {""}, figures[DF_STREAM_COUNT] = {{""}, {""}};
    for (const df_attention_error *e = errors->measured; e < errors->measured + errors->count;
         e++) {
        if (e->step != step)
            continue;
        df_text_list_add(&blocks, df_format("%d", e->block).text);
        for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
            df_text_list_add(&figures[s], df_format("%.1f%%", 100 * e->rel_l2[s]).text);
    }
    df_note(observer, DF_NOTE_INFO,
            "attention: error against exact in step %d, at blocks %s: video %s%s%s", step + 1,
            blocks.text, figures[DF_STREAM_VIDEO].text, has_audio(errors) ? "; audio " : "",
            has_audio(errors) ? figures[DF_STREAM_AUDIO].text : "");
}

df_status df_attention_errors_add(df_attention_errors *errors, const df_stage_context *context,
                                  int step, int block)
{
    df_team *team = context->device->team;
    /* Each rank has measured its own heads. */
    struct {
        double off, size;
    } sums[DF_MAX_RANKS][DF_STREAM_COUNT] = {0};
    const df_attention_probe *probe = &errors->probe;
    const int ranks = df_team_size(team);
    for (int i = 0; i < probe->sample.count; i++) {
        const bool video = probe->sample.rows[i] >= df_packing_prefix_rows(errors->packing);
        const df_stream s = video ? DF_STREAM_VIDEO : DF_STREAM_AUDIO;
        sums[df_team_rank(team)][s].off += probe->off[i];
        sums[df_team_rank(team)][s].size += probe->size[i];
    }
    DF_TRY(df_team_merge(team, sums, ranks * (int64_t)sizeof *sums, context->err));
    df_attention_error *error = &errors->measured[errors->count++];
    *error = (df_attention_error){step, block};
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        double off = 0, size = 0;
        for (int rank = 0; rank < ranks; rank++) {
            off += sums[rank][s].off;
            size += sums[rank][s].size;
        }
        error->rel_l2[s] = off == 0 ? 0 : sqrt(off / size);
    }
    if (block == errors->last_block)
        note_step(errors, context->observer, step);
    return DF_OK;
}

void df_attention_errors_report(const df_attention_errors *errors, json_t *report)
{
    if (!errors->approximates)
        return;
    json_t *list = json_array();
    for (const df_attention_error *e = errors->measured; e < errors->measured + errors->count; e++)
        json_array_append_new(
            list, json_pack("{s:i, s:i, s:o?, s:o?}", "step", e->step, "block", e->block, "video",
                            json_real(e->rel_l2[DF_STREAM_VIDEO]), "audio",
                            has_audio(errors) ? json_real(e->rel_l2[DF_STREAM_AUDIO]) : NULL));
    df_json_set(report, "attention_error", list);
}
