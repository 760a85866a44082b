/* What df_dit_describe says of a model. */
#ifndef DF_PIPELINE_TRANSFORMER_DESCRIPTION_H
#define DF_PIPELINE_TRANSFORMER_DESCRIPTION_H

#include "models/dit/dit.h"

/* The caller frees `*out`. */
df_status df_description_write(const df_dit *dit, const char *attention, char **out, df_error *err);

#endif
