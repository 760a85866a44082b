/* How each type of option is parsed and described. They share signatures, and few need all of one.
 */
#pragma GCC diagnostic ignored "-Wunused-parameter"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "graph/ops.h"
#include "options/table.h"

static const struct {
    const char *name;
    unsigned bit;
} fusion_names[] = {
    {"ada_norm", DF_FUSE_ADA_NORM}, {"gated_residual", DF_FUSE_GATED_RESIDUAL},
    {"qk_rope", DF_FUSE_QK_ROPE},   {"attention_prep", DF_FUSE_ATTENTION_PREP},
    {"swiglu", DF_FUSE_SWIGLU},     {"quantise", DF_FUSE_QUANTISE},
    {"epilogue", DF_FUSE_EPILOGUE}, {"regions", DF_FUSE_REGIONS},
};

static const struct {
    const char *name;
    unsigned fusions;
} fusion_sets[] = {{"on", DF_FUSE_ALL}, {"generated", DF_FUSE_REGIONS}, {"off", 0}};

df_text df_word_at(const char *words, int index)
{
    for (; index > 0 && *words; words++)
        index -= *words == '|';
    return df_format("%.*s", (int)strcspn(words, "|"), words);
}

static df_status parse_flag(const df_option *option, const char *text, df_options *options,
                            void *field, df_error *err)
{
    *(bool *)field = true;
    return DF_OK;
}

static df_status parse_text(const df_option *option, const char *text, df_options *options,
                            void *field, df_error *err)
{
    if (!text[0] || (int64_t)strlen(text) >= option->most)
        return df_bad_input(err, "it is empty or too long");
    memcpy(field, text, strlen(text) + 1);
    return DF_OK;
}

static df_status parse_word(const df_option *option, const char *text, df_options *options,
                            void *field, df_error *err)
{
    for (int i = 0; df_word_at(option->info.value, i).text[0]; i++)
        if (strcmp(text, df_word_at(option->info.value, i).text) == 0) {
            *(int *)field = i;
            return DF_OK;
        }
    return df_bad_input(err, "this version takes %s", option->info.value);
}

static df_status parse_integer(const df_option *option, const char *text, df_options *options,
                               void *field, df_error *err)
{
    char *end = NULL;
    const int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || value < option->least || value > option->most)
        return df_bad_input(err, "it must be a whole number from %" PRId64 " to %" PRId64,
                            option->least, option->most);
    *(int64_t *)field = value;
    return DF_OK;
}

static df_status parse_window(const df_option *option, const char *text, df_options *options,
                              void *field, df_error *err)
{
    const bool off = strcmp(text, "off") == 0;
    if (off || strcmp(text, "auto") == 0) {
        *(int64_t *)field = off ? DF_WINDOW_OFF : 0;
        return DF_OK;
    }
    const df_status status = parse_integer(option, text, options, field, err);
    if (status != DF_OK)
        df_error_append(err, ", auto or off");
    return status;
}

static df_status parse_seed(const df_option *option, const char *text, df_options *options,
                            void *field, df_error *err)
{
    options->random_seed = strcmp(text, "random") == 0;
    if (options->random_seed)
        return df_option_applies("first-frame", options->task)
                   ? DF_OK
                   : df_bad_input(err, "only a clip can have a random seed");
    if (!df_read_seed(text, field))
        return df_bad_input(err, "it must be a whole number from 0 to 2^64 - 1");
    return DF_OK;
}

static df_status parse_shift(const df_option *option, const char *text, df_options *options,
                             void *field, df_error *err)
{
    char *end = NULL;
    const double value = df_read_number(text, &end);
    if (*end || !(value >= 0.01 && value <= 100))
        return df_bad_input(err, "it must be a number from 0.01 to 100");
    *(double *)field = value;
    return DF_OK;
}

static df_status parse_real(const df_option *option, const char *text, df_options *options,
                            void *field, df_error *err)
{
    char *end = NULL;
    const double value = df_read_number(text, &end);
    if (end == text || *end || !(value >= (double)option->least && value <= (double)option->most))
        return df_bad_input(err, "it must be a number from %" PRId64 " to %" PRId64, option->least,
                            option->most);
    *(double *)field = value;
    return DF_OK;
}

