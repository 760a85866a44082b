#include "pipeline/admission.h"

#include "formats/fingerprint.h"
#include "formats/gaps.h"

df_status df_admit_weights(const df_checkpoint *file, const df_options *options, df_error *err)
{
    if (!options->allow_zeros)
        DF_TRY(df_gaps_check_quickly(file, err));
    (void)df_checkpoint_fingerprint(file);
    return DF_OK;
}
