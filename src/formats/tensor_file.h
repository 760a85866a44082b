/* One file of tensors, safetensors or GGUF: mapped, with every extent checked and nothing copied.
 */
#ifndef DF_FORMATS_TENSOR_FILE_H
#define DF_FORMATS_TENSOR_FILE_H

#include "base/arena.h"
#include "base/file.h"
#include "base/json.h"
#include "base/shape.h"
#include "formats/codes.h"

#define DF_MAX_HEADER_BYTES 100000000
#define DF_MAX_TENSORS 100000
#define DF_MAX_STORED_RANK 8
#define DF_REDOWNLOAD "the download is incomplete or damaged; fetch it again"

/* The type of the bytes of a quantised GGUF tensor. No file can name it, so no reader of plain
 * tensors accepts it. */
#define DF_BLOCKS DF_E2M1

/* A tensor inside a mapped file. Its data has no particular alignment. */
typedef struct df_stored {
    const char *name;
    df_shape shape;
    df_array array;
    df_format_id blocks; /* if the array is DF_BLOCKS */
} df_stored;

static inline int64_t df_stored_bytes(const df_stored *tensor)
{
    return tensor->array.count * df_dtype_size(tensor->array.dtype);
}

/* "BF16" or "Q4_K" */
const char *df_stored_type(const df_stored *tensor);
/* "BF16 [256, 96]" */
df_text df_stored_text(const df_stored *tensor);

typedef struct df_tensor_file {
    const char *path;
    df_mapping mapping;
    bool is_gguf;
    json_t *metadata; /* NULL if the file has none */
    /* A GGUF's other keys: numbers, booleans and short lists of them. Any other value is null. */
    json_t *numbers;
    df_stored *tensors;
    int64_t count;
    int64_t header_bytes;
    int64_t trailing_bytes; /* after the last tensor */
} df_tensor_file;

/* Names and the tensor list are allocated in `arena`. Close `out` after a failure too. */
df_status df_tensor_file_open(const char *path, df_arena *arena, df_tensor_file *out,
                              df_error *err);
void df_tensor_file_close(df_tensor_file *file);

/* For the readers: sorts the tensors by position from `data` on, refuses any that overlap, and
 * counts the trailing bytes. */
df_status df_tensor_file_check_extents(df_tensor_file *file, const uint8_t *data, df_error *err);

#endif
