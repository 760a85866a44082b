/* Which attention and linears are the quickest on a device. That follows from its kind and its
 * paths, and never from timing. */
#ifndef DF_RUNTIME_QUICKEST_H
#define DF_RUNTIME_QUICKEST_H

#include "runtime/program.h"

/* Whether a weight runs faster with DF_PRECISION_INT8 than as it is. */
bool df_gains_by_int8(const df_device *device, const df_weight *weight);

/* It runs nothing, and so takes a mode that awaits its self-test to be right. The result is `tiled`
 * exactly if that is asked for, since VSA and the others suit different models. */
df_attention_mode df_quickest_attention(const df_device *device, df_precision precision,
                                        bool tiled);
/* The same, but a mode that fails its self-test is passed over with a warning. Call it before the
 * device has programs with fast attention. */
df_status df_quickest_tested_attention(df_device *device, df_precision precision, bool tiled,
                                       const df_observer *observer, df_attention_mode *out,
                                       df_error *err);

#endif
