/* Fitting a clip to its budgets. */
#include "pipeline/plan/plan.h"

#include <inttypes.h>
#include <stdlib.h>

#include "media/clip_writer.h"
#include "pipeline/film/film.h"
#include "pipeline/plan/inputs.h"
#include "pipeline/ranks.h"

#define SLACK_BYTES (16 * DF_KIB) /* for the few names that the clip adds once it runs */

/* Every stage counts it, since libvips is loaded before the work and stays. A preview is no larger
 * than its clip, and is not written at the same time. */
static int64_t writing_bytes(const df_clip *c)
{
    const df_call *call = &c->pipeline->call;
    const df_pictures size = df_scene_final_size(&c->scene);
    return df_max(df_clip_file_memory(call->output, size.width, size.height),
                  df_clip_file_memory(call->options->preview, size.width, size.height));
}

/* On failure, `least` holds what the stage needs, if it was memory that it lacked. */
static df_status plan_once(df_clip *c, int64_t least[2])
{
    c->promised_bytes = df_clip_bytes(c) + writing_bytes(c) + SLACK_BYTES;
    for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++) {
        if (!df_clip_has(c, stage))
            continue;
        const df_status status = df_film_plan_stage(c, stage, NULL);
        least[DF_ON_HOST] = c->costs[stage].least_bytes[DF_ON_HOST];
        least[DF_ON_DEVICE] = c->costs[stage].least_bytes[DF_ON_DEVICE];
        DF_TRY(status);
    }
    if (!c->scene.is_unread)
        return DF_OK;
    c->scene.reading_peak = df_inputs_peak(c);
    if (c->scene.reading_peak <= c->pipeline->engine.budget)
        return DF_OK;
    least[DF_ON_HOST] = c->scene.reading_peak;
    return df_over_budget(c->pipeline->call.err, "not enough memory to read the inputs");
}

/* Kernels stay loaded, so those of a later stage count against an earlier one too. */
static df_status plan_all(df_clip *c, int64_t least[2])
{
    const df_kernel_counts *kernels = &c->pipeline->device->generated;
    const int before = kernels->compiled + kernels->cached;
    DF_TRY(plan_once(c, least));
    return kernels->compiled + kernels->cached == before ? DF_OK : plan_once(c, least);
}

static bool lacked_memory(const int64_t least[2])
{
    return least[DF_ON_HOST] || least[DF_ON_DEVICE];
}

/* Raises the budgets, a refusal at a time, until every stage fits. */
static df_status find_least(df_clip *c, int64_t needed[2])
{
    df_engine_options *options = &c->pipeline->engine;
    const df_engine_options given = *options;
    int64_t least[2] = {0};
    df_status status;
    options->hypothetical_budget = true;
    while ((status = plan_all(c, least)) != DF_OK && lacked_memory(least)) {
        for (int where = 0; where < 2; where++)
            needed[where] = df_max(needed[where], least[where]);
        options->budget = df_max(options->budget, least[DF_ON_HOST]);
        options->device_budget = df_max(options->device_budget, least[DF_ON_DEVICE]);
    }
    *options = given;
    return status;
}

static bool trial_fits(df_clip *trial)
{
    df_arena arena = {0};
    int64_t least[2];
    const bool fitting =
        df_clip_tokenize(trial, &arena) == DF_OK && plan_all(trial, least) == DF_OK;
    df_arena_free(&arena);
    return fitting;
}

static bool fits(const df_clip *c, df_clip *trial, int64_t width, int64_t height, int64_t frames)
{
    *trial = *c;
    df_timeline *t = &trial->scene.film.timeline;
    if (df_clip_is_film(c))
        *t = (df_timeline){frames, t->overlap, t->earlier};
    df_scene_resize(&trial->scene, width, height, df_clip_is_film(c) ? c->scene.frames : frames);
    return trial_fits(trial);
}

static void offer(df_text *advice, const char *options)
{
    *advice = df_format("%s%s %s", advice->text, advice->text[0] ? ", or" : "; within the budget,",
                        options);
}

static void suggest_smaller_references(const df_clip *c, df_clip *trial, df_text *advice)
{
    *trial = *c;
    df_scene_size_references(&trial->scene, DF_REFERENCE_SIZE_MATCH);
    if (c->pipeline->call.options->reference_count && trial_fits(trial))
        offer(advice, "--ref-size match");
}

/* Of a clip, or of a film's window. */
static int64_t shortest(const df_scene *s)
{
    return s->film.timeline.window ? s->film.timeline.overlap + 17 : 5;
}

