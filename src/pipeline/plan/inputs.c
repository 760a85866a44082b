#include "pipeline/plan/inputs.h"

#include <inttypes.h>

#include "base/host.h"

/* What is edited is read after the last item. */
static df_source_memory memory_of(const df_scene *s, int index)
{
    return index < s->count ? df_scene_item_memory(s, index) : df_edit_memory(&s->edit);
}

int64_t df_inputs_peak(const df_clip *c)
{
    const df_scene *s = &c->scene;
    int64_t kept = 0, peak = 0;
    for (int i = s->first_own; i <= s->count; i++) {
        const df_source_memory item = memory_of(s, i);
        kept += item.kept;
        peak = df_max(peak, kept + item.transient);
    }
    /* An engine with no programs holds what the process needs in any case. */
    const df_stage_context context = df_pipeline_context(
        c->pipeline, c->held_bytes + c->arena.bytes + df_scene_bytes(s) - kept + peak);
    df_engine idle;
    df_engine_open(context.engine, context.device, &idle);
    const int64_t bytes = context.held_bytes + df_engine_planned_bytes(&idle);
    df_engine_close(&idle);
    return bytes;
}

df_text df_inputs_describe_largest(const df_scene *s)
{
    int largest = 0;
    int64_t most = 0;
    for (int i = s->first_own; i <= s->count; i++) {
        const df_source_memory item = memory_of(s, i);
        if (item.kept + item.transient > most) {
            most = item.kept + item.transient;
            largest = i;
        }
    }
    const df_probed_source *source = largest < s->count ? &s->sources[largest]
                                     : s->edit.film     ? s->edit.film
                                                        : s->edit.soundtrack;
    if (!source) /* only its windows read anything */
        return (df_text){""};
    const df_text size =
        source->kind == DF_REFERENCE_AUDIO
            ? (df_text){""}
            : df_format(" (%" PRId64 "x%" PRId64 ")", source->info.width, source->info.height);
    return df_format("; reading %.300s%s takes %s", df_source_name(source), size.text,
                     df_format_bytes(most).text);
}

/* Readers report progress while their memory is at its peak. */
static bool observe_memory(void *user, const df_progress *progress)
{
    const df_pipeline *p = user;
    p->device->observed_bytes = df_max(p->device->observed_bytes, df_host_resident_memory());
    return df_report_progress(&p->observer, *progress, NULL) == DF_OK;
}

static void pass_on_note(void *user, df_note_level level, const char *text)
{
    const df_pipeline *p = user;
    df_note(&p->observer, level, "%s", text);
}

df_status df_inputs_read(df_clip *c, bool *resized)
{
    df_scene *s = &c->scene;
    const df_scene probed = *s;
    const int64_t before = s->arena->bytes;
    const df_observer observer = {c->pipeline, observe_memory, pass_on_note};
    DF_TRY(df_scene_read(s, &observer, c->pipeline->call.err));
    c->held_bytes += s->arena->bytes - before;
    /* The masks of an edit are known only now. */
    *resized = df_edit_is_given(&s->edit) || df_edit_is_given(&s->film.edit);
    for (int i = 0; i < s->count; i++)
        *resized |= s->shown[i].pictures.count != probed.shown[i].pictures.count ||
                    s->sounds[i].samples != probed.sounds[i].samples;
    return DF_OK;
}
