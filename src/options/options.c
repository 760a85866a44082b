#include "options/options.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "graph/ops.h"
#include "models/dit/synth.h"
#include "options/table.h"

#define LEAST_REGION_ELEMENTS (INT64_C(1) << 20)

static const char *const task_names[] = {
    [DF_TASK_DENOISE] = "denoise",
    [DF_TASK_INSPECT] = "inspect",
    [DF_TASK_SYNTH_MODEL] = "synth",
    [DF_TASK_SYNTH_REQUEST] = "synth --request",
    [DF_TASK_OP_LINEAR] = "op linear",
    [DF_TASK_OP_ATTENTION] = "op attention",
    [DF_TASK_PROFILE_BLOCK] = "profile block",
    [DF_TASK_PROFILE_ATTENTION] = "profile attention",
    [DF_TASK_OP_ADALN_LAYERNORM] = "op adaln-layernorm",
    [DF_TASK_OP_ADALN_RMSNORM] = "op adaln-rmsnorm",
    [DF_TASK_OP_GATED_RESIDUAL] = "op gated-residual",
    [DF_TASK_PROFILE_MODULATION] = "profile modulation",
    [DF_TASK_PROFILE_STEP] = "profile step",
    [DF_TASK_REPORT] = "report",
    [DF_TASK_COMPILE] = "compiled functions",
    [DF_TASK_DOCTOR] = "doctor",
    [DF_TASK_COMPARE_BLOCK] = "compare block",
    [DF_TASK_COMPARE_STEP] = "compare step",
    [DF_TASK_COMPARE_ATTENTION] = "compare attention",
    [DF_TASK_COMPARE_QK_ROPE] = "compare qk-rope",
    [DF_TASK_COMPARE_LINEAR] = "compare linear",
    [DF_TASK_COMPARE_FINALISTS] = "compare finalists",
    [DF_TASK_TUNE] = "tune",
    [DF_TASK_GENERATE] = "generate",
    [DF_TASK_DECODE] = "decode",
    [DF_TASK_CONVERT] = "convert",
};

const char *df_task_name(df_task task)
{
    return task_names[task];
}

df_options df_options_default(df_task task)
{
    const bool modulation = task == DF_TASK_PROFILE_MODULATION;
    const bool profiles = task == DF_TASK_PROFILE_BLOCK || task == DF_TASK_PROFILE_STEP ||
                          task == DF_TASK_PROFILE_ATTENTION;
    const bool compares = task >= DF_TASK_COMPARE_BLOCK && task <= DF_TASK_TUNE;
    return (df_options){
        .task = task,
        .tuned = DF_TUNED_ALL,
        .linear = DF_TUNED_FC2,
        .repeats = 10,
        .device = "auto",
        .layer = "layer",
        .fusions = DF_FUSE_ALL,
        .qk_layout = 1,
        .sparse_tau = 1,
        .dense_steps = -1,
        .dense_blocks = 2,
        .tail_iterations = 3,
        .steps = 20,
        .shift_video = 12,
        .shift_audio = 3,
        .preset = profiles || modulation || compares ? DF_PRESET_H3 : DF_PRESET_TINY,
        .format = &df_format_bf16,
        .warmup = modulation ? 5 : 1,
        .iterations = modulation ? 25 : 3,
    };
}

df_status df_options_new(df_task task, df_options **out, df_error *err)
{
    if ((size_t)task >= DF_COUNT(task_names) || !out)
        return df_bad_input(err, "df_options_new needs a known task and a place for its result");
    df_options *options = malloc(sizeof *options);
    if (!options)
        return df_out_of_memory(err);
    *options = df_options_default(task);
    *out = options;
    return DF_OK;
}

void df_options_free(df_options *options)
{
    if (options)
        df_arena_free(&options->strings);
    free(options);
}

static const df_option *find(const char *name)
{
    for (size_t i = 0; i < df_option_count; i++)
        if (strcmp(name, df_option_table[i].info.name) == 0)
            return &df_option_table[i];
    return NULL;
}

const df_option_info *df_option_at(df_task task, size_t index)
{
    for (size_t i = 0; i < df_option_count && (size_t)task < DF_COUNT(task_names); i++)
        if (df_option_table[i].tasks >> task & 1 && index-- == 0)
            return &df_option_table[i].info;
    return NULL;
}

