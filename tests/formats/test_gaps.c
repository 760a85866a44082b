/* Unfinished downloads are refused, and honest zeros are not. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "formats/fingerprint.h"
#include "formats/gaps.h"
#include "formats/weight.h"
#include "support/program.h"
#include "support/tensors.h"

#define DIT "fixtures/dit/comfy.safetensors"
#define LORA "fixtures/dit/quantised/lora.safetensors"
#define DENOISE                                                                                    \
    "denoise --overwrite --request fixtures/dit/tiny.request.safetensors --steps 1 -o out "
#define UNFINISHED "as an unfinished download leaves it"

static df_status check(const char *path, bool whole)
{
    df_checkpoint c;
    df_digest digest;
    assert_ok(df_checkpoint_open(path, NULL, &c, &test_error));
    const df_status status = whole
                                 ? df_checkpoint_contents(&c, (df_reading){0}, &digest, &test_error)
                                 : df_gaps_check_quickly(&c, &test_error);
    df_checkpoint_close(&c);
    return status;
}

static void write_at(const char *path, int64_t offset, const void *data, int64_t size)
{
    const int file = open(path, O_WRONLY | O_CLOEXEC);
    assert_int_equal(pwrite(file, data, (size_t)size, offset), size);
    close(file);
}

static void zero(const char *path, int64_t offset, int64_t size)
{
    write_at(path, offset, scratch_new(char, size), size);
}

static int64_t data_start(file_bytes file)
{
    int64_t header = 0;
    memcpy(&header, file.data, sizeof header);
    return 8 + header;
}

static void a_download_that_stopped_anywhere_is_refused(void **state)
{
    (void)state;
    run_ok("synth --blocks 1 --format int8-convrot -o int8");
    run_ok("synth --blocks 1 --format nvfp4 -o nvfp4");
    run_ok("synth --part llm -o llm");
    run_ok("synth --part vae -o vae");
    run_ok("synth --part audio-vae -o audio");
    static const char *const files[] = {DIT, LORA, "int8", "nvfp4", "llm", "vae", "audio"};
    for (size_t i = 0; i < DF_COUNT(files); i++) {
        const file_bytes file = read_file(files[i]);
        const int64_t start = data_start(file), size = file.size - start;
        assert_ok(check(files[i], false));
        copy_file(files[i], "part");
        for (int64_t share = 15; share >= 0; share--) {
            zero("part", start + size * share / 16, size * (share + 1) / 16 - size * share / 16);
            require(check("part", false) == DF_BAD_INPUT, "%s passed at %ld/16", files[i], share);
        }
    }
}

static void every_format_of_synth_passes(void **state)
{
    (void)state;
    for (int i = 0; i < DF_FORMAT_COUNT; i++) {
        run_ok("synth --blocks 1 --heads 1 -o whole --format %s",
               i == DF_FORMAT_INT8 ? "int8-convrot" : df_weight_formats[i]->name);
        assert_ok(check("whole", false));
    }
}

/* A matrix of 64 rows of 512 F32, with zeros from element `first` to `end`, and another after it.
 */
static df_status check_matrix(const char *name, int64_t first, int64_t end)
{
    tensor_file *file = tensors_new();
    tensor_randomise(tensors_put(file, "last.weight", DF_F32, DF_SHAPE(8, 64)), 1);
    tensor *t = tensors_put(file, name, DF_F32, DF_SHAPE(64, 512));
    tensor_randomise(t, 2);
    memset((float *)t->data + first, 0, (size_t)(4 * (end - first)));
    tensors_save(file, "m");
    return check("m", false);
}

