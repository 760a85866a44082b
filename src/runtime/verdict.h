/* The result of one of a device's self-tests. */
#ifndef DF_RUNTIME_VERDICT_H
#define DF_RUNTIME_VERDICT_H

#include "base/text.h"

typedef enum df_outcome { DF_ABSENT, DF_PASSED, DF_REJECTED, DF_UNTESTED } df_outcome;

typedef struct df_verdict {
    df_outcome outcome;
    df_text detail;
} df_verdict;

#endif
