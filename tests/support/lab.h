/* What the tests of `compare`, plug-ins and `tune` share. */
#ifndef DF_TESTS_SUPPORT_LAB_H
#define DF_TESTS_SUPPORT_LAB_H

#include "support/program.h"

#define LAB_MODEL "fixtures/dit/comfy_pruned.safetensors"
#define LAB_REQUEST "fixtures/dit/tiny.request.safetensors"
#define LAB_DENOISE                                                                                \
    "denoise --overwrite --diffusion-model " LAB_MODEL " --request " LAB_REQUEST " --steps 2 "

/* Puts `example.so` and `rigged.so` in the scratch folder. False if this build's are not here. */
bool copy_plugins(void);
/* The report of a run that must exit with DF_CHECK_FAILED and an error that holds `cause`. */
json_t *run_failed_check(const char *cause, const char *arguments);
/* Leaves beside `out` the state of LAB_DENOISE after its first step. `name` may be NULL. */
void denoise_halfway(const char *name, const char *value);

#endif
