/* Graph-to-graph passes. Each takes a verified graph and replaces it by another verified one, or
 * fails and leaves it alone. None recurses, and all take time in proportion to the graph. */
#ifndef DF_GRAPH_PASSES_H
#define DF_GRAPH_PASSES_H

#include "graph/ops.h"
#include "graph/region.h"

#define DF_AS_PRESCRIBED (1u << DF_OPERAND_COUNT)

/* What a graph is lowered for. */
typedef struct df_target {
    unsigned quantised;    /* bit `1 << operand` where activations are quantised */
    unsigned fusions;      /* df_fusion bits */
    df_operand requantise; /* FLOAT: weights keep their formats */
    bool multiplies_bf16;  /* heavy ops multiply BF16 */
    /* Whether the device has a kernel for a node. NULL: for any but a producer. */
    bool (*runs)(const void *device, const df_graph *graph, const df_node *node);
    const void *device;
    bool lacks_fp8;       /* so Sage2's V is F16 */
    bool rounds_products; /* heavy ops multiply BF16, but activations stay F32 */
} df_target;

/* False for DF_NO_VALUE. */
bool df_target_runs(const df_target *target, const df_graph *graph, df_value value);

/* Merges equal nodes, and drops copies and views that change nothing, and gradient stops. */
df_status df_simplify(df_graph *graph, df_error *err);

/* Replaces patterns of primitives by the composites whose df_fusion bit is in `fusions`. */
df_status df_match_composites(df_graph *graph, unsigned fusions, df_error *err);

/* Marks the large linears of other formats, whose weights are then converted to `operand`. */
df_status df_mark_requantised(df_graph *graph, df_operand operand, df_error *err);

/* Puts before each linear what its weight needs: a LoRA's side path, pre_quant_scale, the ConvRot
 * rotation and, if bit `1 << operand` of `quantised` is set for the format's operand, its
 * quantiser. With DF_AS_PRESCRIBED there, weights' df_rounding is followed too. Run it once. */
df_status df_assign_precision(df_graph *graph, unsigned quantised, df_error *err);

/* Replaces each composite whose df_fusion bit is not in `fusions` by its decomposition. */
df_status df_unfuse(df_graph *graph, unsigned fusions, df_error *err);

/* The same for each composite that the target cannot run. */
df_status df_unfuse_unsupported(df_graph *graph, const df_target *target, df_error *err);

/* Folds a SwiGLU or gated residual into the linear whose result only it reads. */
df_status df_fuse_epilogues(df_graph *graph, const df_target *target, df_error *err);

/* Folds what leads to a linear (a norm or SwiGLU, the rotation, the quantiser) into a producer. */
df_status df_fuse_producers(df_graph *graph, const df_target *target, df_error *err);
/* Lets a linear read a convolution's input itself, where the target can. That changes the order of
 * its sums, so no fusion switch turns it off. */
df_status df_fold_windows(df_graph *graph, const df_target *target, df_error *err);

/* Chooses the codes of Sage2's V. Folds a Q/K norm, or a copy, into the phases of attention that
 * quantise its result. */
df_status df_fit_attention(df_graph *graph, const df_target *target, df_error *err);

/* Gives heavy ops BF16 operands, and stores in BF16 what only layers read. The residual stream,
 * the graph's outputs and whatever primitives read stay F32. */
df_status df_autocast(df_graph *graph, df_error *err);
/* Whether that leaves a linear's operands in F32. */
bool df_multiplies_f32(const df_graph *graph, const df_node *linear);

/* Marks the same heavy ops as `bf16_products` instead, with a LoRA's side path however thin it is.
 * A linear's rows are cast once, as it reads them many times; all else stays F32. */
df_status df_round_products(df_graph *graph, df_error *err);

/* Gathers element-wise ops, row gathers and last-axis reductions into regions. It comes last:
 * no other pass sees into a region. */
df_status df_fuse_regions(df_graph *graph, df_region_limits limits, df_error *err);

/* Verifies the graph and runs all the passes above but the last. */
df_status df_lower_for(df_graph *graph, const df_target *target, FILE *log, df_error *err);
/* The same for a target that works in F32 and runs every composite. */
df_status df_lower(df_graph *graph, unsigned quantised, unsigned fusions, FILE *log, df_error *err);
/* Prints the graph under a pass's name, if there is a `log`. */
void df_log_pass(FILE *log, const char *pass, const df_graph *graph);

#endif
