#include "pipeline/prompt_embeddings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "discovery/embedding_search.h"
#include "models/image_model.h"
#include "models/text/embedding.h"
#include "pipeline/admission.h"
#include "pipeline/prompt_tags.h"

typedef struct reader {
    const df_models *models;
    const df_options *options;
    df_arena *arena;
    df_error *err;
    float *values; /* malloc'd; of the embeddings so far */
    int64_t count;
} reader;

static df_status copy_rows(reader *r, const df_checkpoint *file, df_prompt_piece *piece)
{
    const int64_t width = r->models->text_encoder->width;
    df_array rows;
    DF_TRY_IN(df_embedding_bind(file, width, &rows, r->err), r->err, "%s", file->path);
    if (r->count + rows.count > DF_MAX_TOKENS * width)
        return df_bad_input(
            r->err, "the embeddings have over %d rows, the most that the text encoder takes",
            DF_MAX_TOKENS);
    DF_TRY(df_admit_weights(file, r->options, r->err));
    float *values = realloc(r->values, (size_t)(r->count + rows.count) * sizeof *values);
    if (!values)
        return df_out_of_memory(r->err);
    df_array_read(rows, 0, rows.count, values + r->count);
    r->values = values;
    r->count += rows.count;
    piece->rows = rows.count / width;
    return df_checkpoint_check_unchanged(file, r->err);
}

static df_status read_embedding(reader *r, const char *name, df_prompt_piece *piece)
{
    DF_TRY(df_search_embedding(r->models->folder, name, r->arena, &piece->path, r->err));
    df_checkpoint file;
    df_status status = df_checkpoint_open(piece->path, NULL, &file, r->err);
    if (status == DF_OK)
        status = copy_rows(r, &file, piece);
    df_checkpoint_close(&file);
    return status;
}

static df_status read_prompt(reader *r, const char *text, df_prompt *out)
{
    df_prompt_cut *cuts = NULL;
    DF_TRY(df_prompt_cut_up(text, r->arena, &cuts, &out->count, r->err));
    df_prompt_piece *pieces = df_arena_new(r->arena, df_prompt_piece, out->count);
    if (!pieces)
        return df_out_of_memory(r->err);
    for (int i = 0; i < out->count; i++) {
        pieces[i].words = cuts[i].words;
        if (cuts[i].name)
            DF_TRY_IN(read_embedding(r, cuts[i].name, &pieces[i]), r->err,
                      "the prompt has " DF_EMBEDDING_TAG "%.80s", cuts[i].name);
    }
    float *values = df_arena_new(r->arena, float, r->count);
    if (!values)
        return df_out_of_memory(r->err);
    if (r->values)
        memcpy(values, r->values, (size_t)r->count * sizeof *values);
    *out = (df_prompt){pieces, out->count, values, r->count};
    return DF_OK;
}

df_status df_prompt_sequence(const df_models *m, const df_options *options, const df_scene *s,
                             df_arena *arena, df_sequence *out, df_error *err)
{
    if (!options->literal_prompt)
        DF_TRY(df_prompt_check_tags(s, err));
    if (df_scene_is_for_image_model(s) && !s->prompt[0])
        return df_bad_input(err, "MiniMax-H3-Image needs a prompt that is not empty");
    reader r = {m, options, arena, err};
    df_prompt prompt = {&(df_prompt_piece){s->prompt}, 1};
    const df_status status = options->literal_prompt || !strstr(s->prompt, DF_EMBEDDING_TAG)
                                 ? DF_OK
                                 : read_prompt(&r, s->prompt, &prompt);
    free(r.values);
    if (status == DF_BAD_INPUT)
        df_error_append(err, "; or " DF_PROMPT_INSIST);
    DF_TRY(status);
    prompt.most_tokens = df_scene_is_for_image_model(s) ? DF_IMAGE_PROMPT_TOKENS : 0;
    return df_sequence_make_embedded(m->tokenizer, prompt, s->shown, df_scene_seen(s), arena, out,
                                     err);
}

void df_prompt_announce(const df_sequence *sequence, const df_observer *observer)
{
    if (sequence->dropped)
        df_note(observer, DF_NOTE_WARNING,
                "MiniMax-H3-Image reads %d tokens of a prompt, so the last %" PRId64 " are dropped",
                DF_IMAGE_PROMPT_TOKENS, sequence->dropped);
    for (int i = 0; i < sequence->prompt.count; i++) {
        const df_prompt_piece *piece = &sequence->prompt.pieces[i];
        if (piece->path)
            df_note(observer, DF_NOTE_INFO, "embedding: %s, %" PRId64 " row%s", piece->path,
                    piece->rows, piece->rows == 1 ? "" : "s");
    }
}
