/* All that can be refused is checked before the first clip: every name, what is at each, and the
 * plan for the longest prompt. Prompts are encoded together, into the disk cache, where each clip
 * then finds its own. */
#include "tasks/batch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "media/frame_files.h"
#include "media/prompt_file.h"
#include "options/files.h"
#include "pipeline/plan/plan.h"
#include "pipeline/ranks.h"
#include "pipeline/seed.h"
#include "tasks/batch_seed.h"

#define BYTES_PER_CLIP (4 * DF_KIB) /* of host memory, in the report */

typedef struct prompt {
    const char *text;
    int64_t tokens;
    df_digest ids;
} prompt;

typedef struct batch {
    df_job *job;
    df_options unnumbered; /* as they were given, with the first seed */
    df_scene scene;
    prompt *prompts;
    int prompt_count, each, total; /* `each` prompt has so many of the `total` clips */
    const char *record;            /* the file with a random seed; may be NULL */
    df_output_lock lock;           /* of that */
    bool *finished;                /* by clip: in an earlier run */
    int encoded;                   /* prompts before this one need no encoding */
    json_t *clips;                 /* the report's */
    df_arena names;                /* of the current clip's files */
} batch;

static df_status read_prompts(batch *b)
{
    df_job *job = b->job;
    const df_options *o = &job->options;
    const char *only = NULL, *const *texts = &only;
    if (o->prompts && (job->paths[1] || o->prompt_file || df_options_have_window_prompts(o)))
        return df_bad_input(job->err, "--prompts takes the place of -p, --prompt-file and "
                                      "--window-prompts; give only one");
    b->prompt_count = 1;
    DF_TRY(
        o->prompts
            ? df_read_prompt_lines(o->prompts, &job->arena, &texts, &b->prompt_count, job->err)
            : df_scene_load_prompt(o, job->paths[1], job->observer, &job->arena, &only, job->err));
    b->prompts = df_arena_new(&job->arena, prompt, b->prompt_count);
    if (!b->prompts)
        return df_out_of_memory(job->err);
    for (int i = 0; i < b->prompt_count; i++)
        b->prompts[i].text = texts[i];
    return DF_OK;
}

static df_status count_clips(batch *b)
{
    df_job *job = b->job;
    const int64_t each = df_max(job->options.count, 1), total = each * b->prompt_count;
    if (total > DF_MAX_BATCH)
        return df_bad_input(job->err, "that makes %" PRId64 " clips, and a batch has at most %d",
                            total, DF_MAX_BATCH);
    b->each = (int)each;
    b->total = (int)total;
    b->finished = df_arena_new(&job->arena, bool, total);
    return b->finished ? DF_OK : df_out_of_memory(job->err);
}

typedef struct numbering {
    df_arena *arena;
    int number;
    bool failed;
} numbering;

/* clip.mp4 becomes clip-001.mp4, and clip-%04d.png becomes clip-001-%04d.png. */
static const char *numbered(void *user, const char *path)
{
    numbering *n = user;
    const char *slash = strrchr(path, '/'), *dot = strrchr(slash ? slash : path, '.');
    const char *frame = df_frame_number_in(path), *end = dot ? dot : path + strlen(path);
    const int stem = (int)((frame ? frame : end) - path);
    const char *name = df_arena_printf(n->arena, frame ? "%.*s%03d-%s" : "%.*s-%03d%s", stem, path,
                                       n->number, path + stem);
    n->failed |= !name;
    return name;
}

/* Gives the call the seed and the files of clip `index`, from 0. There is one report for all. */
static df_status turn_to(batch *b, int index)
{
    df_job *job = b->job;
    df_call *call = &job->pipeline.call;
    numbering n = {&b->names, index + 1};
    df_arena_free(&b->names);
    job->options = b->unnumbered;
    job->options.seed += (uint64_t)(index % b->each);
    df_options_change_outputs(&job->options, numbered, &n);
    job->options.json = b->unnumbered.json;
    call->output = call->output ? numbered(&n, job->output) : NULL;
    b->scene.prompt = b->prompts[index / b->each].text;
    return n.failed ? df_out_of_memory(job->err) : DF_OK;
}

/* Gives `work` a new clip of the current scene. */
static df_status with_clip(batch *b, int index,
                           df_status (*work)(batch *b, df_clip *clip, int index))
{
    df_job *job = b->job;
    DF_TRY(turn_to(b, index));
    df_clip *clip =
        df_clip_new(&job->pipeline, &b->scene, job->arena.bytes + b->total * BYTES_PER_CLIP);
    const df_status status = clip ? work(b, clip, index) : df_out_of_memory(job->err);
    df_clip_free(clip);
    return status;
}

