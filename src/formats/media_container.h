/* A check of the MP4 files that we write. */
#ifndef DF_FORMATS_MEDIA_CONTAINER_H
#define DF_FORMATS_MEDIA_CONTAINER_H

#include "base/file.h"

/* Whether the file is MP4 boxes that end with it, among them the index and the data. */
bool df_mp4_is_whole(const df_mapping *file);

#endif
