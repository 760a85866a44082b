/* Running one graph once, on host arrays. */
#ifndef DF_RUNTIME_EVALUATE_H
#define DF_RUNTIME_EVALUATE_H

#include "runtime/engine.h"

/* Takes over `graph`, whose inputs are dense and whose outputs are not free. */
df_status df_evaluate(df_device *device, df_engine_options options, df_graph *graph,
                      void *const *inputs, void *const *outputs, df_error *err);

#endif
