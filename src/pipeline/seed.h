/* --seed random. */
#ifndef DF_PIPELINE_SEED_H
#define DF_PIPELINE_SEED_H

#include "pipeline/pipeline.h"

/* If the call's seed is to be random, gives all ranks one and says which: `earlier`, the decimal
 * text of the one that interrupted work had, or else a new one. `earlier` may be empty. */
df_status df_choose_seed(df_pipeline *pipeline, df_text earlier);

#endif
