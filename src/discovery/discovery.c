#include "discovery/discovery.h"
#include "models/text/encoder.h"

#include <string.h>

#include "discovery/choices.h"
#include "discovery/model_choice.h"
#include "discovery/tokenizer_search.h"

typedef struct slot {
    unsigned bit;
    df_part part;
    const char *title, *flag;
    const char *download; /* in Comfy-Org/MiniMax-H3 */
} slot;

static const slot slots[] = {
    {DF_WANT_DIT, DF_PART_DIT, "diffusion model", "--diffusion-model",
     "diffusion_models/minimax_h3_fl2va_pruned_int8_convrot.safetensors"},
    {DF_WANT_TEXT, DF_PART_TEXT_ENCODER, "text encoder", "--llm",
     "text_encoders/qwen3vl_32b_minimax_h3_nvfp4_awq.safetensors"},
    {DF_WANT_VIDEO, DF_PART_VIDEO_VAE, "video VAE", "--vae",
     "vae/minimax_h3_video_vae_fp16.safetensors"},
    {DF_WANT_AUDIO, DF_PART_AUDIO_VAE, "audio VAE", "--audio-vae",
     "vae/minimax_h3_audio_vae_fp32.safetensors"},
};

/* Its download is in Comfy-Org/MiniMax-H3-Image. */
static const slot image_vae_slot = {DF_WANT_VIDEO, DF_PART_VIDEO_VAE, "image VAE", "--vae",
                                    "vae/minimax_h3_image_vae_fp16.safetensors"};

static const slot mmproj_slot = {DF_WANT_TEXT, DF_PART_MMPROJ, "vision tower", "--mmproj"};

#define REFERENCE_DIT "diffusion_models/minimax_h3_ref2va_pruned_int8_convrot.safetensors"

typedef struct discovery {
    const char *folder;
    df_need need;
    const df_observer *observer;
    df_arena *arena, scratch;
    df_error *err;
    bool scanned;
    df_found *found;
    df_choice *choices;
    df_text missing, flags, downloads;
    bool lacks_tokenizer, lacks_image_vae;
} discovery;

/* A folder is read only if some part is not named. */
static df_status scan(discovery *d)
{
    if (d->folder && !d->scanned)
        DF_TRY(df_scan_models(d->folder, &d->scratch, &d->found, d->err));
    d->scanned = true;
    return DF_OK;
}

static bool is_named_for_h3(const char *path)
{
    return strcasestr(path, "minimax") || strcasestr(path, "h3") || strcasestr(path, "2va");
}

/* The one most likely to be the file that is missed, or NULL. */
static const char *first_problem(const df_found *found, int *count)
{
    const df_found *first = NULL;
    for (*count = 0; found; found = found->next) {
        *count += found->problem != NULL;
        if (found->problem &&
            (!first || (is_named_for_h3(found->path) && !is_named_for_h3(first->path))))
            first = found;
    }
    return first ? first->problem : NULL;
}

/* Takes the only candidate. Several are left to the user; then, as with none, `*out` is NULL. */
static df_status settle(discovery *d, const df_choice *choice, const char **out)
{
    *out = NULL;
    if (choice->count > 1)
        return df_choices_add(&d->choices, choice, &d->scratch, d->err);
    if (choice->count == 1)
        *out = df_arena_printf(d->arena, "%s", choice->candidates[0]->path);
    return choice->count && !*out ? df_out_of_memory(d->err) : DF_OK;
}

static df_choice choice_among(const discovery *d, const slot *s, const df_found *found,
                              bool lenient)
{
    df_choice c = {.title = s->title, .flag = s->flag};
    c.count = df_list_candidates(found, s->part, d->need, lenient, c.candidates, DF_MAX_LISTED);
    return c;
}

/* Makes a name into its path, or into NULL if the user has to choose. */
static df_status look_up(discovery *d, df_choice choice, const char **name)
{
    df_found *found = NULL;
    DF_TRY(df_look_up(d->folder, *name, &d->scratch, &found, d->err));
    if (!found)
        return df_bad_input(d->err, "%s: %s: there is no such file or folder, here or under %s",
                            choice.flag, *name, d->folder);
    for (; found; found = found->next)
        if (choice.count++ < DF_MAX_LISTED)
            choice.candidates[choice.count - 1] = found;
    return settle(d, &choice, name);
}

