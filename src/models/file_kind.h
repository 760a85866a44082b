/* What a file on disk is worth to its owner, judged by its contents. */
#ifndef DF_MODELS_FILE_KIND_H
#define DF_MODELS_FILE_KIND_H

#include "base/common.h"

/* From the least to the most. */
typedef enum df_file_kind {
    DF_FILE_NONE, /* nothing is there, or an empty file, a device or a pipe */
    DF_FILE_OTHER,
    DF_FILE_PNG,
    DF_FILE_GIF,
    DF_FILE_WAV,
    DF_FILE_MATROSKA, /* or WebM */
    DF_FILE_MP4,      /* or MOV */
    DF_FILE_RAW_CLIP,
    DF_FILE_LATENTS,
    DF_FILE_STATE,
    DF_FILE_RANDOM_WEIGHTS,
    DF_FILE_MODEL, /* H3's or any other, whole or not */
    DF_FILE_MODEL_TEXT
} df_file_kind;

df_file_kind df_file_kind_of(const char *path);
/* Whether it is a film, a picture or a sound, in a format that ditfuse writes. */
static inline bool df_file_is_media(df_file_kind kind)
{
    return kind >= DF_FILE_PNG && kind <= DF_FILE_MP4;
}

/* "a model", for sentences. */
const char *df_file_kind_description(df_file_kind kind);

#endif
