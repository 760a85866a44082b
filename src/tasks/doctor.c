/* What this machine offers, and whether it works. */
#include "base/cache.h"
#include "base/host.h"
#include "ditfuse/tasks.h"
#include "graph/ops.h"
#include "media/vips.h"
#include "runtime/gpu_probe.h"
#include "runtime/trial.h"
#include "tasks/job.h"

#define CPU_LIMIT 1e-4
#define PRODUCTS_LIMIT 5e-3

typedef struct check {
    df_job *job;
    df_text failures;
} check;

static json_t *verdict_json(check *c, const char *name, const df_verdict *verdict)
{
    static const char *const outcomes[] = {[DF_ABSENT] = "absent",
                                           [DF_PASSED] = "passed",
                                           [DF_REJECTED] = "failed",
                                           [DF_UNTESTED] = "untested"};
    if (verdict->outcome == DF_REJECTED)
        df_text_list_add(&c->failures, name);
    return json_pack("{s:s, s:o}", "outcome", outcomes[verdict->outcome], "detail",
                     df_json_text(verdict->detail.text));
}

/* Holds the tuned or the generated kernels against the interpreter. */
static df_status test_cpu(check *c, df_device *cpu, const char *name, unsigned fusions,
                          json_t *tests)
{
    const df_trial trial = {df_trial_mlp, 37, 96, 160, &df_format_bf16, DF_PRECISION_F32};
    const df_engine_options options = {.compile.fusions = fusions};
    df_verdict verdict = {DF_PASSED};
    double error = 0;
    DF_TRY(df_run_trial(cpu, &trial, options, &error, c->job->err));
    if (cpu->generated.fallbacks > 0)
        verdict = (df_verdict){DF_ABSENT, {"no C compiler works; install gcc or clang, or set CC"}};
    else if (!(error <= CPU_LIMIT))
        verdict = (df_verdict){DF_REJECTED, df_format("a row is off by %.2g", error)};
    json_object_set_new(tests, name, verdict_json(c, name, &verdict));
    return DF_OK;
}

/* Holds the products of narrow values, which a matrix unit may make, against the portable table's.
 * The two differ where a value rounds the other way. */
static df_status test_products(check *c, df_device *cpu, json_t *tests)
{
    static const df_trial trials[] = {
        {df_trial_linear, 37, 1000, 72, &df_format_bf16, DF_PRECISION_BF16},
        {df_trial_linear, 37, 2048, 72, &df_format_int8, DF_PRECISION_NATIVE},
        {df_trial_attention, 70, 128, 139, NULL, DF_PRECISION_BF16},
        {df_trial_attention, 70, 128, 139, NULL, DF_PRECISION_F32, {DF_ATTENTION_INT8}},
    };
    df_device *portable = NULL;
    df_verdict verdict = {DF_PASSED};
    df_status status = df_device_open_portable(&portable, c->job->err);
    for (size_t i = 0; status == DF_OK && i < DF_COUNT(trials); i++) {
        double error = 0;
        status = df_run_trials(cpu, &trials[i], portable, &trials[i], (df_engine_options){0},
                               &error, c->job->err);
        if (!(error <= PRODUCTS_LIMIT))
            verdict = (df_verdict){DF_REJECTED, df_format("a row is off by %.2g; DITFUSE_CPU can "
                                                          "choose other kernels",
                                                          error)};
    }
    df_device_close(portable);
    DF_TRY(status);
    json_object_set_new(tests, "products", verdict_json(c, "products", &verdict));
    return DF_OK;
}

static json_t *add_device(json_t *devices, const char *device, const char *name, const char *set,
                          int64_t free_bytes)
{
    json_t *tests = json_object();
    json_array_append_new(devices,
                          json_pack("{s:s, s:o, s:s, s:I, s:O}", "device", device, "name",
                                    df_json_text(name), "instruction_set", set, "free_bytes",
                                    (json_int_t)free_bytes, "self_tests", tests));
    json_decref(tests);
    return json_object_get(json_array_get(devices, json_array_size(devices) - 1), "self_tests");
}

static df_status check_cpu(check *c, json_t *devices)
{
    df_device *cpu = NULL;
    DF_TRY(df_device_open("cpu", 0, &cpu, c->job->err));
    json_t *tests = add_device(devices, "cpu", cpu->name.text, cpu->instruction_set,
                               df_host_available_memory());
    df_status status = test_cpu(c, cpu, "composites", DF_FUSE_ALL & ~DF_FUSE_REGIONS, tests);
    if (status == DF_OK)
        status = test_cpu(c, cpu, "generated", DF_FUSE_REGIONS, tests);
    if (status == DF_OK)
        status = test_products(c, cpu, tests);
    df_device_close(cpu);
    return status;
}

static df_status check_gpu(check *c, int number, json_t *devices)
{
    const df_job *job = c->job;
    df_gpu_findings gpu;
    const df_status status =
        df_gpu_probe(number, job->options.paths_off, job->observer, &gpu, job->err);
    json_t *tests = add_device(devices, gpu.device.text, gpu.name.text, gpu.instruction_set.text,
                               gpu.free_bytes);
    DF_TRY(status);
    json_object_set_new(tests, "device", verdict_json(c, gpu.device.text, &gpu.whole));
    for (int i = 0; i < gpu.path_count; i++)
        json_object_set_new(tests, gpu.paths[i].name,
                            verdict_json(c, gpu.paths[i].name, &gpu.paths[i].verdict));
    return DF_OK;
}

static df_status doctor(df_job *job)
{
    check c = {job};
    char folder[PATH_MAX];
    df_error problem;
    const bool cached = df_cache_folder(DF_CACHE_C_KERNEL, folder, &problem) == DF_OK;
    df_job_report(job, "version", json_string(df_version()));
    df_job_report(job, "cache",
                  json_pack("{s:b, s:o}", "usable", cached, cached ? "path" : "advice",
                            df_json_text(cached ? folder : problem.message)));
    df_job_report(job, "libraries", df_gpu_probe_libraries(job->options.paths_off));
    df_json_set(json_object_get(job->report, "libraries"), "libvips", df_vips_describe());
    df_job_report(job, "devices", json_array());
    json_t *devices = json_object_get(job->report, "devices");
    DF_TRY(check_cpu(&c, devices));
    for (int i = 0; i < df_gpu_count(); i++)
        DF_TRY(check_gpu(&c, i, devices));
    if (!c.failures.text[0])
        return DF_OK;
    df_error_set(job->err, "these did not pass: %s", c.failures.text);
    return DF_CHECK_FAILED;
}

df_status df_doctor(const df_options *options, const df_observer *observer, char **report,
                    df_error *err)
{
    return df_job_run(
        (df_task_call){DF_TASK_DOCTOR, {NULL}, NULL, 0, false, options, observer, report, err},
        doctor);
}
