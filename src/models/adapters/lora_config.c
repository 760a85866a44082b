#include "models/adapters/lora_config.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#define CONFIG_FILE "adapter_config.json"
#define EMBEDDED "lora_adapter_metadata"
#define MAX_SCALE 1e6

/* Lists of words, each between spaces. */

/* Read in this file; or about training alone; or plain from the tensors that there are. */
static const char understood[] =
    " lora_alpha alpha_pattern use_rslora use_dora swiglu_gate_first r rank_pattern peft_type "
    "init_lora_weights auto_mapping base_model_name_or_path revision task_type inference_mode "
    "peft_version lora_dropout target_modules exclude_modules layers_pattern layers_to_transform "
    "modules_to_save bias lora_bias megatron_core megatron_config qalora_group_size eva_config "
    "runtime_config ensure_weight_tying loftq_config corda_config lora_ga_config ";
static const char unsupported[] =
    " fan_in_fan_out layer_replication alora_invocation_tokens use_qalora arrow_config use_bdlora "
    "target_parameters trainable_token_indices ";
/* The other ways of starting also change the model's own weights. */
static const char plain_starts[] = " gaussian eva orthogonal ";
static const char components[] = " transformer transformer_ref ";

static bool is_among(const char *list, const char *word, size_t length)
{
    return length < 100 && strstr(list, df_format(" %.*s ", (int)length, word).text);
}

static bool is_off(const json_t *value)
{
    return json_is_null(value) || json_is_false(value) ||
           (json_is_object(value) && json_object_size(value) == 0) ||
           (json_is_array(value) && json_array_size(value) == 0);
}

static df_status check_setting(df_lora_config *c, const char *key, const json_t *value,
                               df_error *err)
{
    const char *word = json_string_value(value);
    if (is_off(value))
        return DF_OK;
    const bool is_flag = is_among(" use_rslora use_dora swiglu_gate_first ", key, strlen(key));
    if (is_among(unsupported, key, strlen(key)) || (is_flag && !json_is_true(value)) ||
        (strcmp(key, "alpha_pattern") == 0 && !json_is_object(value)) ||
        (strcmp(key, "peft_type") == 0 && !(word && strcmp(word, "LORA") == 0)) ||
        (strcmp(key, "init_lora_weights") == 0 && word &&
         !is_among(plain_starts, word, strlen(word))))
        return df_bad_input(err, "it sets %.100s%s%.100s, which is not supported", key,
                            word ? " to " : "", word ? word : "");
    if (!c->unknown && !is_among(understood, key, strlen(key)))
        c->unknown = key;
    return DF_OK;
}

/* diffusers puts its component's name before each key. Another component's tensors fit no layer. */
static df_status take_settings(df_lora_config *c, json_t *all, df_error *err)
{
    const char *key;
    json_t *value;
    c->peft = json_object();
    json_object_foreach(all, key, value)
    {
        const char *dot = strchr(key, '.');
        if ((!dot || is_among(components, key, (size_t)(dot - key))) &&
            json_object_set(c->peft, dot ? dot + 1 : key, value) != 0)
            return df_out_of_memory(err);
    }
    json_object_foreach(c->peft, key, value)
    {
        DF_TRY(check_setting(c, key, value, err));
    }
    return DF_OK;
}

/* A folder of many tools' adapters may hold a stray configuration. */
static bool is_from_peft(const df_checkpoint *file)
{
    return file->folder || strcmp(df_path_name(file->path), "adapter_model.safetensors") == 0 ||
           df_checkpoint_search(file, "base_model.model.");
}

