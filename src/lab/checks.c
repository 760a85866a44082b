#include "lab/checks.h"

#include <math.h>
#include <string.h>

/* Of one block or operator in F32. With random weights, attention is about 2% of a block's output.
 */
#define CPU_TOLERANCE 2e-3
/* With BF16 products, whose rounding moves attention by 0.35%. */
#define CPU_BF16_TOLERANCE 6e-3

static bool is_false(const json_t *object, const char *key)
{
    return json_is_false(json_object_get(object, key));
}

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* A figure that is not finite is null. */
static double error_of(const json_t *object)
{
    const json_t *figure = json_object_get(object, "rel_l2");
    return json_is_null(figure) ? INFINITY : json_number_value(figure);
}

void df_check_record(json_t *object, const char *failure)
{
    if (failure) {
        df_json_set(object, "verdict", json_string("failed"));
        df_json_set(object, "failure", df_json_text(failure));
    }
    df_json_set(object, "passed", json_boolean(!failure));
}

static const json_t *plugin_of(const json_t *side)
{
    const json_t *kernels = json_object_get(json_object_get(side, "environment"), "kernels");
    return json_object_get(json_object_get(kernels, "kernel_plugin"), "sha256");
}

static bool agree(const json_t *a, const json_t *b, const char *key)
{
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

static bool takes_bf16(const json_t *environment)
{
    const char *activations = text_at(json_object_get(environment, "kernels"), "activations");
    return activations && strstr(activations, "bf16");
}

double df_default_limit(const json_t *a, const json_t *b, bool whole_step)
{
    if (plugin_of(a) == plugin_of(b) || json_equal(plugin_of(a), plugin_of(b)))
        return INFINITY;
    const json_t *x = json_object_get(a, "environment"), *y = json_object_get(b, "environment");
    const json_t *options[] = {json_object_get(x, "options"), json_object_get(y, "options")};
    const char *device = text_at(x, "device");
    if (!device || !agree(x, y, "device") || !agree(options[0], options[1], "precision") ||
        !agree(options[0], options[1], "attention"))
        return INFINITY;
    if (strcmp(device, "cpu") != 0 || whole_step)
        return DF_ROUNDING_TOLERANCE;
    return takes_bf16(x) || takes_bf16(y) ? CPU_BF16_TOLERANCE : CPU_TOLERANCE;
}

static void judge_comparison(const json_t *object, df_error *why)
{
    const json_t *sides = json_object_get(object, "sides"), *a = json_object_get(sides, "a"),
                 *b = json_object_get(sides, "b"), *error = json_object_get(object, "error"),
                 *given = json_object_get(object, "max_rel_l2");
    const char *subject = text_at(object, "subject");
    const double limit = json_is_number(given)
                             ? json_number_value(given)
                             : df_default_limit(a, b, subject && strcmp(subject, "step") == 0);
    if (is_false(error, "finite"))
        df_error_set(why, "a side has non-finite values (NaN or infinity)");
    else if (is_false(a, "repeatable") || is_false(b, "repeatable"))
        df_error_set(why, "a side gave different results in its first and last runs");
    else if (error_of(error) > limit || (is_false(object, "passed") && isfinite(limit)))
        df_error_set(why, "B's relative error is beyond the limit of %g", limit);
    else if (is_false(object, "passed"))
        df_error_set(why, "a check did not hold");
}

static void judge_replay(const json_t *trace, df_error *why)
{
    const char *changed = text_at(trace, "changed");
    if (changed && !changed[0] && error_of(trace) > DF_ROUNDING_TOLERANCE)
        df_error_set(why,
                     "the output differs from the traced one by %.2g (relative L2), though the "
                     "device and settings are the same; a kernel is at fault",
                     error_of(trace));
}

static void judge_differences(json_t *differences, df_error *why)
{
    const char *name;
    json_t *difference;
    json_object_foreach(differences, name, difference)
    {
        if (is_false(difference, "equal"))
            df_error_set(why, "%s must give the same bytes, but differ; a kernel is at fault",
                         name);
    }
}

df_status df_check_fields(json_t *object, df_error *err)
{
    df_error why = {""};
    const char *outcome = text_at(object, "outcome"), *detail = text_at(object, "detail");
    if (text_at(object, "failure")) {
        df_error_set(&why, "%s", text_at(object, "failure"));
    } else if (outcome && detail && strcmp(outcome, "failed") == 0) {
        df_error_set(&why, "a self-test failed: %s", detail);
    } else {
        judge_differences(json_object_get(object, "differences"), &why);
        judge_replay(json_object_get(object, "trace"), &why);
        if (json_object_get(object, "passed"))
            judge_comparison(object, &why);
    }
    if (!why.message[0])
        return DF_OK;
    df_check_record(object, why.message);
    df_error_copy(err, &why);
    return DF_CHECK_FAILED;
}
