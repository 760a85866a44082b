/* Opening a job's DiT, with its LoRAs and whatever it dictates about sampling. */
#include <inttypes.h>
#include <string.h>

#include "formats/fingerprint.h"
#include "tasks/job.h"

static df_text formats_text(const df_dit *dit)
{
    df_text list = {""};
    json_t *counts = df_dit_count_formats(dit), *count;
    const char *name;
    json_object_foreach(counts, name, count)
    {
        df_text_list_add(&list, df_format("%d %s", (int)json_integer_value(count), name).text);
    }
    json_decref(counts);
    return list;
}

static df_lora_choice lora_choice(const df_options *o, int index)
{
    df_lora_choice choice = o->loras[index];
    choice.alpha = choice.alpha != 0 ? choice.alpha : o->lora_alpha;
    return choice;
}

static df_status open_lora(df_job *job, int index, df_dit *dit, json_t *list)
{
    const df_lora_choice choice = lora_choice(&job->options, index);
    df_checkpoint *file = &job->loras[index];
    df_lora_result r;
    DF_TRY(df_checkpoint_open(choice.path, job->observer, file, job->err));
    for (int i = 0; i < file->file_count; i++)
        DF_TRY(df_job_protect(job, file->files[i].path));
    DF_TRY(df_lora_attach(dit, file, choice, &job->arena, &r, job->err));
    if (r.unused && !job->options.lora_allow_unused)
        return df_bad_input(job->err,
                            "%s: %" PRId64 " of its tensors cannot be applied: %.600s. "
                            "--lora-allow-unused goes on without them",
                            choice.path, r.unused, r.first_unused.message);
    if (r.unused)
        df_note(job->observer, DF_NOTE_WARNING, "%s: leaving out %" PRId64 " tensors: %.600s",
                choice.path, r.unused, r.first_unused.message);
    df_note(job->observer, DF_NOTE_INFO, "LoRA: %s: %d module%s bound, at scale %g%s (strength %g)",
            choice.path, r.modules, r.modules == 1 ? "" : "s", r.least_scale,
            r.most_scale > r.least_scale ? df_format(" to %g", r.most_scale).text : "",
            choice.strength);
    json_array_append_new(list, json_pack("{s:o, s:f, s:i, s:f, s:f, s:I}", "path",
                                          df_json_text(choice.path), "strength", choice.strength,
                                          "modules", r.modules, "least_scale", r.least_scale,
                                          "most_scale", r.most_scale, "unused_tensors",
                                          (json_int_t)r.unused));
    return DF_OK;
}

static df_status open_loras(df_job *job, df_dit *dit)
{
    if (job->options.lora_count == 0)
        return df_options_refuse(&job->options, "lora-alpha lora-allow-unused", "without --lora",
                                 job->err);
    df_job_report(job, "loras", json_array());
    for (int i = 0; i < job->options.lora_count; i++)
        DF_TRY(open_lora(job, i, dit, json_object_get(job->report, "loras")));
    return DF_OK;
}

static df_status follow_step_heads(df_job *job, const df_dit *dit)
{
    df_options *o = &job->options;
    const int steps = dit->heads.count;
    const df_text when =
        df_format("to MiniMax-H3-Image, whose heads are made for its own %d steps of Euler", steps);
    if (o->task == DF_TASK_GENERATE)
        return df_bad_input(job->err,
                            "%s is MiniMax-H3-Image, whose VAE is not supported; `denoise` runs it",
                            dit->checkpoint->path);
    DF_TRY(df_options_refuse(o, "sigmas shift-video shift-audio", when.text, job->err));
    DF_TRY(df_options_refuse(o, o->steps != steps ? "steps" : "", when.text, job->err));
    DF_TRY(df_options_refuse(o, o->sampler ? "sampler" : "", when.text, job->err));
    o->steps = steps;
    o->sigma_count = steps + 1;
    o->shift_video = o->shift_audio = 1;
    memcpy(o->sigmas, dit->heads.sigmas, (size_t)o->sigma_count * sizeof *o->sigmas);
    return DF_OK;
}

df_status df_job_open_dit(df_job *job, bool refiner_optional, df_dit **out)
{
    df_dit *dit = df_arena_new(&job->arena, df_dit, 1);
    if (!dit)
        return df_out_of_memory(job->err);
    const df_dit_options options = {(df_qkv_order)job->options.qkv_layout, refiner_optional};
    DF_TRY(df_job_open(job, 0));
    DF_TRY(df_dit_bind(&job->inputs[0], options, job->observer, &job->arena, dit, job->err));
    df_note(job->observer, DF_NOTE_INFO,
            "model: %s layout%s, %d blocks of width %" PRId64 "; QKV %s (%s); fc1 %s; linears: %s",
            dit->layout, dit->size.table_rows ? ", pruned" : "", dit->size.blocks, dit->size.width,
            df_qkv_order_name(dit->qkv.order), dit->qkv.reason,
            dit->identity.diffusers ? "up then gate" : "gate then up", formats_text(dit).text);
    df_job_report(job, "model", df_dit_json(dit));
    *out = dit;
    if (dit->heads.count) {
        DF_TRY(df_job_protect(job, dit->heads.file));
        DF_TRY(follow_step_heads(job, dit));
    }
    return open_loras(job, dit);
}

df_status df_job_rebind_dit(const df_job *owner, df_job *job, df_dit *out)
{
    const df_dit_options options = {(df_qkv_order)job->options.qkv_layout, true};
    df_lora_result result;
    DF_TRY(df_dit_bind(&owner->inputs[0], options, job->observer, &job->arena, out, job->err));
    for (int i = 0; i < owner->options.lora_count; i++)
        DF_TRY(df_lora_attach(out, &owner->loras[i], lora_choice(&owner->options, i), &job->arena,
                              &result, job->err));
    return DF_OK;
}

json_t *df_job_lora_settings(const df_job *job)
{
    df_digest digest = {{0}};
    for (int i = 0; i < job->options.lora_count; i++) {
        const df_lora_choice choice = lora_choice(&job->options, i);
        const df_digest file = df_checkpoint_fingerprint(&job->loras[i]);
        const char *alpha = df_checkpoint_metadata(&job->loras[i], "alpha");
        if (!alpha)
            alpha = df_checkpoint_metadata(&job->loras[i], "lora_adapter_metadata");
        const double factors[] = {choice.strength, choice.alpha};
        digest = df_digest_add(df_digest_add(digest, &file, sizeof file), factors, sizeof factors);
        digest = df_digest_add_text(digest, alpha ? alpha : "");
    }
    return json_string(df_digest_text(&digest).text);
}

void df_job_check_qkv(const df_job *job, const df_dit *dit)
{
    if (df_checkpoint_metadata(dit->checkpoint, "ditfuse.synthetic"))
        return;
    const df_qkv_order seen = df_qkv_order_from_values(&dit->blocks[0].layers[DF_BLOCK_QKV]);
    if (seen != DF_QKV_AUTO && seen != dit->qkv.order)
        df_note(job->observer, DF_NOTE_WARNING,
                "qkv_proj is read as %s, but its values look %s; if the result is noise, pass "
                "--qkv-layout %s",
                df_qkv_order_name(dit->qkv.order), df_qkv_order_name(seen),
                df_qkv_order_name(seen));
}
