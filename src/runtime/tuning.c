#include "runtime/tuning.h"

#include <inttypes.h>
#include <string.h>

#include "backend/cuda/cuda.h"
#include "base/cache.h"
#include "graph/ops.h"

#define FORMAT "ditfuse-tuning"
#define DEFAULT "default"

bool df_is_tunable(const df_node *node)
{
    return node->op == DF_OP_LINEAR || node->op == DF_OP_ATTENTION;
}

/* It leaves out what is fused with the node, so that a plan also serves the op on its own. */
df_text df_tuning_shape(const df_graph *graph, const df_node *node)
{
    static const char *const quantised[DF_OPERAND_COUNT] = {NULL, "INT8", "NVFP4", "FP8"};
    const df_attrs *a = &node->attrs;
    const int64_t *dims = node->layout.shape.dims;
    const df_dtype floats = a->bf16_products ? DF_BF16 : graph->nodes[node->inputs[0]].layout.dtype;
    const char *activations = a->operand ? quantised[a->operand] : df_dtype_name(floats);
    if (node->op == DF_OP_ATTENTION)
        return df_format("attention %" PRId64 "x%" PRId64 " on %s", dims[1], dims[2], activations);
    const df_weight *w = &graph->weights[a->slot];
    return df_format("linear %" PRId64 "x%" PRId64 " %s on %s", w->rows, w->cols,
                     a->requantise ? "requantised" : df_weight_format_text(w).text, activations);
}

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static const df_tuned_plan *plan_named(const df_device *device, const char *name)
{
    const df_tuned_plan *plan = NULL;
    for (int i = 0; (plan = device->backend->plan_at(i)) != NULL; i++)
        if (strcmp(plan->name, name) == 0)
            break;
    return plan;
}

static int64_t rows_of(const json_t *entry)
{
    return json_integer_value(json_object_get(entry, "rows"));
}

/* How many rows the entry is from these; -1 if it is not for them. */
static int64_t distance(const json_t *entry, const char *shape, int64_t rows)
{
    const int64_t apart = imaxabs(rows_of(entry) - rows);
    return strcmp(text_at(entry, "shape"), shape) == 0 && apart <= rows / 8 ? apart : -1;
}

const df_tuned_plan *df_tuning_find(const df_tuning *tuning, const df_device *device,
                                    const df_graph *graph, const df_node *node)
{
    const df_text shape = df_tuning_shape(graph, node);
    const json_t *nearest = NULL;
    int64_t least = INT64_MAX;
    for (size_t i = 0; i < json_array_size(tuning->entries); i++) {
        const json_t *entry = json_array_get(tuning->entries, i);
        const int64_t apart = distance(entry, shape.text, node->layout.shape.dims[0]);
        if (apart >= 0 && apart < least) {
            least = apart;
            nearest = entry;
        }
    }
    return plan_named(device, text_at(nearest, "plan"));
}

static df_status add(df_tuning *tuning, json_t *entry, df_error *err)
{
    if (!tuning->entries)
        tuning->entries = json_array();
    return json_array_append_new(tuning->entries, entry) == 0 ? DF_OK : df_out_of_memory(err);
}

df_status df_tuning_set(df_tuning *tuning, const df_graph *graph, const df_node *node,
                        const df_tuned_plan *plan, df_error *err)
{
    return add(tuning,
               json_pack("{s:s, s:I, s:s}", "shape", df_tuning_shape(graph, node).text, "rows",
                         (json_int_t)node->layout.shape.dims[0], "plan",
                         plan ? plan->name : DEFAULT),
               err);
}

df_status df_tuning_merge(df_tuning *tuning, const df_tuning *found, bool keep, df_error *err)
{
    for (size_t k = 0; k < json_array_size(found->entries); k++) {
        json_t *entry = json_array_get(found->entries, k);
        for (size_t i = json_array_size(tuning->entries); i-- > 0;)
            if (distance(json_array_get(tuning->entries, i), text_at(entry, "shape"),
                         rows_of(entry)) >= 0)
                json_array_remove(tuning->entries, i);
        if (keep && strcmp(text_at(entry, "plan"), DEFAULT) != 0)
            DF_TRY(add(tuning, json_incref(entry), err));
    }
    return DF_OK;
}