static df_status check_named(const discovery *d, const slot *s, const char *path)
{
    df_checkpoint checkpoint;
    df_status status =
        df_checkpoint_open_needed(path, df_text_encoder_needs, NULL, &checkpoint, d->err);
    if (status == DF_OK && (status = df_checkpoint_check_whole(&checkpoint, d->err)) != DF_OK)
        df_error_prefix(d->err, "%s", path);
    const df_part part = status == DF_OK ? df_identify(&checkpoint).part : s->part;
    df_checkpoint_close(&checkpoint);
    if (part != s->part)
        return df_bad_input(d->err, "%s: it is %s, but %s needs %s", path,
                            df_part_description(part), s->flag, df_part_description(s->part));
    if (status != DF_OK)
        df_error_prefix(d->err, "%s", s->flag);
    return status;
}

static df_status resolve_named(discovery *d, const slot *s, const char **path)
{
    DF_TRY(look_up(d, (df_choice){.title = s->title, .flag = s->flag}, path));
    const char *named = *path;
    if (!named)
        return DF_OK;
    if (!df_path_is_folder(named))
        return check_named(d, s, named);
    df_found *found = NULL;
    DF_TRY(df_scan_models(named, &d->scratch, &found, d->err));
    const df_choice choice = choice_among(d, s, found, true);
    if (choice.count)
        return settle(d, &choice, path);
    int problems = 0;
    const char *problem = first_problem(found, &problems);
    if (problem)
        return df_bad_input(d->err, "%s: %s", s->flag, problem);
    for (; found; found = found->next)
        if (!found->is_tokenizer)
            return check_named(d, s, found->path);
    return df_bad_input(d->err, "%s: the folder holds no .safetensors file, but %s needs %s", named,
                        s->flag, df_part_description(s->part));
}

static void warn_of_problems(const discovery *d, bool all)
{
    for (const df_found *f = d->found; f; f = f->next)
        if (f->problem)
            df_note(d->observer, all || is_named_for_h3(f->path) ? DF_NOTE_WARNING : DF_NOTE_DETAIL,
                    "passing over %s", f->problem);
}

static void add_missing(discovery *d, const slot *s)
{
    static const char *const purposes[] = {[DF_PURPOSE_FILMS] = "the video model's",
                                           [DF_PURPOSE_STILLS] =
                                               "tuned for the video model's stills",
                                           [DF_PURPOSE_IMAGE_MODEL] = "MiniMax-H3-Image's"};
    const bool for_references = s->part == DF_PART_DIT && d->need.task == DF_WEIGHTS_REF2VA;
    df_text_list_add(&d->missing, s->title);
    df_text_list_add(&d->flags, s->flag);
    if (s == &image_vae_slot)
        d->lacks_image_vae = true;
    else
        d->downloads =
            df_format("%s %s", d->downloads.text, for_references ? REFERENCE_DIT : s->download);
    for (const df_found *f = d->found; f; f = f->next)
        if (f->part == s->part)
            df_note(d->observer, DF_NOTE_INFO, "passing over %s: it is %s, but %s", f->path,
                    df_part_description(f->part), f->is_h3 ? purposes[f->purpose] : "not H3's");
}

static df_status find_part(discovery *d, const slot *s, const char **path)
{
    if (*path) {
        DF_TRY(resolve_named(d, s, path));
    } else {
        DF_TRY(scan(d));
        const df_choice choice = choice_among(d, s, d->found, false);
        if (choice.count == 0)
            add_missing(d, s);
        DF_TRY(settle(d, &choice, path));
    }
    if (*path)
        df_note(d->observer, DF_NOTE_INFO, "%s: %s", s->title, *path);
    return DF_OK;
}