df_status df_lora_config_read(const df_checkpoint *file, df_arena *arena, df_lora_config *out,
                              df_error *err)
{
    const char *text = df_checkpoint_metadata(file, EMBEDDED);
    const char *path = df_checkpoint_beside(file, CONFIG_FILE, arena);
    json_t *all = NULL;
    *out = (df_lora_config){0};
    if (!path)
        return df_out_of_memory(err);
    if (text)
        DF_TRY_IN(df_json_parse(text, (int64_t)strlen(text), &all, err), err, "%s: its " EMBEDDED,
                  file->path);
    else if (is_from_peft(file) && df_path_exists(path))
        DF_TRY(df_json_load(out->path = path, &all, err));
    const df_status status = all ? take_settings(out, all, err) : DF_OK;
    json_decref(all);
    DF_TRY_IN(status, err, "%s%s", text ? file->path : path, text ? ": its " EMBEDDED : "");
    return DF_OK;
}

void df_lora_config_close(df_lora_config *config)
{
    json_decref(config->peft);
    *config = (df_lora_config){0};
}

double df_lora_metadata_number(const df_checkpoint *file, const char *key, double absent)
{
    const char *text = df_checkpoint_metadata(file, key);
    char *end = NULL;
    if (!text)
        return absent;
    const double number = df_read_number(text, &end);
    return end > text && !end[strspn(end, " \t\r\n")] && isfinite(number) ? number : NAN;
}

static bool is_from_fastvideo(const df_checkpoint *file)
{
    const char *format = df_checkpoint_metadata(file, "format");
    return format && df_starts_with(format, "fastvideo-lora");
}

bool df_lora_is_distilled(const df_checkpoint *file)
{
    const char *model = df_checkpoint_metadata(file, "finetuned_model");
    return (is_from_fastvideo(file) && model && strcasestr(model, "fasth3")) ||
           df_checkpoint_search(file, ".set_weight") ||
           df_checkpoint_search(file, "to_gate_compress.weight") ||
           df_checkpoint_metadata(file, "pdd_num_steps") ||
           (is_from_fastvideo(file) && df_checkpoint_search(file, ".diff"));
}

/* Whether all of `name` matches. Of a regular expression, it knows `.`, `\.` and a last `$`. */
static bool matches(const char *pattern, const char *name)
{
    for (; *pattern && *name; pattern++, name++) {
        const bool any = *pattern == '.';
        pattern += *pattern == '\\';
        if (!any && *pattern != *name)
            return false;
    }
    return !*name && (!*pattern || strcmp(pattern, "$") == 0);
}

/* As in PEFT, the first key that matches the module's name from one of its dots on decides. */
static df_status find_in_pattern(json_t *pattern, const char *name, json_t **out, df_error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach(pattern, key, value)
    {
        const bool anchored = key[0] == '^';
        for (const char *c = key + anchored; *c; c++)
            if (strchr("^*+?|()[]{}", *c) || (*c == '\\' && c[1] != '.'))
                return df_bad_input(err,
                                    "its alpha_pattern has the regular expression %.200s; only the "
                                    "ends of names are supported, so spell those out",
                                    key);
        for (const char *rest = name; *rest && (rest == name || !anchored); rest++)
            if ((rest == name || rest[-1] == '.') && matches(key + anchored, rest)) {
                *out = value;
                return DF_OK;
            }
    }
    return DF_OK;
}

static double stored_alpha(df_array a)
{
    const bool integer = a.dtype == DF_I32 || a.dtype == DF_I64;
    double alpha = NAN;
    if (a.count == 1 && a.dtype == DF_F64)
        memcpy(&alpha, a.data, sizeof alpha);
    else if (a.count == 1 && (integer || df_dtype_is_plain_float(a.dtype)))
        alpha = integer ? (double)df_array_get_integer(a, 0) : df_array_get(a, 0);
    return alpha;
}

static df_status positive(double alpha, const char *key, const char *place, double *out,
                          df_error *err)
{
    *out = alpha;
    return alpha > 0 ? DF_OK
                     : df_bad_input(err,
                                    "the %s in its %s is not a positive number; give one with "
                                    "--lora-alpha",
                                    key, place);
}

