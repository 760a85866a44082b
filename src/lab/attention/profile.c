/* `profile attention`: the phases, the schedule, the differences and the tail study. */
#include <string.h>
#include <strings.h>

#include "base/hash.h"
#include "base/host.h"
#include "ditfuse/lab.h"
#include "lab/attention/accuracy.h"
#include "lab/attention/variant.h"
#include "lab/checks.h"
#include "lab/stage_times.h"
#include "lab/timing.h"

#define HASH_DIGITS 64
#define REPORT_BYTES_PER_ITERATION (4 * DF_KIB)

typedef struct profile {
    df_job *job;
    df_qkv qkv;
    json_t *differences;                            /* the report's own */
    double samples[DF_PHASE_COUNT][DF_MAX_SAMPLES]; /* of the latest variant */
    double kept_samples[DF_PHASE_COUNT][DF_MAX_SAMPLES];
    df_stage_time phases[DF_PHASE_COUNT]; /* one that the mode lacks has no name */
    df_sparsity sparsity;
    df_attention_schedule schedule;
    /* Of the variant before, to compare with. */
    float *out, *v_scales;
    df_array v_codes;
    int64_t kept_bytes;
    df_device_array probe;
} profile;

static df_variant whole(profile *p, unsigned keeps, bool two_stage)
{
    return (df_variant){p->job, &p->qkv, p->qkv.queries, p->qkv.keys, keeps, two_stage};
}

static df_status measure(profile *p, df_variant *v, const char *name, bool by_phase, int64_t warmup,
                         int64_t iterations)
{
    DF_TRY(df_variant_prepare(v));
    for (int64_t i = -warmup; i < iterations; i++) {
        const double done = (double)(warmup + i) / (double)(warmup + iterations);
        double seconds[DF_PHASE_COUNT] = {0};
        DF_TRY(df_report_progress(p->job->observer, (df_progress){name, 0, 0, done}, p->job->err));
        DF_TRY(df_variant_run(v, by_phase, seconds));
        for (int phase = 0; i >= 0 && phase < DF_PHASE_COUNT; phase++)
            p->samples[phase][i] = seconds[phase];
    }
    return df_variant_collect(v);
}

static double dense_operations(const df_qkv *qkv)
{
    return 4.0 * (double)df_qkv_count(qkv, 0) * (double)qkv->keys;
}

static bool is_tiled(const profile *p)
{
    return df_options_use_vsa(&p->job->options);
}

static double density_of(const profile *p)
{
    return is_tiled(p) ? df_tiling_density(&p->qkv.tiling, p->job->options.vsa_sparsity)
                       : df_sparsity_density(&p->sparsity);
}

/* Keeps those of the phases `first` to `last` that the variant has. */
static void keep_phases(profile *p, const df_variant *v, df_phase first, df_phase last)
{
    const df_device *device = p->job->pipeline.device;
    const df_attention_mode mode = (df_attention_mode)p->job->options.attention;
    const bool halves = device->multiplies_bf16 && p->job->options.precision != DF_PRECISION_F32;
    const bool rounds = !df_attention_quantises(mode) &&
                        df_rounds_products(device, (df_precision)p->job->options.precision);
    const df_node loop = {mode == DF_ATTENTION_EXACT ? DF_OP_ATTENTION : DF_OP_FAST_ATTENTION,
                          .attrs = {.attention.mode = mode, .bf16_products = rounds},
                          .layout =
                              df_layout_dense(halves ? DF_BF16 : DF_F32, DF_SHAPE(DF_FAST_HEAD))};
    const double centroids = p->sparsity.calls ? (double)df_fast_blocks(p->qkv.keys) : 0;
    const double operations =
        dense_operations(&p->qkv) * (density_of(p) + centroids / (double)p->qkv.keys);
    for (df_phase phase = first; phase <= last; phase++) {
        double bytes;
        if (!df_variant_has(v, phase, &bytes))
            continue;
        p->phases[phase] = (df_stage_time){
            .name = df_phase_names[phase],
            .bytes = bytes,
            .samples = memcpy(p->kept_samples[phase], p->samples[phase], sizeof *p->samples),
        };
        if (phase >= DF_PHASE_MAIN_LOOP)
            df_work_add(&p->phases[phase].work, operations, df_rate_of(device, NULL, &loop));
    }
}

