#include "options/options.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "graph/ops.h"
#include "models/dit/synth.h"
#include "options/table.h"

#define LEAST_REGION_ELEMENTS (INT64_C(1) << 20)
#define STEPS_PER_DENSE_STEP 5

struct df_option_use {
    const struct df_option_use *earlier;
    const df_option *option;
    const char *value;
};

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
    [DF_TASK_PIPELINE] = "a pipeline as a whole",
    [DF_TASK_CLIP] = "one clip of a pipeline",
    [DF_TASK_TRANSFORMER] = "a transformer",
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
    df_options options = {.task = task,
                          .dense_steps = -1,
                          .strength = -1,
                          .preset =
                              profiles || modulation || compares ? DF_PRESET_H3 : DF_PRESET_TINY,
                          .warmup = modulation ? 5 : 1,
                          .iterations = modulation ? 25 : 3};
    for (const df_option *o = df_option_table; o < df_option_table + df_option_count; o++)
        if (o->initial) {
            const df_status status =
                o->type->parse(o, o->initial, &options, (char *)&options + o->offset, NULL);
            assert(status == DF_OK);
        }
    return options;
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

const df_option *df_option_named(const char *name)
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

/* Changes nothing if the value is refused. */
static df_status set(df_options *options, const df_option *option, const char *value, df_error *err)
{
    struct df_option_use *use = df_arena_new(&options->strings, struct df_option_use, 1);
    const char *copy = value ? df_arena_printf(&options->strings, "%s", value) : NULL;
    if (!use || (value && !copy))
        return df_out_of_memory(err);
    df_options changed = *options;
    const df_status parsed =
        option->type->parse(option, copy, &changed, (char *)&changed + option->offset, err);
    options->strings = changed.strings; /* a refused value may have allocated too */
    DF_TRY_IN(parsed, err, "--%s %.200s", option->info.name, value ? value : "");
    *use = (struct df_option_use){options->latest, option, copy};
    changed.latest = use;
    changed.given[option - df_option_table] = true;
    *options = changed;
    return DF_OK;
}

df_status df_options_set(df_options *options, const char *name, const char *value, df_error *err)
{
    if (!options || !name)
        return df_bad_input(err, "df_options_set needs options and a name");
    const df_option *option = df_option_named(name);
    if (!option)
        return refuse_unknown(options->task, name, err);
    if (!(option->tasks >> options->task & 1))
        return df_bad_input(err, "--%s does not apply to %s", name, df_task_name(options->task));
    if (option->info.value && !value)
        return df_bad_input(err, "--%s needs a value: %s", name, option->info.value);
    if (!option->info.value && value)
        return df_bad_input(err, "--%s takes no value", name);
    return set(options, option, value, err);
}

df_status df_options_repeat(df_options *to, const df_options *from, df_error *err)
{
    for (const struct df_option_use *done = NULL; from && done != from->latest;) {
        const struct df_option_use *next = from->latest;
        while (next->earlier != done)
            next = next->earlier;
        DF_TRY(set(to, next->option, next->value, err));
        done = next;
    }
    return DF_OK;
}

df_status df_options_check_task(const df_options *options, df_task task, df_error *err)
{
    if (options && options->task != task)
        return df_bad_input(err, "%s was given options made for %s", df_task_name(task),
                            df_task_name(options->task));
    return DF_OK;
}

static df_status refuse_references(df_error *err)
{
    return df_bad_input(err,
                        "H3 takes at most 9 images, 3 videos and 3 sounds, and 12 in all; "
                        "MiniMax-H3-Image takes %d images",
                        DF_MAX_REFERENCES);
}

static int count_references(const df_options *options, df_reference_kind kind)
{
    int count = 0;
    for (int i = 0; i < options->reference_count; i++)
        count += options->references[i].kind == kind;
    return count;
}

df_status df_options_add_reference(df_options *options, df_reference reference, df_error *err)
{
    if ((unsigned)reference.kind > DF_REFERENCE_AUDIO)
        return df_bad_input(err, "%d is no kind of reference", (int)reference.kind);
    if (options->reference_count == DF_MAX_REFERENCES ||
        (reference.kind != DF_REFERENCE_IMAGE && count_references(options, reference.kind) == 3))
        return refuse_references(err);
    options->references[options->reference_count++] = reference;
    return DF_OK;
}

