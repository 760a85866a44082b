#include "tasks/from.h"

#include <string.h>

#include "options/identity.h"
#include "options/table.h"
#include "pipeline/film/timeline.h"
#include "pipeline/origin.h"
#include "pipeline/recipe.h"

#define REFERENCES "ref-image ref-video ref-audio"
#define SIZES                                                                                      \
    "width height frames seconds window overlap extend min-canvas ref-size first-frame-fit like"
#define EDITS "video mask audio strength video-sound"
#define INPUTS "first-frame last-frame guide " EDITS " " REFERENCES

typedef struct taker {
    const df_options *given;
    df_options *options;
    const json_t *settings, *sources;
    df_arena *arena;
    df_error *err;
} taker;

static bool gave_any(const taker *t, const char *names)
{
    return df_options_refuse(t->given, names, "", NULL) != DF_OK;
}

/* A value as the command line has it. NULL without memory. */
static const char *text_of(const taker *t, const json_t *value)
{
    if (json_is_string(value))
        return json_string_value(value);
    const size_t flags = JSON_ENCODE_ANY | JSON_COMPACT, size = json_dumpb(value, NULL, 0, flags);
    char *text = df_arena_new(t->arena, char, (int64_t)size + 1);
    if (!text)
        return NULL;
    json_dumpb(value, text, size, flags);
    if (!json_is_array(value))
        return text;
    text[size - 1] = '\0';
    return text + 1;
}

static df_status set(const taker *t, const char *name, const char *value)
{
    return value ? df_options_set(t->options, name, value, t->err) : df_out_of_memory(t->err);
}

/* What the clip had from its recipe, or by default, is worked out anew if that may now differ. */
static bool is_left_to_recipe(const taker *t, const char *name)
{
    const json_t *departures = json_object_get(t->sources, "departures");
    if (!strstr(" " DF_RECIPE_OPTIONS " ", df_format(" %s ", name).text))
        return false;
    if (t->given->recipe > DF_RECIPE_NONE && strcmp(name, "attention") != 0)
        return true;
    for (size_t i = 0; i < json_array_size(departures); i++) {
        const char *own = json_string_value(json_array_get(departures, i));
        if (own && strcmp(own, name) == 0)
            return false;
    }
    return departures && gave_any(t, "lora diffusion-model recipe shift-video");
}

/* Whether the user has said the same thing, in this way or another. */
static bool is_overridden(const taker *t, const df_option *option)
{
    static const char *const rivals[][2] = {
        {"frames", "seconds"},  {"steps", "sigmas"},
        {"sigmas", "steps"},    {"qkv-layout", "diffusion-model"},
        {"attention", "fast"},  {"precision", "fast"},
        {"mmproj", "llm"},      {"video-sound", "audio"},
        {"schedule", "sigmas"}, {"sigmas", "schedule"}};
    for (size_t i = 0; i < DF_COUNT(rivals); i++)
        if (strcmp(option->info.name, rivals[i][0]) == 0 && gave_any(t, rivals[i][1]))
            return true;
    if (is_left_to_recipe(t, option->info.name))
        return true;
    if (option->flags & DF_ONLY_SPARSE && gave_any(t, "attention"))
        return !df_option_suits_attention(option, t->given->attention);
    return gave_any(t, option->info.name);
}

static df_status take_value(const taker *t, const df_option *option, const json_t *from)
{
    const json_t *value = json_object_get(from, df_option_key(option).text);
    if (!value || is_overridden(t, option))
        return DF_OK;
    return option->info.value ? set(t, option->info.name, text_of(t, value))
                              : df_options_set(t->options, option->info.name, NULL, t->err);
}

