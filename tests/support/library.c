#include "support/library.h"

#include <string.h>

#include "base/process.h"
#include "support/scratch.h"

void build_library(const char *path, const char *source)
{
    const char *soname = scratch_printf("-Wl,-soname,%s", strrchr(path, '/') + 1);
    const char *const words[] = {"cc", "-shared", "-fPIC", "-w", soname,
                                 "-o", path,      "-xc",   "-",  NULL};
    const df_buffer input = {.data = scratch_printf("%s", source), .size = strlen(source)};
    assert_ok(df_run_program(words, &input, &test_error));
}
