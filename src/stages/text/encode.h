/* The stage from a sequence of tokens and pictures to the DiT's conditioning. */
#ifndef DF_STAGES_TEXT_ENCODE_H
#define DF_STAGES_TEXT_ENCODE_H

#include "models/text/encoder.h"
#include "runtime/stage.h"

/* `out` is [sequence->count, encoder->width], and the caller's to count. A device needs room for
 * only two layers' weights. A result that is not finite is an error. */
df_status df_encode_text(const df_stage_context *context, const df_text_encoder *encoder,
                         const df_sequence *sequence, float *out);

#endif
