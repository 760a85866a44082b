/* A prompt to a clip, with progress. Usage: example_generate MODELS PROMPT OUTPUT [NAME VALUE]...
 */
#include <stdio.h>

#include "ditfuse/ditfuse.h"

static bool show_progress(void *user, const df_progress *progress)
{
    (void)user;
    fprintf(stderr, "\r%-24s %3.0f%%", progress->stage, 100 * progress->fraction);
    return true; /* false would stop the job, which the same call then continues */
}

int main(int argc, char **argv)
{
    if (argc < 4 || argc % 2 != 0) {
        fprintf(stderr, "usage: %s MODELS PROMPT OUTPUT [NAME VALUE]...\n", argv[0]);
        return DF_BAD_INPUT;
    }
    const df_observer observer = {.progress = show_progress};
    df_options *options = NULL;
    df_error err;
    df_status status = df_options_new(DF_TASK_GENERATE, &options, &err);
    for (int i = 4; i < argc && status == DF_OK; i += 2)
        status = df_options_set(options, argv[i], argv[i + 1], &err);
    if (status == DF_OK)
        status = df_generate(argv[1], argv[2], argv[3], options, &observer, NULL, &err);
    df_options_free(options);
    fprintf(stderr, "\n%s\n", status == DF_OK ? "done" : err.message);
    return (int)status;
}
