/* What latents or a clip were made from, as saved files record it. docs/files.md has the keys. */
#ifndef DF_PIPELINE_ORIGIN_H
#define DF_PIPELINE_ORIGIN_H

#include "base/hash.h"
#include "base/json.h"
#include "media/output_formats.h"

#define DF_LABEL_VERSION 1

/* Keys of the settings in which two runs may differ, and still make the same clip. The first is for
 * people, and the others change only how sums round. */
#define DF_SETTINGS_NOTES "notes"
#define DF_SETTINGS_ARITHMETIC "arithmetic"
#define DF_SETTINGS_PLANS "tuned_plans"
/* The digest of the pixels and samples that the model was given. */
#define DF_SETTINGS_INPUTS "keyframes_or_references"
/* Of a film: the frames after those of --extend, and the list of its windows' prompts. */
#define DF_SETTINGS_ADDED_FRAMES "added_frames"
#define DF_SETTINGS_WINDOW_PROMPTS "window_prompts"
/* The key of the sources that has a digest of each model's every byte. */
#define DF_SOURCES_DIGESTS "sha256"
/* That of the decoders and of the inputs' files, which only --from compares. */
#define DF_SOURCES_OTHER_DIGESTS "other_sha256"

/* JSON text; either may be NULL. */
typedef struct df_origin {
    const char *settings; /* all that decided the latents */
    const char *sources;  /* its files: their digests, their names, and how they were read */
} df_origin;

/* Equal for runs that make the same latents, but for rounding. */
df_status df_origin_digest(df_origin origin, df_digest *out, df_error *err);
enum { DF_EXCUSE_PLANS = 1, DF_EXCUSE_INPUTS = 2 };

/* Lists in `changes` what differs, and leaves it empty if nothing does. The models' digests count
 * where both have them. */
df_status df_origin_compare(df_origin then, df_origin now, unsigned excused, df_text *changes,
                            df_error *err);
bool df_origins_round_alike(df_origin a, df_origin b);
/* Adds `settings` and `sources`, those that it has, to a report or a label. */
void df_origin_describe(df_origin origin, json_t *object);

/* Of such an object: "settings", or one of the sources' two objects of digests. May be NULL. */
json_t *df_origin_section(const json_t *described, const char *name);

/* The digest in a clip's label is half of one of all that was asked for, and then half of one of
 * the latents. So `generate` can compare the first half before it has any latents. */
enum { DF_LABEL_DIGITS = 64, DF_LABEL_ASKED_DIGITS = DF_LABEL_DIGITS / 2 };

/* A label, which may be NULL, names its file's quality unless that is the default. `path` is as in
 * df_output_quality. */
df_quality df_label_quality(const json_t *label);
void df_label_set_quality(json_t *label, const char *path, df_quality quality);

/* What a clip, latents, a state or a report says of itself: an object with whichever it has of
 * `ditfuse` (a version), `digest`, `settings`, `sources` and, for a clip, `frames` and whether its
 * label `embeds_settings`. */
df_status df_origin_read(const char *path, json_t **out, df_error *err);

#endif
