/* Input files, mapped.
 *
 * Another program can write to a file while it is mapped, so ask for its fate before trusting what
 * was read. If the file is cut short or its disk fails, the mapping turns to zeros in place of
 * raising SIGBUS. For that, the process has our handler while any mapping is open; a signal that is
 * not about one of them goes on to the host's. */
#ifndef DF_BASE_MAPPING_H
#define DF_BASE_MAPPING_H

#include "base/file_info.h"

typedef struct df_mapped_file df_mapped_file;

/* A whole regular file, read-only. Zeroed, it is closed; `data` is NULL for an empty file. */
typedef struct df_mapping {
    const uint8_t *data;
    int64_t size;
    df_mapped_file *file;
} df_mapping;

df_status df_mapping_open(const char *path, df_mapping *out, df_error *err);
void df_mapping_close(df_mapping *mapping);
/* Installs the handler again, in case the host has replaced it since the files were opened. */
void df_mappings_guard(void);

typedef enum df_mapping_fate {
    DF_MAPPING_INTACT,
    /* Renamed, removed or given another mode; or written by one who then set its time back. */
    DF_MAPPING_TOUCHED,
    DF_MAPPING_WRITTEN,
    DF_MAPPING_UNREADABLE
} df_mapping_fate;

/* Of the file that is mapped, as it was then. Its path may lead elsewhere by now. */
df_file_info df_mapping_info(const df_mapping *mapping);
df_mapping_fate df_mapping_fate_of(const df_mapping *mapping);
static inline bool df_mapping_is_spoiled(const df_mapping *mapping)
{
    return df_mapping_fate_of(mapping) >= DF_MAPPING_WRITTEN;
}

/* The first range at or after `from` that was never written, where the disk keeps track of that. */
bool df_mapping_find_hole(const df_mapping *mapping, int64_t from, int64_t *begin, int64_t *end);

/* Takes mapped bytes out of the process's resident memory. They stay readable. */
void df_mapping_release(const void *data, int64_t size);
/* For bytes that have just been read: if a df_mapping holds them, that is done to them and to those
 * around them. Other memory is left alone. */
void df_mapping_pass(const void *data, int64_t size);
/* If the file is one that people commonly get in place of the one they want, the rest of a
 * sentence about it, such as "is a web page..."; else NULL. */
const char *df_mapping_recognise(const df_mapping *file);

#endif