df_status df_options_add_guide(df_options *options, df_guide guide, df_error *err)
{
    if (options->guide_count == DF_MAX_GUIDES)
        return df_bad_input(err, "the limit is %d guides", DF_MAX_GUIDES);
    if (guide.frame < -INT32_MAX || guide.frame > INT32_MAX)
        return df_bad_input(err, "no clip has a guide's frame, %" PRId64, guide.frame);
    options->guides[options->guide_count++] = guide;
    return DF_OK;
}

df_status df_options_check_references(const df_options *options, df_error *err)
{
    return options->reference_count > 12 || count_references(options, DF_REFERENCE_IMAGE) > 9
               ? refuse_references(err)
               : DF_OK;
}

bool df_option_applies(const char *name, df_task task)
{
    const df_option *option = df_option_named(name);
    assert(option);
    return option->tasks >> task & 1;
}

bool df_options_given(const df_options *options, const char *name)
{
    const df_option *option = df_option_named(name);
    assert(option);
    return options->given[option - df_option_table];
}

bool df_options_were_set(const df_options *options, const char *name)
{
    const df_option *option = df_option_named(name);
    const struct df_option_use *use = options->latest;
    assert(option);
    while (use && use->option != option)
        use = use->earlier;
    return use != NULL;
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
    const df_option *option = df_option_named(name);
    assert(option && option->type == &df_word_type);
    return df_word_at(option->info.value, *(const int *)df_option_field(option, options));
}

df_engine_options df_options_engine(const df_options *options)
{
    /* With its composite kernels a model has little left to fuse, and should not wait for a
     * compiler over a few scalars. */
    const bool has_composites =
        options->task != DF_TASK_COMPILE && options->fusions & ~(unsigned)DF_FUSE_REGIONS;
    /* The lab times first runs too, and has checks of its own. */
    const bool makes_results = df_option_applies("spot-checks", options->task);
    return (df_engine_options){
        .budget = options->max_memory,
        .device_budget = options->max_vram,
        .compile = {(df_precision)options->precision, options->fusions, (int)options->max_depth,
                    (int)options->max_arrays, has_composites ? LEAST_REGION_ELEMENTS : 0},
        .fixed_chunks =
            {[DF_CHUNK_MLP] = options->mlp_chunk, [DF_CHUNK_QUERIES] = options->query_chunk},
        .spot_checks = makes_results && options->spot_checks == 0,
    };
}

bool df_options_have_picture_reference(const df_options *o)
{
    for (int i = 0; i < o->reference_count; i++)
        if (o->references[i].kind == DF_REFERENCE_IMAGE)
            return true;
    return false;
}

bool df_options_use_vsa(const df_options *options)
{
    return df_attention_is_tiled((df_attention_mode)options->attention);
}

bool df_options_make_results(const df_options *options)
{
    return df_option_applies("spot-checks", options->task);
}

int df_options_steps(const df_options *options)
{
    return options->sigma_count ? options->sigma_count - 1 : (int)options->steps;
}

int64_t df_options_dense_steps(const df_options *options, int steps)
{
    return options->dense_steps < 0 ? df_div_up(steps, STEPS_PER_DENSE_STEP) : options->dense_steps;
}

df_status df_options_sigmas(const df_options *options, df_sigmas *out, df_error *err)
{
    const int steps = df_options_steps(options);
    if (steps != options->steps && df_options_given(options, "steps"))
        return df_bad_input(
            err, "--sigmas lists %d sigmas, which make %d steps, but --steps is %" PRId64,
            steps + 1, steps, options->steps);
    if (df_options_given(options, "sigmas") && options->schedule != DF_SCHEDULE_EVEN)
        DF_TRY(df_options_refuse(options, "schedule", "with --sigmas", err));
    double simple[DF_MAX_STEPS + 1];
    const double *video = options->sigma_count ? options->sigmas : NULL;
    if (!video && options->schedule == DF_SCHEDULE_SIMPLE)
        video = df_simple_sigmas(steps, options->shift_video, simple);
    if (!df_sigmas_make(steps, options->shift_video, options->shift_audio, video, out))
        return df_bad_input(
            err, "two of the sigmas are equal in float32; check --sigmas and the shifts");
    return DF_OK;
}
