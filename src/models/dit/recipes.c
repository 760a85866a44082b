#include "models/dit/recipes.h"

#include <string.h>

/* clang-format off */
const df_recipe df_recipes[DF_RECIPE_COUNT] = {
    [DF_RECIPE_TURBO_4] = {"LightX2V Turbo", 4, DF_SAMPLER_EULER, {12, 3}, .alpha = 8, .matches_references = true},
    [DF_RECIPE_TURBO_8] = {"LightX2V Turbo", 8, DF_SAMPLER_EULER, {12, 3}, .alpha = 8, .matches_references = true},
    [DF_RECIPE_TURBO_4_768P] = {"LightX2V Turbo 768p", 4, DF_SAMPLER_EULER, {6, 3}, .alpha = 128, .matches_references = true},
    [DF_RECIPE_TURBO_8_768P] = {"LightX2V Turbo 768p", 8, DF_SAMPLER_EULER, {6, 3}, .alpha = 8, .matches_references = true},
    [DF_RECIPE_LARRYVRH] = {"larryvrh's Turbo", 6, DF_SAMPLER_EULER, {12, 3}},
    [DF_RECIPE_FASTH3_V1] = {"FastH3 v1", 4, DF_SAMPLER_EULER, {12, 3}, {0.999, 0.749, 0.5, 0.25},
                             .sparsity = 0.9, .task = DF_FOR_PROMPTS},
    [DF_RECIPE_FASTH3_V2] = {"FastH3 V2", 8, DF_SAMPLER_EULER, {10, 3}, {0.999, 0.874, 0.749, 0.624, 0.5, 0.375, 0.25, 0.125},
                             .sparsity = 0.8, .needs_gates = true, .task = DF_FOR_PROMPTS},
    [DF_RECIPE_PDD] = {"PDD", 8, DF_SAMPLER_EULER, {12, 3}},
    [DF_RECIPE_PDMD] = {"PDMD", 2, DF_SAMPLER_EULER, {12, 3}},
    [DF_RECIPE_DMAD] = {"DMAD", 4, DF_SAMPLER_RENOISE, {12, 2}},
    [DF_RECIPE_FLEX] = {"Pika H3 Flex", 6, DF_SAMPLER_RENOISE, {12, 3}, {1, 0.75, 0.5, 0.25, 0.1, 0.04}},
};
/* clang-format on */

bool df_recipe_read_grid(const json_t *list, double unit, df_recipe *recipe)
{
    size_t count = json_array_size(list);
    const json_t *last = json_array_get(list, count - 1);
    count -= json_is_number(last) && json_number_value(last) == 0;
    bool falling = count > 0 && count <= DF_MAX_GRID_STEPS;
    memset(recipe->grid, 0, sizeof recipe->grid);
    for (size_t i = 0; falling && i < count; i++) {
        const double sigma = json_number_value(json_array_get(list, i)) / unit;
        falling = sigma > 0 && (i ? sigma < recipe->grid[i - 1] : sigma <= 1);
        recipe->grid[i] = sigma;
    }
    recipe->steps = (int)count;
    return falling;
}

bool df_recipes_agree(const df_recipe *a, const df_recipe *b)
{
    bool same = a->steps == b->steps && a->sampler == b->sampler && a->sparsity == b->sparsity;
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        same &= a->shifts[s] == b->shifts[s];
    for (int i = 0; i < DF_MAX_GRID_STEPS; i++)
        same &= a->grid[i] == b->grid[i];
    return same;
}
