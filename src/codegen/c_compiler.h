/* Building generated C with the system's compiler, and loading the result. */
#ifndef DF_CODEGEN_C_COMPILER_H
#define DF_CODEGEN_C_COMPILER_H

#include "base/cache.h"
#include "base/loader.h"
#include "codegen/maths/launch.h"

#define DF_C_KERNEL_NAME "df_kernel"

/* Gets the shared object for the C prelude and then `kernel`, which defines DF_C_KERNEL_NAME. The
 * compiler is $CC, or cc, gcc or clang; `flags` choose the instruction set. */
df_status df_c_build(const char *kernel, const char *flags, df_cached *out, df_error *err);

/* Release `*library` with df_loader_close. */
df_status df_c_load(const df_buffer *binary, void **library, df_kernel_fn **kernel, df_error *err);

#endif