/* What names the file. */
static df_text hardware(const df_device *d)
{
    return df_format("%.200s, %s, %.250s", d->name.text, d->instruction_set,
                     d->backend->own_memory ? d->kernels.text
                                            : df_format("%d threads", d->threads).text);
}

/* What makes it stale. */
static df_text software(const df_device *device)
{
    return device->backend->own_memory ? df_cuda_identity(device) : df_format("%s", df_version());
}

static df_cache_entry file_of(const df_device *device)
{
    return (df_cache_entry){DF_CACHE_TUNED_PLANS,
                            df_digest_add_text((df_digest){{0}}, hardware(device).text),
                            device->backend->name};
}

df_status df_tuning_path(const df_device *device, char path[PATH_MAX], df_error *err)
{
    return df_cache_path(file_of(device), path, err);
}

/* Of what the plans mean rather than of the file's bytes, since it is stored inside the JSON. */
static df_text checksum(const df_device *device, const json_t *entries)
{
    df_digest digest = file_of(device).key;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const int64_t rows = rows_of(entry);
        digest = df_digest_add_text(digest, text_at(entry, "shape"));
        digest = df_digest_add_text(digest, text_at(entry, "plan"));
        digest = df_digest_add(digest, &rows, sizeof rows);
    }
    return df_digest_text(&digest);
}

static df_status check(const json_t *file, const df_device *device, df_error *problem)
{
    const json_t *entries = json_object_get(file, "plans");
    if (strcmp(text_at(file, "format"), FORMAT) != 0)
        return df_failed(problem, "it is not a tuning file");
    if (json_integer_value(json_object_get(file, "format_version")) != DF_TUNING_VERSION ||
        strcmp(text_at(file, "software"), software(device).text) != 0)
        return df_failed(problem, "it is stale: another version of ditfuse, the driver or a "
                                  "library made it");
    if (!json_is_array(entries) ||
        strcmp(text_at(file, "sha256"), checksum(device, entries).text) != 0)
        return df_failed(problem, "it is damaged: its plans do not match their checksum");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        if (!plan_named(device, text_at(entry, "plan")) || rows_of(entry) < 1)
            return df_failed(problem,
                             "it is stale: this version has no such plan as its number %zu", i + 1);
    }
    return DF_OK;
}

void df_tuning_load(const df_device *device, const df_observer *observer, df_tuning *out)
{
    char path[PATH_MAX] = "";
    df_error problem;
    json_t *file = NULL;
    *out = (df_tuning){0};
    if (df_tuning_path(device, path, &problem) != DF_OK) {
        df_note(observer, df_path_is_folder(path) ? DF_NOTE_WARNING : DF_NOTE_DETAIL,
                "ignoring any tuned plans: %s", problem.message);
        return;
    }
    if (!df_path_exists(path))
        return;
    df_status status = df_cache_read_json(file_of(device), &file, &problem);
    if (status != DF_OK)
        df_error_prefix(&problem, "it is damaged");
    else if ((status = check(file, device, &problem)) == DF_OK)
        out->entries = json_incref(json_object_get(file, "plans"));
    if (status != DF_OK)
        df_note(observer, DF_NOTE_WARNING,
                "ignoring the tuned plans in %s: %s; run `ditfuse tune` again, or delete the file",
                path, problem.message);
    json_decref(file);
}

df_status df_tuning_save(const df_tuning *tuning, const df_device *device, df_error *err)
{
    if (json_array_size(tuning->entries) == 0)
        return df_cache_remove(file_of(device), err);
    json_t *json = json_pack("{s:s, s:i, s:o, s:o, s:O, s:s}", "format", FORMAT, "format_version",
                             DF_TUNING_VERSION, "hardware", df_json_text(hardware(device).text),
                             "software", df_json_text(software(device).text), "plans",
                             tuning->entries, "sha256", checksum(device, tuning->entries).text);
    const df_status status =
        json ? df_cache_write_json(file_of(device), json, err) : df_out_of_memory(err);
    json_decref(json);
    return status;
}

void df_tuning_free(df_tuning *tuning)
{
    json_decref(tuning->entries);
    *tuning = (df_tuning){0};
}