static df_status tokenize(batch *b, df_clip *clip, int index)
{
    prompt *p = &b->prompts[index / b->each];
    DF_TRY_IN(df_clip_tokenize(clip, &clip->arena), b->job->err, "prompt %d", index / b->each + 1);
    p->tokens = clip->sequence.count;
    p->ids = df_sequence_digest((df_digest){{0}}, &clip->sequence);
    return DF_OK;
}

/* Checks each clip's files, and lists it in the report. */
static df_status list_clips(batch *b)
{
    df_job *job = b->job;
    const df_pipeline *p = &job->pipeline;
    b->clips = json_array();
    df_job_report(job, "clips", json_incref(b->clips));
    for (int i = 0; i < b->total; i++) {
        DF_TRY(turn_to(b, i));
        DF_TRY(df_options_check_files(&job->options, p->call.output, job->err));
        DF_TRY(df_models_protect(&p->models, &job->options, p->call.output, job->err));
        DF_TRY(df_job_protect(job, b->record));
        if (json_array_append_new(b->clips,
                                  json_pack("{s:o*, s:o, s:s}", "output",
                                            p->call.output ? df_json_text(p->call.output) : NULL,
                                            "prompt", df_json_text(b->scene.prompt), "seed",
                                            df_format("%" PRIu64, job->options.seed).text)) != 0)
            return df_out_of_memory(job->err);
    }
    return DF_OK;
}

static df_status plan_longest(batch *b, df_clip *clip, int index)
{
    (void)b;
    (void)index;
    DF_TRY(df_clip_begin(clip));
    DF_TRY(df_plan_fit(clip));
    return df_plan_announce(clip);
}

/* Once, for all clips, within the plan of this one. */
static df_status read_inputs(batch *b, df_clip *clip, int index)
{
    (void)index;
    clip->follows_another = true;
    DF_TRY(df_clip_begin(clip));
    DF_TRY(df_plan_fit(clip));
    DF_TRY(df_plan_read_inputs(clip));
    b->scene = clip->scene;
    return DF_OK;
}

static df_status tokenize_all(batch *b, int *longest)
{
    df_pipeline *p = &b->job->pipeline;
    df_digest all = {{0}};
    for (int i = 0; i < b->prompt_count; i++) {
        DF_TRY(with_clip(b, i * b->each, tokenize));
        all = df_digest_add(all, &b->prompts[i].ids, sizeof all);
        *longest = b->prompts[i].tokens > b->prompts[*longest].tokens ? i : *longest;
    }
    if (!p->team)
        return DF_OK;
    return df_ranks_compare(p, json_pack("{s:s}", "its prompts", df_digest_text(&all).text));
}

static df_status plan(batch *b)
{
    int longest = 0;
    DF_TRY(tokenize_all(b, &longest));
    DF_TRY(list_clips(b));
    if (b->scene.is_unread) {
        DF_TRY(with_clip(b, longest * b->each, read_inputs));
        DF_TRY(tokenize_all(b, &longest)); /* a film's exact length is known only now */
    }
    return with_clip(b, longest * b->each, plan_longest);
}

/* Runs `work` with a report of its own, and passes on some of that to the clip's entry. */
static df_status apart(batch *b, int index, df_status (*work)(batch *b, df_clip *clip, int index))
{
    static const char *const kept[] = {"text_tokens", "prompt_cached", "resumed_steps",
                                       "stage_s",     "density",       "attention_error",
                                       "windows",     "preview"};
    df_call *call = &b->job->pipeline.call;
    call->report = json_object();
    const df_status status = with_clip(b, index, work);
    for (size_t i = 0; i < DF_COUNT(kept); i++)
        if (json_object_get(call->report, kept[i]))
            json_object_set(json_array_get(b->clips, (size_t)index), kept[i],
                            json_object_get(call->report, kept[i]));
    json_decref(call->report);
    call->report = b->job->report;
    return status;
}

static df_status survey(batch *b, df_clip *clip, int index)
{
    clip->follows_another = true;
    DF_TRY(df_clip_begin(clip));
    DF_TRY(df_clip_survey(clip));
    b->finished[index] = clip->is_done;
    return DF_OK;
}

/* Finds what an earlier run of the command has finished, and refuses to replace other work. */
static df_status look_back(batch *b)
{
    int kept = 0;
    for (int i = 0; i < b->total; i++) {
        DF_TRY_IN(apart(b, i, survey), b->job->err, "clip %d of %d", i + 1, b->total);
        kept += b->finished[i];
    }
    if (kept)
        df_note(b->job->observer, DF_NOTE_INFO, "%d of the %d clips were finished before", kept,
                b->total);
    return DF_OK;
}