/* The copy rate is measured on as much memory as q and k take on the device. */
static df_status report_timings(profile *p)
{
    df_job *job = p->job;
    df_device *device = job->pipeline.device;
    const int64_t values = df_qkv_count(&p->qkv, 0) + df_qkv_count(&p->qkv, 1);
    const int64_t bytes = df_max(values * (device->multiplies_bf16 ? 2 : 4), 4 * DF_KIB);
    df_stage_reset(job->stage);
    df_stage_reserve(job->stage, DF_U8, bytes, &p->probe);
    DF_TRY(df_job_fit(job));
    DF_TRY(df_engine_allocate(&job->stage->engine, job->err));
    const df_ceilings ceilings = device->backend->measure(device, p->probe.data, bytes);

    json_t *timings = json_object();
    for (const df_stage_time *phase = p->phases; phase < p->phases + DF_PHASE_COUNT; phase++)
        if (phase->name)
            json_object_set_new(timings, phase->name,
                                df_stage_time_json(phase, (int)job->options.iterations, &ceilings));
    df_job_report(job, "timings", timings);
    df_job_report(job, "ceilings", df_ceilings_json(&ceilings));
    return DF_OK;
}

static df_array out_of(const profile *p, const float *out)
{
    return (df_array){out, DF_F32, df_qkv_count(&p->qkv, 0)};
}

static int64_t most_code_bytes(const df_qkv *qkv)
{
    const int64_t blocks = df_max(df_fast_blocks(qkv->keys), df_tiling_blocks(&qkv->tiling));
    return 2 * blocks * DF_FAST_BLOCK * qkv->heads * DF_FAST_HEAD;
}

static void v_scales(const profile *p, const df_variant *v, float *out)
{
    for (int64_t i = 0; i < p->qkv.heads * DF_FAST_HEAD; i++)
        out[i] =
            v->v_stats[i / DF_FAST_HEAD].peak[i % DF_FAST_HEAD] / df_value_limit(v->v_codes.dtype);
}

static df_status keep(profile *p, const df_variant *v)
{
    df_job *job = p->job;
    if (!p->out) {
        job->promised_bytes -= p->kept_bytes;
        p->out = df_arena_new(&job->arena, float, df_qkv_count(&p->qkv, 0));
    }
    if (!p->out)
        return df_out_of_memory(job->err);
    df_host_prefer_huge_pages(p->out, 4 * df_qkv_count(&p->qkv, 0));
    memcpy(p->out, v->out, (size_t)df_qkv_count(&p->qkv, 0) * sizeof(float));
    if (!v->two_stage)
        return DF_OK;
    const int64_t bytes = v->v_codes.count * df_dtype_size(v->v_codes.dtype);
    char *codes = df_arena_new(&job->arena, char, bytes);
    p->v_scales = df_arena_new(&job->arena, float, 2 * p->qkv.heads * DF_FAST_HEAD);
    if (!codes || !p->v_scales)
        return df_out_of_memory(job->err);
    p->v_codes = v->v_codes;
    p->v_codes.data = memcpy(codes, v->v_codes.data, (size_t)bytes);
    v_scales(p, v, p->v_scales);
    return DF_OK;
}

static void compare_with_two_stage(profile *p, const df_variant *direct)
{
    const int64_t count = p->qkv.heads * DF_FAST_HEAD;
    v_scales(p, direct, p->v_scales + count);
    json_object_update_new(
        p->differences,
        json_pack("{s:o, s:o, s:o}", "direct_v_bytes",
                  df_equality_json(direct->v_codes, p->v_codes), "direct_v_scales",
                  df_equality_json((df_array){p->v_scales + count, DF_F32, count},
                                   (df_array){p->v_scales, DF_F32, count}),
                  "direct_v_output", df_equality_json(out_of(p, direct->out), out_of(p, p->out))));
}

static bool quantises(const df_options *o)
{
    return df_attention_quantises((df_attention_mode)o->attention);
}

/* The two-stage form goes first, since it needs the most memory. */
static df_status time_phases(profile *p)
{
    const df_options *o = &p->job->options;
    df_variant v = whole(p, DF_KEEP_OUT | DF_KEEP_V | DF_KEEP_PAIRS, true);
    if (quantises(o)) {
        DF_TRY(measure(p, &v, "checking two-stage V", true, 1, 0));
        DF_TRY(keep(p, &v));
    }
    v = whole(p, v.keeps, false);
    DF_TRY(measure(p, &v, "timing phases", true, o->warmup, o->iterations));
    if (v.pairs)
        df_sparsity_add(&p->sparsity, v.pairs, p->qkv.heads, v.queries, v.keys);
    keep_phases(p, &v, DF_PHASE_K_MEAN, DF_PHASE_MAIN_LOOP);
    if (quantises(o))
        compare_with_two_stage(p, &v);
    DF_TRY(keep(p, &v));
    if (!quantises(o))
        return DF_OK;
    v = whole(p, DF_KEEP_V, true);
    DF_TRY(measure(p, &v, "timing two-stage V", true, o->warmup, o->iterations));
    keep_phases(p, &v, DF_PHASE_V_TRANSPOSE, DF_PHASE_V_QUANT);
    return DF_OK;
}

