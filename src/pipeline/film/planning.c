/* Each kind of part is planned once, and counts as often as the film has it. */
#include <stdlib.h>
#include <string.h>

#include "pipeline/film/film.h"
#include "pipeline/plan/inputs.h"

typedef struct kind {
    df_digest digest;
    int index; /* of the first such part */
    int count;
} kind;

/* Neighbours are mostly alike, so the search starts with the latest. */
static int list_kinds(const df_clip *film, df_clip_stage stage, kind *kinds)
{
    int count = 0;
    for (int i = stage == DF_STAGE_CONDITIONS ? df_film_first_part(film) : 0;
         i < df_film_windows(film); i++) {
        const df_digest digest = df_film_part_kind(film, i);
        int at = count - 1;
        while (at >= 0 && memcmp(&kinds[at].digest, &digest, sizeof digest) != 0)
            at--;
        if (at < 0)
            kinds[at = count++] = (kind){digest, i};
        kinds[at].count++;
    }
    return count;
}

static void add_cost(df_cost *sum, const df_cost *part, int count)
{
    sum->host_bytes = df_max(sum->host_bytes, part->host_bytes);
    sum->device_bytes = df_max(sum->device_bytes, part->device_bytes);
    for (size_t i = 0; i < DF_COUNT(sum->least_bytes); i++)
        sum->least_bytes[i] = df_max(sum->least_bytes[i], part->least_bytes[i]);
    sum->operations += count * part->operations;
    sum->weight_bytes =
        part->weight_bytes > sum->weight_bytes ? part->weight_bytes : sum->weight_bytes;
}

/* Parts read the same weights, so that is counted for the first, and later ones add rounds. */
static void add_estimate(df_estimate *sum, const df_estimate *part, int count)
{
    const double seconds = sum->load.compute_seconds + count * part->load.compute_seconds;
    const double rounds = sum->load.rounds + count * part->load.rounds;
    if (part->load.weight_bytes > sum->load.weight_bytes)
        sum->load = part->load;
    sum->load.compute_seconds = seconds;
    sum->load.rounds = rounds;
    sum->saved_seconds += count * part->saved_seconds;
}

/* A part reads its own excerpts of the inputs, just before it encodes them. */
static df_status plan_reading(const df_clip *part, df_cost *cost)
{
    if (!part->scene.is_unread)
        return DF_OK;
    /* Sound is read from a whole second on, so another part of this kind may read a second more. */
    const df_probed_source *sound = part->scene.edit.soundtrack;
    const int64_t peak =
        df_inputs_peak(part) + (sound ? 8 * (sound->info.sound.rate + DF_SAMPLE_RATE) : 0);
    cost->host_bytes = df_max(cost->host_bytes, peak);
    if (peak <= part->pipeline->engine.budget)
        return DF_OK;
    cost->least_bytes[DF_ON_HOST] = df_max(cost->least_bytes[DF_ON_HOST], peak);
    return df_over_budget(part->pipeline->call.err, "not enough memory to read the inputs");
}

static df_status plan_part(df_clip *film, df_clip *part, int count, df_clip_stage stage,
                           df_estimate *estimate)
{
    if (!df_clip_has(part, stage))
        return DF_OK;
    const df_denoiser *denoiser = &part->sampling.denoiser;
    df_ranges unused = {0};
    df_estimate own = {0};
    if (estimate)
        own = (df_estimate){estimate->peak, estimate->linears,
                            estimate->opening && estimate->opening->count ? &unused
                                                                          : estimate->opening,
                            estimate->denoiser ? denoiser : NULL, estimate->fast};
    const df_status status = df_clip_plan_stage(part, stage, estimate ? &own : NULL);
    add_cost(&film->costs[stage], &part->costs[stage], count);
    DF_TRY(status);
    if (estimate)
        add_estimate(estimate, &own, count);
    /* The plan shows the largest window's. */
    df_denoiser *shown = &film->sampling.denoiser;
    if (stage == DF_STAGE_DENOISE && denoiser->packing.rows > shown->packing.rows) {
        shown->packing.rows = denoiser->packing.rows;
        shown->load = denoiser->load;
    }
    return stage == DF_STAGE_CONDITIONS ? plan_reading(part, &film->costs[stage]) : DF_OK;
}

static df_status plan_kinds(df_clip *film, const kind *kinds, int count, df_clip_stage stage,
                            df_estimate *estimate)
{
    const bool once =
        stage == DF_STAGE_TEXT && df_options_cache_encodings(film->pipeline->call.options);
    for (const kind *k = kinds; k < kinds + count; k++) {
        df_clip *part = NULL;
        df_status status = df_film_open_part(film, k->index, false, &part);
        if (status == DF_OK)
            status = plan_part(film, part, once ? 1 : k->count, stage, estimate);
        df_clip_free(part);
        DF_TRY(status);
    }
    return DF_OK;
}

df_status df_film_plan_stage(df_clip *c, df_clip_stage stage, df_estimate *estimate)
{
    if (!df_clip_is_film(c) || stage > DF_STAGE_DENOISE)
        return df_clip_plan_stage(c, stage, estimate);
    kind *kinds = calloc((size_t)(df_film_windows(c) - df_film_first_part(c)), sizeof *kinds);
    if (!kinds)
        return df_out_of_memory(c->pipeline->call.err);
    c->costs[stage] = (df_cost){0};
    const df_status status = plan_kinds(c, kinds, list_kinds(c, stage, kinds), stage, estimate);
    free(kinds);
    return status;
}
