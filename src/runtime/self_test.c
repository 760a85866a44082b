#include "runtime/self_test.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/cache.h"
#include "graph/ops.h"
#include "runtime/self_test_cases.h"

/* A process that ends during a test may just have been killed; a second is no accident. */
#define MAX_ATTEMPTS 2
#define FAULTED "the GPU faulted: "

/* Two tiles of a prefix and four of a video, most of them short. A video tile takes three. */
static df_self_test_case tiled_case(df_attention_mode mode, df_tiling *tiling)
{
    *tiling = df_tiling_new(4, 4, 4);
    df_tiling_add_prefix(tiling, 70);
    df_tiling_add_region(tiling, 7, 4, 6);
    const df_attention_method method = {mode, .sparsity = 0.75, tiling};
    return (df_self_test_case){(int)df_cuda_attention_path(mode),
                               {df_trial_normed_attention, tiling->rows, 128, tiling->rows, NULL,
                                DF_PRECISION_BF16, method},
                               df_attention_quantises(mode) ? E4M3_WEIGHTS : CODES};
}

/* Of five blocks of keys, the last ragged, some are routed and some are not. */
static df_self_test_case mode_case(df_attention_mode mode, df_tiling *tiling)
{
    if (df_attention_is_tiled(mode))
        return tiled_case(mode, tiling);
    const bool quantises = df_attention_quantises(mode);
    const df_attention_method routed = {mode, quantises ? DF_RULE_EXACT : DF_RULE_DIAG, 0.5f};
    const df_trial sparse = {df_trial_normed_attention, 70,    128, 267, NULL,
                             DF_PRECISION_BF16,         routed};
    const df_trial dense = {df_trial_normed_attention, 133,   128, 139, NULL,
                            DF_PRECISION_BF16,         {mode}};
    return (df_self_test_case){(int)df_cuda_attention_path(mode),
                               df_attention_is_sparse(mode) ? sparse : dense,
                               quantises ? E4M3_WEIGHTS : CODES};
}

/* One for each variant of wgmma's main loop. */
static const df_attention_mode wgmma_modes[] = {DF_ATTENTION_INT8, DF_ATTENTION_SOL_INT8,
                                                DF_ATTENTION_VSA_INT8};

/* Eleven blocks of keys take each stage through both parities of its barriers. */
static df_self_test_case wgmma_case(df_attention_mode mode, df_tiling *tiling)
{
    df_self_test_case c = mode_case(mode, tiling);
    c.path = DF_PATH_ATTENTION_WGMMA;
    if (!df_attention_is_tiled(mode)) {
        c.trial.rows = 70;
        c.trial.inner = 651;
    }
    return c;
}

#define CASE_COUNT                                                                                 \
    (df_linear_case_count + df_other_case_count + DF_COUNT(wgmma_modes) + DF_ATTENTION_MODES - 1)

/* The case may point to `tiling`. */
static df_self_test_case case_at(size_t index, df_tiling *tiling)
{
    if (index < df_linear_case_count)
        return df_linear_cases[index];
    index -= df_linear_case_count;
    if (index < df_other_case_count)
        return df_other_cases[index];
    index -= df_other_case_count;
    return index < DF_COUNT(wgmma_modes)
               ? wgmma_case(wgmma_modes[index], tiling)
               : mode_case((df_attention_mode)(index - DF_COUNT(wgmma_modes) + 1), tiling);
}

static const df_engine_options engine_options = {.compile.fusions = DF_FUSE_ALL};

/* The record gives each tested path true, why it failed, or the attempts that never ended. Beside a
 * library's path is the version that this holds for. */
typedef struct tester {
    df_device *gpu;
    const df_observer *observer;
    json_t *record;
    df_cache_entry stored; /* where the record is kept */
    df_cache_lock lock;    /* so that an attempt in the record is never a live process's */
    unsigned passed;
    unsigned faulted; /* the paths that the record blamed for a fault, when it was opened */
} tester;

static void open_record(tester *t)
{
    const df_text identity = df_cuda_identity(t->gpu);
    const df_digest key = df_sha256(&(df_bytes){identity.text, (int64_t)strlen(identity.text)}, 1);
    t->stored = (df_cache_entry){DF_CACHE_VERDICTS, key};
    t->lock = df_cache_lock_take(DF_CACHE_VERDICTS);
    df_cuda_bound_waits(t->gpu, true);
    if (df_cache_read_json(t->stored, &t->record, NULL) != DF_OK)
        t->record = json_object();
}

static const char *name_of(int path)
{
    return path == PLAIN ? "plain" : df_cuda_path_name((df_cuda_path)path);
}

/* Drops the verdicts that were reached with other libraries, or with `all` every one but the
 * faults: those must be known again if this process meets another first. */