static df_status take_values(const taker *t)
{
    static const char *const resolved[] = {"seed", "width", "height", "frames"};
    for (size_t i = 0; i < DF_COUNT(resolved); i++)
        DF_TRY(take_value(t, df_option_named(resolved[i]), t->settings));
    for (const df_option *o = df_option_table; o < df_option_table + df_option_count; o++) {
        const bool is_of_old_loras = gave_any(t, "lora") && strcmp(o->info.name, "recipe") != 0;
        if (o->flags & DF_ADAPTS_MODEL && (o->flags & DF_CHANGES_RESULT || is_of_old_loras))
            continue;
        if (o->flags & DF_CHANGES_RESULT)
            DF_TRY(take_value(t, o, t->settings));
        if (o->flags & (DF_CHANGES_RESULT | DF_NEEDED_AGAIN))
            DF_TRY(take_value(t, o, json_object_get(t->sources, "options")));
    }
    /* Settings leave out the even schedule, though under --like it is no default. */
    if (t->options->like && !df_options_given(t->options, "schedule") &&
        !is_overridden(t, df_option_named("schedule")))
        DF_TRY(set(t, "schedule", "even"));
    return DF_OK;
}

static df_status take_windows(const taker *t)
{
    const json_t *added = json_object_get(t->settings, DF_SETTINGS_ADDED_FRAMES);
    const bool has_own_length = gave_any(t, "frames seconds");
    if (added && !has_own_length)
        DF_TRY(set(t, "frames", text_of(t, added)));
    if (json_object_get(t->settings, "window")) {
        DF_TRY(take_value(t, df_option_named("window"), t->settings));
        return t->given->window == DF_WINDOW_OFF
                   ? DF_OK
                   : take_value(t, df_option_named("overlap"), t->settings);
    }
    const bool was_one_long_piece =
        json_integer_value(json_object_get(t->settings, "frames")) > DF_LONGEST_TRAINED_FRAMES;
    return was_one_long_piece && !has_own_length && !gave_any(t, "window-prompts extend")
               ? set(t, "window", "off")
               : DF_OK;
}

/* Where the clip has them, they take the place of `*prompt`. */
static df_status take_window_prompts(const taker *t, const char **prompt)
{
    const json_t *list = json_object_get(t->settings, DF_SETTINGS_WINDOW_PROMPTS);
    const size_t count = json_array_size(list);
    if (!count)
        return DF_OK;
    const char **texts = df_arena_new(t->arena, const char *, (int64_t)count);
    if (!texts)
        return df_out_of_memory(t->err);
    for (size_t i = 0; i < count; i++)
        texts[i] = json_string_value(json_array_get(list, i));
    t->options->window_prompts = texts;
    t->options->window_prompt_count = (int)count;
    *prompt = NULL;
    return DF_OK;
}

/* `*out` is NULL where the file has no name for it. */
static df_status bare_name(const taker *t, const json_t *holder, const char *key, const char **out)
{
    *out = json_string_value(json_object_get(holder, key));
    if (*out && (strchr(*out, '/') || !(*out)[strspn(*out, ".")]))
        return df_bad_input(t->err, "its %s is a path, where only a file's name can be", key);
    return DF_OK;
}

/* The models' lookup finds these under -d. */
static df_status take_models(const taker *t)
{
    static const char *const names[] = {"diffusion-model", "llm", "mmproj", "vae", "audio-vae"};
    const json_t *files = t->sources ? json_object_get(t->sources, "files")
                                     : json_object_get(t->settings, DF_SETTINGS_NOTES);
    for (size_t i = 0; i < DF_COUNT(names); i++) {
        const char *name = NULL;
        if (is_overridden(t, df_option_named(names[i])))
            continue;
        DF_TRY(bare_name(t, files, df_option_key(df_option_named(names[i])).text, &name));
        /* A folder's or an index's name is the same in every download. */
        if (name && (df_ends_with(name, ".safetensors") || df_ends_with(name, ".gguf")))
            DF_TRY(set(t, names[i], name));
    }
    return DF_OK;
}

