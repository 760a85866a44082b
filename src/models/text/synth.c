/* A text encoder with random weights, and a tokenizer for it. */
#include <math.h>

#include <string.h>

#include "base/buffer.h"
#include "base/folder.h"
#include "formats/format_support.h"
#include "models/text/encoder.h"

static const df_text_size presets[] = {
    [DF_PRESET_TINY] = {.vocabulary = 384,
                        .width = 64,
                        .heads = 4,
                        .key_heads = 2,
                        .mlp = 128,
                        .layers = 4,
                        .vision_width = 72,
                        .vision_mlp = 96,
                        .vision_grid = 48,
                        .vision_blocks = 4,
                        .tap_count = 3,
                        .taps = {0, 1, 2}},
    [DF_PRESET_H3] = {.vocabulary = 151936,
                      .width = 5120,
                      .heads = 64,
                      .key_heads = 8,
                      .mlp = 25600,
                      .layers = DF_TEXT_LAYERS,
                      .vision_width = 1152,
                      .vision_mlp = 4304,
                      .vision_grid = 48,
                      .vision_blocks = 27,
                      .tap_count = 3,
                      .taps = {8, 16, 24}},
};

typedef struct maker {
    df_writer *writer;
    const df_weight_format *format;
    df_random seeds;
} maker;

static void add_floats(maker *m, const char *name, const char *suffix, df_shape shape, float mean,
                       float deviation)
{
    df_synthesise_floats(m->writer, df_format("%s%s", name, suffix).text, DF_BF16, shape, mean,
                         deviation, df_random_next(&m->seeds));
}

static void add_weight(maker *m, const char *name, const df_text_weight *w)
{
    if (w->kind == DF_TEXT_ABSENT)
        return;
    const int64_t rows = w->shape.dims[0], cols = df_shape_count(&w->shape) / rows;
    const float deviation = 0.7f / sqrtf((float)cols);
    if (w->kind == DF_TEXT_TENSOR) {
        add_floats(m, name, "", w->shape,
                   w->shape.rank == 1 && df_ends_with(name, ".weight") ? 1 : 0, 0.1f);
    } else if (w->kind != DF_TEXT_LINEAR) {
        add_floats(m, name, ".weight", w->shape, 0, deviation);
        add_floats(m, name, ".bias", DF_SHAPE(rows), 0, 0.1f);
    } else if (m->format != &df_format_nvfp4) {
        m->format->synthesise(m->writer, name, rows, cols, deviation, df_random_next(&m->seeds));
    } else {
        df_synthesise_nvfp4(m->writer, name, rows, cols, deviation, df_random_next(&m->seeds),
                            "{\"format\": \"nvfp4\", \"full_precision_matrix_mult\": true}");
        /* The others' factors are in the norm before them. */
        if (df_ends_with(name, "o_proj") || df_ends_with(name, "down_proj"))
            add_floats(m, name, ".pre_quant_scale", DF_SHAPE(cols), 1, 0.3f);
    }
}

static void add_table(maker *m, const df_text_size *size)
{
    const df_shape shape = DF_SHAPE(size->vocabulary, size->width);
    if (m->format != &df_format_nvfp4) {
        add_floats(m, "model.embed_tokens", ".weight", shape, 0, 1);
        return;
    }
    df_synthesise_bytes(m->writer, "model.embed_tokens.weight", DF_I8, shape,
                        df_random_next(&m->seeds));
    df_synthesise_floats(m->writer, "model.embed_tokens.weight_scale", DF_F32,
                         DF_SHAPE(size->vocabulary, 1), 0.014f, 0.003f, df_random_next(&m->seeds));
    df_synthesise_descriptor(m->writer, "model.embed_tokens", "{\"format\": \"int8_tensorwise\"}");
}

void df_text_encoder_synthesise(df_writer *writer, df_preset preset, const df_weight_format *format,
                                uint64_t seed)
{
    const df_text_size *size = &presets[preset];
    maker m = {writer, format, {seed}};
    df_writer_metadata(writer, "ditfuse.synthetic", "random weights");
    if (preset == DF_PRESET_TINY) {
        const df_text taps = df_format("{\"deepstack_visual_indexes\": [%d, %d, %d]}",
                                       size->taps[0], size->taps[1], size->taps[2]);
        df_writer_metadata(writer, "minimax_h3_te", taps.text);
        df_writer_metadata(writer, DF_TEXT_LAYERS_KEY, df_format("%d", size->layers).text);
    }
    add_table(&m, size);
    for (df_text_unit unit = DF_TEXT_LAYER; unit <= DF_VISION_MERGER; unit++) {
        const df_text_weights weights = df_text_weights_of(size, unit, false);
        const char *prefix = unit == DF_TEXT_LAYER ? "model." : "visual.";
        for (int i = 0; i < df_text_unit_count(size, unit); i++)
            for (int slot = 0; slot < weights.count; slot++)
                add_weight(&m, df_text_weight_name(prefix, &weights, i, slot).text,
                           &weights.of[slot]);
    }
}

