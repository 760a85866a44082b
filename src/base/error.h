/* Building error messages and sending notes. */
#ifndef DF_BASE_ERROR_H
#define DF_BASE_ERROR_H

#include "base/common.h"
#include "ditfuse/observer.h"
#include "ditfuse/status.h"

void df_error_set(df_error *err, const char *format, ...) DF_PRINTF(2, 3);
/* Puts "context: " before the message. */
void df_error_prefix(df_error *err, const char *format, ...) DF_PRINTF(2, 3);
/* Adds to its end, and cuts the message short rather than the addition. */
void df_error_append(df_error *err, const char *format, ...) DF_PRINTF(2, 3);
void df_error_blame_memory(df_error *err);
/* Hands on a failure that was caught in another df_error. */
void df_error_copy(df_error *err, const df_error *cause);

/* Macros, so that compilers and analysers see that the status is not DF_OK. */
#define df_bad_input(err, ...) (df_error_set(err, __VA_ARGS__), (df_status)DF_BAD_INPUT)
#define df_failed(err, ...) (df_error_set(err, __VA_ARGS__), (df_status)DF_FAILED)
#define df_over_budget(err, ...)                                                                   \
    (df_error_set(err, __VA_ARGS__), df_error_blame_memory(err), (df_status)DF_BAD_INPUT)
#define df_no_memory(err, ...)                                                                     \
    (df_error_set(err, __VA_ARGS__), df_error_blame_memory(err), (df_status)DF_FAILED)
#define df_out_of_memory(err) df_no_memory(err, "out of memory")

/* Returns from the calling function unless `call` gives DF_OK. */
#define DF_TRY(call)                                                                               \
    do {                                                                                           \
        const df_status df_try_status = (call);                                                    \
        if (df_try_status != DF_OK)                                                                \
            return df_try_status;                                                                  \
    } while (0)

/* DF_TRY that adds context to the message. */
#define DF_TRY_IN(call, err, ...)                                                                  \
    do {                                                                                           \
        const df_status df_try_status = (call);                                                    \
        if (df_try_status != DF_OK) {                                                              \
            df_error_prefix(err, __VA_ARGS__);                                                     \
            return df_try_status;                                                                  \
        }                                                                                          \
    } while (0)

void df_note(const df_observer *observer, df_note_level level, const char *format, ...)
    DF_PRINTF(3, 4);

/* Reports progress; DF_CANCELLED if the observer asks to stop. */
df_status df_report_progress(const df_observer *observer, df_progress progress, df_error *err);

#endif