/* Whether a fused qkv is three adapters side by side: then q's first row uses only the first third
 * of the rank, and v's last row only the last. */
static bool is_three_adapters(const df_lora_module *m, int64_t rank)
{
    const df_stored *up = m->of[DF_LORA_B];
    bool three = up && m->target.layer == DF_LORA_FUSED_QKV && rank % 3 == 0;
    for (int64_t i = rank / 3; three && i < rank; i++)
        three = df_array_get(up->array, i) == 0 &&
                df_array_get(up->array, up->array.count - 1 - i) == 0;
    return three;
}

/* The rank that its alpha was meant for. */
static int64_t trained_rank(const df_lora_module *m)
{
    const int64_t rank = df_lora_rank_of(m);
    return rank && is_three_adapters(m, rank) ? rank / 3 : rank;
}

bool df_lora_ranks_agree(const df_lora_module *modules, int count)
{
    int64_t first = 0;
    for (const df_lora_module *m = modules; m < modules + count; m++) {
        const int64_t rank = m->target.weight ? trained_rank(m) : 0;
        if (rank && first && rank != first)
            return false;
        first = first ? first : rank;
    }
    return true;
}

/* These two leave `*out` as it is if they find no alpha. */

static df_status alpha_in_config(const df_lora_config *c, const df_lora_module *m, int64_t rank,
                                 double *out, df_error *err)
{
    json_t *alpha = json_object_get(c->peft, "lora_alpha");
    const json_t *r = json_object_get(c->peft, "r");
    if (c->path && r && json_number_value(r) != (double)rank &&
        json_object_size(json_object_get(c->peft, "rank_pattern")) == 0)
        return df_bad_input(err,
                            "%s has rank %" PRId64 ", but %s gives another, so that may be another "
                            "adapter's; give the alpha with --lora-alpha",
                            m->stem, rank, c->path);
    DF_TRY(find_in_pattern(json_object_get(c->peft, "alpha_pattern"), m->name, &alpha, err));
    return alpha ? positive(json_number_value(alpha), "alpha", c->path ? CONFIG_FILE : EMBEDDED,
                            out, err)
                 : DF_OK;
}

/* A converter that renames kohya's tensors may multiply the alpha in, and keep the metadata. */
static df_status trainers_alpha(const df_checkpoint *file, const df_lora_module *m, int64_t rank,
                                double *out, df_error *err)
{
    const bool kohya = !df_checkpoint_metadata(file, "lora_alpha");
    const char *key = kohya ? "ss_network_alpha" : "lora_alpha";
    const df_stored *a = m->of[DF_LORA_A];
    const double stated = df_lora_metadata_number(file, key, 0);
    /* kohya's resizer writes the word Dynamic. */
    if (!df_checkpoint_metadata(file, key) || (kohya && isnan(stated)))
        return DF_OK;
    DF_TRY(positive(stated * (double)rank / (double)trained_rank(m), key, "metadata", out, err));
    if (kohya && stated == df_lora_metadata_number(file, "ss_network_dim", 0))
        *out = (double)rank; /* also after a change of rank */
    if (!kohya || !a || strstr(a->name, ".lora_down") || *out == (double)rank)
        return DF_OK;
    return df_bad_input(err,
                        "its metadata has ss_network_alpha %g, but its names are not kohya's, so a "
                        "converter may have applied that already; pass --lora-alpha %" PRId64
                        " if so, and else --lora-alpha %g",
                        stated, trained_rank(m), stated);
}

/* Such a key says that the alpha is in the values. */
static bool is_baked(const df_checkpoint *file)
{
    const char *normalized = df_checkpoint_metadata(file, "alpha_normalized");
    return (normalized && strcasecmp(normalized, "true") == 0) ||
           df_checkpoint_metadata(file, "baked_scale") ||
           df_checkpoint_metadata(file, "training_alpha");
}

