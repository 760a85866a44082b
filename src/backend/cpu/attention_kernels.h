/* The contracts of a table's attention kernels; see backend/cpu/kernels.h. */
#ifndef DF_BACKEND_CPU_ATTENTION_KERNELS_H
#define DF_BACKEND_CPU_ATTENTION_KERNELS_H

#include "graph/attention.h"

/* Attention takes keys in tiles of this many; results depend on it. */
#define DF_ATTENTION_KEYS 128
/* Channels of V are packed in groups of this many, so head sizes are multiples of it. */
#define DF_ATTENTION_GROUP 8

/* The running softmax of up to Q = attention_queries queries. Queries lie along the vectors, so
 * that no reduction crosses lanes and no query depends on its neighbours. */
typedef struct df_attention_panel {
    const float *queries; /* [C, Q] */
    float *out;           /* [C, Q], not yet divided by `total`; starts at zero */
    float *peak, *total;  /* [Q]; start at -infinity and zero */
    int64_t count;
    int64_t
        seen; /* query i sees only the tile's first `seen` + i keys; the last sees at least one */
} df_attention_panel;

typedef struct df_attention_tile {
    const float *keys;   /* [DF_ATTENTION_KEYS, C], zero from `count` to the next multiple of 8 */
    const float *values; /* [C / 8, DF_ATTENTION_KEYS, 8] */
    float *scores;       /* [DF_ATTENTION_KEYS, Q] of scratch */
    int64_t count, channels;
    float scale; /* turns a dot product into a base-2 logit */
    /* Rows of K and V to fetch meanwhile: at most DF_ATTENTION_AHEAD of each. */
    const float *ahead[2];
    int64_t ahead_stride[2], ahead_count;
} df_attention_tile;

#define DF_ATTENTION_AHEAD 16

/* The running softmax of Q = fast_queries queries of DF_OP_FAST_ATTENTION, laid out as above. */
typedef struct df_fast_panel {
    const void *queries; /* [words, Q]: floats, or what pack_int8_row gives */
    const float *scales; /* [Q] turn a dot product into a base-2 logit, with the key's own scale */
    const float *bias;   /* [64], added to each key's logit; -infinity hides it, but not all */
    float *out;          /* [C, Q], not yet divided by `total`; starts at zero */
    float *peak, *total; /* [Q]; start at -infinity and zero */
} df_fast_panel;

/* Float values are packed in groups of this many channels. */
#define DF_FAST_GROUP 4

/* One block of 64 keys. Those that are hidden must be finite. */
typedef struct df_fast_tile {
    const void *keys; /* [64, words]: floats, or what pack_int8_weights gives */
    /* Floats [C / 4, 64, 4]. Of codes, [C, 64 slots]: Sage2's as floats, and INT8 as keys are. */
    const void *values;
    const int32_t *offsets; /* [64], from pack_int8_weights; these two only with codes */
    const float *scales;
    float *scores, *weights; /* [64, Q] of scratch each */
    const float *ahead[2];   /* as in df_attention_tile */
    int64_t ahead_stride[2], ahead_count;
    /* So many of the last runs of 16 keys are hidden, and their values zeros. A kernel may leave
     * them out. */
    int64_t empty_runs;
} df_fast_tile;

typedef void df_fast_fn(const df_fast_panel *panel, const df_fast_tile *tile);

/* Attention in BF16, exact or sparse, pads its keys and its channels to a multiple of this. */
#define DF_BF16_GRANULE 32

/* The running softmax of Q = bf16_queries queries, laid out as above. C counts the padding. */
typedef struct df_bf16_panel {
    const void *queries; /* [C / 2, Q] words, each two neighbouring channels */
    float *out;          /* [C, Q], not yet divided by `total`; starts at zero */
    /* [Q]; start at -infinity and zero. `peak` may lag a little behind the largest score. */
    float *peak, *total;
    const float *bias; /* NULL, or added to each key's logit; -infinity hides it, but not all */
    int64_t seen;      /* query i sees only the tile's first `seen` + i keys */
} df_bf16_panel;

/* T keys, counting the padding, which is zeros. */
typedef struct df_bf16_tile {
    const void *keys;        /* [T, C / 2] words */
    const void *values;      /* [C, T / 2] words, each two neighbouring keys */
    float *scores, *weights; /* [T, Q] of scratch each */
    int64_t count, channels; /* the keys without their padding, and C */
    float scale;             /* turns a dot product into a base-2 logit */
    /* Float rows of K and V to fetch meanwhile, as many as there is time for. */
    const float *ahead[2];
    int64_t ahead_stride[2], ahead_count;
} df_bf16_tile;

/* Takes the tile into each of `count` panels. It gets them together so that one's softmax can run
 * while its neighbours' products do. No result depends on that. */
typedef void df_bf16_fn(const df_bf16_panel *panels, int64_t count, const df_bf16_tile *tile);

#endif
