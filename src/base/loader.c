#include "base/loader.h"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <stdatomic.h>
#include <string.h>

#include "base/text.h"

static void *explain_null(void *result, df_error *err)
{
    if (!result) {
        const char *reason = dlerror();
        df_error_set(err, "%s", reason ? reason : "the symbol is null");
    }
    return result;
}

void *df_loader_open(const char *path, df_error *err)
{
    return explain_null(dlopen(path, RTLD_NOW | RTLD_LOCAL), err);
}

/* The loader takes a path that it has seen for the library that it loaded then, and descriptors
 * are reused. So each load spells its path anew, with a serial number in extra slashes. */
void *df_loader_open_in_memory(const df_output *file, df_error *err)
{
    static atomic_ulong loads;
    df_text spelling = {""};
    for (unsigned long serial = atomic_fetch_add(&loads, 1) + 1; serial; serial >>= 1)
        spelling = df_format("%s%s.", spelling.text, serial & 1 ? "//" : "/");
    return df_loader_open(df_format("%s%s", spelling.text, file->path).text, err);
}

void df_loader_close(void *handle)
{
    if (handle)
        dlclose(handle);
}

void *df_loader_symbol(void *handle, const char *name, df_error *err)
{
    return explain_null(dlsym(handle, name), err);
}

bool df_loader_bind(const char *path, const df_import *symbols, size_t count, df_error *err)
{
    void *handle = df_loader_open(path, err);
    for (size_t i = 0; handle && i < count; i++) {
        void *symbol = df_loader_symbol(handle, symbols[i].name, err);
        if (!symbol)
            return false;
        memcpy(symbols[i].pointer, (const void *)&symbol, sizeof symbol);
    }
    return handle != NULL;
}

bool df_loader_pin(const char *name)
{
    return dlopen(name, RTLD_LAZY | RTLD_NOLOAD) != NULL;
}

const char *df_loader_path_of(const void *symbol)
{
    Dl_info where;
    return dladdr(symbol, &where) ? where.dli_fname : NULL;
}

/* Linkers put the table of sections last. */
bool df_loader_is_whole(const df_mapping *file)
{
    ElfW(Ehdr) header;
    const uint64_t size = (uint64_t)file->size;
    if (size < sizeof header || memcmp(file->data, ELFMAG, SELFMAG) != 0)
        return false;
    memcpy(&header, file->data, sizeof header);
    return header.e_shoff <= size &&
           (uint64_t)header.e_shnum * header.e_shentsize <= size - header.e_shoff;
}
