#include "pipeline/plan/references.h"

#include <stdlib.h>

#include "pipeline/film/film.h"

#define NOTABLE_SAVING 0.25

/* Of one block with exact attention. */
static double operations(const df_dit_size *size, int64_t rows)
{
    const int64_t inner = size->heads * DF_HEAD_SIZE;
    return 2 * (double)rows *
           (double)(size->width * (4 * inner + 3 * size->ffn) + 2 * rows * inner);
}

/* Of a film, those of its first window. */
static df_status rows_at(const df_clip *c, df_reference_size size, int64_t *rows)
{
    df_error *err = c->pipeline->call.err;
    df_clip *trial = malloc(sizeof *trial), *window = NULL;
    df_arena arena = {0};
    df_packing packing = {0};
    if (!trial)
        return df_out_of_memory(err);
    *trial = *c;
    df_scene_size_references(&trial->scene, size);
    df_status status = df_clip_is_film(c) ? df_film_open_part(trial, 0, false, &window)
                                          : df_clip_tokenize(trial, &arena);
    if (status == DF_OK)
        status = df_packing_make(window ? &window->request : &trial->request, &packing, err);
    *rows = packing.rows;
    df_clip_free(window);
    df_arena_free(&arena);
    free(trial);
    return status;
}

df_status df_plan_add_references(const df_clip *c, json_t *plan)
{
    int64_t rows = c->sampling.denoiser.packing.rows, matched = 0;
    if (!df_clip_has(c, DF_STAGE_DENOISE) || !c->pipeline->call.options->reference_count)
        return DF_OK;
    if (df_clip_is_film(c))
        DF_TRY(rows_at(c, c->scene.reference_size, &rows));
    DF_TRY(rows_at(c, DF_REFERENCE_SIZE_MATCH, &matched));
    const df_dit_size *size = &c->dit->dit.size;
    const double saving = 1 - operations(size, matched) / operations(size, rows);
    if (saving >= NOTABLE_SAVING)
        json_object_set_new(plan, "references",
                            json_pack("{s:I, s:I, s:f}", "rows", (json_int_t)rows,
                                      "rows_with_match", (json_int_t)matched, "saving", saving));
    return DF_OK;
}
