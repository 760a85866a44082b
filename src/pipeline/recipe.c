#include "pipeline/recipe.h"

#include <math.h>
#include <string.h>

#include "pipeline/conventions.h"

#define MOST_FEW_STEPS 8

/* A file with a recipe settles another's doubt, but two recipes that differ leave none. */
static void merge(df_few_step *all, const df_few_step *one)
{
    static const char conflict[] = "they are made for different schedules";
    if (!df_is_few_step(one) || all->doubt == conflict)
        return;
    if (all->recipe.title && one->recipe.title && !df_recipes_agree(&all->recipe, &one->recipe))
        *all = (df_few_step){.doubt = conflict,
                             df_format("%.240s and %.240s", all->evidence.text, one->evidence.text),
                             all->manifest};
    else if (!all->recipe.title)
        *all = (df_few_step){one->recipe, one->doubt, one->evidence, all->manifest};
}

df_status df_recipe_choose(df_opened_dit *d, const df_options *o, df_error *err)
{
    df_few_step *all = &d->few_step;
    bool recognised_adapter = false;
    if (o->recipe == DF_RECIPE_NONE)
        return DF_OK;
    DF_TRY(df_few_step_of_model(&d->dit, all, err));
    for (df_opened_lora *l = d->loras.each; l < d->loras.each + d->loras.count; l++) {
        df_few_step own;
        DF_TRY(df_few_step_of_adapter(&l->lora.file, &d->dit.size, &own, err));
        l->lora.choice.recipe_alpha = own.recipe.alpha;
        recognised_adapter |= df_is_few_step(&own);
        if (l->lora.choice.strength != 0)
            merge(all, &own);
    }
    if (o->recipe == DF_RECIPE_AUTO)
        return DF_OK;
    const double own_sparsity = all->recipe.sparsity;
    *all = (df_few_step){df_recipes[o->recipe], NULL, {"--recipe"}, all->manifest};
    if (all->recipe.sparsity == 0)
        all->recipe.sparsity = own_sparsity;
    all->recipe.needs_gates = false;
    if (!recognised_adapter && d->loras.count && !df_name_says_scaled(d->file.path, false) &&
        !df_name_says_scaled(d->loras.each[0].lora.file.path, true))
        d->loras.each[0].lora.choice.recipe_alpha = all->recipe.alpha;
    return DF_OK;
}

static bool samples(const df_options *o)
{
    return df_option_applies("sampler", o->task) && !o->trace;
}

static bool lacks_schedule(const df_options *o)
{
    return samples(o) && !o->sigma_count && !df_options_were_set(o, "steps");
}

/* The user may say all that a recipe would. */
static df_status check_doubt(const df_opened_dit *d, const df_options *o, df_error *err)
{
    const df_few_step *found = &d->few_step;
    if (found->recipe.needs_gates && !d->dit.size.gated)
        return df_bad_input(err,
                            "by %s the model is %s, which is trained for VSA, but it lacks the "
                            "gates of that (to_gate_compress); get a whole copy, or run it with "
                            "dense attention by naming its --recipe, fasth3-v1 or fasth3-v2",
                            found->evidence.text, found->recipe.title);
    if (o->recipe == DF_RECIPE_PDD && !d->dit.heads.count)
        return df_bad_input(err, "--recipe pdd needs PDD's adapter, which has heads for each step");
    if (!found->doubt || !lacks_schedule(o))
        return DF_OK;
    return df_bad_input(err,
                        "by %s this is a few-step model, but %s. Name one with --recipe, such as "
                        "fasth3-v1 or fasth3-v2, or pass --recipe none and your own schedule",
                        found->evidence.text, found->doubt);
}

static void set_grid(const df_recipe *r, df_options *o)
{
    o->sigma_count = r->steps + 1;
    for (int i = 0; i < r->steps; i++)
        o->sigmas[i] = df_shift_sigma(r->grid[i], o->shift_video);
    o->sigmas[r->steps] = 0;
}

