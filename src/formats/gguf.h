/* GGUF files, versions 2 and 3, read into the same form as safetensors ones. */
#ifndef DF_FORMATS_GGUF_H
#define DF_FORMATS_GGUF_H

#include "formats/tensor_file.h"

#define DF_GGUF_ALIGNMENT 32
#define DF_GGUF_SHAPE_KEY "comfy.gguf.orig_shape."

enum {
    DF_GGUF_U32 = 4,
    DF_GGUF_I32,
    DF_GGUF_F32,
    DF_GGUF_BOOL,
    DF_GGUF_STRING,
    DF_GGUF_ARRAY,
    DF_GGUF_F64 = 12
};

typedef struct df_gguf_type {
    const char *name;
    uint32_t number;
    df_dtype dtype;      /* DF_BLOCKS for a quantised type */
    df_format_id format; /* of such a type */
} df_gguf_type;

/* NULL if GGUF has no such type. `format` counts only with DF_BLOCKS. */
const df_gguf_type *df_gguf_type_of(df_dtype dtype, df_format_id format);

bool df_is_gguf(const df_mapping *file);
/* Fills `file` from its mapping. String values become its metadata, others its numbers, and a
 * reshaped tensor gets its true shape. */
df_status df_gguf_read(df_arena *arena, df_tensor_file *file, df_error *err);

#endif
