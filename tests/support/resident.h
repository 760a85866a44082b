/* Calling a pipeline or a transformer as an application does. */
#ifndef DF_TESTS_SUPPORT_RESIDENT_H
#define DF_TESTS_SUPPORT_RESIDENT_H

#include "ditfuse/ditfuse.h"
#include "support/program.h"
#include "support/tensors.h"

/* `words` are as on the command line, and are split at spaces. Free the result. */
df_options *options_from(df_task task, const char *words);
df_pipeline *open_pipeline(const char *models, const char *words);
/* Makes the clip of `prompt` and a clip's options `words`, as the file `path`. `report` may be
 * NULL. */
df_status generate_file(df_pipeline *pipeline, const char *prompt, const char *words,
                        const char *path, const json_t **report);

df_transformer *open_transformer(const char *model, const char *words);

/* A request file as a transformer's inputs. Its noise stands for the latents. */
typedef struct dit_case {
    const char *path;
    df_dit_inputs inputs;
    const float *latents[2];
    float *velocities[2];
    int64_t counts[2];
} dit_case;

dit_case *load_dit_case(const char *request);
df_preparation *prepare_case(df_transformer *transformer, const dit_case *c);
/* As step 0 of 1, into the case's `velocities`. */
df_status evaluate_case(df_preparation *preparation, const dit_case *c, float video_sigma,
                        float audio_sigma);
/* Evaluates at `sigma`, and holds the result against one step of `denoise ARGUMENTS` from there. */
void require_denoise_velocity(df_preparation *preparation, const dit_case *c, const char *arguments,
                              double sigma);
/* A LoRA's file as an adapter. */
df_adapter load_adapter(const char *path, double strength);

/* After `settling` rounds, `rounds` more must leave the heap and the open files as they were. Each
 * of the two runs counts its rounds from 0. */
void require_no_leak(void (*round)(int index), int settling, int rounds);
/* Whether the process has mapped a file with that in its path. */
bool is_mapped(const char *name);

#endif
