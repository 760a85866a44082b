/* The tokens that the text encoder reads: a label for each keyframe or reference, with the places
 * of its pictures, and then the prompt. */
#ifndef DF_MODELS_TEXT_SEQUENCE_H
#define DF_MODELS_TEXT_SEQUENCE_H

#include "base/hash.h"
#include "models/media.h"
#include "models/tokenizer/tokenizer.h"

enum { DF_VISION_PATCH = 16, DF_VISION_CELL = 2 * DF_VISION_PATCH /* the pixels of one token */ };

typedef enum df_shown_kind {
    DF_SHOWN_IMAGE, /* keyframes too */
    DF_SHOWN_VIDEO,
    DF_SHOWN_SOUND
} df_shown_kind;

/* How a picture that is too small or too large for the vision tower is scaled. */
typedef enum df_vision_rule { DF_VISION_AS_QWEN, DF_VISION_AS_COMFYUI } df_vision_rule;

typedef struct df_shown {
    df_shown_kind kind;
    df_pictures pictures; /* already fitted or normalised; a video has all its frames */
    bool has_sound;       /* of a video */
    bool has_bare_label;  /* "Picture 1: ", as MiniMax-H3-Image has it, for "<Picture 1>: " */
    df_vision_rule rule;
} df_shown;

/* The tokens that stand for an image, or for two frames of a video. */
typedef struct df_token_grid {
    int shown;
    int64_t frames[2];
    int64_t first, rows, cols; /* a token for each cell of the scaled picture, from token `first` */
} df_token_grid;

/* Words, and then any rows that enter the encoder as they are, in place of tokens' own. */
typedef struct df_prompt_piece {
    const char *words;
    int64_t rows;
    const char *path; /* of the rows' file */
} df_prompt_piece;

typedef struct df_prompt {
    const df_prompt_piece *pieces;
    int count;
    const float *values; /* of all their rows */
    int64_t value_count;
    int64_t most_tokens; /* those beyond are dropped; 0 for no such limit */
} df_prompt;

enum {
    DF_EMBEDDED_TOKEN = -1, /* the id of such a row */
    DF_MAX_TOKENS = 262144, /* the encoder's context */
};

typedef struct df_sequence {
    int64_t count;
    const int32_t *ids;
    const int32_t *tags;      /* DF_TAG_VIDEO or DF_TAG_TEXT, for the DiT */
    const int32_t *positions; /* [3, count]: time, row and column, for the encoder only */
    const df_shown *shown;
    const df_token_grid *grids;
    int grid_count;
    int32_t id_count; /* the tokenizer's */
    df_prompt prompt; /* zeroed if it is only words */
    int64_t dropped;  /* tokens of the prompt */
} df_sequence;

/* Reads only the pictures' sizes, and keeps the pointer `shown`. If there would be no token at all,
 * there is one that ends a text, as in ComfyUI. */
df_status df_sequence_make(const df_tokenizer *tokenizer, const char *prompt, const df_shown *shown,
                           int count, df_arena *arena, df_sequence *out, df_error *err);
/* The same for a prompt with embeddings, whose pointers it keeps. */
df_status df_sequence_make_embedded(const df_tokenizer *tokenizer, df_prompt prompt,
                                    const df_shown *shown, int count, df_arena *arena,
                                    df_sequence *out, df_error *err);
/* Adds its ids, and the values of its embeddings. */
df_digest df_sequence_digest(df_digest digest, const df_sequence *sequence);

#endif
