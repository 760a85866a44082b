/* Failed checks in a report. One outranks any timing, wherever the report is shown. */
#ifndef DF_LAB_CHECKS_H
#define DF_LAB_CHECKS_H

#include "base/json.h"

/* The relative L2 error up to which two results count as the same maths, rounded otherwise.
 * Quantised activations magnify a change of rounding. */
#define DF_ROUNDING_TOLERANCE 2e-2

/* Sets `passed`; with a `failure`, which may be NULL, also that and the verdict "failed". */
void df_check_record(json_t *object, const char *failure);
/* Judges an object of a report by its own fields, such as a replay's error. If a check has failed,
 * records that and gives DF_CHECK_FAILED. */
df_status df_check_fields(json_t *object, df_error *err);
/* The limit of a comparison that was given none, from the reports of its two sides. A plug-in
 * claims to do the same maths. Another device, precision or attention does not, and has no limit.
 */
double df_default_limit(const json_t *a, const json_t *b, bool whole_step);

#endif
