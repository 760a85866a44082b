/* Finding the zeros that an unfinished download leaves in a file that already has its full size.
 *
 * Models have honest zeros too: biases, gates, dead or padded rows, an adapter's untrained half. So
 * a run of zeros is a gap only if it tears through a row of a dense matrix, or takes an eighth of a
 * weight that no training leaves empty. A hole is judged by the same rule, as a disk may store
 * honest zeros that way. */
#ifndef DF_FORMATS_GAPS_H
#define DF_FORMATS_GAPS_H

#include "formats/checkpoint.h"

/* Looks at every hole, at a page of every tensor, and at 2,048 more pages of a file. A file of up
 * to 64 MiB is searched whole. */
df_status df_gaps_check_quickly(const df_checkpoint *checkpoint, df_error *err);
/* Looks at every page of that range of the file. */
df_status df_gaps_check_range(const df_tensor_file *file, int64_t begin, int64_t end,
                              df_error *err);

#endif