/* Size `index` of a rising list of shorter clips or windows, or else of smaller canvases. */
static void smaller(const df_scene *s, bool shorter, int64_t index, int64_t size[3])
{
    const int64_t side = df_max(s->width, s->height), to = 32 * (index + 1);
    size[0] = shorter ? s->width : df_round_side(s->width * to / side);
    size[1] = shorter ? s->height : df_round_side(s->height * to / side);
    size[2] = shorter ? 17 * index + shortest(s) : df_scene_sampled_frames(s);
}

static void suggest(const df_clip *c, df_clip *trial, bool shorter, df_text *advice)
{
    const df_scene *s = &c->scene;
    int64_t size[3], good = -1,
                     bad = shorter ? (df_scene_sampled_frames(s) - shortest(s)) / 17
                                   : df_max(s->width, s->height) / 32 - 1;
    /* Its prompts fix a film's windows, and latents to extend its canvas. */
    if (shorter ? s->film.prompt_count > 1
                : s->film.earlier && !df_earlier_is_encoded(s->film.earlier))
        return;
    while (bad - good > 1) {
        const int64_t middle = good < 0 ? 0 : (good + bad) / 2;
        smaller(s, shorter, middle, size);
        *(fits(c, trial, size[0], size[1], size[2]) ? &good : &bad) = middle;
    }
    if (good < 0)
        return;
    smaller(s, shorter, good, size);
    /* Naming the window that a film has would cut it anew, and no longer suit its prompts. */
    const df_text length =
        df_clip_is_film(c) && !shorter
            ? (df_text){""}
            : df_format(" --%s %" PRId64, df_clip_is_film(c) ? "window" : "frames", size[2]);
    offer(advice, df_format("-W %" PRId64 " -H %" PRId64 "%s%s", size[0], size[1], length.text,
                            df_scene_is_for_image_model(s) ? " --min-canvas 32" : "")
                      .text);
}

static df_text shortage(const char *memory, const char *flag, int64_t budget, int64_t needed)
{
    return df_format("not enough %s: the budget (%s, by default what is free) is %s, and the "
                     "minimum for this job is %" PRId64 "M",
                     memory, flag, df_format_bytes(budget).text, df_div_up(needed, DF_MIB));
}

df_status df_plan_fit(df_clip *c)
{
    int64_t least[2] = {0};
    const df_status status = plan_all(c, least);
    if (status == DF_OK || !lacked_memory(least))
        return status;
    /* It stands even if another program frees memory in the meantime, and nothing else is refused.
     */
    int64_t needed[2] = {least[DF_ON_HOST], least[DF_ON_DEVICE]};
    DF_TRY(find_least(c, needed));

    df_text advice = {""};
    df_clip *trial = c->first_stage == DF_STAGE_TEXT ? malloc(sizeof *trial) : NULL;
    if (trial) {
        suggest_smaller_references(c, trial, &advice);
        suggest(c, trial, true, &advice);
        suggest(c, trial, false, &advice);
    }
    free(trial);
    const df_engine_options *o = &c->pipeline->engine;
    const bool host = needed[DF_ON_HOST] > 0, device = needed[DF_ON_DEVICE] > 0;
    return df_over_budget(
        c->pipeline->call.err, "%s%s%s%s%s%s",
        host ? shortage("memory", "--max-memory", o->budget, needed[DF_ON_HOST]).text : "",
        host && c->scene.is_unread ? df_inputs_describe_largest(&c->scene).text : "",
        host && device ? "; " : "",
        device ? shortage("GPU memory", "--max-vram", o->device_budget, needed[DF_ON_DEVICE]).text
               : "",
        advice.text, advice.text[0] ? " would fit" : "");
}

df_status df_plan_read_inputs(df_clip *c)
{
    df_pipeline *p = c->pipeline;
    bool resized = false;
    if (!c->scene.is_unread)
        return DF_OK;
    DF_TRY(df_inputs_read(c, &resized));
    DF_TRY(df_film_try_edit(c));
    if (resized) {
        DF_TRY(df_clip_tokenize(c, &c->arena));
        DF_TRY(df_film_tokenize(c));
        df_json_set(p->call.report, "text_tokens", json_integer(c->sequence.count));
        DF_TRY(df_plan_fit(c));
    }
    return p->team ? df_ranks_compare(p, df_clip_facts(c)) : DF_OK;
}

df_cost df_plan_total(const df_clip *c)
{
    df_cost total = {.host_bytes = c->scene.reading_peak};
    for (const df_cost *cost = c->costs; cost < c->costs + DF_STAGE_COUNT; cost++) {
        total.host_bytes = df_max(total.host_bytes, cost->host_bytes);
        total.device_bytes = df_max(total.device_bytes, cost->device_bytes);
        total.operations += cost->operations;
        total.weight_bytes += cost->weight_bytes;
    }
    return total;
}
