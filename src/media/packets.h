/* A file's packets, which ffprobe lists without decoding them. They tell how long each track is,
 * whatever its headers say or leave out, and whether the file is cut short. */
#ifndef DF_MEDIA_PACKETS_H
#define DF_MEDIA_PACKETS_H

#include <stdio.h>

#include "media/fit.h"

typedef struct df_track_span {
    int index; /* of its stream, set by the caller; -1 for none */
    int64_t packets;
    double start, end;   /* in seconds, of what is to be played */
    double longest, sum; /* of the packets' durations */
} df_track_span;

typedef struct df_packets {
    df_track_span tracks[2];
    /* In bytes, over all streams: where the last packet ends, but for its framing, and the largest.
     */
    double reach, largest;
    bool ends_within_packet; /* or has one that is marked as corrupt */
    bool is_broken;          /* the demuxer missed data that the file's structure promises */
    bool length_is_guessed;  /* the durations in its headers are ffprobe's estimates */
} df_packets;

/* Reads the whole file. Errors leave out the path. */
df_status df_packets_scan(df_fitter fitter, FILE *file, df_packets *packets);

#endif