/* A report has sigmas to nine digits, and --from may have read them there. */
static bool has_grid_of(const df_recipe *r, const df_options *o)
{
    bool same = o->sigma_count == r->steps + 1 && r->grid[0] > 0;
    for (int i = 0; same && i < r->steps; i++)
        same = fabs(o->sigmas[i] - df_shift_sigma(r->grid[i], o->shift_video)) <= 1e-9;
    return same;
}

static void set_schedule(const df_recipe *r, df_options *o)
{
    const bool own_sigmas = o->sigma_count > 0;
    if (!df_options_were_set(o, "sampler"))
        o->sampler = (int)r->sampler;
    if (!df_options_were_set(o, "shift-video"))
        o->shift_video = r->shifts[DF_STREAM_VIDEO];
    if (!df_options_were_set(o, "shift-audio"))
        o->shift_audio = r->shifts[DF_STREAM_AUDIO];
    if (!own_sigmas && !df_options_were_set(o, "steps"))
        o->steps = r->steps;
    if (own_sigmas ? has_grid_of(r, o)
                   : o->steps == r->steps && r->grid[0] > 0 && o->schedule == DF_SCHEDULE_EVEN)
        set_grid(r, o);
}

/* Any other attention leaves the gates out, and so runs another model. */
static df_status follow_gates(const df_few_step *found, df_options *o, df_error *err)
{
    const double sparsity = found->recipe.sparsity;
    if (!df_options_were_set(o, "attention"))
        o->attention = DF_ATTENTION_VSA;
    if (!df_options_use_vsa(o) && df_options_make_results(o) && o->recipe != DF_RECIPE_NONE)
        return df_bad_input(err,
                            "the model is trained with VSA, and --attention %s would leave out its "
                            "gates (to_gate_compress); use vsa or vsa-int8, or insist with "
                            "--recipe none",
                            df_options_word(o, "attention").text);
    if (!df_options_use_vsa(o) || df_options_were_set(o, "vsa-sparsity"))
        return DF_OK;
    if (sparsity > 0)
        o->vsa_sparsity = sparsity;
    else if (df_is_few_step(found) && df_options_make_results(o))
        return df_bad_input(err,
                            "the model is trained with VSA, but nothing tells at which sparsity. "
                            "Give --recipe fasth3-v1 (0.9) or fasth3-v2 (0.8), or --vsa-sparsity");
    return DF_OK;
}

/* As --from gives them again, perhaps rounded to floats. */
static bool has_sigmas_of(const df_step_heads *heads, const df_options *o)
{
    bool same = heads->sigmas && o->sigma_count == heads->count + 1;
    for (int i = 0; same && i < heads->count; i++)
        same = (float)o->sigmas[i] == (float)heads->sigmas[i];
    return same;
}

/* Heads are made for one schedule, so here the user has no choice. */
static df_status follow_heads(const df_opened_dit *opened, df_options *o, df_error *err)
{
    const df_dit *dit = &opened->dit;
    const int steps = dit->heads.count;
    const df_text when = df_format("to %.400s, whose heads are made for its own %d steps of Euler",
                                   dit->heads.owner, steps);
    const struct {
        const char *name;
        bool departs;
    } fixed[] = {{"sigmas", !has_sigmas_of(&dit->heads, o)},
                 {"shift-video", o->shift_video != dit->heads.shift_video},
                 {"shift-audio", o->shift_audio != dit->heads.shift_audio},
                 {"steps", o->steps != steps},
                 {"schedule", o->schedule != DF_SCHEDULE_EVEN},
                 {"sampler", o->sampler != DF_SAMPLER_EULER},
                 {"recipe", o->recipe > DF_RECIPE_NONE && o->recipe != DF_RECIPE_PDD}};
    for (size_t i = 0; i < DF_COUNT(fixed); i++)
        if (fixed[i].departs && df_options_were_set(o, fixed[i].name))
            return df_bad_input(err, "--%s does not apply %s", fixed[i].name, when.text);
    o->steps = steps;
    o->sigma_count = dit->heads.sigmas ? steps + 1 : 0;
    o->shift_video = dit->heads.shift_video;
    o->shift_audio = dit->heads.shift_audio;
    if (dit->heads.sigmas)
        memcpy(o->sigmas, dit->heads.sigmas, (size_t)o->sigma_count * sizeof *o->sigmas);
    return DF_OK;
}

