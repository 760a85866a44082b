/* The container: what a header may hold, and damaged downloads. */
#include <string.h>
#include <unistd.h>

#include "formats/checkpoint.h"
#include "support/program.h"

#define MODEL "fixtures/dit/comfy_pruned.safetensors"
#define REQUEST "fixtures/dit/tiny.request.safetensors"
#define ENTRY(dtype, shape, offsets)                                                               \
    "{'dtype': '" dtype "', 'shape': " shape ", 'data_offsets': " offsets "}"

/* Writes `file` with this header, its single quotes made double, and `size` bytes 0, 1, 2... */
static void write_container(const char *header, int64_t size)
{
    const int64_t length = (int64_t)strlen(header);
    char *bytes = memcpy(scratch_new(char, 8 + length + size), &length, 8);
    for (int64_t i = 0; i < length; i++)
        bytes[8 + i] = (char)(header[i] == '\'' ? '"' : header[i]);
    for (int64_t i = 0; i < size; i++)
        bytes[8 + length + i] = (char)i;
    write_file("file", bytes, 8 + length + size);
}

static void unusual_but_valid_headers_load(void **state)
{
    (void)state;
    /* clang-format off */
    write_container("{\n 'late': {'data_offsets': [5, 9], 'shape': [2, 1], 'dtype': 'BF16'},\n"
                    " '__metadata__': {'key': '{\\'a\\': 1}'},"
                    " 'scalar': " ENTRY("F32", "[]", "[1, 5]") ","
                    " 'empty': " ENTRY("I64", "[3, 0]", "[1, 1]") ","
                    " 'byte': " ENTRY("U8", "[1]", "[0, 1]") "}   ", 9);
    /* clang-format on */
    df_checkpoint file;
    assert_ok(df_checkpoint_open("file", NULL, &file, &test_error));
    assert_int_equal(file.count, 4);
    assert_int_equal(file.files[0].trailing_bytes, 0);
    assert_string_equal(df_checkpoint_metadata(&file, "key"), "{\"a\": 1}");
    assert_string_equal(df_stored_text(df_checkpoint_find(&file, "late")).text, "BF16 [2, 1]");
    assert_memory_equal(df_checkpoint_find(&file, "late")->array.data, "\5\6\7\10", 4);
    assert_int_equal(df_checkpoint_find(&file, "scalar")->array.count, 1);
    assert_int_equal(df_checkpoint_find(&file, "empty")->array.count, 0);
    assert_null(df_checkpoint_find(&file, "absent"));
    df_checkpoint_close(&file);
}

static void offsets_beyond_32_bits_are_kept(void **state)
{
    (void)state;
    /* clang-format off */
    write_container("{'big': " ENTRY("F16", "[65536, 32769]", "[0, 4295098368]") ","
                    " 'last': " ENTRY("U8", "[4]", "[4295098368, 4295098372]") "}", 0);
    /* clang-format on */
    assert_int_equal(truncate("file", read_file("file").size + 4295098368), 0);
    FILE *sparse = fopen("file", "ae");
    require(sparse && fputs("mark", sparse) >= 0 && fclose(sparse) == 0, "cannot extend the file");
    df_checkpoint file;
    assert_ok(df_checkpoint_open("file", NULL, &file, &test_error));
    assert_memory_equal(df_checkpoint_find(&file, "last")->array.data, "mark", 4);
    df_checkpoint_close(&file);
}

/* `file` is refused, by name, wherever a file can be given. */
static void refused_everywhere(const char *cause)
{
    static const char *const commands[] = {
        "denoise --overwrite --diffusion-model file --request " REQUEST " -o out",
        "denoise --overwrite --diffusion-model " MODEL " --request file -o out",
        "inspect file",
        "op linear --weights file --input fixtures/linear/bf16.io.safetensors -o out",
        "op attention --input file -o out",
        "profile block --diffusion-model file --rows 8",
    };
    for (size_t i = 0; i < DF_COUNT(commands); i++)
        assert_holds(run_refused(cause, "%s", commands[i]).err, "error: file: ");
}

