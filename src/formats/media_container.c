#include "formats/media_container.h"

#include <string.h>

bool df_mp4_is_whole(const df_mapping *file)
{
    bool indexed = false, filled = false;
    int64_t at = 0;
    while (at + 16 <= file->size) {
        const uint8_t *box = file->data + at;
        const bool is_long = memcmp(box, "\0\0\0\1", 4) == 0;
        int64_t size = 0;
        for (int i = is_long ? 9 : 0; i < (is_long ? 16 : 4); i++)
            size = size << 8 | box[i];
        if (size < 8)
            return false;
        indexed |= memcmp(box + 4, "moov", 4) == 0;
        filled |= memcmp(box + 4, "mdat", 4) == 0;
        at += size;
    }
    return at == file->size && indexed && filled;
}
