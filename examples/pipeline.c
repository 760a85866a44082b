/* Several clips from one load, each of which starts with the last frame of the one before.
 * Usage: example_pipeline MODELS WIDTH HEIGHT FRAMES STEPS PROMPT... writes shot-1.mp4 and so on.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ditfuse/ditfuse.h"

typedef struct ending {
    int64_t width, height;
    uint8_t *rgb;
} ending;

static bool make_room(void *user, const df_clip_info *info)
{
    ending *e = user;
    *e = (ending){info->width, info->height, malloc((size_t)(info->width * info->height * 3))};
    return e->rgb != NULL;
}

static bool keep_frame(void *user, int64_t index, const uint8_t *rgb)
{
    (void)index;
    const ending *e = user;
    memcpy(e->rgb, rgb, (size_t)(e->width * e->height * 3));
    return true;
}

int main(int argc, char **argv)
{
    static const char *const names[] = {"width", "height", "frames", "steps"};
    enum { FIRST_PROMPT = 6 };
    if (argc <= FIRST_PROMPT) {
        fprintf(stderr, "usage: %s MODELS WIDTH HEIGHT FRAMES STEPS PROMPT...\n", argv[0]);
        return DF_BAD_INPUT;
    }
    df_options *options = NULL;
    df_pipeline *pipeline = NULL;
    df_error err;
    df_status status = df_options_new(DF_TASK_PIPELINE, &options, &err);
    for (int i = 0; i < 4 && status == DF_OK; i++)
        status = df_options_set(options, names[i], argv[2 + i], &err);
    if (status == DF_OK)
        status = df_pipeline_open(argv[1], options, NULL, &pipeline, &err);
    df_options_free(options);

    ending before = {0};
    for (int i = FIRST_PROMPT; i < argc && status == DF_OK; i++) {
        char path[32];
        snprintf(path, sizeof path, "shot-%d.mp4", i - FIRST_PROMPT + 1);
        df_clip_settings clip = {.size = sizeof clip, .prompt = argv[i]};
        if (before.rgb)
            clip.first_frame.pictures = (df_pictures){1, before.height, before.width, before.rgb};
        ending after = {0};
        const df_sink sink = {path, &after, make_room, keep_frame};
        status = df_pipeline_generate(pipeline, &clip, &sink, NULL, NULL, &err);
        free(before.rgb);
        before = after;
    }
    free(before.rgb);
    df_pipeline_close(pipeline);
    fprintf(stderr, "%s\n", status == DF_OK ? "done" : err.message);
    return (int)status;
}
