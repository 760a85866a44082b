#include "media/mp4_reader.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "media/ffmpeg.h"

#define MOST_BYTES (32 * DF_MIB) /* the longest prompt, with every character escaped twice */

static df_status take_facts(const df_buffer *text, bool is_damaged, df_mp4_facts *out,
                            df_error *err)
{
    json_t *all = NULL;
    const char *comment = NULL, *packets = NULL, *encoder = NULL;
    DF_TRY(df_json_parse(text->data, (int64_t)text->size, &all, err));
    (void)json_unpack(all, "{s:{s:{s:s}}}", "format", "tags", "comment", &comment);
    (void)json_unpack(all, "{s:[{s:s}]}", "streams", "nb_read_packets", &packets);
    /* Editors keep the comment, and add their own name. We write none. */
    (void)json_unpack(all, "{s:{s:{s:s}}}", "format", "tags", "encoder", &encoder);
    *out = (df_mp4_facts){comment ? strdup(comment) : NULL,
                          packets && !is_damaged && !encoder ? strtoll(packets, NULL, 10) : 0};
    const bool lost = comment && !out->comment;
    json_decref(all);
    return lost ? df_out_of_memory(err) : DF_OK;
}

df_status df_mp4_read(const char *path, df_mp4_facts *out, df_error *err)
{
    FILE *file = NULL;
    df_child probe = {0};
    df_buffer text = {0};
    DF_TRY(df_input_open(path, &file, err));
    df_status status =
        df_ffmpeg_start("ffprobe",
                        "-f mp4 -count_packets -of json -show_entries "
                        "format_tags=comment,encoder:stream=nb_read_packets " DF_FFMPEG_FILE(3),
                        &file, 1, &probe, err);
    if (status == DF_OK)
        status = df_child_collect(&probe, MOST_BYTES, &text, err);
    if (status == DF_OK)
        status = df_ffprobe_wait(&probe, err);
    if (status == DF_OK)
        status = take_facts(&text, df_ffmpeg_complaints(&probe).text[0], out, err);
    df_buffer_free(&text);
    df_child_close(&probe);
    fclose(file);
    return status;
}
