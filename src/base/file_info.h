/* What the system records about a file or folder. */
#ifndef DF_BASE_FILE_INFO_H
#define DF_BASE_FILE_INFO_H

#include "base/error.h"

/* The same under each of the names that links give a file. */
typedef struct df_file_id {
    uint64_t device, number;
} df_file_id;

/* Since 1970. */
typedef struct df_file_time {
    int64_t seconds, nanoseconds;
} df_file_time;

typedef struct df_file_info {
    df_file_id id;
    int64_t size;
    df_file_time modified; /* its contents; programs can set this */
    df_file_time changed;  /* its contents or attributes; programs cannot */
    bool is_regular, is_pipe;
} df_file_info;

/* Follows links. The error holds only the system's reason. */
df_status df_file_info_read(const char *path, df_file_info *out, df_error *err);
/* The same for an open file. */
df_status df_file_info_of(int descriptor, df_file_info *out, df_error *err);

static inline bool df_file_time_equal(df_file_time a, df_file_time b)
{
    return a.seconds == b.seconds && a.nanoseconds == b.nanoseconds;
}

/* Of one file at two moments, as far as its size and time tell. */
static inline bool df_file_info_same_contents(const df_file_info *a, const df_file_info *b)
{
    return a->size == b->size && df_file_time_equal(a->modified, b->modified);
}

static inline bool df_file_id_equal(df_file_id a, df_file_id b)
{
    return a.device == b.device && a.number == b.number;
}

#endif
