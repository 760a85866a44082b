/* The end-to-end cases of a folder's pipeline/cases.json. */
#ifndef DF_TESTS_SUPPORT_CLIP_CASE_H
#define DF_TESTS_SUPPORT_CLIP_CASE_H

#include "support/program.h"
#include "support/tensors.h"

typedef struct clip_limits {
    double error; /* relative L2, of both latents and of the waveform */
    int levels;   /* of any pixel */
} clip_limits;

#define F32_CLIP ((clip_limits){1e-3, 1})
#define BF16_CLIP ((clip_limits){7e-3, 2})

/* Runs `generate` on the case at a path such as "end_to_end/0". `options` name the models. */
outcome check_clip_case(const char *root, const char *path, const char *options,
                        clip_limits limits);

/* Cases keep every few values. This is a case's step under `key`, or 1. */
int64_t stride_of(const json_t *entry, const char *key);
/* Keeps every `step`th index of an axis, in place. */
void thin_out(tensor *t, int axis, int64_t step);
/* The largest difference between two U8 tensors of one shape. */
int worst_pixel(const tensor *got, const tensor *want);

#endif