static df_status parse_size(const df_option *option, const char *text, df_options *options,
                            void *field, df_error *err)
{
    static const char units[] = "KMGT";
    char *end = NULL;
    double bytes = df_read_number(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        bytes = ldexp(bytes, 10 * (int)(unit - units + 1));
        end += strcasecmp(end + 1, "iB") == 0 ? 2 : 1;
    }
    if ((*end && strcasecmp(end, "B") != 0) || !(bytes >= 1 && bytes <= 0x1p60))
        return df_bad_input(err, "it must be a size such as 12G or 800M");
    /* Programs pass counts of bytes, but nothing runs in so few. */
    if (!unit && !*end && bytes < DF_MIB)
        return df_bad_input(err, "a number without a unit counts bytes; did you mean %s%c?", text,
                            bytes < 512 ? 'G' : 'M');
    *(int64_t *)field = (int64_t)bytes;
    return DF_OK;
}

static df_status parse_sigmas(const df_option *option, const char *text, df_options *options,
                              void *field, df_error *err)
{
    double *sigmas = field;
    int count = 0;
    for (char *end = NULL;; text = end + 1) {
        if (count > DF_MAX_STEPS)
            return df_bad_input(err, "there are more than %d steps", DF_MAX_STEPS);
        const double sigma = sigmas[count] = df_read_number(text, &end);
        if (end == text || (*end && *end != ','))
            return df_bad_input(err, "it must be numbers with commas between them");
        if (!(sigma >= 0 && sigma <= 1) || (count > 0 && sigma >= sigmas[count - 1]))
            return df_bad_input(err, "sigmas must fall, from at most 1 to 0");
        count++;
        if (!*end)
            break;
    }
    if (count < 2 || sigmas[count - 1] != 0)
        return df_bad_input(err, "N steps take N + 1 sigmas, of which the last is 0");
    options->sigma_count = count;
    return DF_OK;
}

static df_status apply_fusion(const char *word, unsigned *fusions, df_error *err)
{
    for (size_t i = 0; i < DF_COUNT(fusion_sets); i++)
        if (strcmp(word, fusion_sets[i].name) == 0) {
            *fusions = fusion_sets[i].fusions;
            return DF_OK;
        }
    df_text known = {""};
    for (size_t i = 0; i < DF_COUNT(fusion_names); i++) {
        df_text_list_add(&known, fusion_names[i].name);
        if (strcmp(word + (word[0] == '-' || word[0] == '+'), fusion_names[i].name) == 0) {
            *fusions =
                word[0] == '-' ? *fusions & ~fusion_names[i].bit : *fusions | fusion_names[i].bit;
            return DF_OK;
        }
    }
    return df_bad_input(
        err,
        "unknown fusion '%s'; give on, generated or off, then any of %s, with - before "
        "those to leave out",
        word, known.text);
}

static df_status parse_fusions(const df_option *option, const char *text, df_options *options,
                               void *field, df_error *err)
{
    /* A list that starts by leaving one out starts from all of them. */
    *(unsigned *)field = text[0] == '-' ? DF_FUSE_ALL : 0;
    for (;; text++) {
        const size_t length = strcspn(text, ",");
        DF_TRY(apply_fusion(df_format("%.*s", (int)length, text).text, field, err));
        text += length;
        if (!*text)
            return DF_OK;
    }
}

df_text df_fusions_text(unsigned fusions)
{
    for (size_t i = 0; i < DF_COUNT(fusion_sets); i++)
        if (fusions == fusion_sets[i].fusions)
            return df_format("%s", fusion_sets[i].name);
    df_text text = {"off"};
    for (size_t i = 0; i < DF_COUNT(fusion_names); i++)
        if (fusions & fusion_names[i].bit)
            text = df_format("%s,%s", text.text, fusion_names[i].name);
    return text;
}

static df_status parse_format(const df_option *option, const char *text, df_options *options,
                              void *field, df_error *err)
{
    /* Synthetic INT8 is always rotated, so "int8" alone would mislead. */
    df_text known = {""};
    for (int i = 0; i < DF_FORMAT_COUNT; i++) {
        const char *name = i == DF_FORMAT_INT8 ? "int8-convrot" : df_weight_formats[i]->name;
        df_text_list_add(&known, name);
        if (strcasecmp(text, name) == 0) {
            *(const df_weight_format **)field = df_weight_formats[i];
            return DF_OK;
        }
    }
    return df_bad_input(err, "this version takes %s", known.text);
}

