/* A layer's weights as they lie in a mapped checkpoint, and the table of their formats. */
#ifndef DF_FORMATS_WEIGHT_H
#define DF_FORMATS_WEIGHT_H

#include "base/random.h"
#include "formats/checkpoint.h"
#include "formats/writer.h"

/* What a linear layer multiplies its weights with. */
typedef enum df_operand {
    DF_OPERAND_FLOAT,
    DF_OPERAND_INT8,
    DF_OPERAND_NVFP4,
    DF_OPERAND_FP8,
    DF_OPERAND_COUNT
} df_operand;

/* What a file prescribes for activations that no kernel multiplies any faster. Only
 * --precision native rounds them so. */
typedef enum df_rounding {
    DF_ROUND_NONE,
    DF_ROUND_INT4,
    DF_ROUND_E5M2,
    DF_ROUND_MXFP8
} df_rounding;

/* Where the rows that the model asks for lie among the stored ones. */
typedef enum df_row_order {
    DF_ROWS_IN_ORDER,
    DF_ROWS_SWAPPED_HALVES,
    DF_ROWS_INTERLEAVED_QKV /* stored head by head; asked for as all q, all k, all v */
} df_row_order;

#define DF_LEAST_SCALE 1e-30f /* that a quantiser gives, so that zeros stay zeros */
#define DF_QKV_HEAD_ROWS 128
#define DF_MAX_WEIGHT_PARTS 3

/* For formats in which runs of the flattened matrix share one of the `block_scales`. */
typedef struct df_weight_groups {
    int64_t size;
    int bits;                  /* of an MLX code */
    df_array biases, codebook; /* either may be absent */
    /* NF4's scales may be codes: nested_map[code] * one of nested_scales + nested_offset. */
    df_array nested_map, nested_scales;
    int64_t nested_size;
    float nested_offset;
    /* Unless it is 0, a group is a block of so many rows by `size` columns, and no run. */
    int64_t rows;
} df_weight_groups;

/* A plain matrix that lies at some place in a larger one. */
typedef struct df_weight_patch {
    const struct df_weight_patch *next;
    df_array values;
    int64_t first_row, rows, first_col, cols;
    df_row_order order;
} df_weight_patch;

/* One stored matrix. W[n, k] = decoded[n, k] * row_scales[n], before any rotation. */
typedef struct df_weight_part {
    int64_t rows;
    const uint8_t *codes;
    int64_t row_bytes;
    df_array block_scales; /* in the format's own arrangement, if it has any */
    df_array row_scales;   /* one a row, one for all, or absent */
    df_array bias;         /* one a row, or absent */
    /* Plain floats only: unless these are 0, a row is the last `run` of every `period` values. */
    int64_t run, period;
    /* Likewise: if there are any, the matrix is these on zeros, and `row_bytes` is 0. They have the
     * weight's type, unless that is F32. */
    const df_weight_patch *patches;
    int64_t width; /* stored columns */
    df_weight_groups groups;
} df_weight_part;

/* A linear's side path is a sum of terms. A term is a run of plain weights, applied in turn. */
typedef enum df_side_role {
    DF_SIDE_NONE,
    DF_SIDE_FIRST, /* begins a term */
    /* Begins a term that is the Kronecker product of this weight with what the rest of it makes. */
    DF_SIDE_KRONECKER,
    DF_SIDE_NEXT
} df_side_role;

/* All but `role` are of a term, and are set in its first weight. */
typedef struct df_side_term {
    df_side_role role;
    df_row_order order; /* of its results */
    int64_t first_row;  /* of the linear's, where those are added */
    bool other_input;   /* it does not read the linear's input, so the model builds it */
} df_side_term;

/* A [rows, cols] matrix: one or more stored parts, stacked and then reordered. A vector, such as
 * a norm's weight, has one row. */
typedef struct df_weight {
    const struct df_weight_format *format;
    int64_t rows, cols;
    df_weight_part parts[DF_MAX_WEIGHT_PARTS];
    int part_count;
    df_row_order order;
    int64_t rotation;    /* ConvRot group size; 0 if the columns are not rotated */
    bool full_precision; /* the file asks that activations stay unquantised */
    df_array pre_quant_scale, input_scale;
    df_rounding rounding;
    bool adapted;      /* terms that read its input follow it in its array */
    df_side_term side; /* if it is in such a term */
    unsigned edits; /* what adapters have done to the weight itself; see models/adapters/edits.h */
} df_weight;

/* The places that a linear takes in an array of weights if it can be adapted. */
enum { DF_ADAPTED_SLOTS = 13 };

typedef struct df_weight_row {
    const df_weight_part *part;
    int64_t row; /* within the part */
} df_weight_row;

/* Decodes columns [first, first + count) of a row, without its row scale or rotation. */
typedef void df_decode_fn(df_weight_row row, int64_t first, int64_t count, float *out);

typedef struct df_weight_format {
    df_format_id id;
    const char *name;       /* for people and for --format */
    const char *descriptor; /* ComfyUI's name; NULL if it has none */
    df_operand operand;     /* the activations that the format prescribes */
    int64_t padding;        /* stored rows and columns are padded to a multiple of this */
    int code_bits;          /* 0 if `bind` finds the width */
    /* Checks the layer's tensors and fills `out`, whose part already has its rows and codes. */
    df_status (*bind)(const df_checkpoint *checkpoint, const char *layer, const df_stored *codes,
                      const json_t *descriptor, df_weight *out, df_error *err);
    /* If shapes leave the width open: takes `cols` as that, if it can be. Else NULL. */
    bool (*fit)(df_weight *weight, int64_t cols);
    /* The plain definition. Back ends have faster ones and are tested against this. */
    df_decode_fn *decode;
    /* Adds a valid layer whose weights are random with about that standard deviation; a
     * plain one if the format cannot have that shape. */
    void (*synthesise)(df_writer *writer, const char *layer, int64_t rows, int64_t cols,
                       float deviation, uint64_t seed);
    /* Suffixes of the tensors that `bind` checks or parses, and the weight does not point to. */
    const char *notes[2];
} df_weight_format;

