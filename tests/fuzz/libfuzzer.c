/* libFuzzer's entry points, for the target that the program's name ends in. See scripts/fuzz. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "fuzz/targets.h"

static const fuzz_target *target = fuzz_targets;

/* NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-non-const-parameter)
 */

/* The linker puts these in place of the mapping's own: AddressSanitizer guards the end of an
 * allocation, but not that of a mapped file. */
df_status __real_df_mapping_open(const char *path, df_mapping *out, df_error *err);
void __real_df_mapping_close(df_mapping *mapping);

df_status __wrap_df_mapping_open(const char *path, df_mapping *out, df_error *err)
{
    df_mapping file = {0};
    DF_TRY(__real_df_mapping_open(path, &file, err));
    uint8_t *copy = file.size ? malloc((size_t)file.size) : NULL;
    *out = (df_mapping){copy ? memcpy(copy, file.data, (size_t)file.size) : NULL, file.size};
    __real_df_mapping_close(&file);
    return DF_OK;
}

void __wrap_df_mapping_close(df_mapping *mapping)
{
    free((void *)mapping->data);
    *mapping = (df_mapping){0};
}

/* It would zero the pages of such a copy. */
void __wrap_df_mapping_release(const void *data, int64_t size)
{
    (void)data, (void)size;
}

int LLVMFuzzerInitialize(int *count, char ***words)
{
    (void)count;
    while (!df_ends_with(**words, target->name))
        if (!(++target)->name)
            abort();
    fuzz_write_seeds();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    df_error err = {""};
    if (target->read(data, size, &err) != DF_OK && !err.message[0])
        abort();
    return 0;
}

/* NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-non-const-parameter)
 */