static void zeros_are_judged_by_their_shape_and_their_tensor(void **state)
{
    (void)state;
    enum { ROW = 512, ALL = 64 * ROW };
    static const struct {
        const char *name;
        int first, end;
        bool honest;
    } cases[] = {
        {"fc1.weight", 0, ALL, false},
        {"fc1.weight", 32 * ROW, ALL, false},
        {"fc1.weight", 3 * ROW + 100, 5 * ROW, false},
        {"fc1.weight", 3 * ROW, 5 * ROW + 100, false},
        {"fc1.weight", 3 * ROW, 7 * ROW, true},
        {"fc1.weight_scale", 0, ALL, false},
        {"adaln_proj.linear.weight", 0, ALL, false},
        {"adaln_proj.linear.weight", 16 * ROW, 48 * ROW, true},
        {"attn.to_gate_compress.weight", 0, ALL, true},
        {"mask_token", 0, ALL, true},
        {"fc1.diff", 0, ALL, true},
        {"fc1.lora_B.weight", 0, ALL, true},
        {"fc1.lora_B.weight", 0, 32 * ROW, true},
        {"fc1.lora_B.weight", 20 * ROW, 23 * ROW, true},
        {"fc1.lora_B.weight", 20 * ROW, 40 * ROW, false},
        {"fc1.lora_B.weight", 20 * ROW + 100, ALL, false},
        {"fc1.lora_down.weight", 0, ALL, true},
        {"fc1.lora_down.weight", 50 * ROW, ALL, true},
        {"fc1.lora_down.weight", 5 * ROW, 9 * ROW, false},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        require((check_matrix(cases[i].name, cases[i].first, cases[i].end) == DF_OK) ==
                    cases[i].honest,
                "case %zu, %s", i, cases[i].name);
}

static tensor_file *make_adapter(int64_t rank)
{
    tensor_file *file = tensors_new();
    for (int i = 0; i < 12; i++) {
        const char *stem = scratch_printf("blocks.%d.fc1.lora_", i);
        tensor_randomise(
            tensors_put(file, scratch_printf("%sB.weight", stem), DF_BF16, DF_SHAPE(1024, rank)),
            1);
        tensor_randomise(
            tensors_put(file, scratch_printf("%sA.weight", stem), DF_BF16, DF_SHAPE(rank, 256)), 2);
    }
    return file;
}

static void a_gap_amid_an_adapter_is_told_from_blocks_that_were_turned_off(void **state)
{
    (void)state;
    for (int64_t rank = 16; rank <= 64; rank *= 2) {
        tensor_file *adapter = make_adapter(rank);
        tensors_save(adapter, "adapter");
        const int64_t pages = read_file("adapter").size / (4 * DF_KIB);
        for (int64_t first = pages / 8; first < pages / 2; first += 1 + rank / 16) {
            copy_file("adapter", "part");
            zero("part", first * 4 * DF_KIB, pages / 3 * 4 * DF_KIB);
            require(check("part", false) == DF_BAD_INPUT, "rank %ld, page %ld", rank, first);
        }
        for (tensor *t = adapter->first; t; t = t->next)
            if (df_starts_with(t->name, "blocks.4.") || df_starts_with(t->name, "blocks.5."))
                memset(t->data, 0, (size_t)(2 * t->count));
        tensors_save(adapter, "adapter");
        assert_ok(check("adapter", false));
    }
}

/* An adapter for Q and V alone, in the form that a fused qkv_proj takes. */
static void a_block_diagonal_adapter_passes(void **state)
{
    (void)state;
    enum { ROWS = 64, RANK = 128 }; /* of each third */
    tensor_file *file = tensors_new();
    tensor *t = tensors_put(file, "qkv.lora_B.weight", DF_F32, DF_SHAPE(192, 384));
    for (int i = 0; i < 3 * ROWS * 3 * RANK; i++)
        if (i / (3 * RANK) / ROWS == i % (3 * RANK) / RANK && i % (3 * RANK) / RANK != 1)
            tensor_set(t, i, 0.1f);
    tensors_save(file, "m");
    assert_ok(check("m", false));
}

/* Beyond the size that is searched whole. */
static void a_large_file_is_sampled_and_then_read_once(void **state)
{
    (void)state;
    tensor_file *file = tensors_new();
    tensor *t = tensors_put(file, "fc1.weight", DF_U8, DF_SHAPE(14000, 5000));
    memset(t->data, 1, (size_t)t->count);
    tensors_save(file, "large");
    assert_ok(check("large", false));
    assert_ok(check("large", true));

    const int64_t place = 20 * DF_MIB + 4 * DF_KIB, few = 16 * DF_KIB;
    zero("large", place, few);
    assert_refused(check("large", true), UNFINISHED);
    const int large = open("large", O_WRONLY | O_CLOEXEC);
    if (fallocate(large, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, place, few) != 0)
        skip_because("this disk has no holes");
    close(large);
    assert_refused(check("large", false), UNFINISHED);
    zero("large", place, DF_MIB);
    assert_refused(check("large", false), UNFINISHED);
}

static void a_named_file_is_checked_too(void **state)
{
    (void)state;
    const file_bytes dit = read_file(DIT);
    copy_file(DIT, "model");
    write_text("model.aria2", "");
    run_refused("aria2 has not finished", DENOISE "--diffusion-model model");
    assert_int_equal(symlink("model", "link"), 0);
    run_refused("aria2 has not finished", DENOISE "--diffusion-model link");
    assert_int_equal(unlink("model.aria2"), 0);

    write_at("model", dit.size / 2, dit.data, dit.size);
    run_refused("starts again in its middle", DENOISE "--diffusion-model model");

    rewrite(DIT, "model", EDITS(PUT("blocks.1.mlp.fc2.weight", DF_BF16, 32, 128)));
    run_refused("all of blocks.1.mlp.fc2.weight is zeros", DENOISE "--diffusion-model model");
    run_refused(UNFINISHED, "convert model --format fp8 -o converted");
    run_ok(DENOISE "--diffusion-model model --allow-zeros");

    copy_file(LORA, "lora");
    zero("lora", read_file(LORA).size * 3 / 4, read_file(LORA).size / 4);
    run_refused(UNFINISHED, DENOISE "--diffusion-model " DIT " --lora lora");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_download_that_stopped_anywhere_is_refused),
        cmocka_unit_test(every_format_of_synth_passes),
        cmocka_unit_test(zeros_are_judged_by_their_shape_and_their_tensor),
        cmocka_unit_test(a_gap_amid_an_adapter_is_told_from_blocks_that_were_turned_off),
        cmocka_unit_test(a_block_diagonal_adapter_passes),
        cmocka_unit_test(a_large_file_is_sampled_and_then_read_once),
        cmocka_unit_test(a_named_file_is_checked_too),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