static df_text hash_of(const df_variant *v)
{
    const df_digest digest = df_sha256_plain(v->out, 4 * v->queries * v->qkv->heads * DF_FAST_HEAD);
    return df_digest_text(&digest);
}

static void report_errors(const profile *p, const float *out)
{
    const df_qkv *qkv = &p->qkv;
    const int64_t prefix = df_min(qkv->prefix_rows, qkv->queries);
    json_t *error = df_sampled_error_json(qkv, out, 0, qkv->queries);
    if (prefix > 0)
        json_object_set_new(error, "prefix", df_sampled_error_json(qkv, out, 0, prefix));
    df_job_report(p->job, "error", error);
}

static df_status time_public_call(profile *p, df_text *hash)
{
    df_job *job = p->job;
    const df_options *o = &job->options;
    df_variant v = whole(p, DF_KEEP_OUT, false);
    DF_TRY(measure(p, &v, "timing attention", false, o->warmup, o->iterations));
    p->schedule = job->pipeline.device->backend->attention_schedule(job->pipeline.device);
    keep_phases(p, &v, DF_PHASE_TOTAL, DF_PHASE_TOTAL);
    json_object_set_new(p->differences, "phases_against_public",
                        df_equality_json(out_of(p, p->out), out_of(p, v.out)));
    *hash = hash_of(&v);
    if (!is_tiled(p)) /* which is not meant to be near exact attention */
        report_errors(p, v.out);
    return o->profiler_capture ? df_variant_capture(&v) : DF_OK;
}

/* What a vendor's library does not tell is null. */
static json_t *known(int64_t value)
{
    return value > 0 ? json_integer(value) : json_null();
}

static int64_t tiles(int64_t rows, int64_t tile)
{
    return tile ? df_div_up(rows, tile) : 0;
}

static json_t *tail_rows(int64_t rows, int64_t tile)
{
    return tile ? json_integer(rows % tile) : json_null();
}

static json_t *schedule_json(const profile *p)
{
    const df_attention_schedule *s = &p->schedule;
    const int64_t slots = df_tiling_blocks(&p->qkv.tiling) * DF_FAST_BLOCK;
    const int64_t queries = is_tiled(p) ? slots : p->qkv.queries,
                  keys = is_tiled(p) ? slots : p->qkv.keys;
    const int64_t per_head = tiles(queries, s->query_tile);
    json_t *schedule = json_pack(
        "{s:s?, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "kernel", s->kernel,
        "query_tile", known(s->query_tile), "key_tile", known(s->key_tile), "warp_queries",
        known(s->warp_queries), "warp_keys", known(s->warp_keys), "threads", known(s->threads),
        "shared_bytes", known(s->shared_bytes), "pipeline_stages", known(s->stages),
        "tiles_per_head", known(per_head), "grid_size", known(per_head * p->qkv.heads),
        "key_iterations", known(tiles(keys, s->key_tile)), "query_tail_rows",
        tail_rows(queries, s->query_tile), "key_tail_rows", tail_rows(keys, s->key_tile));
    if (p->sparsity.calls || is_tiled(p))
        json_object_set_new(schedule, "density", json_real(density_of(p)));
    return schedule;
}

/* Where the tile is not known, the study takes the usual one. */
static df_status study_axis(profile *p, bool keys, json_t *rows)
{
    const df_options *o = &p->job->options;
    const int64_t all = keys ? p->qkv.keys : p->qkv.queries;
    const int64_t told = keys ? p->schedule.key_tile : p->schedule.query_tile;
    const int64_t tile = told ? told : INT64_C(2) * DF_FAST_BLOCK;
    const int64_t counts[] = {(all - 1) / tile * tile, (all - 1) / tile * tile + 1, all};
    for (size_t i = counts[0] == 0; i < DF_COUNT(counts); i++) {
        df_variant v = whole(p, DF_KEEP_OUT, false);
        *(keys ? &v.keys : &v.queries) = counts[i];
        DF_TRY(measure(p, &v, "timing tails", true, df_min(o->warmup, 1), o->tail_iterations));
        const int64_t scheduled = df_round_up(counts[i], tile);
        json_array_append_new(
            rows,
            json_pack("{s:s, s:I, s:I, s:I, s:I, s:f, s:o, s:s}", "axis", keys ? "keys" : "queries",
                      "queries", (json_int_t)v.queries, "keys", (json_int_t)v.keys, "tail_rows",
                      (json_int_t)(counts[i] % tile), "scheduled_rows", (json_int_t)scheduled,
                      "row_efficiency", (double)counts[i] / (double)scheduled, "timing",
                      df_timing_json(p->samples[DF_PHASE_MAIN_LOOP], (int)o->tail_iterations),
                      "checksum", hash_of(&v).text));
    }
    return DF_OK;
}

