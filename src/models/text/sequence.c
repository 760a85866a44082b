#include "models/text/sequence.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "models/geometry.h"

#define MAX_EXTENT 65536 /* of pictures, on any axis */
#define MAX_ASPECT 200
#define FRAME_STEP 12 /* two frames a second */

typedef struct builder {
    const df_tokenizer *tokenizer;
    df_tokens tokens;
    df_token_grid *grids;
    int grid_count;
    int numbers[3]; /* the last given, by df_shown_kind */
    df_error *err;
    int64_t dropped;
} builder;

static df_status add_text(builder *b, const char *text)
{
    return df_tokenize(b->tokenizer, text, (int64_t)strlen(text), &b->tokens, b->err);
}

static df_status check_length(const builder *b)
{
    if (b->tokens.count <= DF_MAX_TOKENS)
        return DF_OK;
    return df_bad_input(
        b->err,
        "the prompt and its pictures make over %d tokens, the most that the text encoder takes",
        DF_MAX_TOKENS);
}

static int64_t sampled_frames(const df_shown *shown)
{
    return shown->kind == DF_SHOWN_VIDEO ? df_div_up(shown->pictures.count, FRAME_STEP) : 1;
}

/* Qwen's smart_resize: the nearest whole cells, unless their area over all frames is out of bounds.
 */
static void choose_cells(const df_shown *shown, df_token_grid *out)
{
    static const struct {
        double least[2], most[2]; /* of a picture, and of a video with all its frames */
        bool counts_frames;
    } rules[] = {[DF_VISION_AS_QWEN] = {{65536, 4096}, {16777216, 25165824}, true},
                 [DF_VISION_AS_COMFYUI] = {{3136}, {12845056}, false}};
    const bool video = shown->kind == DF_SHOWN_VIDEO && rules[shown->rule].counts_frames;
    const double least = rules[shown->rule].least[video], most = rules[shown->rule].most[video],
                 cell = DF_VISION_CELL;
    const double height = (double)shown->pictures.height, width = (double)shown->pictures.width;
    const double frames = video ? fmax((double)sampled_frames(shown), 2) : 1;
    double rows = nearbyint(height / cell), cols = nearbyint(width / cell);
    const double area = (video ? 2 * nearbyint(frames / 2) : 1) * rows * cols * cell * cell;
    if (area > most) {
        const double excess = sqrt(frames * height * width / most);
        rows = floor(height / excess / cell);
        cols = floor(width / excess / cell);
    } else if (area < least) {
        const double lack = sqrt(least / (frames * height * width));
        rows = ceil(height * lack / cell);
        cols = ceil(width * lack / cell);
    }
    out->rows = df_max((int64_t)rows, 1);
    out->cols = df_max((int64_t)cols, 1);
}

static df_status add_grid(builder *b, df_token_grid grid, const char *pad)
{
    const int32_t id = df_tokenizer_added_id(b->tokenizer, pad);
    DF_TRY(add_text(b, "<|vision_start|>"));
    grid.first = b->tokens.count;
    b->grids[b->grid_count++] = grid;
    for (int64_t i = 0; i < grid.rows * grid.cols; i++)
        DF_TRY(df_tokens_add(&b->tokens, id, b->err));
    DF_TRY(add_text(b, "<|vision_end|>"));
    return check_length(b);
}

static df_status add_label(builder *b, df_shown_kind kind, bool bare)
{
    static const char *const names[] = {
        [DF_SHOWN_IMAGE] = "Picture", [DF_SHOWN_VIDEO] = "Video", [DF_SHOWN_SOUND] = "Audio"};
    return add_text(
        b, df_format(bare ? "%s %d: " : "<%s %d>: ", names[kind], ++b->numbers[kind]).text);
}

static df_status add_shown(builder *b, const df_shown *shown, int index)
{
    if (shown->has_sound || shown->kind == DF_SHOWN_SOUND)
        DF_TRY(add_label(b, DF_SHOWN_SOUND, false));
    if (shown->kind == DF_SHOWN_SOUND)
        return DF_OK;
    DF_TRY(add_label(b, shown->kind, shown->has_bare_label));
    df_token_grid grid = {index};
    choose_cells(shown, &grid);
    if (shown->kind == DF_SHOWN_IMAGE)
        return add_grid(b, grid, "<|image_pad|>");
    const int64_t sampled = sampled_frames(shown);
    for (int64_t first = 0; first < sampled; first += 2) {
        const int64_t second = df_min(first + 1, sampled - 1);
        /* The mean time with ties to even. %.1f would follow the host program's locale. */
        const int tenths = (int)nearbyint(2.5 * (double)(first + second));
        grid.frames[0] = first * FRAME_STEP;
        grid.frames[1] = second * FRAME_STEP;
        DF_TRY(add_text(b, df_format("<%d.%d seconds>", tenths / 10, tenths % 10).text));
        DF_TRY(add_grid(b, grid, "<|video_pad|>"));
    }
    return DF_OK;
}

