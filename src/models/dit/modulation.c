/* The graphs that turn timesteps into the tables of shifts, scales and gates. */
#include <math.h>

#include "graph/build.h"
#include "graph/side_path.h"
#include "models/dit/graphs.h"

/* A pruned model interpolates between two rows of its table, and has no SiLU. */
static void build_time_embedding(df_graph *g, const df_dit_problem *p)
{
    const int64_t count = p->timesteps;
    df_graph_stage(g, "time_embedding");
    const df_value features = df_input(g, DF_F32, DF_SHAPE(count, df_dit_time_width(p->dit)));
    const df_value rows = df_input(g, DF_I32, DF_SHAPE(2 * count));
    if (!p->dit->size.table_rows) {
        const df_value hidden = df_silu(g, df_linear_float(g, features, DF_DIT_TIME_IN));
        df_graph_output(g, df_silu(g, df_linear_float(g, hidden, DF_DIT_TIME_OUT)));
        return;
    }
    const df_value both = df_gather(g, df_parameter(g, DF_DIT_TIME_TABLE, DF_FIELD_VALUES), rows);
    const df_value low = df_slice(g, both, 0, 0, count), high = df_slice(g, both, 0, count, count);
    df_graph_output(g, df_add(g, low, df_multiply(g, features, df_subtract(g, high, low))));
}

int64_t df_dit_time_width(const df_dit *dit)
{
    return dit->size.table_rows ? 1 : DF_SINUSOID_VALUES;
}

void df_dit_sinusoid(float t, float out[DF_SINUSOID_VALUES])
{
    enum { HALF = DF_SINUSOID_VALUES / 2 };
    for (int k = 0; k < HALF; k++) {
        const double angle = t * pow(10000, -(double)k / HALF);
        out[k] = (float)cos(angle);
        out[HALF + k] = (float)sin(angle);
    }
}

void df_dit_time_inputs(const df_dit *dit, const float *t, int64_t count, float *features,
                        int32_t *rows)
{
    const int64_t last = dit->size.table_rows - 1;
    for (int64_t i = 0; i < count; i++) {
        if (dit->size.table_rows) {
            const float place = fminf(fmaxf(t[i], 0), 1) * (float)last;
            rows[i] = (int32_t)df_min((int64_t)place, last - 1);
            rows[count + i] = rows[i] + 1;
            features[i] = place - (float)rows[i];
            continue;
        }
        df_dit_sinusoid(t[i], features + i * DF_SINUSOID_VALUES);
    }
}

int64_t df_dit_embedding_width(const df_dit *dit)
{
    return dit->size.table_rows ? dit->layers[DF_DIT_TIME_TABLE].cols : dit->size.time_dim;
}

/* Adapters of the full-width layer read the columns beyond the model's own. */
static void build_modulation(df_graph *g, const df_dit_problem *p)
{
    const int64_t own = p->dit->size.time_dim, width = df_dit_embedding_width(p->dit);
    df_graph_stage(g, "adaln_proj");
    const df_value embedding = df_input(g, DF_F32, DF_SHAPE(p->timesteps, width));
    if (width == own) {
        df_graph_output(g, df_linear_float(g, embedding, 0));
        return;
    }
    const df_value y = df_linear_float(g, df_slice(g, embedding, 1, 0, own), 0);
    const df_value side = df_side_path(g, df_slice(g, embedding, 1, own, width - own),
                                       (df_attrs){.keep_float = true}, true);
    df_graph_output(g, side == DF_NO_VALUE ? y : df_add(g, y, side));
}

static const df_weight *time_weights(const df_dit *dit, int index)
{
    (void)index;
    return dit->layers;
}

static const df_weight *final_adaln_weight(const df_dit *dit, int index)
{
    return time_weights(dit, index) + DF_DIT_FINAL_ADALN;
}

static const df_weight *block_adaln_weight(const df_dit *dit, int index)
{
    return dit->blocks[index].layers + DF_BLOCK_ADALN;
}

const df_dit_part df_dit_time_embedding = {time_weights, DF_DIT_LAYERS, build_time_embedding};
const df_dit_part df_dit_block_modulation = {block_adaln_weight, DF_ADAPTED_SLOTS,
                                             build_modulation};
const df_dit_part df_dit_final_modulation = {final_adaln_weight, DF_ADAPTED_SLOTS,
                                             build_modulation};
