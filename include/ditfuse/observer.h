/* Progress, notes and cancellation for long calls. */
#ifndef DITFUSE_OBSERVER_H
#define DITFUSE_OBSERVER_H

#include <stdbool.h>

typedef enum df_note_level {
    DF_NOTE_WARNING, /* the result may not be what was meant */
    DF_NOTE_INFO,    /* a choice that the library made */
    DF_NOTE_DETAIL
} df_note_level;

/* Made by the library; later versions may add fields at the end. */
typedef struct df_progress {
    const char *stage;
    int step;        /* the step under way, from 1; 0 in a stage without steps */
    int steps;       /* 0 in a stage without steps */
    double fraction; /* of this stage's work, 0 to 1 */
    int rank;        /* under an MPI launcher; only rank 0 should show progress */
    /* Once, when the work is planned and about to start: the report so far, as JSON. Else NULL. */
    const char *plan;
    int window, windows; /* while a long clip's window is made, its number from 1; else 0 */
} df_progress;

/* Callbacks run on the calling thread. Either may be NULL, as may the observer itself. */
typedef struct df_observer {
    void *user;
    /* Called between kernels. Return false to stop: the call then returns DF_CANCELLED. */
    bool (*progress)(void *user, const df_progress *progress);
    void (*note)(void *user, df_note_level level, const char *text);
} df_observer;

#endif
