#include "models/file_kind.h"

#include <string.h>

#include "formats/gguf.h"
#include "models/identify.h"

#define SNIFFED_BYTES (4 * DF_KIB)

const char *df_file_kind_description(df_file_kind kind)
{
    static const char *const descriptions[] = {
        [DF_FILE_NONE] = "nothing",
        [DF_FILE_OTHER] = "another file",
        [DF_FILE_PNG] = "a picture",
        [DF_FILE_GIF] = "a clip",
        [DF_FILE_WAV] = "a sound",
        [DF_FILE_MATROSKA] = "a clip",
        [DF_FILE_MP4] = "a clip",
        [DF_FILE_RAW_CLIP] = "a clip",
        [DF_FILE_LATENTS] = "a file of latents",
        [DF_FILE_STATE] = "the saved state of a run",
        [DF_FILE_RANDOM_WEIGHTS] = "a model",
        [DF_FILE_MODEL] = "a model",
        [DF_FILE_MODEL_TEXT] = "a tokenizer, or a model's config or index",
    };
    return descriptions[kind];
}

static bool has_at(const df_mapping *file, int64_t at, const char *text)
{
    const size_t length = strlen(text);
    return at + (int64_t)length <= file->size && memcmp(file->data + at, text, length) == 0;
}

static df_file_kind kind_of_checkpoint(const df_checkpoint *c)
{
    static const struct {
        const char *format;
        df_file_kind kind;
    } own[] = {{"clip", DF_FILE_RAW_CLIP},
               {"state", DF_FILE_STATE},
               {"trace", DF_FILE_OTHER},
               {"op-result", DF_FILE_OTHER}};
    const char *format = df_checkpoint_metadata(c, "ditfuse.format");
    for (size_t i = 0; i < DF_COUNT(own) && format; i++)
        if (strcmp(format, own[i].format) == 0)
            return own[i].kind;
    const df_part part = df_identify(c).part;
    if (part == DF_PART_REQUEST)
        return DF_FILE_OTHER;
    if (part == DF_PART_LATENTS)
        return DF_FILE_LATENTS;
    return df_checkpoint_metadata(c, "ditfuse.synthetic") ? DF_FILE_RANDOM_WEIGHTS : DF_FILE_MODEL;
}

static df_file_kind kind_of_tensors(const char *path)
{
    df_checkpoint checkpoint;
    const df_file_kind kind = df_checkpoint_open(path, NULL, &checkpoint, NULL) == DF_OK
                                  ? kind_of_checkpoint(&checkpoint)
                                  : DF_FILE_MODEL;
    df_checkpoint_close(&checkpoint);
    return kind;
}

static bool starts_with_fragment(const df_mapping *file, const char *fragment)
{
    return memmem(file->data, (size_t)df_min(file->size, SNIFFED_BYTES), fragment,
                  strlen(fragment)) != NULL;
}

static bool is_model_text(const char *path, const df_mapping *file)
{
    static const char *const names[] = {"tokenizer.json",
                                        "tokenizer_config.json",
                                        "special_tokens_map.json",
                                        "added_tokens.json",
                                        "vocab.json",
                                        "merges.txt",
                                        "config.json",
                                        "model_index.json"};
    static const char *const keys[] = {"\"added_tokens\"", "\"weight_map\"", "\"_class_name\"",
                                       "\"model_type\""};
    char real[PATH_MAX];
    /* Hugging Face's cache has the name on a link, and a user's link may lead to the name. */
    const char *const paths[] = {path, df_path_resolve(path, real) ? real : path};
    if (starts_with_fragment(file, "\"ditfuse-report\""))
        return false;
    for (size_t p = 0; p < DF_COUNT(paths); p++)
        for (size_t i = 0; i < DF_COUNT(names); i++)
            if (strcmp(df_path_name(paths[p]), names[i]) == 0)
                return true;
    for (size_t i = 0; i < DF_COUNT(keys); i++)
        if (starts_with_fragment(file, keys[i]))
            return true;
    return false;
}

static const struct {
    const char *bytes;
    int at;
    df_file_kind kind;
} signatures[] = {
    {"PK\x03\x04", 0, DF_FILE_MODEL}, /* as PyTorch saves */
    {"\x89PNG", 0, DF_FILE_PNG},      {"GIF8", 0, DF_FILE_GIF},
    {"WAVE", 8, DF_FILE_WAV},         {"\x1a\x45\xdf\xa3", 0, DF_FILE_MATROSKA},
    {"ftyp", 4, DF_FILE_MP4},
};

static df_file_kind sniff(const char *path, const df_mapping *file)
{
    /* The high bytes of a safetensors header's length are zero, as no text's are. */
    if (df_is_gguf(file) || (has_at(file, 8, "{") && file->data[7] == 0))
        return kind_of_tensors(path);
    for (size_t i = 0; i < DF_COUNT(signatures); i++)
        if (has_at(file, signatures[i].at, signatures[i].bytes))
            return signatures[i].kind;
    return is_model_text(path, file) ? DF_FILE_MODEL_TEXT : DF_FILE_OTHER;
}

df_file_kind df_file_kind_of(const char *path)
{
    df_mapping file = {0};
    if (!df_path_exists(path) || df_path_is_special(path))
        return DF_FILE_NONE;
    if (df_mapping_open(path, &file, NULL) != DF_OK)
        return DF_FILE_OTHER;
    const df_file_kind kind = file.data ? sniff(path, &file) : DF_FILE_NONE;
    df_mapping_close(&file);
    return kind;
}