json_t *df_recipe_departures(const df_opened_dit *d, const df_options *o)
{
    const df_options plain = df_options_default(o->task);
    const df_conventions *usual = df_conventions_of((df_likeness)o->like);
    const df_recipe none = {.steps = (int)plain.steps,
                            .sampler = usual->sampler,
                            .shifts = {plain.shift_video, plain.shift_audio},
                            .sparsity = df_is_few_step(&d->few_step) ? 0 : plain.vsa_sparsity};
    const df_recipe *r = d->few_step.recipe.title ? &d->few_step.recipe : &none;
    const bool is_free = samples(o) && !d->dit.heads.count;
    const struct {
        const char *name;
        bool departs;
    } options[] = {
        {"steps", is_free && !o->sigma_count && (o->steps != r->steps || d->few_step.doubt)},
        {"sigmas", is_free && o->sigma_count && !has_grid_of(r, o)},
        {"sampler", is_free && o->sampler != (int)r->sampler},
        {"schedule", is_free && !o->sigma_count &&
                         o->schedule != (int)(r->title ? DF_SCHEDULE_EVEN : usual->schedule)},
        {"shift-video", is_free && o->shift_video != r->shifts[DF_STREAM_VIDEO]},
        {"shift-audio", is_free && o->shift_audio != r->shifts[DF_STREAM_AUDIO]},
        {"attention", o->attention != (d->dit.size.gated ? DF_ATTENTION_VSA : DF_ATTENTION_EXACT)},
        {"vsa-sparsity", df_options_use_vsa(o) && o->vsa_sparsity != r->sparsity},
    };
    json_t *names = json_array();
    for (size_t i = 0; i < DF_COUNT(options); i++)
        if (options[i].departs)
            json_array_append_new(names, json_string(options[i].name));
    return names;
}

/* A recipe leaves the attention's precision, and a dense model's attention, to the user. */
static df_text departures_text(const df_opened_dit *d, const df_options *o)
{
    df_text text = {""};
    json_t *names = df_recipe_departures(d, o);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (strcmp(name, "attention") != 0)
            df_text_list_add(&text, df_format("--%s", name).text);
    }
    json_decref(names);
    return text;
}

/* New few-step files appear weekly, and their names are all that they have in common. */
static void warn_of_named_steps(const df_opened_dit *d, const df_options *o,
                                const df_observer *observer)
{
    for (int i = -1; i < d->loras.count; i++) {
        const char *path = i < 0 ? d->file.path : d->loras.each[i].lora.file.path;
        const int steps = df_steps_in_name(path);
        if (steps && steps <= MOST_FEW_STEPS)
            df_note(observer, DF_NOTE_WARNING,
                    "by its name %s is made for %d steps, but its recipe is not known, so this run "
                    "takes %d; give --steps %d and any shifts that its maker names, or --recipe",
                    path, steps, df_options_steps(o), steps);
    }
}

static df_text settings_text(const df_options *o)
{
    df_text text = {""};
    if (samples(o))
        text = df_format("%d step%s of %s, shifts %g and %g", df_options_steps(o),
                         df_options_steps(o) == 1 ? "" : "s", df_options_word(o, "sampler").text,
                         o->shift_video, o->shift_audio);
    if (df_options_use_vsa(o) && !o->trace) /* a trace brings its own */
        df_text_list_add(&text, df_format("VSA at sparsity %g", o->vsa_sparsity).text);
    if (df_options_have_picture_reference(o) && o->reference_size != DF_REFERENCE_SIZE_AUTO)
        df_text_list_add(&text,
                         df_format("--ref-size %s", df_options_word(o, "ref-size").text).text);
    return text;
}