static df_status encode(batch *b, df_clip *clip, int index)
{
    df_note(b->job->observer, DF_NOTE_INFO, "prompt %d of %d", index / b->each + 1,
            b->prompt_count);
    DF_TRY(df_clip_tokenize(clip, &clip->arena));
    clip->promised_bytes = df_clip_bytes(clip);
    DF_TRY(df_clip_allocate(clip));
    return df_clip_run(clip, DF_STAGE_TEXT, DF_STAGE_CONDITIONS);
}

/* From the prompt of clip `index` on, as many as the cache will surely keep until they are used. */
static df_status encode_ahead(batch *b, int index)
{
    df_pipeline *p = &b->job->pipeline;
    int64_t room = 0;
    /* A film encodes its own windows' prompts. */
    if (index / b->each < b->encoded || b->prompt_count == 1 || b->scene.film.timeline.window)
        return DF_OK;
    DF_TRY(df_clip_room_to_encode_ahead(p, &room));
    for (int i = index; i < b->total && room > 0; i++) {
        const int number = i / b->each;
        if (b->finished[i] || number < b->encoded)
            continue;
        DF_TRY(apart(b, i, encode));
        room -= 4 * b->prompts[number].tokens * p->models.text_encoder->width;
        b->encoded = number + 1;
    }
    return DF_OK;
}

static df_status make(batch *b, df_clip *clip, int index)
{
    df_job *job = b->job;
    const char *output = job->pipeline.call.output;
    df_note(job->observer, DF_NOTE_INFO, "clip %d of %d: %s, seed %" PRIu64, index + 1, b->total,
            output ? output : "", job->options.seed);
    clip->follows_another = true;
    DF_TRY(df_clip_begin(clip));
    return df_clip_generate(clip);
}

static df_status make_all(batch *b)
{
    for (int i = 0; i < b->total; i++) {
        const bool finished = b->finished[i];
        json_object_set_new(json_array_get(b->clips, (size_t)i), "finished_before",
                            json_boolean(finished));
        if (finished)
            continue;
        DF_TRY(encode_ahead(b, i));
        DF_TRY_IN(apart(b, i, make), b->job->err, "clip %d of %d", i + 1, b->total);
    }
    return DF_OK;
}

/* Gives the seed that an unfinished run of the command drew, if there is one. */
static df_status open_record(batch *b, df_text *seed)
{
    df_job *job = b->job;
    const df_options *o = &job->options;
    if (!o->random_seed || !job->pipeline.call.output)
        return DF_OK;
    b->record = df_arena_printf(&job->arena, "%s.batch.json", job->output);
    if (!b->record)
        return df_out_of_memory(job->err);
    if (!o->dry_run)
        DF_TRY(df_output_lock_take(b->record, &b->lock, job->err));
    return o->restart ? DF_OK : df_batch_seed_read(b->record, seed, job->err);
}

static df_status run(batch *b)
{
    df_job *job = b->job;
    df_pipeline *p = &job->pipeline;
    df_text seed = {""};
    DF_TRY(df_clip_check_output(p, false));
    DF_TRY(read_prompts(b));
    DF_TRY(count_clips(b));
    DF_TRY(open_record(b, &seed));
    p->keeps_weights = true;
    DF_TRY(df_clip_set_up(p, job->paths[0], b->prompts[0].text, &job->arena, &b->scene));
    b->prompts[0].text = b->scene.prompt; /* which may be the first of --window-prompts */
    DF_TRY(df_choose_seed(p, seed));
    b->unnumbered = job->options;
    DF_TRY(plan(b));
    DF_TRY(look_back(b));
    if (b->unnumbered.dry_run)
        return DF_OK;
    if (b->record)
        DF_TRY(df_batch_seed_save(b->record, b->unnumbered.seed, job->err));
    DF_TRY(make_all(b));
    if (b->record)
        (void)df_path_remove(b->record, NULL);
    return DF_OK;
}

df_status df_batch_run(df_job *job)
{
    batch *b = df_arena_new(&job->arena, batch, 1);
    if (!b)
        return df_out_of_memory(job->err);
    b->job = job;
    b->unnumbered = job->options;
    const df_status status = run(b);
    job->options = b->unnumbered;
    job->pipeline.call.output = NULL; /* its name is about to go */
    json_decref(b->clips);
    df_output_lock_release(&b->lock);
    df_arena_free(&b->names);
    return status;
}
