/* What every file of weights goes through, once it is open. */
#ifndef DF_PIPELINE_ADMISSION_H
#define DF_PIPELINE_ADMISSION_H

#include "options/options.h"

/* Refuses an unfinished download, and takes the fingerprint that later checks compare with. */
df_status df_admit_weights(const df_checkpoint *file, const df_options *options, df_error *err);

#endif
