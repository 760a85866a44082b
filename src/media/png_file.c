#include "media/png_file.h"

#include <stdlib.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#define SIGNATURE "\x89PNG\r\n\x1a\n"
/* An iTXt chunk's keyword, and then no compression, language or translation. */
#define COMMENT "Comment\0\0\0\0"
/* An empty chunk of our own. Its last capital tells editors to drop it if they change the pixels,
 * while they may keep the comment. */
#define UNEDITED "dfOK"

enum { PAETH = 4, LEVEL = 4, PIECE_BYTES = 1 << 16, CHUNK_FRAMING = 12 };

static void put_number(uint8_t to[4], uint64_t value)
{
    for (int i = 0; i < 4; i++)
        to[i] = (uint8_t)(value >> (24 - 8 * i));
}

static uint32_t number_at(const uint8_t at[4])
{
    return (uint32_t)at[0] << 24 | (uint32_t)at[1] << 16 | (uint32_t)at[2] << 8 | at[3];
}

/* Its data is `head` and then `rest`. */
static df_status write_chunk(df_output *file, const char *type, df_bytes head, const char *rest,
                             df_error *err)
{
    const df_bytes parts[] = {{type, 4}, head, {rest, (int64_t)strlen(rest)}};
    uint8_t number[4];
    uLong crc = 0;
    put_number(number, (uint64_t)(head.size + parts[2].size));
    DF_TRY(df_output_write(file, number, sizeof number, err));
    for (size_t i = 0; i < DF_COUNT(parts); i++) {
        crc = crc32_z(crc, parts[i].data, (size_t)parts[i].size);
        DF_TRY(df_output_write(file, parts[i].data, parts[i].size, err));
    }
    put_number(number, crc);
    return df_output_write(file, number, sizeof number, err);
}

/* Each byte less whichever of its neighbours is nearest to left + up - corner. */
static void filter_row(const uint8_t *row, const uint8_t *above, int64_t bytes, uint8_t *out)
{
    for (int64_t i = 0; i < bytes; i++) {
        const int left = i >= 3 ? row[i - 3] : 0, up = above ? above[i] : 0;
        const int corner = above && i >= 3 ? above[i - 3] : 0;
        const int to_left = abs(up - corner), to_up = abs(left - corner),
                  to_corner = abs(left + up - 2 * corner);
        const int other = to_up <= to_corner ? up : corner;
        out[i] = (uint8_t)(row[i] - (to_left <= to_up && to_left <= to_corner ? left : other));
    }
}

/* `piece` has PIECE_BYTES, and after them room for a filtered row. */
static df_status write_rows(df_output *file, df_pictures p, z_stream *z, uint8_t *piece,
                            df_error *err)
{
    const int64_t bytes = 3 * p.width;
    uint8_t *filtered = piece + PIECE_BYTES;
    filtered[0] = PAETH;
    z->next_out = piece;
    z->avail_out = PIECE_BYTES;
    for (int64_t y = 0, result = Z_OK; result != Z_STREAM_END;) {
        if (z->avail_in == 0 && y < p.height) {
            const uint8_t *row = p.rgb + y * bytes;
            filter_row(row, y++ ? row - bytes : NULL, bytes, filtered + 1);
            z->next_in = filtered;
            z->avail_in = (uInt)(bytes + 1);
        }
        result = deflate(z, y == p.height ? Z_FINISH : Z_NO_FLUSH);
        if (result < Z_OK)
            return df_failed(err, "writing %s: zlib: %s", file->path, zError((int)result));
        if (z->avail_out > 0 && result != Z_STREAM_END)
            continue;
        DF_TRY(write_chunk(file, "IDAT", (df_bytes){piece, PIECE_BYTES - z->avail_out}, "", err));
        z->next_out = piece;
        z->avail_out = PIECE_BYTES;
    }
    return DF_OK;
}

static df_status write_pixels(df_output *file, df_pictures p, df_error *err)
{
    z_stream z = {0};
    uint8_t *piece = malloc((size_t)(PIECE_BYTES + 1 + 3 * p.width));
    const df_status status = piece && deflateInit(&z, LEVEL) == Z_OK
                                 ? write_rows(file, p, &z, piece, err)
                                 : df_out_of_memory(err);
    deflateEnd(&z);
    free(piece);
    return status;
}

df_status df_png_write(df_output *file, df_pictures pictures, const char *label, df_error *err)
{
    const df_bytes nothing = {"", 0}, perceptual = {"", 1};
    uint8_t header[13] = {[8] = 8, [9] = 2}; /* bits, and RGB */
    put_number(header, (uint64_t)pictures.width);
    put_number(header + 4, (uint64_t)pictures.height);
    DF_TRY(df_output_write(file, SIGNATURE, sizeof SIGNATURE - 1, err));
    DF_TRY(write_chunk(file, "IHDR", (df_bytes){header, sizeof header}, "", err));
    DF_TRY(write_chunk(file, "sRGB", perceptual, "", err));
    if (label)
        DF_TRY(write_chunk(file, "iTXt", (df_bytes){COMMENT, sizeof COMMENT}, label, err));
    DF_TRY(write_chunk(file, UNEDITED, nothing, "", err));
    DF_TRY(write_pixels(file, pictures, err));
    return write_chunk(file, "IEND", nothing, "", err);
}

df_status df_png_read_facts(const df_mapping *file, df_media_facts *out, df_error *err)
{
    bool is_unedited = false;
    *out = (df_media_facts){0};
    for (int64_t at = sizeof SIGNATURE - 1; at + CHUNK_FRAMING <= file->size;) {
        const uint8_t *type = file->data + at + 4, *data = type + 4;
        const size_t size = number_at(file->data + at);
        at += CHUNK_FRAMING + (int64_t)size;
        if (at > file->size || crc32_z(0, type, 4 + size) != number_at(data + size))
            break;
        is_unedited |= memcmp(type, UNEDITED, 4) == 0;
        if (memcmp(type, "IEND", 4) == 0)
            out->frames = is_unedited;
        if (out->label || memcmp(type, "iTXt", 4) != 0 || size < sizeof COMMENT ||
            memcmp(data, COMMENT, sizeof COMMENT) != 0)
            continue;
        out->label = strndup((const char *)data + sizeof COMMENT, size - sizeof COMMENT);
        if (!out->label)
            return df_out_of_memory(err);
    }
    return DF_OK;
}