static void forget(tester *t, unsigned offered, bool all)
{
    for (int path = 0; path <= PLAIN; path++) {
        const char *name = name_of(path),
                   *why = json_string_value(json_object_get(t->record, name));
        const df_text key = df_format("%s version", name);
        const int version = offered >> path & 1 ? df_cuda_path_version((df_cuda_path)path) : 0;
        const bool other =
            version && version != json_integer_value(json_object_get(t->record, key.text));
        if (all && !other && why && df_starts_with(why, FAULTED))
            t->faulted |= 1u << path;
        else if (all || other)
            json_object_del(t->record, name);
        if (other)
            json_object_set_new(t->record, key.text, json_integer(version));
    }
}

/* A record that cannot be saved only means testing again. NULL removes the entry. */
static void write_entry(tester *t, const char *name, json_t *entry)
{
    if (entry)
        json_object_set_new(t->record, name, entry);
    else
        json_object_del(t->record, name);
    (void)df_cache_write_json(t->stored, t->record, NULL);
}

/* A path is tested beside those before it, as a later one would take its work. But the modes' own
 * main loops are tested without wgmma's, which in turn needs their other phases. */
static void use_path(const tester *t, unsigned others, int path)
{
    const int before = (int)df_min(path, DF_PATH_FIRST_ON_DEMAND);
    unsigned paths = path == PLAIN ? 0 : (others & ((1u << before) - 1)) | 1u << path;
    for (size_t i = 0; i < DF_COUNT(wgmma_modes) && path == DF_PATH_ATTENTION_WGMMA; i++)
        paths |= 1u << df_cuda_attention_path(wgmma_modes[i]);
    df_cuda_set_paths(t->gpu, paths);
}

/* So that the first test builds the kernels of all. Libraries are left alone, since a crash in one
 * must happen during its own attempt. What fails here will fail again in its test. */
static void survey_untested(const tester *t, unsigned paths)
{
    for (size_t i = 0; i < CASE_COUNT; i++) {
        df_tiling tiling;
        const df_self_test_case c = case_at(i, &tiling);
        const int path = c.path;
        if (json_object_get(t->record, name_of(path)) ||
            (path != PLAIN && (!(paths >> path & 1) || df_cuda_path_version((df_cuda_path)path))))
            continue;
        df_error unused;
        use_path(t, paths, path);
        df_survey_trial(t->gpu, &c.trial, engine_options, &unused);
    }
}

/* Leaves `why` empty if the path is right. A failure is one that says nothing about the path, such
 * as a lack of memory. */
static df_status run_cases(tester *t, int path, df_text *why, df_error *err)
{
    for (size_t i = 0; i < CASE_COUNT && !why->text[0]; i++) {
        df_tiling tiling;
        const df_self_test_case c = case_at(i, &tiling);
        if (c.path != path)
            continue;
        double error = NAN;
        df_error problem;
        use_path(t, t->passed, path);
        const df_status status = df_run_trial(t->gpu, &c.trial, engine_options, &error, &problem);
        if (status == DF_BAD_INPUT || (status != DF_OK && df_cuda_lacked_memory(t->gpu))) {
            df_error_copy(err, &problem);
            df_error_prefix(err, "testing the GPU");
            return status;
        }
        if (status != DF_OK)
            *why =
                df_format("%s%.480s", df_cuda_has_faulted(t->gpu) ? FAULTED : "", problem.message);
        else if (path != PLAIN && !(df_cuda_used_paths(t->gpu) >> path & 1))
            *why = df_format("it did not take the test problem");
        else if (!(error <= c.limit))
            *why = df_format("a row is off by %.2g, where the limit is %.2g", error, c.limit);
    }
    return DF_OK;
}

static df_status judge(tester *t, int path, df_verdict *verdict, df_error *err)
{
    const char *name = name_of(path);
    const json_t *entry = t->faulted >> path & 1 ? NULL : json_object_get(t->record, name);
    const json_int_t attempts = json_integer_value(entry);
    *verdict = (df_verdict){DF_REJECTED};
    if (json_is_string(entry) && json_string_length(entry) > 0) {
        verdict->detail = df_format("%.500s", json_string_value(entry));
    } else if (attempts >= MAX_ATTEMPTS) {
        verdict->detail = df_format("the process died twice while testing it");
    } else if (!json_is_true(entry)) {
        const double done = path == PLAIN ? 0 : (path + 1.0) / (DF_PATH_COUNT + 1);
        DF_TRY(df_report_progress(t->observer, (df_progress){"testing this GPU, once", 0, 0, done},
                                  err));
        write_entry(t, name, json_integer(attempts + 1));
        const df_status status = run_cases(t, path, &verdict->detail, err);
        const char *why = verdict->detail.text;
        /* Nothing can stand in for the plain kernels, so they get another try on each run. */
        const bool undecided = status != DF_OK || (path == PLAIN && why[0]);
        if (status != DF_OK)
            verdict->outcome = DF_UNTESTED;
        write_entry(t, name, undecided ? NULL : why[0] ? df_json_text(why) : json_true());
        DF_TRY(status);
    }
    if (!verdict->detail.text[0])
        verdict->outcome = DF_PASSED;
    else if (path == PLAIN)
        return df_failed(err,
                         "%s fails the test of its plain kernels: %s; --device cpu does without it",
                         t->gpu->name.text, verdict->detail.text);
    else if (df_cuda_has_faulted(t->gpu))
        return df_failed(err,
                         "in the test of %s, %s. That path is now off, so run the command again",
                         name, verdict->detail.text);
    return DF_OK;
}

