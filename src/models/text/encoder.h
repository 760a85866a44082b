/* Qwen3-VL as H3 uses it, bound to the tensors of a mapped checkpoint in any published layout. */
#ifndef DF_MODELS_TEXT_ENCODER_H
#define DF_MODELS_TEXT_ENCODER_H

#include "formats/weight.h"
#include "models/dit/synth.h"
#include "models/text/layers.h"
#include "models/text/sequence.h"
#include "models/text/spellings.h"

/* Where a layer's gate and up are stored alike, the gate holds both and the up is empty. */
typedef struct df_text_row {
    df_weight weights[DF_TEXT_WEIGHTS];
} df_text_row;

/* No linear quantises its activations, whatever its format: a few channels of Qwen's are thousands
 * of times the others, and a weight that is used once costs more to read than to multiply. */
typedef struct df_text_encoder {
    const df_checkpoint *checkpoint;
    const char *layout; /* "official", "comfyui" or "llama.cpp" */
    int64_t width;      /* of the result */
    df_text_size size;
    df_weight table;
    df_text_row *units[DF_VISION_MERGER + 1];
    df_error blindness; /* why it cannot read pictures; empty if it can */
    /* Nothing shows it to be Qwen3-VL's, and the plain Qwen3-32B has the same tensors. */
    bool may_be_other;
} df_text_encoder;

/* Takes every size from the tensors and checks every layer against them, reading no weights.
 * An mmproj must be the checkpoint's last file. The result lives in `arena`; `checkpoint` must
 * outlive it. */
df_status df_text_encoder_open(const df_checkpoint *checkpoint, const df_observer *observer,
                               df_arena *arena, df_text_encoder **out, df_error *err);

/* For reports: its layout and sizes, and how many of its layers' linears have each format. */
json_t *df_text_encoder_json(const df_text_encoder *encoder);

/* Adds what its config says, which its checkpoint's digest lacks. */
df_digest df_text_encoder_add_config(const df_text_encoder *encoder, df_digest digest);

/* Refuses another model's tokenizer, and pictures if there is no vision tower. */
df_status df_text_encoder_check(const df_text_encoder *encoder, const df_sequence *sequence,
                                df_error *err);

/* Random weights in ComfyUI's layout. The layers' linears get `format`; NVFP4 gives the storage of
 * the published nvfp4_awq file. It goes with df_tokenizer_synthesise. */
void df_text_encoder_synthesise(df_writer *writer, df_preset preset, const df_weight_format *format,
                                uint64_t seed);

#endif