static void cut_files_are_refused(void **state)
{
    (void)state;
    const file_bytes whole = read_file(MODEL);
    const struct {
        int64_t size;
        const char *cause;
    } cuts[] = {
        {0, "is empty"},
        {7, "truncated to 7 bytes"},
        {8, "truncated: its header needs"},
        {1000, "truncated: its header needs"},
        {whole.size / 2, "past the end of the file"},
        {whole.size - 1, "1 bytes past the end of the file"},
    };
    for (size_t i = 0; i < DF_COUNT(cuts); i++) {
        write_file("file", whole.data, cuts[i].size);
        refused_everywhere(cuts[i].cause);
    }
    assert_int_equal(unlink("file"), 0);
    refused_everywhere("No such file");
}

static void other_kinds_of_file_are_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"},
        {"<!DOCTYPE html>\n<html><body>Sign in</body></html>", "web page"},
        {"\xef\xbb\xbf\r\n<HTML></HTML>", "web page"},
        {"GGUF\3 and the rest", "GGUF"},
        {"PK\3\4 and the rest", "PyTorch pickle"},
        {"Entry not found", "not a safetensors file"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        write_text("file", cases[i][0]);
        refused_everywhere(cases[i][1]);
    }
    /* What a download manager reserves before it has fetched anything. */
    write_file("file", scratch_new(char, 4096), 4096);
    refused_everywhere("damaged");
}

static void damaged_headers_are_refused(void **state)
{
    (void)state;
    /* clang-format off */
    static const char *const cases[][2] = {
        {"{'a': ", "not valid JSON"},
        {"[]", "not a JSON object"},
        {"{'a': 1}", "tensor a: unknown dtype"},
        {"{'a': " ENTRY("F31", "[1]", "[0, 4]") "}", "unknown dtype F31"},
        {"{'a': " ENTRY("F32", "1", "[0, 4]") "}", "its shape"},
        {"{'a': " ENTRY("F32", "[-1]", "[0, 4]") "}", "its shape"},
        {"{'a': " ENTRY("F32", "[1.0]", "[0, 4]") "}", "its shape"},
        {"{'a': " ENTRY("F32", "[1,1,1,1,1,1,1,1,1]", "[0, 4]") "}", "its shape"},
        {"{'a': " ENTRY("F32", "[4294967296, 4294967296]", "[0, 0]") "}", "too large"},
        {"{'a': " ENTRY("F32", "[1]", "[4]") "}", "data_offsets"},
        {"{'a': " ENTRY("F32", "[1]", "[4, 0]") "}", "data_offsets"},
        {"{'a': " ENTRY("F32", "[1]", "[-4, 0]") "}", "data_offsets"},
        {"{'a': " ENTRY("F32", "[2]", "[0, 4]") "}", "needs 8 bytes, but its offsets span 4"},
        {"{'a': " ENTRY("U8", "[1]", "[9223372036854775806, 9223372036854775807]") "}",
         "past the end"},
        {"{'a': " ENTRY("F32", "[1]", "[0, 4]") ", 'b': " ENTRY("F32", "[1]", "[3, 7]") "}",
         "a and b overlap"},
        {"{'a': " ENTRY("F32", "[1]", "[0, 4]") ", 'a': " ENTRY("F32", "[1]", "[4, 8]") "}",
         "duplicate"},
        {"{'\\u001b[2J': 1}", "tensor ?[2J"},
        {"{'__metadata__': {'_quantization_metadata': 'nvfp4'}}", "_quantization_metadata"},
        {"{'__metadata__': {'_quantization_metadata': '{}'}}", "no `layers`"},
    };
    /* clang-format on */
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        write_container(cases[i][0], 8);
        run_refused(cases[i][1], "inspect file");
    }
}

static void trailing_bytes_only_warn(void **state)
{
    (void)state;
    const file_bytes whole = read_file(MODEL);
    write_file("file", whole.data, whole.size + 1);
    const char *warning = "warning: file: ignoring 1 trailing bytes";
    assert_holds(run_ok("inspect file").err, warning);
    assert_holds(
        run_ok("denoise --overwrite --diffusion-model file --request " REQUEST " -o a -q").err,
        warning);
    assert_lacks(
        run_ok("denoise --overwrite --diffusion-model " MODEL " --request " REQUEST " -o b").err,
        "trailing");
    assert_true(same_bytes("a", "b"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unusual_but_valid_headers_load),
        cmocka_unit_test(offsets_beyond_32_bits_are_kept),
        cmocka_unit_test(cut_files_are_refused),
        cmocka_unit_test(other_kinds_of_file_are_named),
        cmocka_unit_test(damaged_headers_are_refused),
        cmocka_unit_test(trailing_bytes_only_warn),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
