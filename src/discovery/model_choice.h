/* Choosing among the checkpoints of a scan that are the same part. */
#ifndef DF_DISCOVERY_MODEL_CHOICE_H
#define DF_DISCOVERY_MODEL_CHOICE_H

#include "discovery/dit_task.h"
#include "discovery/model_scan.h"

/* Returns how many different checkpoints could be `part` for `task`, and gives the first `room` of
 * them. With `lenient`, one that may be another model's counts if none is surely H3's. */
int df_list_candidates(const df_found *found, df_part part, df_weights_task task, bool lenient,
                       const df_found **out, int room);

#endif
