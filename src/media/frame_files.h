/* A clip as numbered PNGs, which one path stands for: `fox-%04d.png` is fox-0001.png and onwards.
 *
 * Whatever is asked about an output that may be such a path is asked here. */
#ifndef DF_MEDIA_FRAME_FILES_H
#define DF_MEDIA_FRAME_FILES_H

#include "base/arena.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "models/file_kind.h"

/* The last `%d` or `%0Nd` in the name of a path that ends in .png; else NULL. */
const char *df_frame_number_in(const char *path);
/* The name, without folders, of frame `number`. */
df_text df_frame_name(const char *pattern, int64_t number);

/* Those that exist, by rising number. */
typedef struct df_frame_files {
    struct df_frame_file {
        const char *path;
        int64_t number;
    } * each;
    int64_t count;
    df_arena memory;
} df_frame_files;

/* A path without a number has itself alone, whether it exists or not. Free `out` after a failure
 * too. */
df_status df_frame_files_find(const char *path, df_frame_files *out, df_error *err);
void df_frame_files_free(df_frame_files *files);

/* df_file_kind_of, and among numbered files the kind that is worth the most. */
df_file_kind df_output_kind(const char *path);
/* It changes when one of the files at `path` does. */
df_digest df_output_stamp(const char *path);
/* Whether writing the output `path` could replace `file`. */
bool df_output_covers(const char *path, const char *file);

#endif
