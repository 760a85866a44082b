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
 * root for diffusers. MiniMax-H3-Image's has two at its root, and diffusers' names say so. */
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
    const bool is_for_diffusers = drop_suffix(path, &length, "_diffusers");
    for (size_t i = 0; i < DF_COUNT(folders); i++) {
        if (!drop_suffix(path, &length, folders[i]))
            continue;
        if (drop_suffix(path, &length, "/FL2VA"))
            return (copy){length, task == DF_WEIGHTS_FL2VA ? 0 : 2};
        if (drop_suffix(path, &length, "/Ref2VA"))
            return (copy){length, task == DF_WEIGHTS_REF2VA ? 0 : 2};
        return (copy){length, is_for_diffusers ? 0 : 1};
    }
    return (copy){0};
}

static bool share_repository(const df_found *a, const df_found *b)
{
    const size_t root = place_of(a->path, DF_WEIGHTS_FL2VA).root;
    return root && root == place_of(b->path, DF_WEIGHTS_FL2VA).root &&
           strncmp(a->path, b->path, root) == 0;
}

/* Only the best grade that a scan has counts. */
typedef enum grade { UNFIT, DOUBTFUL, LAST_RESORT, SECOND_BEST, FIT, PREFERRED } grade;

static grade grade_dit(const df_found *f, df_need need)
{
    if (f->purpose != DF_PURPOSE_IMAGE_MODEL)
        return df_dit_suits(f->path, need.task) ? FIT : SECOND_BEST;
    if (need.purpose == DF_PURPOSE_FILMS)
        return LAST_RESORT;
    return need.has_adapters ? FIT : PREFERRED;
}

/* All three have the same latents. */
static grade grade_vae(const df_found *f, df_need need)
{
    if (f->purpose == need.purpose)
        return PREFERRED;
    if (need.purpose != DF_PURPOSE_STILLS)
        return DOUBTFUL;
    return f->purpose == DF_PURPOSE_FILMS ? FIT : SECOND_BEST;
}

static grade grade_text_encoder(const df_found *all, const df_found *f, df_need need)
{
    /* People keep llama.cpp's Qwen3-VL beside H3's own to write prompts with. */
    if (f->lacks_tower)
        return LAST_RESORT;
    /* MiniMax-H3-Image's repository has a copy. */
    for (; all; all = all->next)
        if (all->purpose == DF_PURPOSE_IMAGE_MODEL && share_repository(all, f))
            return need.purpose == DF_PURPOSE_IMAGE_MODEL ? PREFERRED : SECOND_BEST;
    return FIT;
}

static grade grade_of(const df_found *all, const df_found *f, df_part part, df_need need)
{
    if (f->problem || f->is_tokenizer || f->part != part)
        return UNFIT;
    if (!f->is_h3)
        return DOUBTFUL;
    switch (part) {
    case DF_PART_DIT:
        return grade_dit(f, need);
    case DF_PART_VIDEO_VAE:
        return grade_vae(f, need);
    case DF_PART_TEXT_ENCODER:
        return grade_text_encoder(all, f, need);
    default:
        return FIT;
    }
}

/* Whether `a` is the same weights as `b`, and preferred. */
static bool stands_for(const df_found *a, const df_found *b, bool a_is_first, df_weights_task task)
{
    const copy x = place_of(a->path, task), y = place_of(b->path, task);
    const bool same_file = df_file_id_equal(a->file, b->file);
    if (same_file && x.rank == y.rank)
        return a_is_first;
    return (same_file || (a->purpose == b->purpose && share_repository(a, b))) && x.rank < y.rank;
}

int df_list_candidates(const df_found *found, df_part part, df_need need, bool lenient,
                       const df_found **out, int room)
{
    grade best = lenient ? DOUBTFUL : LAST_RESORT;
    int count = 0;
    for (const df_found *f = found; f; f = f->next)
        best = (grade)df_max(best, grade_of(found, f, part, need));
    for (const df_found *f = found; f; f = f->next) {
        bool kept = grade_of(found, f, part, need) == best, before = true;
        for (const df_found *other = found; other && kept; other = other->next) {
            before &= other != f;
            kept = other == f || grade_of(found, other, part, need) != best ||
                   !stands_for(other, f, before, need.task);
        }
        if (kept && count++ < room)
            out[count - 1] = f;
    }
    return count;
}