static df_status files_scale(const df_lora *lora, const df_lora_module *m, bool as_trained,
                             df_lora_scale *out, df_error *err)
{
    const int64_t rank = df_lora_rank_of(m);
    const df_checkpoint *file = &lora->file;
    const df_lora_config *c = &lora->config;
    const bool stabilised = json_is_true(json_object_get(c->peft, "use_rslora"));
    const bool stored = m->of[DF_LORA_ALPHA];
    double alpha = stored ? stored_alpha(m->of[DF_LORA_ALPHA]->array) : 0;
    if (!stored && df_checkpoint_metadata(file, "alpha"))
        DF_TRY(
            positive(df_lora_metadata_number(file, "alpha", 0), "alpha", "metadata", &alpha, err));
    const bool direct = stored || alpha != 0;
    if (!direct)
        DF_TRY(alpha_in_config(c, m, rank, &alpha, err));
    const bool plain = direct || (alpha != 0 && !c->path);
    const bool is_open = !stored && as_trained && !is_baked(file);
    if (is_open && alpha == 0)
        DF_TRY(trainers_alpha(file, m, rank, &alpha, err));
    if (is_open && alpha == 0)
        alpha = lora->choice.recipe_alpha * (double)rank / (double)trained_rank(m);
    if (!stored && alpha == 0) {
        *out = (df_lora_scale){1, !is_from_fastvideo(file) && !is_baked(file)};
        return DF_OK;
    }
    out->factor = alpha / (stabilised ? sqrt((double)rank) : (double)rank);
    out->is_derived = stabilised || (!plain && out->factor != 1);
    return DF_OK;
}

df_status df_lora_scale_of(const df_lora *lora, const df_lora_module *m, bool as_trained,
                           df_lora_scale *out, df_error *err)
{
    *out = (df_lora_scale){lora->choice.alpha / (double)trained_rank(m)};
    if (lora->choice.alpha == 0)
        DF_TRY(files_scale(lora, m, as_trained, out, err));
    if (m->of[DF_LORA_A] && !m->of[DF_LORA_MAGNITUDE] &&
        json_is_true(json_object_get(lora->config.peft, "use_dora")))
        return df_bad_input(err, "its configuration sets use_dora, but %s has no magnitudes",
                            m->stem);
    if (fabs(lora->choice.strength * out->factor) <= MAX_SCALE)
        return DF_OK;
    return df_bad_input(err, "the alpha of %s is not one number of a sensible size", m->stem);
}

df_status df_lora_order_of(const df_lora *lora, const df_lora_module *m, df_row_order *out,
                           df_error *err)
{
    const df_lora_target *t = &m->target;
    df_qkv_order stated = (df_qkv_order)lora->choice.qkv_layout;
    *out = t->order;
    if (t->order == DF_ROWS_SWAPPED_HALVES &&
        json_is_true(json_object_get(lora->config.peft, "swiglu_gate_first")))
        *out = DF_ROWS_IN_ORDER;
    if (t->layer != DF_LORA_FUSED_QKV || t->rows == 3 * (int64_t)DF_QKV_HEAD_ROWS)
        return DF_OK; /* with one head, the orders are the same */
    if (stated == DF_QKV_AUTO)
        DF_TRY(df_qkv_stated(&lora->file, "--lora-qkv-layout", &stated, err));
    if (stated != DF_QKV_AUTO)
        *out = stated == DF_QKV_INTERLEAVED ? DF_ROWS_INTERLEAVED_QKV : DF_ROWS_IN_ORDER;
    else if (df_lora_order_is_unknown(m))
        return df_bad_input(err,
                            "%s has DiffSynth's names, which do not tell the order of its rows. "
                            "After this --lora, pass --lora-qkv-layout planar if it was trained on "
                            "a Comfy-Org file or a pruned NF4 one, or --lora-qkv-layout "
                            "interleaved if on the official model or DiffSynth's unpruned NF4",
                            m->stem);
    return DF_OK;
}