/* A file, or a folder that has a tokenizer's files, is left for the tokenizer to judge. */
static df_status resolve_named_tokenizer(discovery *d, const char **path)
{
    DF_TRY(look_up(d, (df_choice){.title = "tokenizer", .flag = "--tokenizer"}, path));
    const char *named = *path, *chosen = NULL;
    if (!named)
        return DF_OK;
    if (!df_path_exists(named))
        return df_bad_input(d->err, "--tokenizer: %s: there is no such file or folder", named);
    if (!df_path_is_folder(named) || df_tokenizer_kind_of(named) != DF_TOKENIZER_NONE)
        return DF_OK;
    df_found *found = NULL;
    DF_TRY(df_scan_models(named, &d->scratch, &found, d->err));
    DF_TRY(df_search_tokenizer(found, named, NULL, d->arena, &chosen, d->err));
    if (!chosen)
        return df_bad_input(d->err,
                            "%s: --tokenizer needs a folder with H3's tokenizer.json, or with its "
                            "vocab.json and merges.txt",
                            named);
    *path = chosen;
    return DF_OK;
}

static df_status find_tokenizer(discovery *d, df_model_paths *paths)
{
    if (paths->tokenizer) {
        DF_TRY(resolve_named_tokenizer(d, &paths->tokenizer));
    } else {
        DF_TRY(scan(d));
        DF_TRY(df_search_tokenizer(d->found, d->folder, paths->text_encoder, d->arena,
                                   &paths->tokenizer, d->err));
        d->lacks_tokenizer = !paths->tokenizer;
    }
    if (paths->tokenizer) {
        df_note(d->observer, DF_NOTE_INFO, "tokenizer: %s", paths->tokenizer);
    } else if (d->lacks_tokenizer) {
        df_text_list_add(&d->missing, "tokenizer");
        df_text_list_add(&d->flags, "--tokenizer");
    }
    return DF_OK;
}

static void describe_missing(discovery *d, df_error *out)
{
    const char *models = d->folder ? d->folder : "models";
    const char *inside = df_arena_printf(&d->scratch, "%s/models", models);
    const df_text place =
        df_shell_word(d->folder && inside && df_path_is_folder(inside) ? inside : models);
    df_error weights = {""}, tokenizer = {""};
    if (d->downloads.text[0])
        df_error_set(&weights, "`hf download Comfy-Org/MiniMax-H3%s --local-dir %s`%s",
                     d->downloads.text, place.text,
                     d->lacks_tokenizer || d->lacks_image_vae ? " and " : "");
    if (d->lacks_image_vae)
        df_error_append(&weights, "`hf download Comfy-Org/MiniMax-H3-Image %s --local-dir %s`%s",
                        image_vae_slot.download, place.text, d->lacks_tokenizer ? " and " : "");
    if (d->lacks_tokenizer)
        df_error_set(&tokenizer,
                     "`hf download MiniMaxAI/MiniMax-H3 --include 'FL2VA/tokenizer/*' "
                     "--local-dir %s`",
                     place.text);
    int problems = 0;
    const char *problem = first_problem(d->found, &problems);
    /* Naming a damaged file would not help, so then the flags are not offered. */
    if (problem)
        df_error_set(
            out,
            "%s lacks H3's %s, and %d file%s could not be used: %s%s. Put that right, or run %s%s",
            d->folder, d->missing.text, problems, problems == 1 ? "" : "s", problem,
            problems == 1 ? "" : ", and others", weights.message, tokenizer.message);
    else if (d->folder)
        df_error_set(out, "%s lacks H3's %s: run %s%s, or use %s", d->folder, d->missing.text,
                     weights.message, tokenizer.message, d->flags.text);
    else
        df_error_set(
            out, "no %s is named: give a folder of models with -d, or use %s. To download: %s%s",
            d->missing.text, d->flags.text, weights.message, tokenizer.message);
}

static df_status refuse(discovery *d)
{
    df_error missing = {""}, choices = {""};
    if (d->missing.text[0])
        describe_missing(d, &missing);
    if (d->choices)
        df_choices_describe(d->choices, d->folder,
                            (int)(sizeof missing.message - strlen(missing.message)), &choices);
    return df_bad_input(d->err, "%s%s%s", choices.message,
                        d->choices && d->missing.text[0] ? "; and " : "", missing.message);
}