/* Runs of bytes beyond ASCII bring a vocabulary to the real size. Run i is run i / 128 - 1 and then
 * one more byte, so the first 128 are the single bytes. */
#define WORDS (256 + 26)
#define RUN_BYTES 128
#define REAL_VOCABULARY 151643

static int run_count(df_preset preset)
{
    return RUN_BYTES + (preset == DF_PRESET_H3 ? REAL_VOCABULARY - WORDS : 0);
}

static void print_run(FILE *out, int run, const char *before_last)
{
    if (run >= RUN_BYTES)
        print_run(out, run / RUN_BYTES - 1, "");
    fprintf(out, "%s%s", before_last, df_byte_spelling(128 + run % RUN_BYTES).text);
}

/* A letter after a space is one token. */
static void print_merges(FILE *out, df_preset preset)
{
    for (int letter = 'a'; letter <= 'z'; letter++)
        fprintf(out, "%s %c\n", df_byte_spelling(' ').text, letter);
    for (int run = RUN_BYTES; run < run_count(preset); run++) {
        print_run(out, run, " ");
        fputc('\n', out);
    }
}

static void print_vocabulary(FILE *out, df_preset preset)
{
    for (int byte = 0; byte < 256; byte++)
        fprintf(out, "%c\"%s%s\": %d\n", byte ? ',' : '{', byte == '"' || byte == '\\' ? "\\" : "",
                df_byte_spelling(byte).text, byte);
    for (int letter = 'a'; letter <= 'z'; letter++)
        fprintf(out, ",\"%s%c\": %d\n", df_byte_spelling(' ').text, letter, 256 + letter - 'a');
    for (int run = RUN_BYTES; run < run_count(preset); run++) {
        fputs(",\"", out);
        print_run(out, run, "");
        fprintf(out, "\": %d\n", WORDS + run - RUN_BYTES);
    }
    fputs("}\n", out);
}

/* The control tokens are built in, but a search for H3's tokenizer goes by them. */
static void print_config(FILE *out, df_preset preset)
{
    (void)preset;
    fputs(
        "{\"additional_special_tokens\": [\"<d>\", \"</d>\", \"<|cutoff|>\", \"<|lyrics_start|>\", "
        "\"<|lyrics_end|>\", \"<|caption_start|>\", \"<|caption_end|>\"]}\n",
        out);
}

static df_status write_file(const char *folder, const char *name, void (*print)(FILE *, df_preset),
                            df_preset preset, df_error *err)
{
    df_arena arena = {0};
    df_output output = {0};
    const char *path = df_arena_printf(&arena, "%s/%s", folder, name);
    df_status status = path ? df_output_open(path, &output, err) : df_out_of_memory(err);
    if (status == DF_OK) {
        print(output.file, preset);
        status = df_output_commit(&output, err);
    }
    df_output_close(&output);
    df_arena_free(&arena);
    return status;
}

static const struct {
    const char *name;
    void (*print)(FILE *, df_preset);
} tokenizer_files[] = {{"vocab.json", print_vocabulary},
                       {"tokenizer_config.json", print_config},
                       {"merges.txt", print_merges}};

df_status df_tokenizer_synthesise(const char *folder, df_preset preset, df_error *err)
{
    for (size_t i = 0; i < DF_COUNT(tokenizer_files); i++)
        DF_TRY(write_file(folder, tokenizer_files[i].name, tokenizer_files[i].print, preset, err));
    return DF_OK;
}

static bool is_printed_by(const char *path, void (*print)(FILE *, df_preset), df_preset preset)
{
    df_buffer found = {0}, own = {0};
    if (df_buffer_read(path, &found, NULL) == DF_OK && df_buffer_open(&own, NULL) == DF_OK)
        print(own.stream, preset);
    const bool same = own.stream && df_buffer_finish(&own, DF_OK, NULL) == DF_OK &&
                      own.size == found.size && memcmp(own.data, found.data, own.size) == 0;
    df_buffer_free(&found);
    df_buffer_free(&own);
    return same;
}

static bool is_own_file(const char *folder, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    for (size_t i = 0; i < DF_COUNT(tokenizer_files); i++)
        if (strcmp(name, tokenizer_files[i].name) == 0)
            return is_printed_by(path, tokenizer_files[i].print, DF_PRESET_TINY) ||
                   is_printed_by(path, tokenizer_files[i].print, DF_PRESET_H3);
    return name[0] == '.';
}

bool df_tokenizer_is_synthetic(const char *folder)
{
    df_listing listing = {0};
    bool own = df_folder_list(folder, &listing, NULL) == DF_OK;
    for (int i = 0; i < listing.count && own; i++)
        own = is_own_file(folder, listing.entries[i].name);
    df_listing_free(&listing);
    return own;
}
