/* How each few-step model was trained to be sampled. On any other schedule it gives a poor clip. */
#ifndef DF_MODELS_DIT_RECIPES_H
#define DF_MODELS_DIT_RECIPES_H

#include "base/json.h"
#include "models/dit/sampler.h"

typedef enum df_recipe_id {
    DF_RECIPE_AUTO,
    DF_RECIPE_NONE,
    DF_RECIPE_TURBO_4,
    DF_RECIPE_TURBO_8,
    DF_RECIPE_TURBO_4_768P,
    DF_RECIPE_TURBO_8_768P,
    DF_RECIPE_LARRYVRH,
    DF_RECIPE_FASTH3_V1,
    DF_RECIPE_FASTH3_V2,
    DF_RECIPE_PDD,
    DF_RECIPE_PDMD,
    DF_RECIPE_DMAD,
    DF_RECIPE_FLEX,
    DF_RECIPE_COUNT
} df_recipe_id;

/* Their names in that order, as --recipe takes them. */
#define DF_RECIPE_NAMES                                                                            \
    "auto|none|turbo-4|turbo-8|turbo-4-768p|turbo-8-768p|larryvrh|fasth3-v1|fasth3-v2|pdd|pdmd|"   \
    "dmad|flex"

#define DF_MAX_GRID_STEPS 64

/* The clips that a model was distilled on. */
typedef enum df_recipe_task {
    DF_FOR_ANY_CLIP,
    DF_FOR_PROMPTS,   /* alone */
    DF_FOR_KEYFRAMES, /* and prompts alone */
    DF_FOR_REFERENCES
} df_recipe_task;

/* Zeroed, it is none. */
typedef struct df_recipe {
    const char *title;
    int steps;
    df_sampler sampler;
    double shifts[DF_STREAM_COUNT];
    double grid[DF_MAX_GRID_STEPS]; /* each step's sigma before the shift; zeros if they are even */
    double alpha;                   /* of its adapter, if that states none; 0 for the rank */
    double sparsity;                /* of VSA, if the model has gates; 0 if it is not known */
    bool needs_gates;               /* no dense version is published */
    bool matches_references;        /* it was trained with --ref-size match */
    df_recipe_task task;
} df_recipe;

extern const df_recipe df_recipes[DF_RECIPE_COUNT];

/* Sets the steps and the grid from a list of sigmas times `unit`, which may end in 0. False unless
 * they fall from at most 1. */
bool df_recipe_read_grid(const json_t *list, double unit, df_recipe *recipe);
/* Whether the two sample alike. */
bool df_recipes_agree(const df_recipe *a, const df_recipe *b);

#endif
