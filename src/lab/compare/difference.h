/* How far one result is from another, overall and by modality. */
#ifndef DF_LAB_COMPARE_DIFFERENCE_H
#define DF_LAB_COMPARE_DIFFERENCE_H

#include "base/dtype.h"
#include "base/json.h"
#include "models/dit/packing.h"

/* Zeroed, it has seen no rows. */
typedef struct df_difference {
    int64_t values;
    bool differs, non_finite; /* in any bit; on either side */
    double max_abs, sum_abs, squares, a_squares, b_squares, products;
    int64_t worst_row;
    double worst_rel_l2;
} df_difference;

/* Adds `count` rows of `width` plain floats from row `first` of `a` and `b`, whose row 0 is row
 * `origin` of the sequence. */
void df_difference_add(df_difference *d, df_array a, df_array b, int64_t width, int64_t first,
                       int64_t count, int64_t origin);
/* |b - a| / |a|. NaN if any value is not finite, so test it with `<=`. */
double df_difference_rel_l2(const df_difference *d);
json_t *df_difference_json(const df_difference *d);
/* null for a number that is not finite. */
json_t *df_json_figure(double value);

enum { DF_TEXT_ROWS, DF_AUDIO_ROWS, DF_VIDEO_ROWS, DF_ALL_ROWS, DF_ROW_KINDS };

/* Rows [first_row, first_row + rows) of the sequence, as a side gave them. */
typedef struct df_result {
    float *values;
    int64_t first_row, rows, width;
} df_result;

void df_differences_add(df_difference by_kind[DF_ROW_KINDS], const df_packing *packing,
                        const df_result *a, const df_result *b);
json_t *df_differences_json(const df_difference by_kind[DF_ROW_KINDS]);
/* DF_CHECK_FAILED, naming the modality and its worst row, unless every value is finite and every
 * kind of row is within `limit`. */
df_status df_differences_check(const df_difference by_kind[DF_ROW_KINDS], double limit,
                               df_error *err);

#endif
