#include "discovery/model_choice.h"

#include <string.h>

static bool drop_suffix(const char *path, size_t *length, const char *suffix)
{
    const size_t size = strlen(suffix);
    const bool found = *length >= size && strncmp(path + *length - size, suffix, size) == 0;
    *length -= found ? size : 0;
    return found;
}

/* The official repository has each part up to three times: under FL2VA, under Ref2VA, and at its
 * root for diffusers. */
typedef struct copy {
    size_t root; /* the length of the repository's path; 0 outside one */
    int rank;    /* the lowest is taken */
} copy;

static copy place_of(const char *path, df_weights_task task)
{
    static const char *const folders[] = {"/transformer", "/transformer_ref", "/text_encoder",
                                          "/vae",         "/video_vae",       "/audio_vae"};
    size_t length = strlen(path);
    drop_suffix(path, &length, "/source");
    for (size_t i = 0; i < DF_COUNT(folders); i++) {
        if (!drop_suffix(path, &length, folders[i]))
            continue;
        if (drop_suffix(path, &length, "/FL2VA"))
            return (copy){length, task == DF_WEIGHTS_FL2VA ? 0 : 2};
        if (drop_suffix(path, &length, "/Ref2VA"))
            return (copy){length, task == DF_WEIGHTS_REF2VA ? 0 : 2};
        return (copy){length, 1};
    }
    return (copy){0};
}

/* 0 if it is not the part. Only the best grade that a scan has counts. */
static int grade(const df_found *f, df_part part, df_weights_task task, bool lenient)
{
    if (f->problem || f->is_tokenizer || f->part != part)
        return 0;
    if (!f->is_h3)
        return lenient;
    /* People keep llama.cpp's Qwen3-VL beside H3's own to write prompts with. */
    if (f->lacks_tower)
        return 2;
    return part != DF_PART_DIT || df_dit_suits(f->path, task) ? 3 : 2;
}

/* Whether `a` is the same weights as `b`, and preferred. */
static bool stands_for(const df_found *a, const df_found *b, bool a_is_first, df_weights_task task)
{
    const copy x = place_of(a->path, task), y = place_of(b->path, task);
    const bool same_file = df_file_id_equal(a->file, b->file);
    if (same_file && x.rank == y.rank)
        return a_is_first;
    const bool same_repository = x.root && x.root == y.root && !strncmp(a->path, b->path, x.root);
    return (same_file || same_repository) && x.rank < y.rank;
}

int df_list_candidates(const df_found *found, df_part part, df_weights_task task, bool lenient,
                       const df_found **out, int room)
{
    int best = 1, count = 0;
    for (const df_found *f = found; f; f = f->next)
        best = (int)df_max(best, grade(f, part, task, lenient));
    for (const df_found *f = found; f; f = f->next) {
        bool kept = grade(f, part, task, lenient) == best, before = true;
        for (const df_found *other = found; other && kept; other = other->next) {
            before &= other != f;
            kept = other == f || grade(other, part, task, lenient) != best ||
                   !stands_for(other, f, before, task);
        }
        if (kept && count++ < room)
            out[count - 1] = f;
    }
    return count;
}
