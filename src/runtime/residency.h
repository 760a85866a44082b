/* Which weights stay on a device that has its own memory, and streaming the rest.
 *
 * The unit is the weights of one run of a program. Streamed ones take turns in two slots, so that
 * one block's weights arrive while the block before it runs. */
#ifndef DF_RUNTIME_RESIDENCY_H
#define DF_RUNTIME_RESIDENCY_H

#include "runtime/program.h"

typedef struct df_weight_set {
    struct df_weight_set *next;
    const df_program *program;
    const df_weight *weights;
    int64_t runs;
    bool resident, loaded;
    int64_t offset;
} df_weight_set;

/* Zeroed, it is empty. */
typedef struct df_residency {
    df_weight_set *sets; /* the latest first */
    /* The memory holds the resident sets, the slots, and the spare room for loading. */
    int64_t resident_bytes, slot_bytes, spare_bytes;
    int slot_count, last_slot;
    int64_t streamed_bytes; /* of the sets that run more than once and are not resident */
    df_weight_set *in_slot[2];
    void *memory;
} df_residency;

/* Adds to the runs that are expected with these weights. False if memory ran out. */
bool df_residency_expect(df_residency *r, df_arena *arena, const df_program *program,
                         const df_weight *weights, int64_t runs);
/* Keeps the most used sets that `room` allows, and returns the bytes needed, which exceed `room`
 * only if nothing fits. */
int64_t df_residency_fit(df_residency *r, int64_t room);
/* Whether these weights will stay on the device once they are loaded. */
bool df_residency_keeps(const df_residency *r, const df_program *program, const df_weight *weights);
/* Whether no run with these weights will read their file again. */
bool df_residency_holds(const df_residency *r, const df_program *program, const df_weight *weights);
/* Loads the weights unless they are there. They must have been expected. */
df_status df_residency_fetch(df_residency *r, const df_program *program, const df_weight *weights,
                             void **copy, df_error *err);

#endif
