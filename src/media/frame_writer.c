#include "media/frame_writer.h"

#include <stdlib.h>

#include "base/file.h"
#include "media/frame_files.h"
#include "media/png_file.h"

df_status df_frames_add(const df_output_set *set, const char *pattern, int64_t number,
                        df_pictures picture, const char *label, df_error *err)
{
    df_output file = {0};
    df_status status = df_output_set_add(set, df_frame_name(pattern, number).text, &file, err);
    if (status == DF_OK)
        status = df_png_write(&file, picture, label, err);
    if (status == DF_OK)
        status = df_output_commit(&file, err);
    df_output_close(&file);
    return status;
}

static bool is_own_frame(const char *path)
{
    df_media_facts facts = {0};
    const bool own = df_file_kind_of(path) == DF_FILE_PNG &&
                     df_png_read_facts(path, &facts, NULL) == DF_OK && facts.frames == 1;
    free(facts.label);
    return own;
}

df_status df_frames_commit(const df_output_set *set, const char *pattern, int64_t count,
                           df_error *err)
{
    df_frame_files files;
    DF_TRY(df_output_set_commit(set, err));
    df_status status = df_frame_files_find(pattern, &files, err);
    for (int64_t i = 0; i < files.count && status == DF_OK; i++)
        if (files.each[i].number > count && is_own_frame(files.each[i].path))
            status = df_path_remove(files.each[i].path, err);
    df_frame_files_free(&files);
    if (status != DF_OK)
        df_error_prefix(err, "removing an earlier clip's frames from %s", pattern);
    return status;
}
