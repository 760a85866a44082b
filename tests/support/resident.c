#include "support/resident.h"

#include <malloc.h>
#include <string.h>

#include "models/dit/request.h"

/* Dividing the result's rounding by sigma leaves this much. */
#define VELOCITY_LIMIT 2e-6

/* It takes no scratch memory, which would show as a leak. */
df_options *options_from(df_task task, const char *words)
{
    df_text text = df_format("%s", words);
    const char *list[32];
    char *rest = NULL;
    int count = 0;
    for (char *word = strtok_r(text.text, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        list[count++] = word;
    df_options *options = NULL;
    df_argument argument;
    assert_ok(df_options_new(task, &options, &test_error));
    for (int i = 0; i < count; i += argument.words) {
        assert_ok(df_argument_read(list + i, count - i, &argument, &test_error));
        assert_ok(df_options_set(options, argument.name, argument.value, &test_error));
    }
    return options;
}

df_pipeline *open_pipeline(const char *models, const char *words)
{
    df_options *options = options_from(DF_TASK_PIPELINE, words);
    df_pipeline *pipeline = NULL;
    assert_ok(df_pipeline_open(models, options, NULL, &pipeline, &test_error));
    df_options_free(options);
    return pipeline;
}

df_status generate_file(df_pipeline *pipeline, const char *prompt, const char *words,
                        const char *path, const json_t **report)
{
    df_options *options = options_from(DF_TASK_CLIP, words);
    const df_clip_settings clip = {sizeof clip, prompt, .options = options};
    char *text = NULL;
    const df_status status =
        df_pipeline_generate(pipeline, &clip, &(df_sink){path}, NULL, &text, &test_error);
    if (report && text)
        *report = scratch_keep(json_loads(text, 0, NULL));
    df_report_free(text);
    df_options_free(options);
    return status;
}

df_transformer *open_transformer(const char *model, const char *words)
{
    df_options *options = options_from(DF_TASK_TRANSFORMER, words);
    df_transformer *transformer = NULL;
    assert_ok(df_dit_open(model, options, NULL, &transformer, &test_error));
    df_options_free(options);
    return transformer;
}

static const float *floats_of(df_array array)
{
    float *values = array.count ? scratch_new(float, array.count) : NULL;
    if (values)
        df_array_read(array, 0, array.count, values);
    return values;
}

static df_latent_shape shape_of(const df_media *m)
{
    return (df_latent_shape){m->size.frames, m->size.height, m->size.width, m->audio_length};
}

dit_case *load_dit_case(const char *request)
{
    df_checkpoint file = {0};
    df_request *r = scratch_new(df_request, 1);
    assert_ok(df_checkpoint_open(request, NULL, &file, &test_error));
    assert_ok(df_request_read(&file, NULL, r, &test_error));
    int32_t *tags = scratch_new(int32_t, r->text_tokens);
    for (int64_t i = 0; i < r->text_tokens; i++)
        tags[i] = (int32_t)df_request_tag(r, i);
    df_dit_condition *conditions = scratch_new(df_dit_condition, DF_MAX_CONDITIONS);
    for (int i = 0; i < r->condition_count; i++) {
        const df_media *m = &r->conditions[i].media;
        conditions[i] = (df_dit_condition){r->conditions[i].kind, shape_of(m),
                                           floats_of(m->video),   floats_of(m->video_noise),
                                           floats_of(m->audio),   floats_of(m->audio_noise),
                                           r->conditions[i].frame};
    }
    dit_case *c = scratch_new(dit_case, 1);
    *c = (dit_case){request,
                    {sizeof c->inputs, r->text_tokens, r->text_dim, floats_of(r->conditioning),
                     tags, shape_of(&r->target), conditions, r->condition_count, r->strengths[0],
                     r->strengths[1]},
                    {floats_of(r->target.video), floats_of(r->target.audio)},
                    .counts = {r->target.video.count, r->target.audio.count}};
    for (int s = 0; s < 2; s++)
        c->velocities[s] = scratch_new(float, c->counts[s] + 1);
    df_checkpoint_close(&file);
    return c;
}

df_preparation *prepare_case(df_transformer *transformer, const dit_case *c)
{
    df_preparation *preparation = NULL;
    assert_ok(df_dit_prepare(transformer, &c->inputs, NULL, &preparation, &test_error));
    return preparation;
}

df_status evaluate_case(df_preparation *preparation, const dit_case *c, float video_sigma,
                        float audio_sigma)
{
    const df_dit_evaluation e = {sizeof e,    c->latents[0],    c->latents[1],
                                 video_sigma, audio_sigma,      0,
                                 1,           c->velocities[0], c->velocities[1]};
    return df_dit_evaluate(preparation, &e, NULL, &test_error);
}

void require_denoise_velocity(df_preparation *preparation, const dit_case *c, const char *arguments,
                              double sigma)
{
    const json_t *report = run_report(
        "denoise --overwrite %s --request %s --sigmas %g,0 -o one_step", arguments, c->path, sigma);
    const double sigmas[2] = {report_number(report, "sigmas_video/0"),
                              report_number(report, "sigmas_audio/0")};
    assert_ok(evaluate_case(preparation, c, (float)sigmas[0], (float)sigmas[1]));
    for (int s = 0; s < 2 && c->counts[s]; s++) {
        float *want = tensor_floats(tensors_get(tensors_load("one_step"), s ? "audio" : "video"));
        for (int64_t i = 0; i < c->counts[s]; i++)
            want[i] = (float)((want[i] - c->latents[s][i]) / sigmas[s]);
        const double error = relative_error(c->velocities[s], want, c->counts[s]);
        require(error <= VELOCITY_LIMIT / sigmas[s], "%s, stream %d at %g: off by %g", c->path, s,
                sigma, error);
    }
}

df_adapter load_adapter(const char *path, double strength)
{
    const tensor_file *file = tensors_load(path);
    int count = 0;
    for (const tensor *t = file->first; t; t = t->next)
        count++;
    df_named_tensor *tensors = scratch_new(df_named_tensor, count), *next = tensors;
    for (const tensor *t = file->first; t; t = t->next)
        *next++ = (df_named_tensor){t->name, t->dtype, t->shape, t->data};
    return (df_adapter){tensors, count, strength};
}

static int64_t heap_in_use(void)
{
    const struct mallinfo2 heap = mallinfo2();
    return (int64_t)(heap.uordblks + heap.hblkhd);
}

/* A sanitizer keeps its own heap, and reports any leak when the program ends. */
void require_no_leak(void (*round)(int index), int settling, int rounds)
{
    for (int i = 0; i < settling; i++)
        round(i);
    const char *descriptors = list_folder("/proc/self/fd");
    const int64_t before = heap_in_use();
    for (int i = 0; i < rounds; i++)
        round(i);
    /* The allocator counts its per-thread cache of small blocks as in use; CTest turns that off. */
    const int64_t growth = heap_in_use() - before;
    require(SANITIZED || growth <= 16 * DF_KIB, "the heap grew by %d bytes", (int)growth);
    assert_string_equal(list_folder("/proc/self/fd"), descriptors);
}

bool is_mapped(const char *name)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    require(maps, "cannot read the process's mappings");
    char line[8192];
    bool found = false;
    while (fgets(line, sizeof line, maps))
        found |= strstr(line, name) != NULL;
    fclose(maps);
    return found;
}