static df_status refuse_unknown(df_task task, const char *name, df_error *err)
{
    const df_option_info *info;
    for (size_t i = 0; (info = df_option_at(task, i)) != NULL; i++)
        if (df_is_near_miss(name, info->name))
            return df_bad_input(err, "unknown option --%s; did you mean --%s?", name, info->name);
    return df_bad_input(err, "unknown option --%s", name);
}

df_status df_options_set(df_options *options, const char *name, const char *value, df_error *err)
{
    if (!options || !name)
        return df_bad_input(err, "df_options_set needs options and a name");
    const df_option *option = find(name);
    if (!option)
        return refuse_unknown(options->task, name, err);
    if (!(option->tasks >> options->task & 1))
        return df_bad_input(err, "--%s does not apply to %s", name, df_task_name(options->task));
    if (option->info.value && !value)
        return df_bad_input(err, "--%s needs a value: %s", name, option->info.value);
    if (!option->info.value && value)
        return df_bad_input(err, "--%s takes no value", name);

    df_options changed = *options;
    const df_status parsed =
        option->parse(option, value, &changed, (char *)&changed + option->offset, err);
    options->strings = changed.strings; /* a refused value may have allocated too */
    DF_TRY_IN(parsed, err, "--%s %.200s", name, value ? value : "");
    const df_digest digest = df_digest_add_text((df_digest){{0}}, value ? value : "");
    uint32_t hash;
    memcpy(&hash, digest.bytes, sizeof hash);
    changed.given[option - df_option_table] = hash | 1;
    *options = changed;
    return DF_OK;
}

bool df_option_applies(const char *name, df_task task)
{
    const df_option *option = find(name);
    assert(option);
    return option->tasks >> task & 1;
}

bool df_options_given(const df_options *options, const char *name)
{
    const df_option *option = find(name);
    assert(option);
    return options->given[option - df_option_table] != 0;
}

df_status df_options_refuse(const df_options *options, const char *names, const char *when,
                            df_error *err)
{
    for (; *names; names += strspn(names, " ")) {
        const df_text name = df_format("%.*s", (int)strcspn(names, " "), names);
        if (df_options_given(options, name.text))
            return df_bad_input(err, "--%s does not apply %s", name.text, when);
        names += strlen(name.text);
    }
    return DF_OK;
}

df_text df_options_word(const df_options *options, const char *name)
{
    const df_option *option = find(name);
    assert(option && option->parse == df_parse_word);
    return df_word_at(option->info.value, *(const int *)((const char *)options + option->offset));
}

df_engine_options df_options_engine(const df_options *options)
{
    /* With its composite kernels a model has little left to fuse, and should not wait for a
     * compiler over a few scalars. */
    const bool has_composites =
        options->task != DF_TASK_COMPILE && options->fusions & ~(unsigned)DF_FUSE_REGIONS;
    /* The lab times first runs too, and has checks of its own. */
    const bool makes_results = options->task == DF_TASK_GENERATE ||
                               options->task == DF_TASK_DENOISE || options->task == DF_TASK_DECODE;
    return (df_engine_options){
        .device = {options->device, (int)options->threads, options->paths_off},
        .budget = options->max_memory,
        .device_budget = options->max_vram,
        .compile = {(df_precision)options->precision, options->fusions, (int)options->max_depth,
                    (int)options->max_arrays, has_composites ? LEAST_REGION_ELEMENTS : 0},
        .fixed_chunks =
            {[DF_CHUNK_MLP] = options->mlp_chunk, [DF_CHUNK_QUERIES] = options->query_chunk},
        .spot_checks = makes_results && options->spot_checks == 0,
    };
}

df_status df_options_sigmas(const df_options *options, df_sigmas *out, df_error *err)
{
    const int steps = options->sigma_count ? options->sigma_count - 1 : (int)options->steps;
    if (steps != options->steps && df_options_given(options, "steps"))
        return df_bad_input(
            err, "--sigmas lists %d sigmas, which make %d steps, but --steps is %" PRId64,
            steps + 1, steps, options->steps);
    if (!df_sigmas_make(steps, options->shift_video, options->shift_audio,
                        options->sigma_count ? options->sigmas : NULL, out))
        return df_bad_input(
            err, "two of the sigmas are equal in float32; check --sigmas and the shifts");
    return DF_OK;
}
