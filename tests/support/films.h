/* Films of tiny windows, on the models of support/small_models.h. */
#ifndef DF_TESTS_SUPPORT_FILMS_H
#define DF_TESTS_SUPPORT_FILMS_H

#include "support/resident.h"
#include "support/small_models.h"

/* Each window samples 22 frames, and adds 17. */
#define TINY_WINDOWS "-W 32 -H 32 --window 22 --overlap 5 --steps 2 "
#define TINY_FILM "generate -d models " TINY_WINDOWS

/* Saves as `path` the latents that `generate` makes with those options, and stops before the slow
 * decoding. `prompt` may be NULL. Its notes are left in `notes`. */
const tensor_file *film_latents(const char *prompt, const char *words, const char *path);

/* `count` latent frames of `video`, or audio latents of `audio`, from `first` on. */
tensor *latents_excerpt(const tensor_file *file, const char *name, int64_t first, int64_t count);
/* Whether two films have the very same latents for their first `frames`. */
bool start_alike(const tensor_file *a, const tensor_file *b, int64_t frames);

#endif
