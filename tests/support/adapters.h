/* Adapters of each kind with random values, and the weights that they stand for. */
#ifndef DF_TESTS_SUPPORT_ADAPTERS_H
#define DF_TESTS_SUPPORT_ADAPTERS_H

#include "support/program.h"
#include "support/tensors.h"

#define FULL "fixtures/dit/comfy.safetensors"
#define PRUNED "fixtures/dit/comfy_pruned.safetensors"
#define INT8 "fixtures/dit/quantised/pruned_int8_convrot.safetensors"
#define DENOISE_TINY                                                                               \
    "denoise --overwrite --precision f32 --request fixtures/dit/tiny.request.safetensors "
#define DENOISE DENOISE_TINY "--steps 2 --diffusion-model "

typedef enum adapter_kind {
    KIND_PAIRS,
    KIND_DORA,
    KIND_LOKR,           /* both factors whole */
    KIND_LOW_LOKR,       /* w2 in two */
    KIND_TWICE_LOW_LOKR, /* w1 too */
    KIND_DIFFS,
    KIND_COUNT
} adapter_kind;

/* Under the names of a model of plain weights, for those that match a shell pattern. Only diffs are
 * made for vectors. Each alpha gives a scale of 1/2. */
tensor_file *random_adapter(const tensor_file *model, adapter_kind kind, const char *pattern,
                            uint64_t seed);
/* Makes the weights that it changes F32, and applies it to them. Its low-rank products are
 * multiplied by `factor`, and its alphas are not read. */
void merge_adapter(tensor_file *model, const tensor_file *adapter, float strength, float factor);

/* Saves five of different kinds as `0` to `4`, merges them into `merged` at a strength of 1/2, and
 * returns the options that say so. */
const char *stack_adapters(tensor_file *merged);
/* Has two steps of two intervals each. The first step's heads are all but zeros, so that the second
 * alone moves the latents; `merged` gets that one's heads. */
tensor_file *pdd_adapter(tensor_file *merged);

/* Leaves the latents of DENOISE in `want`, which must be far from those of `base`. */
void run_merged(const tensor_file *merged, const char *base);
/* `model`, with those options, gives the same. */
outcome require_merged(const char *model, const char *options);

#endif
