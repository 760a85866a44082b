/* DiTs with random weights, laid out as ComfyUI's single files are. */
#ifndef DF_MODELS_DIT_SYNTH_H
#define DF_MODELS_DIT_SYNTH_H

#include "formats/weight.h"
#include "models/dit/layers.h"

typedef enum df_preset { DF_PRESET_TINY, DF_PRESET_H3 } df_preset;

df_dit_size df_dit_preset(df_preset preset, bool pruned);

/* Adds the model's tensors. As in published files, `format` applies to the four large linears of
 * each block, and a quantised one not to the refiner's. */
void df_dit_synthesise(df_writer *writer, const df_dit_size *size, const df_weight_format *format,
                       uint64_t seed);

#endif