static df_status judge_path(tester *t, unsigned offered, df_cuda_path path, df_verdict *verdict,
                            df_error *err)
{
    const char *obstacle = offered >> path & 1 ? NULL : df_cuda_path_obstacle(t->gpu, path);
    const bool reads_packed_rows =
        path == DF_PATH_CUBLASLT_NVFP4 || path == DF_PATH_CUBLASLT_FP8_ROWS;
    if (!obstacle && reads_packed_rows && !(t->passed >> DF_PATH_ROWS & 1))
        obstacle = "it needs the rows path";
    if (obstacle) {
        *verdict = (df_verdict){DF_ABSENT, df_format("%s", obstacle)};
        df_note(t->observer, DF_NOTE_DETAIL, "%s is off: %s", df_cuda_path_name(path), obstacle);
        return DF_OK;
    }
    DF_TRY(judge(t, (int)path, verdict, err));
    t->passed |= (unsigned)(verdict->outcome == DF_PASSED) << path;
    if (verdict->outcome == DF_REJECTED && path < DF_PATH_FIRST_MODE)
        df_note(t->observer, DF_NOTE_WARNING,
                "%s failed its self-test on this GPU (%s), so slower kernels stand in for it; "
                "`ditfuse doctor` tests it again",
                df_cuda_path_name(path), verdict->detail.text);
    return DF_OK;
}

/* A fault ends a process's use of the GPU, so the paths that faulted before come last. */
static df_status judge_all(tester *t, unsigned offered, df_cuda_path end, df_verdict *verdicts,
                           df_error *err)
{
    for (df_cuda_path path = 0; path < DF_PATH_COUNT; path++) {
        const char *fault = json_string_value(json_object_get(t->record, name_of((int)path)));
        verdicts[path] = t->faulted >> path & 1
                             ? (df_verdict){DF_REJECTED, df_format("%.500s", fault)}
                             : (df_verdict){DF_UNTESTED};
    }
    df_verdict plain;
    survey_untested(t, offered & ((1u << end) - 1));
    DF_TRY(judge(t, PLAIN, &plain, err));
    for (unsigned late = 0; late < 2; late++)
        for (df_cuda_path path = 0; path < end; path++)
            if ((t->faulted >> path & 1) == late)
                DF_TRY(judge_path(t, offered, path, &verdicts[path], err));
    return DF_OK;
}

static void finish(tester *t)
{
    df_cuda_set_paths(t->gpu, t->passed);
    df_cuda_bound_waits(t->gpu, false);
    json_decref(t->record);
    df_cache_lock_release(&t->lock);
}

df_status df_self_test(df_device *gpu, unsigned wanted, bool again, const df_observer *observer,
                       df_verdict verdicts[DF_PATH_COUNT], df_error *err)
{
    tester t = {gpu, observer};
    const unsigned offered = df_cuda_offer_paths(gpu, wanted);
    open_record(&t);
    forget(&t, offered, again);
    const df_status status =
        judge_all(&t, offered, again ? DF_PATH_COUNT : DF_PATH_FIRST_ON_DEMAND, verdicts, err);
    finish(&t);
    return status;
}

/* Whether wgmma's main loop could serve the mode, and is not on. */
static bool lacks_wgmma(const tester *t, df_attention_mode mode)
{
    return df_cuda_wgmma_serves(mode) && !(t->passed >> DF_PATH_ATTENTION_WGMMA & 1) &&
           !df_cuda_path_obstacle(t->gpu, DF_PATH_ATTENTION_WGMMA);
}

df_status df_self_test_attention(df_device *gpu, df_attention_mode mode,
                                 const df_observer *observer, df_error *err)
{
    const df_cuda_path path = df_cuda_attention_path(mode);
    const char *name = df_cuda_path_name(path), *obstacle = df_cuda_path_obstacle(gpu, path);
    tester t = {gpu, observer, .passed = df_cuda_paths(gpu)};
    if (t.passed >> path & 1)
        return DF_OK;
    if (obstacle)
        return df_bad_input(err, "this --attention needs the path %s, which is %s", name, obstacle);
    df_verdict verdict;
    open_record(&t);
    df_status status = judge(&t, (int)path, &verdict, err);
    const bool passed = status == DF_OK && verdict.outcome == DF_PASSED;
    t.passed |= (unsigned)passed << path;
    if (passed && lacks_wgmma(&t, mode))
        status = judge_path(&t, DF_ALL_PATHS, DF_PATH_ATTENTION_WGMMA, &(df_verdict){0}, err);
    finish(&t);
    DF_TRY(status);
    if (verdict.outcome == DF_PASSED)
        return DF_OK;
    return df_failed(err,
                     "%s failed its self-test on %s (%s); choose another --attention, or test it "
                     "again with `ditfuse doctor`",
                     name, gpu->name.text, verdict.detail.text);
}
