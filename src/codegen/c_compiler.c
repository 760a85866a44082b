#include "codegen/c_compiler.h"

#include <limits.h>
#include <string.h>

#include "base/file_info.h"
#include "base/folder.h"
#include "base/host.h"
#include "base/process.h"
#include "codegen/source.h"

#define FLAGS                                                                                      \
    "-std=c17 -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -fPIC -shared "             \
    "-nostartfiles -pipe -w"
#define MAX_WORDS 64

typedef struct build {
    df_text compiler; /* may be several words, such as "ccache gcc" */
    const char *flags;
    df_buffer source;
} build;

/* Names the compiler's file, size and time, which change with its version; asking it would take
 * longer than loading a kernel. Any word may be the compiler, as the first may only launch it. */
static bool identify(const char *compiler, df_text *identity)
{
    *identity = df_format("%s", compiler);
    for (const char *word = compiler; *word; word += strspn(word, " ")) {
        char path[PATH_MAX];
        df_file_info info;
        const int length = (int)strcspn(word, " ");
        if (df_find_program(df_format("%.*s", length, word).text, path) &&
            df_file_info_read(path, &info, NULL) == DF_OK)
            *identity = df_format("%lld %lld %s %s", (long long)info.size,
                                  (long long)info.modified.seconds, identity->text, path);
        else if (word == compiler)
            return false;
        word += length;
    }
    return compiler[0] != '\0';
}

static df_status find_compiler(df_text *compiler, df_text *identity, df_error *err)
{
    static const char *const usual[] = {"cc", "gcc", "clang"};
    const char *chosen = df_host_variable("CC");
    if (chosen && chosen[0]) {
        *compiler = df_format("%s", chosen + strspn(chosen, " "));
        return identify(compiler->text, identity)
                   ? DF_OK
                   : df_failed(err, "no C compiler: CC is %s, which was not found", chosen);
    }
    for (size_t i = 0; i < DF_COUNT(usual); i++) {
        *compiler = df_format("%s", usual[i]);
        if (identify(usual[i], identity))
            return DF_OK;
    }
    return df_failed(err, "no C compiler: install gcc or clang, or set CC");
}

static df_status compile_to(const build *b, const char *path, df_error *err)
{
    char line[2048], *rest = NULL;
    const char *words[MAX_WORDS + 8];
    int count = 0;
    snprintf(line, sizeof line, "%s " FLAGS " %s", b->compiler.text, b->flags);
    for (char *word = strtok_r(line, " ", &rest); word && count < MAX_WORDS;
         word = strtok_r(NULL, " ", &rest))
        words[count++] = word;
    const char *const tail[] = {"-o", path, "-x", "c", "-", "-lm", NULL};
    memcpy(words + count, tail, sizeof tail);
    return df_run_program(words, &b->source, err);
}

/* A binary that does not load, such as a cross compiler's, must not reach the cache. */
static df_status try_loading(const df_buffer *binary, df_error *err)
{
    void *library = NULL;
    df_kernel_fn *kernel = NULL;
    DF_TRY(df_c_load(binary, &library, &kernel, err));
    df_loader_close(library);
    return DF_OK;
}

static df_status compile(const void *context, df_buffer *binary, df_error *err)
{
    char folder[DF_TEMPORARY_PATH_MAX], path[PATH_MAX];
    DF_TRY_IN(df_folder_make_temporary(folder, err), err,
              "cannot make a temporary folder to compile in");
    snprintf(path, sizeof path, "%s/kernel.so", folder);
    df_status status = compile_to(context, path, err);
    if (status == DF_OK && df_buffer_read(path, binary, NULL) != DF_OK)
        status = df_failed(err, "the compiler %s made no output",
                           ((const build *)context)->compiler.text);
    (void)df_path_remove(path, NULL);
    df_folder_remove(folder);
    return status == DF_OK ? try_loading(binary, err) : status;
}

df_status df_c_build(const char *kernel, const char *flags, df_cached *out, df_error *err)
{
    build b = {.flags = flags};
    df_text identity;
    DF_TRY(find_compiler(&b.compiler, &identity, err));
    DF_TRY(df_buffer_open(&b.source, err));
    df_print_prelude(DF_DIALECT_C, b.source.stream);
    fputs(kernel, b.source.stream);
    df_status status = df_buffer_finish(&b.source, DF_OK, err);
    const char *const key[] = {b.source.data, identity.text, (FLAGS), flags, NULL};
    if (status == DF_OK)
        status = df_cache_get(&(df_cache_recipe){DF_CACHE_C_KERNEL, key, compile, &b}, out, err);
    df_buffer_free(&b.source);
    return status;
}

/* From memory, so that what runs is what was verified, and a cache mounted noexec works. */
df_status df_c_load(const df_buffer *binary, void **library, df_kernel_fn **kernel, df_error *err)
{
    df_output file = {0};
    DF_TRY(df_buffer_as_file(binary, &file, err));
    void *loaded = df_loader_open_in_memory(&file, err);
    void *symbol = loaded ? df_loader_symbol(loaded, DF_C_KERNEL_NAME, err) : NULL;
    df_output_close(&file);
    if (!symbol) {
        df_loader_close(loaded);
        df_error_prefix(err, "cannot load a generated kernel");
        return DF_FAILED;
    }
    *library = loaded;
    memcpy(kernel, &symbol, sizeof symbol);
    return DF_OK;
}
