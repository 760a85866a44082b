/* How calls end. The library never prints and never exits. */
#ifndef DITFUSE_STATUS_H
#define DITFUSE_STATUS_H

#include <stdbool.h>

#ifdef __cplusplus
#define DF_API extern "C" __attribute__((visibility("default")))
#else
#define DF_API __attribute__((visibility("default")))
#endif

/* Each value is also the exit status of the `ditfuse` program. */
typedef enum df_status {
    DF_OK = 0,
    DF_FAILED = 1,       /* the work started and could not be finished */
    DF_BAD_INPUT = 2,    /* a file, option or budget was refused */
    DF_CHECK_FAILED = 3, /* a check that was asked for did not hold; the report is still given */
    DF_CANCELLED = 130   /* the progress callback asked to stop */
} df_status;

/* Filled when a call returns anything but DF_OK. Every call accepts NULL for it. */
typedef struct df_error {
    char message[1023];
    /* Host or device memory was lacking: DF_BAD_INPUT if the plan showed it, else DF_FAILED. */
    bool out_of_memory;
} df_error;

/* The library's version, such as "0.1.0". */
DF_API const char *df_version(void);

#endif