static df_status parse_paths(const df_option *option, const char *text, df_options *options,
                             void *field, df_error *err)
{
    return df_device_parse_paths(text, field, err);
}

static df_status parse_file(const df_option *option, const char *text, df_options *options,
                            void *field, df_error *err)
{
    if (!text[0] || strlen(text) >= PATH_MAX)
        return df_bad_input(err, "it is empty or too long");
    *(const char **)field = text;
    return DF_OK;
}

static df_status parse_reference(const df_option *option, const char *text, df_options *options,
                                 void *field, df_error *err)
{
    df_reference reference = {(df_reference_kind)option->most};
    DF_TRY(parse_file(option, text, options, &reference.source.path, err));
    return df_options_add_reference(options, reference, err);
}

static df_status parse_guide(const df_option *option, const char *text, df_options *options,
                             void *field, df_error *err)
{
    char *end = NULL;
    df_guide guide = {strtoll(text, &end, 10)};
    if (end == text || *end != ':')
        return df_bad_input(err,
                            "it must be a frame's number, a colon and a file, such as 48:door.png");
    DF_TRY(parse_file(option, end + 1, options, &guide.source.path, err));
    return df_options_add_guide(options, guide, err);
}

static df_status parse_positive(const df_option *option, const char *text, df_options *options,
                                void *field, df_error *err)
{
    char *end = NULL;
    const double value = df_read_number(text, &end);
    /* Some are used as floats, where 0 stands for the default. */
    if (*end || !(value >= FLT_MIN && value <= (double)option->most))
        return df_bad_input(err, "it must be a number above 0 and at most %" PRId64, option->most);
    *(double *)field = value;
    return DF_OK;
}

static df_status parse_share(const df_option *option, const char *text, df_options *options,
                             void *field, df_error *err)
{
    char *end = NULL;
    const double value = df_read_number(text, &end);
    if (end == text || *end || !(value >= 0 && value < 1))
        return df_bad_input(err, "it must be a number of at least 0 and below 1");
    *(double *)field = value;
    return DF_OK;
}

static df_status parse_words(const df_option *option, const char *text, df_options *options,
                             void *field, df_error *err)
{
    const char **words = field;
    *words =
        df_arena_printf(&options->strings, "%s%s%s", *words ? *words : "", *words ? " " : "", text);
    return *words ? DF_OK : df_out_of_memory(err);
}

static df_status parse_tuned(const df_option *option, const char *text, df_options *options,
                             void *field, df_error *err)
{
    const bool automatic = strcmp(text, "auto") == 0, off = strcmp(text, "off") == 0;
    unsigned *stages = field;
    options->needs_plans = !automatic && !off;
    *stages = automatic || strcmp(text, "on") == 0 ? DF_TUNED_ALL : 0;
    if (*stages || off)
        return DF_OK;
    for (;; text++) {
        const df_text word = df_format("%.*s", (int)strcspn(text, ","), text);
        int stage = 0;
        if (parse_word(&(df_option){{.value = DF_TUNED_WORDS}}, word.text, options, &stage, err))
            return df_bad_input(err, "it must be auto, on, off, or a list of " DF_TUNED_WORDS);
        *stages |= 1u << stage;
        text += strcspn(text, ",");
        if (!*text)
            return DF_OK;
    }
}

static df_status parse_lora(const df_option *option, const char *text, df_options *options,
                            void *field, df_error *err)
{
    if (options->lora_count == DF_MAX_LORAS)
        return df_bad_input(err, "the limit is %d LoRAs", DF_MAX_LORAS);
    df_lora_choice *lora = &options->loras[options->lora_count++];
    *lora = (df_lora_choice){.strength = 1};
    DF_TRY(parse_file(option, text, options, &lora->path, err));
    /* A colon may be part of the file's name. */
    const char *colon = df_path_exists(text) ? NULL : strrchr(text, ':');
    char *end = NULL;
    if (!colon || strchr(colon, '/') || df_ends_with(colon, ".safetensors"))
        return DF_OK;
    lora->strength = df_read_number(colon + 1, &end);
    if (end == colon + 1 || *end || !(fabs(lora->strength) <= 100))
        return df_bad_input(err, "the strength after the colon must be a number from -100 to 100");
    lora->path = df_arena_printf(&options->strings, "%.*s", (int)(colon - text), text);
    return lora->path ? DF_OK : df_out_of_memory(err);
}

