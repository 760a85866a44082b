#include "runtime/device.h"

#include <stdlib.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "runtime/self_test.h"

#define MPI_BYTES (24 * DF_MIB) /* that its libraries and queues take */

static df_status open_cpu(int threads, df_device **out, df_error *err)
{
    const df_cpu_kernels *kernels = NULL;
    DF_TRY(df_cpu_choose_kernels(&kernels, err));
    return df_cpu_open(kernels, threads, out, err);
}

static df_status test_gpu(const df_device_options *options, df_device **device, df_error *err)
{
    df_verdict verdicts[DF_PATH_COUNT];
    const df_status status =
        df_self_test(*device, ~options->paths_off, false, options->observer, verdicts, err);
    if (status != DF_OK) {
        df_device_close(*device);
        *device = NULL;
    }
    return status;
}

static int own_gpu(const df_device_options *options)
{
    return options->local_rank ? options->local_rank % (int)df_max(df_cuda_card_count(), 1) : 0;
}

static df_status open_best(const df_device_options *options, df_device **out, df_error *err)
{
    df_error cause;
    const df_status status = df_cuda_check_card(own_gpu(options), &cause);
    if (status == DF_OK) {
        DF_TRY(df_cuda_open(own_gpu(options), options->threads, options->observer, out, err));
        return test_gpu(options, out, err);
    }
    /* Days on the CPU would be a poor answer to a missing library. */
    if (status == DF_FAILED)
        return df_bad_input(err,
                            "the GPU cannot be used: %s. To do without it, which takes days for a "
                            "full-size clip, pass --device cpu",
                            cause.message);
    df_note(options->observer, DF_NOTE_DETAIL, "running on the CPU: %s", cause.message);
    return open_cpu(options->threads, out, err);
}

/* -1 unless it is "cuda:N". */
static int gpu_number(const char *name)
{
    if (!df_starts_with(name, "cuda:"))
        return -1;
    const char *digits = name + strlen("cuda:");
    const size_t length = strspn(digits, "0123456789");
    return length > 0 && length < 5 && !digits[length] ? (int)strtol(digits, NULL, 10) : -1;
}

df_status df_device_open_with(const df_device_options *options, df_device **out, df_error *err)
{
    const char *name = options->name ? options->name : "auto";

    if (strcmp(name, "auto") == 0)
        return open_best(options, out, err);
    if (strcmp(name, "cpu") == 0)
        return open_cpu(options->threads, out, err);
    const int number = strcmp(name, "cuda") == 0 ? own_gpu(options) : gpu_number(name);
    if (number < 0)
        return df_bad_input(err, "--device %s: unknown device; use auto, cpu, cuda or cuda:N",
                            name);
    if (df_cuda_check_card(number, err) != DF_OK) {
        df_error_prefix(err, "--device %s", name);
        return DF_BAD_INPUT;
    }
    DF_TRY(df_cuda_open(number, options->threads, options->observer, out, err));
    return test_gpu(options, out, err);
}

df_status df_device_open(const char *name, int threads, df_device **out, df_error *err)
{
    return df_device_open_with(&(df_device_options){name, threads}, out, err);
}

df_status df_device_open_portable(df_device **out, df_error *err)
{
    return df_cpu_open(&df_kernels_portable, 1, out, err);
}

void df_device_close(df_device *device)
{
    if (device)
        device->backend->close(device);
}

df_status df_device_parse_paths(const char *text, unsigned *paths_off, df_error *err)
{
    unsigned on = 0;
    DF_TRY(df_cuda_parse_paths(text, &on, err));
    *paths_off = DF_ALL_PATHS & ~on;
    return DF_OK;
}

json_t *df_device_library_versions(const df_device *device, unsigned paths_off)
{
    json_t *versions = json_object(), *library;
    json_t *all = df_device_is_cuda(device) ? df_cuda_libraries_json(~paths_off) : NULL;
    const char *name;
    json_object_foreach(all, name, library)
    {
        json_t *version = json_object_get(library, "version");
        if (version)
            json_object_set(versions, name, version);
    }
    json_decref(all);
    return versions;
}

void df_device_forget_attention(df_device *device)
{
    const unsigned before_modes = (1u << DF_PATH_FIRST_ON_DEMAND) - 1;
    if (df_device_is_cuda(device))
        df_cuda_set_paths(device, df_cuda_paths(device) & before_modes);
}

df_status df_device_connect(df_device *device, df_team *team, df_error *err)
{
    device->team = team;
    device->host_bytes += MPI_BYTES;
    return device->backend->connect ? device->backend->connect(device, err) : DF_OK;
}

df_status df_device_exchange(df_device *device, int64_t point, const df_message *messages,
                             int count, df_error *err)
{
    DF_TRY(df_team_agree(device->team, point, err));
    return device->backend->exchange(device, messages, count, err);
}

df_text df_device_text(const df_device *d)
{
    if (d->backend->own_memory)
        return df_format("%s, %.200s, %s", d->backend->name, d->name.text, d->instruction_set);
    return df_format("%s, %s, %d thread%s", d->backend->name, d->instruction_set, d->threads,
                     d->threads == 1 ? "" : "s");
}

df_text df_device_arithmetic(const df_device *d)
{
    if (!d->backend->own_memory)
        return df_format("%s, %s", d->backend->name, d->instruction_set);
    return df_format("%.200s (%.200s)", df_device_text(d).text, d->kernels.text);
}
