/* The terms that adapters add to a linear; formats/weight.h says how they lie in its array. */
#ifndef DF_GRAPH_SIDE_PATH_H
#define DF_GRAPH_SIDE_PATH_H

#include "graph/graph.h"

/* The sum of the terms of `linear`'s slot that have this `other_input`, or DF_NO_VALUE if there are
 * none. `x` is unquantised: merged into quantised weights, so small a change would be lost. */
df_value df_side_path(df_graph *g, df_value x, df_attrs linear, bool other_input);

#endif