static df_status count_grids(const df_shown *shown, int count, int64_t *out, df_error *err)
{
    for (const df_shown *s = shown; count-- > 0; s++) {
        const df_pictures *p = &s->pictures;
        const int64_t shorter = df_min(p->width, p->height), longer = df_max(p->width, p->height);
        if (s->kind == DF_SHOWN_SOUND)
            continue;
        if (df_min(p->count, shorter) < 1 || df_max(p->count, longer) > MAX_EXTENT ||
            longer > MAX_ASPECT * shorter)
            return df_bad_input(
                err, "the text encoder cannot read %" PRId64 " pictures of %" PRId64 "x%" PRId64,
                p->count, p->width, p->height);
        *out += df_div_up(sampled_frames(s), 2);
    }
    return DF_OK;
}

/* Text moves along all three axes at once. A grid stands still in time, and the text after it
 * goes on from its far corner. */
static void place(const builder *b, int32_t *tags, int32_t *positions)
{
    const int64_t count = b->tokens.count;
    int32_t *time = positions, *row = time + count, *col = row + count, next = 0;
    int64_t at = 0;
    for (int i = 0; i <= b->grid_count; i++) {
        const df_token_grid *g =
            i < b->grid_count ? &b->grids[i] : &(df_token_grid){.first = count};
        for (; at < g->first; at++) {
            tags[at] = DF_TAG_TEXT;
            time[at] = row[at] = col[at] = next++;
        }
        for (int64_t cell = 0; cell < g->rows * g->cols; cell++, at++) {
            time[at] = next;
            row[at] = next + (int32_t)(cell / g->cols);
            col[at] = next + (int32_t)(cell % g->cols);
        }
        next += (int32_t)df_max(g->rows, g->cols);
    }
    for (const df_token_grid *g = b->grids; g < b->grids + b->grid_count; g++)
        for (at = g->first - 1; at <= g->first + g->rows * g->cols; at++)
            tags[at] = DF_TAG_VIDEO;
}

static df_status drop_from(builder *b, int64_t end)
{
    for (; b->tokens.count > end; b->dropped++)
        if (b->tokens.ids[--b->tokens.count] == DF_EMBEDDED_TOKEN)
            return df_bad_input(b->err, "the prompt is longer than the model reads, and an "
                                        "embedding would be cut off; shorten it");
    return DF_OK;
}

static df_status add_prompt(builder *b, df_prompt prompt)
{
    const int64_t first = b->tokens.count;
    for (const df_prompt_piece *p = prompt.pieces; p < prompt.pieces + prompt.count; p++) {
        DF_TRY(add_text(b, p->words));
        for (int64_t i = 0; i < p->rows; i++)
            DF_TRY(df_tokens_add(&b->tokens, DF_EMBEDDED_TOKEN, b->err));
    }
    if (prompt.most_tokens)
        DF_TRY(drop_from(b, first + prompt.most_tokens));
    return b->tokens.count ? DF_OK : add_text(b, "<|endoftext|>");
}

static df_status build(builder *b, df_prompt prompt, const df_shown *shown, int count,
                       df_arena *arena, df_sequence *out)
{
    int64_t grids = 0;
    DF_TRY(count_grids(shown, count, &grids, b->err));
    b->grids = df_arena_new(arena, df_token_grid, grids);
    if (!b->grids)
        return df_out_of_memory(b->err);
    for (int i = 0; i < count; i++)
        DF_TRY(add_shown(b, &shown[i], i));
    DF_TRY(add_prompt(b, prompt));
    DF_TRY(check_length(b));

    const int64_t length = b->tokens.count;
    int32_t *ids = df_arena_new(arena, int32_t, 5 * length);
    if (!ids)
        return df_out_of_memory(b->err);
    int32_t *tags = ids + length, *positions = tags + length;
    memcpy(ids, b->tokens.ids, (size_t)length * sizeof *ids);
    place(b, tags, positions);
    *out = (df_sequence){length, ids,      tags,          positions,
                         shown,  b->grids, b->grid_count, b->tokenizer->id_count};
    out->dropped = b->dropped;
    if (prompt.value_count)
        out->prompt = prompt;
    return DF_OK;
}

df_status df_sequence_make_embedded(const df_tokenizer *tokenizer, df_prompt prompt,
                                    const df_shown *shown, int count, df_arena *arena,
                                    df_sequence *out, df_error *err)
{
    builder b = {tokenizer, .err = err};
    const df_status status = build(&b, prompt, shown, count, arena, out);
    free(b.tokens.ids);
    return status;
}

df_status df_sequence_make(const df_tokenizer *tokenizer, const char *prompt, const df_shown *shown,
                           int count, df_arena *arena, df_sequence *out, df_error *err)
{
    return df_sequence_make_embedded(tokenizer, (df_prompt){&(df_prompt_piece){prompt}, 1}, shown,
                                     count, arena, out, err);
}

df_digest df_sequence_digest(df_digest digest, const df_sequence *s)
{
    digest = df_digest_add(digest, s->ids, s->count * (int64_t)sizeof *s->ids);
    return s->prompt.value_count ? df_digest_add(digest, s->prompt.values,
                                                 s->prompt.value_count * (int64_t)sizeof(float))
                                 : digest;
}