static df_status find_lora(discovery *d, df_lora_choice *lora)
{
    df_choice choice = {.title = "LoRA", .flag = "--lora"};
    if (lora->strength != 1)
        choice.suffix = df_format(":%g", lora->strength);
    return look_up(d, choice, &lora->path);
}

static bool has_video_dit(const discovery *d)
{
    for (const df_found *f = d->found; f; f = f->next)
        if (f->part == DF_PART_DIT && f->purpose == DF_PURPOSE_FILMS)
            return true;
    return false;
}

/* The DiT decides which of the other parts go with it. */
static df_status follow_dit(discovery *d, const char *path, unsigned *wanted)
{
    df_checkpoint dit;
    const df_status status =
        df_checkpoint_open_needed(path, df_text_encoder_needs, NULL, &dit, d->err);
    const bool is_image_model = status == DF_OK && df_purpose_of(&dit) == DF_PURPOSE_IMAGE_MODEL;
    df_checkpoint_close(&dit);
    if (!is_image_model)
        return status;
    if (*wanted & DF_WANT_AUDIO && !(*wanted & DF_WANT_EITHER))
        return df_bad_input(d->err,
                            "%s is MiniMax-H3-Image, which makes one picture: give -o FILE.png or "
                            "--frames 1. A clip needs H3's video model",
                            path);
    if (has_video_dit(d))
        df_note(d->observer, DF_NOTE_INFO,
                "for a picture, MiniMax-H3-Image goes before the video model; --diffusion-model "
                "chooses the other");
    d->need.purpose = DF_PURPOSE_IMAGE_MODEL;
    *wanted &= ~(unsigned)DF_WANT_AUDIO;
    return DF_OK;
}

static df_status discover(discovery *d, unsigned wanted, df_lora_choice *loras, int lora_count,
                          df_model_paths *paths)
{
    const char **places[] = {&paths->dit, &paths->text_encoder, &paths->video_vae,
                             &paths->audio_vae};
    for (const slot *s = slots; s < slots + DF_COUNT(slots); s++) {
        const bool is_image_vae =
            s->part == DF_PART_VIDEO_VAE && d->need.purpose == DF_PURPOSE_IMAGE_MODEL;
        if (!(wanted & s->bit))
            continue;
        DF_TRY(find_part(d, is_image_vae ? &image_vae_slot : s, places[s - slots]));
        if (s->part == DF_PART_DIT && paths->dit)
            DF_TRY(follow_dit(d, paths->dit, &wanted));
    }
    if (wanted & mmproj_slot.bit && paths->mmproj)
        DF_TRY(find_part(d, &mmproj_slot, &paths->mmproj));
    if (wanted & DF_WANT_TEXT)
        DF_TRY(find_tokenizer(d, paths));
    for (int i = 0; i < lora_count; i++)
        DF_TRY(find_lora(d, &loras[i]));
    warn_of_problems(d, d->missing.text[0]);
    return d->missing.text[0] || d->choices ? refuse(d) : DF_OK;
}

df_status df_discover(const char *folder, unsigned wanted, df_lora_choice *loras, int lora_count,
                      const df_observer *observer, df_arena *arena, df_model_paths *paths,
                      df_error *err)
{
    discovery d = {.folder = folder,
                   .need = {wanted & DF_WANT_REFERENCES ? DF_WEIGHTS_REF2VA : DF_WEIGHTS_FL2VA,
                            wanted & DF_WANT_IMAGE_MODEL ? DF_PURPOSE_IMAGE_MODEL
                            : wanted & DF_WANT_STILL     ? DF_PURPOSE_STILLS
                                                         : DF_PURPOSE_FILMS,
                            lora_count > 0},
                   .observer = observer,
                   .arena = arena,
                   .err = err};
    df_model_paths chosen = *paths;
    const df_status status = discover(&d, wanted, loras, lora_count, &chosen);
    df_arena_free(&d.scratch);
    if (status == DF_OK)
        *paths = chosen;
    return status;
}
