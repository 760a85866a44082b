/* Calling foreign code that may end the process, or leave things in it that cannot be removed. */
#ifndef DF_BASE_ISOLATE_H
#define DF_BASE_ISOLATE_H

#include "base/common.h"

/* Calls `fn` in a forked copy of the process, which prints nothing, and brings back the `bytes` at
 * `result`. False, with `result` as it was, if the call does not return within a minute. */
bool df_run_isolated(void (*fn)(const void *context, void *result), const void *context,
                     void *result, size_t bytes);

#endif
