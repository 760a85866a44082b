/* ComfyUI's default files at their real sizes, as sparse files whose weights are all zero. */
#ifndef DF_TESTS_SUPPORT_DEFAULT_SET_H
#define DF_TESTS_SUPPORT_DEFAULT_SET_H

#include "support/program.h"

/* The DiT's header and the tokenizer are the published ones if `cases` has them. */
void write_default_set(void);
/* Prints and returns the report of a dry run of the default clip, with a first frame. */
const json_t *plan_default_clip(const char *options);
/* Adds MiniMax-H3-Image's two files to the set, and does the same for an edit at 4096x4096. */
const json_t *plan_large_picture(const char *options);

#endif
