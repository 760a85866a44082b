/* What the library does. Every task follows the same rules:
 *
 *   options   made for that task by df_options_new, or NULL for the defaults.
 *   report    if not NULL, receives JSON text on success; release it with df_report_free.
 *   outputs   appear by atomic rename, so a failure never harms an existing file. They never
 *             replace a model or a tokenizer.
 *
 * Inputs are mapped. So that a file that is cut short gives an error, the library handles SIGBUS
 * while it has one open, and passes on any that is not about its own files.
 *
 * Tasks share no state and may run on several threads at once.
 *
 * Under an MPI launcher, generate, decode, denoise, profile block and profile step are shared among
 * the ranks, one call at a time, unless the option "ranks" is "off". All ranks return one status.
 * Rank 0 has the notes, the files and the error's message; the others' messages are empty, and
 * their reports hold their `rank` and no results. */
#ifndef DITFUSE_TASKS_H
#define DITFUSE_TASKS_H

#include "ditfuse/observer.h"
#include "ditfuse/options.h"
#include "ditfuse/status.h"

/* Makes a clip with sound from `prompt`, which is UTF-8, or NULL if the "prompt-file" option is
 * set. `models` is a folder that holds H3's parts; it may be NULL if options name them all.
 * The extension of `output` picks its format, such as .mp4, or .safetensors for the raw frames and
 * waveform; with "dry-run" it may be NULL. A run that stops leaves OUTPUT.state.safetensors, from
 * which the same call goes on; one with other settings is refused without "restart". If `output` is
 * this clip already, the report has `finished_before`; another clip is replaced only with
 * "overwrite". "count" and "prompts" make a batch of numbered outputs. This is the one-call form of
 * ditfuse/pipeline.h. */
DF_API df_status df_generate(const char *models, const char *prompt, const char *output,
                             const df_options *options, const df_observer *observer, char **report,
                             df_error *err);

/* Makes such a clip from the file `latents`, or from a run's state. If that has steps left, the
 * clip is its estimate, with a warning. */
DF_API df_status df_decode(const char *models, const char *latents, const char *output,
                           const df_options *options, const df_observer *observer, char **report,
                           df_error *err);

/* Samples the `request` file with the DiT at `model` (a file, an index or a folder) and writes
 * the `video` and `audio` latents to `output`. */
DF_API df_status df_denoise(const char *model, const char *request, const char *output,
                            const df_options *options, const df_observer *observer, char **report,
                            df_error *err);

/* Describes a file or folder from its headers. */
DF_API df_status df_inspect(const char *path, const df_options *options,
                            const df_observer *observer, char **report, df_error *err);

/* Writes the DiT at `model` as one file in ComfyUI's layout, with its blocks' linears in the
 * "format" that the options must give. The report has each changed layer's error. */
DF_API df_status df_convert(const char *model, const char *output, const df_options *options,
                            const df_observer *observer, char **report, df_error *err);

/* Writes a DiT, or the part that "part" names, with random weights, as one file in ComfyUI's
 * layout. For "tokenizer" and "all", `output` is a folder. */
DF_API df_status df_synth_model(const char *output, const df_options *options,
                                const df_observer *observer, char **report, df_error *err);

/* Writes a request with random conditioning and the noise that torch draws from the seed. */
DF_API df_status df_synth_request(const char *output, const df_options *options,
                                  const df_observer *observer, char **report, df_error *err);

/* Says which devices, libraries and compilers were found, and runs each GPU's self-tests anew.
 * Gives DF_CHECK_FAILED, with the report, if one fails or a GPU cannot be used. */
DF_API df_status df_doctor(const df_options *options, const df_observer *observer, char **report,
                           df_error *err);

DF_API void df_report_free(char *report);

#endif
