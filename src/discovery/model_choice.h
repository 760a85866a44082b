/* Choosing among the checkpoints of a scan that are the same part. */
#ifndef DF_DISCOVERY_MODEL_CHOICE_H
#define DF_DISCOVERY_MODEL_CHOICE_H

#include "discovery/dit_task.h"
#include "discovery/model_scan.h"

/* What the parts are needed for. */
typedef struct df_need {
    df_weights_task task;
    df_purpose purpose; /* DF_PURPOSE_STILLS leaves the model open, and the last does not */
    bool has_adapters;  /* which fit either DiT, so that neither can be preferred for a still */
} df_need;

/* Returns how many different checkpoints could be `part`, and gives the first `room` of them. With
 * `lenient`, one that may be another model's or is for other work counts if there is no better. */
int df_list_candidates(const df_found *found, df_part part, df_need need, bool lenient,
                       const df_found **out, int room);

#endif
