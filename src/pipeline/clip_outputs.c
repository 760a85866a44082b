/* What a clip finds at its outputs: nothing, itself, or other work that it must not replace. */
#include <string.h>

#include "media/clip_writer.h"
#include "media/frame_files.h"
#include "options/files.h"
#include "pipeline/clip.h"

static const char *path_of(const df_clip *c, int which)
{
    const df_call *call = &c->pipeline->call;
    const char *const paths[DF_CLIP_OUTPUTS] = {call->output, call->options->save_latents,
                                                call->options->preview};
    return paths[which];
}

df_status df_check_quality(const df_options *options, const char *output, df_error *err)
{
    const df_output_format *kind = NULL;
    DF_TRY(df_output_format_of(output, &kind, err));
    return df_options_refuse(options, options->quality && !kind->has_qualities ? "quality" : "",
                             df_format("to %s, which loses nothing", kind->name).text, err);
}

static df_status check_format(df_clip *c)
{
    const df_call *call = &c->pipeline->call;
    const df_output_format *kind = NULL;
    const df_pictures final = df_scene_final_size(&c->scene);
    const df_clip_format shape = {final.width,
                                  final.height,
                                  c->scene.frames,
                                  {c->request.target.audio_length * DF_SAMPLES_PER_LATENT}};
    DF_TRY(df_clip_file_check_shape(call->output, &shape, call->err));
    DF_TRY(df_output_format_of(call->output, &kind, call->err));
    c->is_sound_only = !kind->has_pictures && !c->sink.frame;
    return DF_OK;
}

df_status df_clip_claim_outputs(df_clip *c)
{
    const df_call *call = &c->pipeline->call;
    if (call->output)
        DF_TRY(check_format(c));
    DF_TRY(df_team_broadcast(c->pipeline->team, &c->is_sound_only, sizeof c->is_sound_only,
                             call->err));
    for (int i = 0; i < DF_CLIP_OUTPUTS && !call->options->dry_run; i++) {
        if (!path_of(c, i))
            continue;
        DF_TRY(df_output_lock_take(path_of(c, i), &c->outputs[i].lock, call->err));
        c->outputs[i].found = df_output_stamp(path_of(c, i));
    }
    return DF_OK;
}

static bool is_taken(const char *path)
{
    return path && df_output_kind(path) != DF_FILE_NONE;
}

bool df_clip_outputs_are_taken(const df_clip *c)
{
    const df_call *call = &c->pipeline->call;
    return is_taken(call->output) || is_taken(call->options->save_latents);
}

df_status df_clip_check_output_again(const df_clip *c, int which)
{
    const df_call *call = &c->pipeline->call;
    const char *path = path_of(c, which);
    if (!is_taken(path))
        return DF_OK;
    const df_digest now = df_output_stamp(path);
    if (memcmp(&now, &c->outputs[which].found, sizeof now) == 0 ||
        (call->options->overwrite && df_spare_models(path, NULL) == DF_OK))
        return DF_OK;
    return df_failed(call->err, "another file has come to %s during the run; move it away", path);
}

df_status df_refuse_to_replace(const char *path, df_error *err)
{
    const df_file_kind kind = df_output_kind(path);
    return df_bad_input(err,
                        "%s exists, and is %s%s; name another output, or replace it with "
                        "--overwrite",
                        path, df_file_kind_description(kind),
                        kind == DF_FILE_OTHER ? "" : " that these settings and files do not make");
}

static bool has_all_frames(const df_clip *c, const json_t *found)
{
    return json_integer_value(json_object_get(found, "frames")) == c->scene.frames;
}

/* `found` is what the output says of itself, or NULL. Some of the clip's numbered PNGs count too:
 * a run that is killed while it renames them leaves those. */
static df_status is_same_clip(df_clip *c, const json_t *found, bool *out)
{
    const int64_t last = json_integer_value(json_object_get(found, "last_number"));
    const char *digest = json_string_value(json_object_get(found, "digest"));
    df_text own;
    *out = digest && (has_all_frames(c, found) || (last > 0 && last <= c->scene.frames));
    if (!*out)
        return DF_OK;
    DF_TRY(df_clip_digest(c, &own));
    *out = strncmp(digest, own.text, strlen(own.text)) == 0;
    return DF_OK;
}

static df_status judge_clip(df_clip *c, bool *is_there)
{
    const df_call *call = &c->pipeline->call;
    json_t *found = NULL;
    bool same = false;
    if (!is_taken(call->output))
        return DF_OK;
    df_error problem;
    if (df_output_kind(call->output) != DF_FILE_OTHER &&
        df_origin_read(call->output, &found, &problem) != DF_OK && !call->options->overwrite)
        return df_bad_input(
            call->err,
            "%s exists, and what it is cannot be told (%s); name another output, or "
            "replace it with --overwrite",
            call->output, problem.message);
    const df_status status = is_same_clip(c, found, &same);
    const bool is_whole = has_all_frames(c, found);
    const bool embeds = json_is_true(json_object_get(found, "embeds_settings"));
    const bool is_as_good = df_label_quality(found) ==
                            df_output_quality(call->output, (df_quality)call->options->quality);
    json_decref(found);
    DF_TRY(status);
    const bool is_as_asked = same && is_as_good && embeds == call->options->embed_settings;
    *is_there = is_as_asked && is_whole;
    if (is_as_asked || call->options->overwrite)
        return DF_OK;
    if (same && !is_as_good)
        return df_bad_input(
            call->err,
            "%s is this clip already, but at another quality; --overwrite makes it again",
            call->output);
    if (same)
        return df_bad_input(call->err,
                            "%s is this clip already, but %s its settings in it; --overwrite makes "
                            "it again",
                            call->output, embeds ? "with" : "without");
    const df_status refusal = df_refuse_to_replace(call->output, call->err);
    if (c->drew_seed)
        df_error_append(call->err, ". --seed random draws a new seed each time");
    return refusal;
}

static df_status are_same_latents(df_clip *c, const df_checkpoint *file, bool *out)
{
    df_error *err = c->pipeline->call.err;
    df_latents found;
    df_digest theirs, ours;
    if (df_latents_read(file, &found, NULL) != DF_OK || !found.origin.settings)
        return DF_OK;
    DF_TRY(df_clip_identify(c));
    DF_TRY(df_origin_digest(found.origin, &theirs, err));
    DF_TRY(df_origin_digest(c->origin, &ours, err));
    *out = memcmp(&theirs, &ours, sizeof ours) == 0;
    return DF_OK;
}

static df_status judge_latents(df_clip *c, bool *are_there)
{
    const df_call *call = &c->pipeline->call;
    const char *path = call->options->save_latents;
    *are_there = !path;
    if (!is_taken(path))
        return DF_OK;
    df_checkpoint file;
    const df_status status = df_checkpoint_open(path, NULL, &file, NULL) == DF_OK
                                 ? are_same_latents(c, &file, are_there)
                                 : DF_OK;
    df_checkpoint_close(&file);
    DF_TRY(status);
    return *are_there || call->options->overwrite ? DF_OK : df_refuse_to_replace(path, call->err);
}

df_status df_clip_judge_outputs(df_clip *c)
{
    const df_options *o = c->pipeline->call.options;
    bool has_clip = false, has_latents = false;
    if (o->overwrite && o->restart)
        return DF_OK;
    DF_TRY(judge_clip(c, &has_clip));
    DF_TRY(judge_latents(c, &has_latents));
    /* Callbacks and a trace can only be served by making it again. */
    c->is_done = has_clip && has_latents && !o->restart && !o->save_trace && !c->sink.begin &&
                 !c->sink.frame;
    return DF_OK;
}
