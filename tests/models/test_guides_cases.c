/* Guides, strengths and ComfyUI's noise, against diffusers' and ComfyUI's own results. */
#include <math.h>
#include <string.h>

#include "models/dit/packing.h"
#include "support/comfyui.h"
#include "support/resident.h"

#define MODEL "cases/dit/comfy.safetensors"
#define DENOISE "denoise " ANEW "--precision f32 --diffusion-model " MODEL " -o out "
#define LIMIT 2e-5

static void require_close(const float *got, const float *want, int64_t count, const char *what)
{
    const double error = relative_error(got, want, count);
    print_message("%s: %.2g\n", what, error);
    require(error <= LIMIT, "%s is off by %g", what, error);
}

static void require_positions(const df_packing *packing, const tensor *want)
{
    float *got = scratch_new(float, 3 * packing->rows);
    assert_int_equal(want->count, 3 * packing->rows);
    for (const df_segment *s = packing->segments; s < packing->segments + packing->segment_count;
         s++)
        for (int64_t row = 0; row < s->rows; row++)
            df_segment_position(s, row, got + 3 * (s->first + row));
    for (int64_t i = 0; i < want->count; i++)
        require(fabsf(got[i] - ((const float *)want->data)[i]) <= 1e-12f, "row %d", (int)(i / 3));
}

static void the_guide_case_matches(void **state)
{
    (void)state;
    const char *path = "cases/shortcuts/guide.request.safetensors";
    const tensor_file *want = tensors_load("cases/shortcuts/guide.expected.safetensors");
    df_checkpoint file;
    df_request request;
    df_packing packing;
    assert_ok(df_checkpoint_open(path, NULL, &file, &test_error));
    assert_ok(df_request_read(&file, NULL, &request, &test_error));
    assert_ok(df_packing_make(&request, &packing, &test_error));
    require_positions(&packing, tensors_get(want, "position_ids"));
    df_checkpoint_close(&file);
    run_ok(DENOISE "--steps 4 --request %s", path);
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        const tensor *t = tensors_get(want, df_stream_name(s));
        require_close(tensors_get(tensors_load("out"), t->name)->data, t->data, t->count, t->name);
    }
}

static void a_picture_at_either_end_gives_the_keyframe_cases(void **state)
{
    (void)state;
    static const char *const ends[] = {"first", "last"};
    for (int i = 0; i < 2; i++) {
        tensor_file *r = tensors_load(scratch_printf("cases/dit/%s.request.safetensors", ends[i]));
        const int64_t frames = df_pixel_frames(tensors_get(r, "video_noise")->shape.dims[1]);
        tensors_get(r, scratch_printf("%s_frame", ends[i]))->name = "guide.0.video";
        tensors_get(r, scratch_printf("%s_frame_noise", ends[i]))->name = "guide.0.video_noise";
        tensor_set(tensors_put(r, "guide.0.frame", DF_I32, DF_SHAPE(1)), 0,
                   (float)(i * (frames - 1)));
        tensors_save(r, "r");
        run_ok(DENOISE "--steps 4 --request r");
        require_close_latents("out", scratch_printf("cases/dit/%s.expected.safetensors", ends[i]),
                              LIMIT, ends[i]);
    }
}

static df_array array_of(const tensor *t)
{
    return (df_array){t->data, t->dtype, t->count};
}

static df_media media_of(const tensor *video, const tensor *audio)
{
    df_media media = {0};
    if (video) {
        const int64_t *dims = video->shape.dims;
        media = (df_media){{dims[2], dims[3], dims[4]}, .video = array_of(video)};
    }
    if (audio) {
        media.audio_length = audio->shape.dims[3];
        media.audio = (df_array){comfyui_latents(audio, DF_STREAM_AUDIO), DF_F32, audio->count};
    }
    return media;
}

static void add_conditions(df_request *r, const tensor_file *file, const json_t *payload,
                           const char *key)
{
    const json_t *list = json_object_get(payload, key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        const char *kind = json_string_value(json_object_get(item, "kind"));
        r->conditions[r->condition_count++] = (df_condition){
            !kind                        ? DF_CONDITION_GUIDE
            : strcmp(kind, "image") == 0 ? DF_CONDITION_IMAGE
                                         : DF_CONDITION_CLIP,
            media_of(tensors_find(file, scratch_printf("payload.%s.%zu.latent", key, i)),
                     tensors_find(file, scratch_printf("payload.%s.%zu.audio_latent", key, i))),
            json_integer_value(json_object_get(item, "resolved_frame_index"))};
    }
}