static df_status take_loras(const taker *t)
{
    const json_t *loras = gave_any(t, "lora") ? NULL : json_object_get(t->sources, "loras");
    for (size_t i = 0; i < json_array_size(loras); i++) {
        const json_t *lora = json_array_get(loras, i), *alpha = json_object_get(lora, "alpha");
        const char *name = NULL, *strength = text_of(t, json_object_get(lora, "strength"));
        DF_TRY(bare_name(t, lora, "name", &name));
        if (!name)
            continue;
        DF_TRY(
            set(t, "lora", strength ? df_arena_printf(t->arena, "%s:%s", name, strength) : NULL));
        if (alpha && !gave_any(t, "lora-alpha"))
            DF_TRY(set(t, "lora-alpha", text_of(t, alpha)));
        const json_t *layout = json_object_get(lora, "qkv_layout");
        if (layout && !gave_any(t, "lora-qkv-layout"))
            DF_TRY(set(t, "lora-qkv-layout", text_of(t, layout)));
    }
    const char *time = NULL;
    if (loras && !gave_any(t, "time-embedding diffusion-model"))
        DF_TRY(bare_name(t, json_object_get(t->sources, "files"), "time_embedding", &time));
    return time ? set(t, "time-embedding", time) : DF_OK;
}

/* The option's value is `prefix` and the file's path. */
static df_status take_prefixed(const taker *t, const char *option, const char *prefix,
                               const json_t *holder, const char *key)
{
    const char *from = t->given->from, *name = NULL;
    DF_TRY(bare_name(t, holder, key, &name));
    if (!name)
        return DF_OK;
    const char *beside =
        df_arena_printf(t->arena, "%.*s%s", (int)(df_path_name(from) - from), from, name);
    if (beside && !df_path_exists(beside) && !df_path_exists(name))
        return df_bad_input(t->err,
                            "it was made with %s, which is neither beside it nor in the working "
                            "folder; give it with --%s",
                            df_shell_word(name).text, option);
    const char *path = !beside || df_path_exists(beside) ? beside : name;
    return set(t, option, path ? df_arena_printf(t->arena, "%s%s", prefix, path) : NULL);
}

static df_status take_input(const taker *t, const char *option, const json_t *holder,
                            const char *key)
{
    return take_prefixed(t, option, "", holder, key);
}

static df_status take_guides(const taker *t)
{
    const json_t *guides = gave_any(t, "guide") ? NULL : json_object_get(t->sources, "guides");
    for (size_t i = 0; i < json_array_size(guides); i++) {
        const json_t *guide = json_array_get(guides, i), *frame = json_object_get(guide, "frame");
        if (!json_is_integer(frame))
            return df_bad_input(t->err, "it has a guide without a frame");
        DF_TRY(take_prefixed(t, "guide",
                             df_format("%lld:", (long long)json_integer_value(frame)).text, guide,
                             "name"));
    }
    return DF_OK;
}

static df_status take_inputs(const taker *t)
{
    const json_t *files = json_object_get(t->sources, "files");
    const json_t *references =
        gave_any(t, REFERENCES) ? NULL : json_object_get(t->sources, "references");
    if (!gave_any(t, "first-frame"))
        DF_TRY(take_input(t, "first-frame", files, "first_frame"));
    if (!gave_any(t, "last-frame"))
        DF_TRY(take_input(t, "last-frame", files, "last_frame"));
    if (json_object_get(t->settings, "mask_cells") && !json_object_get(files, "mask") &&
        !gave_any(t, "mask"))
        return df_bad_input(t->err,
                            "it was made with a mask that was no file; give it with --mask");
    static const char *const edits[] = {"video", "mask", "audio", "extend"};
    for (size_t i = 0; i < DF_COUNT(edits); i++)
        if (!gave_any(t, edits[i]))
            DF_TRY(take_input(t, edits[i], files, edits[i]));
    for (size_t i = 0; i < json_array_size(references); i++) {
        const json_t *reference = json_array_get(references, i);
        const char *kind = json_string_value(json_object_get(reference, "kind"));
        const df_option *option = df_option_named(df_format("ref-%s", kind ? kind : "").text);
        if (!option || option->type != &df_reference_type)
            return df_bad_input(t->err, "it has a kind of reference that this version lacks");
        DF_TRY(take_input(t, option->info.name, reference, "name"));
    }
    /* Else another adapter's recipe could resize them. */
    if (json_array_size(references) && !df_options_were_set(t->options, "ref-size"))
        DF_TRY(set(t, "ref-size", "full"));
    return DF_OK;
}

