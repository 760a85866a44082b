/* H3's transformer as graphs. Each function lists its graph's inputs and outputs; all are F32
 * unless marked. D is the width, T the text rows, S the packed rows, and P a step's timesteps. */
#ifndef DF_MODELS_DIT_GRAPHS_H
#define DF_MODELS_DIT_GRAPHS_H

#include "graph/graph.h"
#include "models/dit/dit.h"
#include "models/dit/packing.h"

typedef struct df_dit_problem {
    const df_dit *dit;
    const df_packing *packing;
    int64_t timesteps;             /* how many are tabulated at once, N below */
    bool head_major;               /* the storage order of q, k and v */
    df_attention_method attention; /* of the main blocks only */
} df_dit_problem;

/* A graph, and the weights that a run binds to it. `index` is the block's where there are many. */
typedef struct df_dit_part {
    const df_weight *(*weights)(const df_dit *dit, int index);
    int weight_count;
    void (*build)(df_graph *graph, const df_dit_problem *problem);
} df_dit_part;

/* conditioning [T, C] -> text [T, D] */
extern const df_dit_part df_dit_text_in;
/* text -> text, in place */
extern const df_dit_part df_dit_refiner_block;

/* features [N, df_dit_time_width], I32 rows [2, N] -> embedding [N, E] */
extern const df_dit_part df_dit_time_embedding;
/* embedding -> a block's table [N, 18 D], or the final layer's [N, 2 D] */
extern const df_dit_part df_dit_block_modulation, df_dit_final_modulation;

/* text, I32 sources [S], video rows, audio rows -> x [S, D] */
extern const df_dit_part df_dit_embed;
/* x, table [P, 18 D], I32 modulation rows [S], cosines, sines -> x, in place, and
 * with sparse attention its df_exact_pairs */
extern const df_dit_part df_dit_main_block;
/* The same inputs -> the q, k and v [S, H, C] that its attention gets */
extern const df_dit_part df_dit_block_qkv;
/* x, table [P, 2 D], I32 timesteps [S] -> the velocity of the target's video rows, and of its
 * audio rows if it has any. `index` is the step, if the model has a head for each. */
extern const df_dit_part df_dit_heads;

/* E above. A pruned model's grows by the full embedding if an adapter needs that. */
int64_t df_dit_embedding_width(const df_dit *dit);
/* What time_embedder reads for the timestep `t`. */
void df_dit_sinusoid(float t, float out[DF_SINUSOID_VALUES]);
/* The inputs of df_dit_time_embedding for timesteps `t`. */
int64_t df_dit_time_width(const df_dit *dit);
void df_dit_time_inputs(const df_dit *dit, const float *t, int64_t count, float *features,
                        int32_t *rows);

#endif
