/* Building CUDA source with NVRTC, which is found at run time and needs no GPU. */
#ifndef DF_CODEGEN_NVRTC_H
#define DF_CODEGEN_NVRTC_H

#include "base/cache.h"
#include "codegen/cuda_libraries.h"

/* The first of these calls in a process chooses the copy: one that knows `architecture`, such as
 * 120, or any. */
df_status df_nvrtc_find_for(int architecture, df_error *err);
df_status df_nvrtc_find(df_error *err);
/* These need one of those to have succeeded. */
const char *df_nvrtc_path(void);
df_text df_nvrtc_version(void);
/* 1208 for 12.8. */
int df_nvrtc_release(void);
/* The newest target, such as 120, whose cubins run on `architecture`; 0 if there is none. */
int df_nvrtc_target(int architecture);

/* "compute_80" and the like give PTX text. "sm_80" and the like give a cubin with line numbers for
 * profilers, and so with its PTX inside. */
df_status df_nvrtc_build(const char *source, const char *architecture, df_cached *out,
                         df_error *err);

#endif
