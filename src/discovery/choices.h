/* The choices that only the user can make, gathered so that one error lists them all. */
#ifndef DF_DISCOVERY_CHOICES_H
#define DF_DISCOVERY_CHOICES_H

#include "discovery/model_scan.h"

#define DF_MAX_LISTED 16

typedef struct df_choice {
    struct df_choice *next;
    const char *title, *flag;
    df_text suffix; /* follows each candidate, as a LoRA's strength does */
    int count;
    const df_found *candidates[DF_MAX_LISTED]; /* the first of them */
} df_choice;

/* Adds a copy to the end of the list. */
df_status df_choices_add(df_choice **list, const df_choice *choice, df_arena *arena, df_error *err);
/* Sets the error, in about `room` characters. Each candidate is a word for the shell that leads to
 * it when `folder`, which may be NULL, is the folder of models. */
void df_choices_describe(const df_choice *list, const char *folder, int room, df_error *err);

#endif
