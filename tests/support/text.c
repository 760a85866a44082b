#include "support/text.h"

#include <string.h>

#include "graph/ops.h"
#include "support/media.h"

df_stage_context text_setting(df_device *device)
{
    return (df_stage_context){
        .device = device,
        .engine.compile = {device->multiplies_bf16 ? DF_PRECISION_AUTO : DF_PRECISION_F32,
                           DF_FUSE_ALL},
        .cost = scratch_new(df_cost, 1),
        .err = &test_error};
}

df_status encode_with(const char *path, df_stage_context setting, const df_sequence *sequence,
                      tensor **out)
{
    df_checkpoint checkpoint;
    df_arena arena = {0};
    df_text_encoder *encoder = NULL;
    setting.observer = setting.observer ? setting.observer : listen_for_notes();
    *out = NULL;
    df_status status =
        df_checkpoint_open_needed(path, df_text_encoder_needs, NULL, &checkpoint, &test_error);
    if (status == DF_OK)
        status = df_text_encoder_open(&checkpoint, setting.observer, &arena, &encoder, &test_error);
    if (status == DF_OK && !setting.plan_only)
        *out =
            tensors_put(tensors_new(), "embeds", DF_F32, DF_SHAPE(sequence->count, encoder->width));
    if (status == DF_OK)
        status = df_encode_text(&setting, encoder, sequence, *out ? (*out)->data : NULL);
    df_arena_free(&arena);
    df_checkpoint_close(&checkpoint);
    return status;
}

/* The fixtures describe themselves; other sets of cases have a list. */
static const json_t *describe(const char *root, const char *name, const tensor_file *expected)
{
    const char *own = json_string_value(json_object_get(expected->metadata, "case"));
    if (own)
        return scratch_keep(json_loads(own, 0, NULL));
    const json_t *all =
        scratch_keep(json_load_file(scratch_printf("%s/pipeline/cases.json", root), 0, NULL));
    for (int i = 0;; i++) {
        const json_t *stage = report_at(all, scratch_printf("stages/%d", i));
        if (strcmp(report_text(stage, "name"), name) == 0)
            return stage;
    }
}

static df_pictures read_png(const char *path, df_arena *arena)
{
    const uint8_t *header = (const uint8_t *)read_file(path).data;
    df_pictures picture = {1, header[22] * 256 + header[23], header[18] * 256 + header[19]};
    const char *raw = scratch_replace(path, ".png", ".pam"); /* a cross build has no libvips */
    if (df_path_exists(raw))
        picture.rgb = (const uint8_t *)strstr(read_file(raw).data, "ENDHDR\n") + strlen("ENDHDR\n");
    else
        assert_ok(read_keyframe(path, picture.width, picture.height, false, arena, NULL, &picture));
    return picture;
}

/* A case holds only the frames that are sampled. The others are black. */
static df_pictures spread_out(const tensor *frames)
{
    const int64_t *dims = frames->shape.dims, bytes = frames->count / dims[0];
    uint8_t *rgb = scratch_new(uint8_t, 12 * frames->count);
    for (int64_t i = 0; i < dims[0]; i++)
        memcpy(rgb + 12 * i * bytes, (const char *)frames->data + i * bytes, (size_t)bytes);
    return (df_pictures){12 * dims[0] - 11, dims[1], dims[2], rgb};
}

static void require_same(const int32_t *got, int64_t count, const tensor *want)
{
    assert_int_equal(count, want->count);
    assert_memory_equal(got, want->data, (size_t)count * sizeof *got);
}

static df_sequence make_sequence(const char *path, const char *prompt, const df_shown *shown,
                                 int count, df_arena *arena)
{
    df_tokenizer *tokenizer = NULL;
    df_sequence sequence = {0};
    assert_ok(df_tokenizer_open(path, &tokenizer, &test_error));
    assert_ok(df_sequence_make(tokenizer, prompt, shown, count, arena, &sequence, &test_error));
    df_tokenizer_close(tokenizer);
    return sequence;
}

df_sequence text_case(const char *root, const char *name, df_arena *arena)
{
    const tensor_file *expected =
        tensors_load(scratch_printf("%s/pipeline/%s.safetensors", root, name));
    const json_t *about = describe(root, name, expected),
                 *images = json_object_get(about, "images");
    const tensor *video = tensors_find(expected, "reference_video");
    df_shown *shown = scratch_new(df_shown, (int64_t)json_array_size(images) + 2);
    int count = 0;
    if (video)
        shown[count++] = (df_shown){DF_SHOWN_VIDEO, spread_out(video), true};
    for (size_t i = 0; i < json_array_size(images); i++)
        shown[count++] = (df_shown){
            DF_SHOWN_IMAGE, read_png(scratch_printf("%s/pipeline/%s", root,
                                                    json_string_value(json_array_get(images, i))),
                                     arena)};
    if (video)
        shown[count++] = (df_shown){DF_SHOWN_SOUND};

    const df_sequence s = make_sequence(scratch_printf("%s/" TOKENIZER, root),
                                        report_text(about, "prompt"), shown, count, arena);
    require_same(s.ids, s.count, tensors_get(expected, "token_ids"));
    require_same(s.tags, s.count, tensors_get(expected, "text_tags"));
    if (tensors_find(expected, "positions"))
        require_same(s.positions, 3 * s.count, tensors_get(expected, "positions"));
    return s;
}

void write_comfy_text_encoder(const char *folder, const char *path)
{
    tensor_file *file = tensors_load(folder);
    for (tensor **link = &file->first, *t; (t = *link);) {
        if (!df_text_encoder_needs(t->name)) {
            *link = t->next;
            continue;
        }
        const char *inner = t->name + strlen("model.");
        t->name = df_starts_with(inner, "visual.") ? inner : inner + strlen("language_");
        link = &t->next;
    }
    const json_t *config =
        scratch_keep(json_load_file(scratch_printf("%s/config.json", folder), 0, NULL));
    json_object_set_new(
        file->metadata, "minimax_h3_te",
        json_sprintf("{\"deepstack_visual_indexes\": %s}",
                     report_dump(config, "vision_config/deepstack_visual_indexes")));
    tensors_save(file, path);
}

df_sequence synthesise_text_case(const char *path, const df_weight_format *format, bool video,
                                 df_arena *arena)
{
    df_writer writer = {0};
    df_text_encoder_synthesise(&writer, DF_PRESET_TINY, format, 1);
    assert_ok(df_writer_save_as(&writer, path, NULL, &test_error));
    df_writer_free(&writer);
    make_folder("tokenizer");
    assert_ok(df_tokenizer_synthesise("tokenizer", DF_PRESET_TINY, &test_error));

    const tensor *frames = tensors_put(tensors_new(), "frames", DF_U8, DF_SHAPE(4, 32, 96, 3));
    df_random_bytes(&(df_random){2}, frames->data, frames->count);
    df_shown *shown = scratch_new(df_shown, 1);
    *shown = (df_shown){DF_SHOWN_VIDEO, spread_out(frames)};
    return make_sequence("tokenizer", "a red fox <d>in snow</d>", shown, video, arena);
}