static df_status parse_lora_alpha(const df_option *option, const char *text, df_options *options,
                                  void *field, df_error *err)
{
    const int count = options->lora_count;
    return parse_positive(&(df_option){.most = 100000}, text, options,
                          count ? &options->loras[count - 1].alpha : field, err);
}

static df_status parse_lora_qkv_layout(const df_option *option, const char *text,
                                       df_options *options, void *field, df_error *err)
{
    const int count = options->lora_count;
    return parse_word(option, text, options, count ? &options->loras[count - 1].qkv_layout : field,
                      err);
}

static json_t *describe_flag(const df_option *option, const df_options *options, const void *field)
{
    return json_boolean(*(const bool *)field);
}

static json_t *describe_text(const df_option *option, const df_options *options, const void *field)
{
    return df_json_text(field);
}

static json_t *describe_word(const df_option *option, const df_options *options, const void *field)
{
    return json_string(df_word_at(option->info.value, *(const int *)field).text);
}

static json_t *describe_integer(const df_option *option, const df_options *options,
                                const void *field)
{
    return json_integer(*(const int64_t *)field);
}

static json_t *describe_real(const df_option *option, const df_options *options, const void *field)
{
    return json_real(*(const double *)field);
}

/* As text, since JSON's integers are signed. */
static json_t *describe_seed(const df_option *option, const df_options *options, const void *field)
{
    return json_string(options->random_seed ? "random" : df_format("%" PRIu64, options->seed).text);
}

static json_t *describe_steps(const df_option *option, const df_options *options, const void *field)
{
    return json_integer(df_options_steps(options));
}

static json_t *describe_dense_steps(const df_option *option, const df_options *options,
                                    const void *field)
{
    return json_integer(df_options_dense_steps(options, df_options_steps(options)));
}

/* Kernels take it as a float, as they do the sigmas. */
static json_t *describe_tau(const df_option *option, const df_options *options, const void *field)
{
    return json_real((float)options->sparse_tau);
}

static json_t *describe_sigmas(const df_option *option, const df_options *options,
                               const void *field)
{
    json_t *list = json_array();
    for (int i = 0; i < options->sigma_count; i++)
        json_array_append_new(list, json_real((float)options->sigmas[i]));
    return list;
}

static json_t *describe_fusions(const df_option *option, const df_options *options,
                                const void *field)
{
    return json_string(df_fusions_text(options->fusions).text);
}

static json_t *describe_format(const df_option *option, const df_options *options,
                               const void *field)
{
    return json_string(options->format->name);
}

/* It holds the place of the digest that the opened files give. */
static json_t *describe_lora(const df_option *option, const df_options *options, const void *field)
{
    return json_integer(options->lora_count);
}

const df_option_type df_flag_type = {parse_flag, describe_flag};
const df_option_type df_text_type = {parse_text, describe_text};
const df_option_type df_word_type = {parse_word, describe_word};
const df_option_type df_integer_type = {parse_integer, describe_integer};
const df_option_type df_window_type = {parse_window, describe_integer};
const df_option_type df_real_type = {parse_real, describe_real};
const df_option_type df_positive_type = {parse_positive, describe_real};
const df_option_type df_size_type = {parse_size, describe_integer};
const df_option_type df_file_type = {parse_file};
const df_option_type df_words_type = {parse_words};
const df_option_type df_seed_type = {parse_seed, describe_seed};
const df_option_type df_steps_type = {parse_integer, describe_steps};
const df_option_type df_dense_steps_type = {parse_integer, describe_dense_steps};
const df_option_type df_tau_type = {parse_real, describe_tau};
const df_option_type df_share_type = {parse_share, describe_real};
const df_option_type df_shift_type = {parse_shift, describe_real};
const df_option_type df_sigmas_type = {parse_sigmas, describe_sigmas};
const df_option_type df_fusions_type = {parse_fusions, describe_fusions};
const df_option_type df_format_type = {parse_format, describe_format};
const df_option_type df_paths_type = {parse_paths};
const df_option_type df_tuned_type = {parse_tuned};
const df_option_type df_reference_type = {parse_reference};
const df_option_type df_guide_type = {parse_guide};
const df_option_type df_lora_type = {parse_lora, describe_lora};
const df_option_type df_lora_alpha_type = {parse_lora_alpha};
const df_option_type df_lora_qkv_layout_type = {parse_lora_qkv_layout};
