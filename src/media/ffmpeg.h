/* Running ffmpeg and ffprobe, and reading their complaints.
 *
 * They never see a user's path or text. Files are handed over open and named by DF_FFMPEG_FILE, so
 * nothing in a name can be taken for an option, a protocol or a pattern. */
#ifndef DF_MEDIA_FFMPEG_H
#define DF_MEDIA_FFMPEG_H

#include "base/process.h"
#include "base/text.h"
#include "models/media.h"

/* The child's file `number`, counted from DF_CHILD_FIRST_FILE. */
#define DF_FFMPEG_FILE(number) "file:" DF_CHILD_FILE_PATH(number)
#define DF_FFMPEG_ADVICE                                                                           \
    "install a full build of ffmpeg 4.4 or later (`apt install ffmpeg` or `conda install -c "      \
    "conda-forge ffmpeg`)"

/* `program` is "ffmpeg" or "ffprobe", and `arguments` is split at spaces. A program that is not
 * installed is DF_BAD_INPUT. Close `out` after a failure too. */
df_status df_ffmpeg_start(const char *program, const char *arguments, FILE *const *files,
                          int file_count, df_child *out, df_error *err);
/* The first errors that it has logged; empty if there are none. It survives some. */
df_text df_ffmpeg_complaints(const df_child *child);
/* The first line of its log that `matters`, without its level; empty if there is none. */
df_text df_ffmpeg_find_line(const df_child *child, bool (*matters)(const char *line));
bool df_ffmpeg_logged(const df_child *child, const char *words);
/* Waits for it. If it failed, the result is DF_FAILED and the error says why. */
df_status df_ffmpeg_wait(df_child *child, df_error *err);
df_status df_ffprobe_wait(df_child *child, df_error *err);
/* Whether such an error tells of a signal or of a lack of memory, which is the fault of neither the
 * file nor the installation. It then says what to do. */
bool df_ffmpeg_was_stopped(const df_error *error);

#endif
