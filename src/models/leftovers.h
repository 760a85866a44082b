/* The last step of binding any part: no tensor of its file may go unread, unless that is known to
 * do no harm. Even an empty one can be a mark that changes what the others mean. */
#ifndef DF_MODELS_LEFTOVERS_H
#define DF_MODELS_LEFTOVERS_H

#include "formats/checkpoint.h"

/* `used` has a flag for each tensor of the checkpoint. Sets those of the harmless ones, whose names
 * are `prefix` and then one of `names`, in which a `*` at the end stands for any text. Returns how
 * many it set. */
int64_t df_excuse_tensors(const df_checkpoint *checkpoint, const char *prefix,
                          const char *const *names, bool *used);
#define DF_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Refuses the first tensor that is not `used`, as one that `owner`, such as "H3's video VAE", does
 * not have. */
df_status df_refuse_leftovers(const df_checkpoint *checkpoint, const bool *used, const char *owner,
                              df_error *err);

#endif
