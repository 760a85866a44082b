/* VSA against FastVideo's results. It needs the folder `shortcuts` among the cases. */
#include "support/check.h"
#include "support/program.h"
#include "support/vsa.h"

#define LIMIT 2e-5

static void check_the_case(check *c)
{
    require_vsa_case(DF_ATTENTION_VSA, NULL, (evaluation){c->kernels}, LIMIT);
    require_vsa_case(DF_ATTENTION_VSA_INT8, NULL, (evaluation){c->kernels}, 0.018);
}

/* The model's tensor that an adapter's `name` changes, as F32; NULL unless it ends with `suffix`.
 */
static tensor *target_of(const tensor_file *model, const char *name, const char *suffix,
                         const char *field)
{
    if (!df_ends_with(name, suffix))
        return NULL;
    tensor *t = tensors_get(model, scratch_replace(name, suffix, field));
    tensor_convert(t, DF_F32);
    return t;
}

static void merge(tensor_file *model, const tensor_file *adapter, const tensor *t)
{
    if (df_ends_with(t->name, ".set_weight"))
        tensors_put_groups(model, scratch_replace(t->name, "set_weight", "weight"), t, 1, 0, 1);
    const float *values = tensor_floats(t);
    tensor *to = target_of(model, t->name, ".diff", ".weight");
    to = to ? to : target_of(model, t->name, ".diff_b", ".bias");
    for (int64_t i = 0; to && i < t->count; i++)
        ((float *)to->data)[i] += values[i];
    to = target_of(model, t->name, ".lora_A.weight", ".weight");
    if (!to)
        return;
    const float *b =
        tensor_floats(tensors_get(adapter, scratch_replace(t->name, "lora_A", "lora_B")));
    const int64_t rank = t->shape.dims[0], cols = t->shape.dims[1];
    for (int64_t i = 0; i < to->count * rank; i++)
        ((float *)to->data)[i / rank] +=
            b[i / rank / cols * rank + i % rank] * values[i % rank * cols + i / rank % cols];
}

/* FastH3's checkpoints are its adapters, merged. */
static void fasth3_s_checkpoints_match(void **state)
{
    (void)state;
    static const char *const kinds[][2] = {{"dense", "exact"}, {"vsa", "vsa"}};
    for (size_t i = 0; i < DF_COUNT(kinds); i++) {
        const char *stem = scratch_printf("cases/shortcuts/fasth3_%s", kinds[i][0]);
        const tensor_file *adapter = tensors_load(scratch_printf("%s.adapter.safetensors", stem));
        const char *expected = scratch_printf("%s.expected.safetensors", stem);
        tensor_file *model = tensors_load("cases/dit/diffusers");
        for (const tensor *t = adapter->first; t; t = t->next)
            merge(model, adapter, t);
        tensors_save(model, "model");
        run_ok("denoise " ANEW "--precision f32 --diffusion-model model --recipe fasth3-v1 "
               "--attention %s --request cases/dit/t2va.request.safetensors -o out",
               kinds[i][1]);
        print_message("%s: video %.1e, audio %.1e\n", kinds[i][0],
                      file_error("out", expected, "video"), file_error("out", expected, "audio"));
        require_close_latents("out", expected, LIMIT, stem);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {KERNEL_TEST(check_the_case),
                                       cmocka_unit_test(fasth3_s_checkpoints_match)};
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
