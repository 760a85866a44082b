/* A film's finished latents, on disk.
 *
 * It is a file of latents of the whole film's size, which is filled in from the front. Until it is
 * full its format version is 0, which every reader refuses. */
#ifndef DF_PIPELINE_FILM_REEL_H
#define DF_PIPELINE_FILM_REEL_H

#include "pipeline/latents.h"

/* Zeroed, it is closed. */
typedef struct df_reel {
    df_output file;
    df_mapping mapping; /* made anew after each change, so that a stranger's shows in its fate */
    int64_t header_bytes;
    int version;      /* that it gets once it is full */
    df_media film;    /* the whole one's sizes, and its values in the mapping */
    int64_t frames;   /* that it holds: 0, or 17k + 5 */
    df_digest digest; /* of those */
} df_reel;

/* Latents that start at that latent frame, and at that audio latent, of a film. */
typedef struct df_film_piece {
    df_media media;
    int64_t first[DF_STREAM_COUNT];
} df_film_piece;

int64_t df_reel_bytes(const df_media *film);

/* An empty one, which appears at `path` when its file is committed. With NULL for that, it is a
 * scratch file. Close `out` after a failure too. */
df_status df_reel_create(const char *path, const df_media *film, df_origin origin, df_reel *out,
                         df_error *err);
/* One that an earlier run has filled up to `frames`, which then had `digest`. Likewise. */
df_status df_reel_reopen(const char *path, const df_media *film, df_origin origin, int64_t frames,
                         const char *digest, df_reel *out, df_error *err);
void df_reel_close(df_reel *reel);

/* Takes from the piece what the reel lacks up to frame `end`. What it holds never changes. On
 * return that is safe on the disk. */
df_status df_reel_append(df_reel *reel, const df_film_piece *piece, int64_t end, df_error *err);
/* Copies to `out` the values of one stream that the piece's place and sizes name. */
void df_reel_read(const df_reel *reel, const df_film_piece *piece, df_stream stream, float *out);

/* Fails if another program has written to it. It may be closed. */
df_status df_reel_check_unchanged(const df_reel *reel, df_error *err);

#endif
