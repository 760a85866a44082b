/* VSA as a graph on any device, its definition in doubles, and models that have its gates. */
#ifndef DF_TESTS_SUPPORT_VSA_H
#define DF_TESTS_SUPPORT_VSA_H

#include "graph/attention.h"
#include "support/evaluate.h"
#include "support/tensors.h"

#define EACH_VSA_MODE(mode)                                                                        \
    for (df_attention_mode mode = DF_ATTENTION_VSA; (mode) <= DF_ATTENTION_VSA_INT8; (mode)++)
#define VSA_MAX_PARTS 6

/* As `op attention` takes it: a part is a video's grid, or {0, 0, rows}. Zeros end the list. */
typedef struct vsa_layout {
    int32_t parts[VSA_MAX_PARTS][3];
    double sparsity;
    bool wide; /* boxes are 4 x 4 x 8 */
} vsa_layout;

typedef struct vsa_problem {
    vsa_layout layout;
    int64_t rows, heads;
    float *q, *k, *v, *gate; /* [rows, H, 128]; the gate may be NULL */
    df_attention_mode mode;
    bool two_stage;
    const uint8_t *keep; /* in place of the tiles that the scores choose */
} vsa_problem;

/* In scratch memory. */
typedef struct vsa_result {
    float *out;
    uint8_t *keep; /* [H, tiles, tiles] */
    int64_t tiles;
} vsa_result;

/* Gaussian, and exact in BF16. */
vsa_problem vsa_problem_new(vsa_layout layout, int64_t heads);
static inline int64_t vsa_count(const vsa_problem *p)
{
    return p->rows * p->heads * DF_FAST_HEAD;
}
/* Lists that no scores give: by turns the last tile alone, every tile, and seeded ones. */
void vsa_give_lists(vsa_problem *p);
/* Moves the logits near -181 and 181 in turn, so that an empty slot's 0 would win half the rows. */
void vsa_make_logits_far(const vsa_problem *p);

df_tiling vsa_tiling(const vsa_layout *layout);
/* With a `gpu`, spot checks are on, and only the options and chunks of `how` count. */
vsa_result vsa_run(const vsa_problem *p, df_device *gpu, evaluation how);
vsa_result vsa_model(const vsa_problem *p);
/* The tiles must be the same, and each row of each head within `limit`. Returns the error of all.
 */
double require_vsa(const vsa_problem *p, const vsa_result *got, const vsa_result *want,
                   double limit);
/* Runs both readings of cases/shortcuts/vsa.safetensors, whose whole error must be within `limit`.
 */
void require_vsa_case(df_attention_mode mode, df_device *gpu, evaluation how, double limit);
/* The input of `op attention`. */
tensor_file *vsa_file(const vsa_problem *p);

/* Copies a model with planar QKV, and gives each block its own K projection as its gate. That is
 * what the fixtures' <case>.vsa.expected are made with. */
void write_gated(const char *from, const char *to);

#endif
