#include "stages/denoise/chosen_kernels.h"

#include <string.h>

#include "options/table.h"

const char *df_tuned_stage_name(int stage)
{
    static const char *const names[DF_TUNED_STAGES] = {"attn_qkv_proj", "attn_out_proj", "mlp_fc1",
                                                       "mlp_fc2", "attention_kernel"};
    return names[stage];
}

int df_tuned_stage(const df_node *node)
{
    for (int stage = 0; stage < DF_TUNED_STAGES && df_is_tunable(node); stage++)
        if (strstr(node->label.stage, df_tuned_stage_name(stage)))
            return stage;
    return -1;
}

static void apply_plans(df_chosen_kernels *chosen, unsigned stages, df_program *program)
{
    const df_device *device = program->device;
    for (df_value v = 0; v < program->graph.count; v++) {
        df_node *node = &program->graph.nodes[v];
        const int stage = df_tuned_stage(node);
        if (stage < 0 || !(stages >> stage & 1) || program->slots[v].plugin)
            continue;
        node->plan = df_tuning_find(&chosen->tuning, device, &program->graph, node);
        if (node->plan)
            chosen->used[stage] |= 1u << (node->plan - device->backend->plan_at(0));
    }
}

df_status df_chosen_open(df_chosen_kernels *chosen, const df_options *options, df_error *err)
{
    if (!options->kernel_plugin || chosen->plugin.handle)
        return DF_OK;
    const df_status status = df_plugin_open(options->kernel_plugin, &chosen->plugin, err);
    if (status != DF_OK)
        df_plugin_close(&chosen->plugin);
    return status;
}

void df_chosen_reset(df_chosen_kernels *chosen)
{
    df_tuning_free(&chosen->tuning);
    *chosen = (df_chosen_kernels){chosen->plugin};
    chosen->plugin.used = 0;
}

df_status df_chosen_apply(df_chosen_kernels *chosen, const df_options *options, df_program *program,
                          const df_stage_context *context)
{
    DF_TRY(df_chosen_open(chosen, options, context->err));
    if (options->kernel_plugin)
        DF_TRY(df_plugin_apply(&chosen->plugin, program, context->err));
    if (options->tuned && !chosen->tuning_loaded)
        df_tuning_load(context->device, context->observer, &chosen->tuning);
    chosen->tuning_loaded |= options->tuned != 0;
    apply_plans(chosen, options->tuned, program);
    return DF_OK;
}

/* "fc1 cache-50, fc2 rows-528" */
static df_text plans_text(const df_chosen_kernels *chosen, const df_device *device, bool rounding)
{
    df_text list = {""};
    for (int stage = 0; stage < DF_TUNED_STAGES; stage++) {
        const df_tuned_plan *plan;
        for (int i = 0; (plan = device->backend->plan_at(i)) != NULL; i++)
            if (chosen->used[stage] >> i & 1 && (plan->rounds || !rounding))
                df_text_list_add(
                    &list,
                    df_format("%s %s", df_word_at(DF_TUNED_WORDS, stage).text, plan->name).text);
    }
    return list;
}

df_status df_chosen_announce(df_chosen_kernels *chosen, const df_options *options,
                             const df_stage_context *context)
{
    df_error *err = context->err;
    /* A job may compile its programs several times. */
    const df_observer *observer = chosen->announced ? NULL : context->observer;
    chosen->announced = true;
    const df_text plans = plans_text(chosen, context->device, false);
    const bool any = options->tuned == DF_TUNED_ALL;
    for (int stage = 0; stage < DF_TUNED_STAGES && options->needs_plans; stage++)
        if (any ? !plans.text[0] : options->tuned >> stage & 1 && !chosen->used[stage])
            return df_bad_input(
                err,
                "--tuned: no plan is stored for %s at this size on this device; run "
                "`ditfuse tune` with the same size and options",
                any ? "any kernel" : df_word_at(DF_TUNED_WORDS, stage).text);
    if (chosen->plugin.handle) {
        DF_TRY(df_plugin_check_use(&chosen->plugin, context->device, observer, err));
        df_note(observer, DF_NOTE_INFO, "plug-in: %.100s (%s) runs %s", chosen->plugin.plugin->name,
                chosen->plugin.path, df_plugin_ops(&chosen->plugin).text);
    }
    if (plans.text[0])
        df_note(observer, DF_NOTE_INFO, "tuned plans: %s (--tuned off runs without them)",
                plans.text);
    return DF_OK;
}

void df_chosen_describe(const df_chosen_kernels *chosen, const df_device *device, bool settings,
                        json_t *object)
{
    const df_loaded_plugin *p = &chosen->plugin;
    const df_text plans = plans_text(chosen, device, settings), hash = df_digest_text(&p->digest);
    if (p->handle)
        json_object_set_new(object, "kernel_plugin",
                            settings ? json_string(hash.text)
                                     : json_pack("{s:o, s:o, s:s, s:s}", "name",
                                                 df_json_text(p->plugin->name), "path",
                                                 df_json_text(p->path), "ops",
                                                 df_plugin_ops(p).text, "sha256", hash.text));
    if (plans.text[0])
        json_object_set_new(object, "tuned_plans", json_string(plans.text));
}

void df_chosen_close(df_chosen_kernels *chosen)
{
    df_plugin_close(&chosen->plugin);
    df_tuning_free(&chosen->tuning);
    *chosen = (df_chosen_kernels){0};
}