/* A still is made without an audio VAE, and a clip with one. */
static bool changes_kind(const taker *t)
{
    return gave_any(t, "frames seconds") &&
           (t->given->frames == 1) !=
               (json_integer_value(json_object_get(t->settings, "frames")) == 1);
}

/* The digests that must come out as they were, since the user has not asked for a change. */
static json_t *expected_digests(const taker *t, const json_t *record, bool has_own_prompt)
{
    static const char *const sections[] = {"settings", DF_SOURCES_DIGESTS,
                                           DF_SOURCES_OTHER_DIGESTS};
    static const char *const digests[][2] = {
        {"diffusion_model", "diffusion-model"},
        {"llm", "llm mmproj"},
        {"vae", "vae extend"},
        {"audio_vae", "audio-vae extend guide " EDITS " " REFERENCES},
        {"lora", "lora lora-alpha lora-qkv-layout time-embedding recipe"},
        {"kernel_plugin", "kernel-plugin"},
        {"first_frame", "first-frame"},
        {"last_frame", "last-frame"},
        {"video", "video"},
        {"mask", "mask"},
        {"audio", "audio"},
        {"references", REFERENCES " like"},
        {"guides", "guide"},
        {"extend", "extend"},
        {DF_SETTINGS_INPUTS, INPUTS " extend"},
        {"tokens", "tokenizer " SIZES " " INPUTS},
    };
    json_t *expected = json_array();
    for (size_t i = 0; i < DF_COUNT(digests); i++) {
        const char *key = digests[i][0];
        if (gave_any(t, digests[i][1]) || (has_own_prompt && strcmp(key, "tokens") == 0) ||
            (changes_kind(t) && strcmp(key, "audio_vae") == 0))
            continue;
        /* Pixels that are fitted to another size have another digest, but must still be there. */
        const bool only_present = strcmp(key, DF_SETTINGS_INPUTS) == 0 && gave_any(t, SIZES);
        for (size_t s = 0; s < DF_COUNT(sections); s++) {
            json_t *value = json_object_get(df_origin_section(record, sections[s]), key);
            if (value)
                json_array_append_new(expected, json_pack("[s, s, O]", sections[s], key,
                                                          only_present ? json_true() : value));
        }
    }
    return expected;
}

static df_status take_all(const df_options *given, const char *prompt, df_remake *out,
                          df_error *err)
{
    const taker t = {given,
                     &out->options,
                     json_object_get(out->record, "settings"),
                     json_object_get(out->record, "sources"),
                     &out->options.strings,
                     err};
    const char *saved_prompt = json_string_value(json_object_get(t.settings, "prompt"));
    const bool has_own_prompt = prompt || gave_any(&t, "prompt-file prompts window-prompts");
    if (!saved_prompt)
        return df_bad_input(
            err, "it holds no settings. A clip has them only if it was made with "
                 "--embed-settings; the latents and the --json report of one whole clip do too");
    out->prompt = has_own_prompt ? prompt : saved_prompt;
    out->options.expected = out->expected = expected_digests(&t, out->record, has_own_prompt);
    DF_TRY(take_values(&t));
    DF_TRY(take_windows(&t));
    if (!has_own_prompt)
        DF_TRY(take_window_prompts(&t, &out->prompt));
    DF_TRY(take_models(&t));
    DF_TRY(take_inputs(&t));
    DF_TRY(take_guides(&t));
    /* First, so that a --lora-alpha of the user's own is not taken for the last adapter's. */
    DF_TRY(df_options_repeat(&out->options, given, err));
    return take_loras(&t);
}

df_status df_remake_open(const df_options *given, const char *prompt, df_remake *out, df_error *err)
{
    *out = (df_remake){df_options_default(given->task)};
    DF_TRY_IN(df_origin_read(given->from, &out->record, err), err, "--from");
    DF_TRY_IN(take_all(given, prompt, out, err), err, "--from %s", given->from);
    return DF_OK;
}

void df_remake_close(df_remake *remake)
{
    df_arena_free(&remake->options.strings);
    json_decref(remake->record);
    json_decref(remake->expected);
}