extern const df_weight_format df_format_f32, df_format_f16, df_format_bf16, df_format_int8,
    df_format_nvfp4, df_format_fp8, df_format_e5m2, df_format_mxfp8, df_format_w4a4, df_format_w4a8,
    df_format_w6a8, df_format_nf4, df_format_mlx, df_format_q8_0, df_format_q4_0, df_format_q4_1,
    df_format_q5_0, df_format_q5_1, df_format_q2_k, df_format_q3_k, df_format_q4_k, df_format_q5_k,
    df_format_q6_k, df_format_fp8_block, df_format_quanto;
extern const df_weight_format *const df_weight_formats[DF_FORMAT_COUNT];

static inline bool df_format_is_plain(const df_weight_format *format)
{
    return format->id <= DF_FORMAT_BF16;
}

static inline bool df_format_is_gguf(const df_weight_format *format)
{
    return format->id >= DF_FORMAT_Q8_0;
}

/* The format of F32, F16 or BF16 values; else NULL. */
const df_weight_format *df_plain_format(df_dtype dtype);
/* The ConvRot group to store `cols` columns with; 0 if none divides them. */
int64_t df_rotation_for(int64_t cols);

/* The tensor of a layer's values or codes, `layer`.weight or what a format has in its place; NULL
 * if there is no such layer. */
const df_stored *df_weight_codes(const df_checkpoint *checkpoint, const char *layer);
/* Binds the linear layer whose tensors are `layer`.weight and so on. Reads only descriptors and
 * single scales. */
df_status df_weight_bind(const df_checkpoint *checkpoint, const char *layer, df_weight *out,
                         df_error *err);
/* The same, and sets `used`, by tensor of the checkpoint, for those that its format read. */
df_status df_weight_take(const df_checkpoint *checkpoint, const char *layer, bool *used,
                         df_weight *out, df_error *err);
/* Binds a plain float vector or matrix. */
df_status df_weight_bind_plain(const df_stored *tensor, df_weight *out, df_error *err);
/* Binds a convolution's plain [out, in, taps...] as [out, in * taps], with a `bias` unless NULL. */
df_status df_weight_bind_kernel(const df_stored *tensor, const df_stored *bias, df_weight *out,
                                df_error *err);
/* Such a kernel with only the last `kept` of its `taps`: 9 of 27 are the last frame's. No copy is
 * made, and no work is spent on the others. */
df_weight df_weight_last_taps(df_weight kernel, int64_t taps, int64_t kept);
/* Stacks the rows of `more` under those of `weight`. Both must want the same activations. */
df_status df_weight_append(df_weight *weight, const df_weight *more, df_error *err);
/* Whether the weight is [rows, cols], after dropping its format's padding. */
bool df_weight_fit(df_weight *weight, int64_t rows, int64_t cols);

/* Whether a program compiled for `a` can run with `b`. */
bool df_weight_same_kind(const df_weight *a, const df_weight *b);
/* Whether one number is every row's scale. */
bool df_weight_has_one_scale(const df_weight *weight);
bool df_weight_has_bias(const df_weight *weight);
/* The format's name, with "-convrot" for rotated INT8, and MLX's with its bits. */
df_text df_weight_format_text(const df_weight *weight);
int64_t df_weight_bytes(const df_weight *weight);
/* Calls `visit` on each array that those count, and returns them too. */
typedef void df_bytes_fn(void *user, df_bytes array);
int64_t df_weight_visit(const df_weight *weight, df_bytes_fn *visit, void *user);
/* Takes it out of the process's resident memory. It must lie in mapped files. */
void df_weight_release(const df_weight *weight);

/* Which of `rows` stored ones the model means by `row`. */
int64_t df_stored_row(df_row_order order, int64_t rows, int64_t row);
df_weight_row df_weight_locate(const df_weight *weight, int64_t row);
float df_weight_row_scale(df_weight_row row);
float df_weight_row_bias(df_weight_row row);

/* The group that column `k` of a row is in, its scale, and what the 16 codes stand for. */
static inline int64_t df_weight_group(df_weight_row row, int64_t k)
{
    const df_weight_groups *g = &row.part->groups;
    return g->rows ? row.row / g->rows * df_div_up(row.part->width, g->size) + k / g->size
                   : (row.row * row.part->width + k) / g->size;
}

float df_weight_group_scale(const df_weight_part *part, int64_t group);
void df_weight_levels(const df_weight_part *part, float levels[DF_CODEBOOK_SIZE]);

/* Whether its rows are not in memory as they are, but have runs or patches. */
static inline bool df_weight_is_gathered(const df_weight_part *part)
{
    return part->run || part->patches;
}

/* Copies columns [first, first + count) of such a row; a value has `size` bytes. */
void df_weight_row_gather(df_weight_row row, int64_t size, int64_t first, int64_t count, void *out);

static inline const uint8_t *df_weight_row_codes(df_weight_row row)
{
    return row.part->codes + row.row * row.part->row_bytes;
}

#endif