/* With noise from the seed alone. */
static df_request *request_of(const tensor_file *file, const json_t *payload)
{
    const tensor *text = tensors_get(file, "context");
    df_request *r = scratch_new(df_request, 1);
    *r =
        (df_request){text->shape.dims[1],
                     text->shape.dims[2],
                     array_of(text),
                     array_of(tensors_get(file, "payload.text_token_tags")),
                     media_of(tensors_get(file, "call.0.video"), tensors_get(file, "call.0.audio")),
                     .noise_order = DF_NOISE_COMFYUI};
    add_conditions(r, file, payload, "refs");
    add_conditions(r, file, payload, "keyframes");
    df_request_set_strengths(
        r, (float)json_number_value(json_object_get(payload, "visual_cond_noise_aug")),
        (float)json_number_value(json_object_get(payload, "audio_cond_noise_aug")));
    df_request_draw_noise(r, (uint64_t)report_integer(payload, "seed"),
                          scratch_new(float, df_request_noise_words(r)));
    return r;
}

static void require_rows(const df_request *r, const tensor_file *file)
{
    df_packing packing;
    assert_ok(df_packing_make(r, &packing, &test_error));
    require_positions(&packing, tensors_get(file, "position_ids"));
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        const tensor *want =
            tensors_find(file, scratch_printf("condition_%s_rows", df_stream_name(s)));
        float *rows = scratch_new(float, packing.stream_rows[s] * df_stream_width(s));
        assert_int_equal(packing.stream_rows[s] - packing.target_rows[s],
                         want ? want->shape.dims[0] : 0);
        df_packing_read(&packing, s, rows);
        if (want)
            require_close(rows, want->data, want->count, want->name);
    }
}

static void require_calls(const tensor_file *file, int calls)
{
    df_transformer *transformer = open_transformer(MODEL, "--precision f32");
    dit_case *c = load_dit_case("r");
    df_preparation *preparation = prepare_case(transformer, c);
    for (int i = 0; i < calls; i++) {
        const float sigma =
            *tensor_floats(tensors_get(file, scratch_printf("call.%d.timestep", i))) / 1000;
        for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
            c->latents[s] = comfyui_latents(
                tensors_get(file, scratch_printf("call.%d.%s", i, df_stream_name(s))), s);
        assert_ok(evaluate_case(preparation, c, sigma, (float)df_shift_sigma(sigma, 3.0 / 12)));
        for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
            const tensor *want =
                tensors_get(file, scratch_printf("call.%d.out_%s", i, df_stream_name(s)));
            for (int64_t k = 0; k < want->count; k++)
                c->velocities[s][k] *= -1;
            require_close(c->velocities[s], comfyui_latents(want, s), want->count, want->name);
        }
    }
    df_dit_close(transformer);
}

static void comfyuis_calls_and_results_match(void **state)
{
    (void)state;
    static const char *const names[] = {"guides", "noise_aug", "first_last", "references", "t2va"};
    const json_t *cases = scratch_keep(json_load_file("cases/comfyui/cases.json", 0, NULL));
    for (size_t i = 0; i < DF_COUNT(names); i++) {
        const json_t *about = report_at(cases, scratch_printf("calls/%s", names[i]));
        const tensor_file *file =
            tensors_load(scratch_printf("cases/comfyui/%s.safetensors", names[i]));
        const df_request *request = request_of(file, report_at(about, "payload"));
        const int steps = (int)report_integer(about, "steps");
        df_writer writer = {0};
        print_message("%s\n", names[i]);
        require_rows(request, file);
        df_request_write(request, &writer);
        assert_ok(df_writer_save_as(&writer, "r", NULL, &test_error));
        df_writer_free(&writer);
        require_calls(file, steps);
        run_ok(DENOISE "--request r --steps %d --sampler res_multistep --schedule simple", steps);
        require_comfyui_result("out", file, LIMIT);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_guide_case_matches),
        cmocka_unit_test(a_picture_at_either_end_gives_the_keyframe_cases),
        cmocka_unit_test(comfyuis_calls_and_results_match),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