static void announce(const df_few_step *found, const df_options *o, const char *departures,
                     const df_observer *observer, json_t *report)
{
    const df_text settings = settings_text(o);
    df_note(observer, DF_NOTE_INFO, "recipe: %s, by %s%s%s%s%s", found->recipe.title,
            found->evidence.text, settings.text[0] ? ": " : "", settings.text,
            departures[0] ? "; in place of its own: " : "", departures);
    df_json_set(report, "recipe",
                json_pack("{s:s, s:o}", "name", found->recipe.title, "from",
                          df_json_text(found->evidence.text)));
}

/* No step of a few-step model is like the one before it. */
static df_status check_step_cache(const df_opened_dit *d, const df_options *o, df_error *err)
{
    const char *model = d->dit.heads.count ? d->dit.heads.owner : d->few_step.recipe.title;
    if (o->step_cache == 0)
        return df_options_refuse(o,
                                 df_options_were_set(o, "step-cache")
                                     ? ""
                                     : "step-cache-audio step-cache-warmup step-cache-run",
                                 "without --step-cache", err);
    return model ? df_bad_input(err,
                                "--step-cache does not apply to %.400s, which needs every one of "
                                "its few steps; leave it out, or give --step-cache 0",
                                model)
                 : DF_OK;
}

df_status df_recipe_follow(const df_opened_dit *d, df_options *o, const df_observer *observer,
                           json_t *report, df_error *err)
{
    const df_few_step *found = &d->few_step;
    const df_recipe *r = &found->recipe;
    if (o->task == DF_TASK_CONVERT)
        return DF_OK;
    if (df_options_make_results(o))
        DF_TRY(check_doubt(d, o, err));
    DF_TRY(check_step_cache(d, o, err));
    if (d->dit.heads.count)
        DF_TRY(follow_heads(d, o, err));
    else if (r->title && samples(o))
        set_schedule(r, o);
    if (d->dit.size.gated)
        DF_TRY(follow_gates(found, o, err));
    if (r->matches_references && o->reference_size == DF_REFERENCE_SIZE_AUTO &&
        df_options_have_picture_reference(o))
        o->reference_size = DF_REFERENCE_SIZE_MATCH;
    if (r->title)
        announce(found, o, departures_text(d, o).text, observer, report);
    else if (found->doubt)
        df_note(observer, DF_NOTE_INFO, "recipe: none. By %s this is a few-step model, but %s",
                found->evidence.text, found->doubt);
    else if (o->recipe == DF_RECIPE_AUTO && lacks_schedule(o))
        warn_of_named_steps(d, o, observer);
    return DF_OK;
}

void df_recipe_check_task(const df_opened_dit *d, int conditions, bool references,
                          const df_observer *observer)
{
    static const char *const made_for[] = {[DF_FOR_PROMPTS] = "a prompt alone",
                                           [DF_FOR_KEYFRAMES] = "a prompt or keyframes",
                                           [DF_FOR_REFERENCES] = "references"};
    const bool suits[] = {[DF_FOR_ANY_CLIP] = true,
                          [DF_FOR_PROMPTS] = conditions == 0,
                          [DF_FOR_KEYFRAMES] = !references,
                          [DF_FOR_REFERENCES] = references};
    const df_recipe *r = &d->few_step.recipe;
    if (!suits[r->task])
        df_note(observer, DF_NOTE_WARNING,
                "this %s is made for clips from %s, but this clip has %s", r->title,
                made_for[r->task],
                references   ? "references"
                : conditions ? "keyframes"
                             : "a prompt alone");
}
