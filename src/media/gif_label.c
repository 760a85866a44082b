#include "media/gif_label.h"

#include <stdlib.h>
#include <string.h>

#define COMMENT "\x21\xfe"
/* An application's extension, its name of 11 bytes, and the size of its one block. */
#define SEAL                                                                                       \
    "\x21\xff\x0b"                                                                                 \
    "ditfuse 1.0\x10"
#define ENDING "\0;" /* of those blocks, and of the file */

enum { BLOCK_BYTES = 255 };

typedef struct seal {
    char start[sizeof SEAL - 1];
    uint8_t numbers[2][sizeof(int64_t)]; /* the comment's offset, and the frames */
    char ending[sizeof ENDING - 1];
} seal;

df_status df_gif_add_label(df_output *file, const char *label, int64_t frames, df_error *err)
{
    /* In place of the file's last byte, which only says that it is the last. */
    const int64_t offset = fseeko(file->file, -1, SEEK_END) == 0 ? ftello(file->file) : -1;
    if (offset < 0)
        return df_failed(err, "ffmpeg did not leave a whole GIF file");
    DF_TRY(df_output_write(file, COMMENT, sizeof COMMENT - 1, err));
    for (int64_t left = (int64_t)strlen(label), size = 1; size > 0; left -= size, label += size) {
        size = df_min(left, BLOCK_BYTES);
        DF_TRY(df_output_write(file, &(uint8_t){(uint8_t)size}, 1, err));
        DF_TRY(df_output_write(file, label, size, err));
    }
    seal end;
    memcpy(end.start, SEAL, sizeof end.start);
    memcpy(end.numbers, (const int64_t[]){offset, frames}, sizeof end.numbers);
    memcpy(end.ending, ENDING, sizeof end.ending);
    return df_output_write(file, &end, sizeof end, err);
}

df_status df_gif_read_facts(const df_mapping *file, df_media_facts *out, df_error *err)
{
    const int64_t end = file->size - (int64_t)sizeof(seal);
    int64_t numbers[2];
    *out = (df_media_facts){0};
    if (end < 0 || memcmp(file->data + end, SEAL, sizeof SEAL - 1) != 0)
        return DF_OK;
    memcpy(numbers, file->data + end + offsetof(seal, numbers), sizeof numbers);
    int64_t at = numbers[0];
    if (at < 0 || at >= end - 2 || memcmp(file->data + at, COMMENT, 2) != 0)
        return DF_OK;
    char *to = out->label = calloc((size_t)(end - at), 1);
    if (!to)
        return df_out_of_memory(err);
    for (at += 2; file->data[at] && at + 1 + file->data[at] < end; at += 1 + file->data[at])
        to = mempcpy(to, file->data + at + 1, file->data[at]);
    out->frames = at + 1 == end ? numbers[1] : 0;
    return DF_OK;
}