/* Puts `value` in the report, and returns it for as long as that lives. */
static json_t *section(df_job *job, const char *key, json_t *value)
{
    df_job_report(job, key, value);
    return json_object_get(job->report, key);
}

static df_status check_options(df_job *job)
{
    const char *hash = job->options.expected_sha256;
    if (hash[0] && (strlen(hash) != HASH_DIGITS || hash[strspn(hash, "0123456789abcdefABCDEF")]))
        return df_bad_input(job->err, "--expected-output-sha256 must be 64 hexadecimal digits");
    if (df_options_use_vsa(&job->options))
        return df_options_refuse(&job->options, "tail-iterations",
                                 "to VSA, whose short tiles are not only at the end", job->err);
    return job->options.skip_tail_study ? df_options_refuse(&job->options, "tail-iterations",
                                                            "with --skip-tail-study", job->err)
                                        : DF_OK;
}

static df_status start(profile *p)
{
    df_job *job = p->job;
    df_options *o = &job->options;
    const double began = df_host_seconds();
    DF_TRY(check_options(job));
    DF_TRY(df_qkv_open(job, &p->qkv));
    const df_backend *backend = job->pipeline.device->backend;
    if (o->profiler_capture && !backend->capture)
        return df_bad_input(job->err, "--cuda-profiler-capture needs --device cuda");
    if (backend->own_memory && !df_options_given(o, "warmup"))
        o->warmup = 3;
    if (backend->own_memory && !df_options_given(o, "iterations"))
        o->iterations = 10;
    p->kept_bytes = 4 * df_qkv_count(&p->qkv, 0) + (quantises(o) ? most_code_bytes(&p->qkv) : 0);
    job->promised_bytes +=
        p->kept_bytes + REPORT_BYTES_PER_ITERATION * (o->iterations + o->tail_iterations + 16);

    const df_qkv *qkv = &p->qkv;
    df_job_report(job, "setup_s", json_real(df_host_seconds() - began));
    df_job_report(job, "attention", json_string(df_options_word(o, "attention").text));
    df_job_report(job, "source", json_string(qkv->source));
    df_job_report(job, "shape", df_shape_json(DF_SHAPE(qkv->queries, qkv->heads, DF_FAST_HEAD)));
    df_job_report(job, "keys", json_integer(qkv->keys));
    df_job_report(job, "prefix_rows", json_integer(qkv->prefix_rows));
    df_job_report(job, "dense_operations", json_real(dense_operations(qkv)));
    df_job_report(job, "warmup", json_integer(o->warmup));
    df_job_report(job, "iterations", json_integer(o->iterations));
    p->differences = section(job, "differences", json_object());
    return DF_OK;
}

static df_status study(profile *p)
{
    df_job *job = p->job;
    const df_options *o = &job->options;
    df_text hash;
    DF_TRY(start(p));
    DF_TRY(time_phases(p));
    DF_TRY(time_public_call(p, &hash));
    df_job_report(job, "schedule", schedule_json(p));
    df_job_report(job, "output_sha256", json_string(hash.text));
    df_sparsity_report(&p->sparsity, &job->options, job->observer, job->report);
    json_t *tails = section(job, "tail_study", json_array());
    for (int axis = 0; axis < 2 && !o->skip_tail_study && !is_tiled(p); axis++)
        DF_TRY(study_axis(p, axis, tails));
    DF_TRY(report_timings(p));
    if (o->expected_sha256[0])
        df_check_record(job->report,
                        strcasecmp(o->expected_sha256, hash.text) == 0
                            ? NULL
                            : df_format("the output's SHA-256 is %s, not the expected %s",
                                        hash.text, o->expected_sha256)
                                  .text);
    return df_check_fields(job->report, job->err);
}

static df_status profile_attention(df_job *job)
{
    profile *p = df_arena_new(&job->arena, profile, 1);
    if (!p)
        return df_out_of_memory(job->err);
    p->job = job;
    const df_status status = study(p);
    df_qkv_close(&p->qkv);
    return status;
}

df_status df_profile_attention(const char *model, const char *input, const df_options *options,
                               const df_observer *observer, char **report, df_error *err)
{
    return df_job_run((df_task_call){DF_TASK_PROFILE_ATTENTION,
                                     {model, input},
                                     NULL,
                                     0,
                                     false,
                                     options,
                                     observer,
                                     report,
                                     err},
                      profile_attention);
}
