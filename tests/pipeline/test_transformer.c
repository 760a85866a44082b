/* The resident DiT gives the velocities that `denoise` steps by. */
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "support/resident.h"

#define FULL "fixtures/dit/comfy.safetensors"
#define PRUNED "fixtures/dit/comfy_pruned.safetensors"
#define LORA "fixtures/dit/quantised/lora.safetensors"
#define REQUEST(name) "fixtures/dit/" name ".request.safetensors"
#define WITH(model) "--diffusion-model " model

static void every_kind_of_request_matches_at_any_sigma(void **state)
{
    (void)state;
    static const char *const requests[] = {REQUEST("t2va"), REQUEST("first_last"),
                                           REQUEST("ref2va"), REQUEST("ref2va_video"),
                                           REQUEST("image")};
    static const char *const models[] = {FULL, PRUNED};
    static const double sigmas[] = {0.37, 1, 0.9991};
    for (size_t m = 0; m < DF_COUNT(models); m++) {
        df_transformer *t = open_transformer(models[m], "");
        for (size_t r = 0; r < DF_COUNT(requests); r++) {
            const dit_case *c = load_dit_case(requests[r]);
            df_preparation *p = prepare_case(t, c);
            for (size_t s = 0; s < DF_COUNT(sigmas); s++)
                require_denoise_velocity(p, c, scratch_printf(WITH("%s"), models[m]), sigmas[s]);
            df_dit_discard(p);
        }
        df_dit_close(t);
    }
}

static void two_preparations_alternate(void **state)
{
    (void)state;
    df_transformer *t = open_transformer(PRUNED, "--attention int8");
    dit_case *cases[] = {load_dit_case(REQUEST("t2va")), load_dit_case(REQUEST("first"))};
    df_preparation *preparations[] = {prepare_case(t, cases[0]), prepare_case(t, cases[1])};
    memset((void *)cases[0]->inputs.text, 0, sizeof(float) * 16); /* it was copied */
    for (int i = 0; i < 4; i++) {
        require_denoise_velocity(preparations[i % 2], cases[i % 2],
                                 WITH(PRUNED) " --attention int8", 0.9 - 0.1 * i);
        if (i == 2)
            assert_ok(df_dit_release(t, INT64_MAX, NULL, &test_error));
    }
    df_dit_close(t); /* with its preparations */
}

static void sparse_attention_follows_the_callers_schedule(void **state)
{
    (void)state;
    df_transformer *t =
        open_transformer(PRUNED, "--attention sol --dense-blocks 0 --sparse-tau 100");
    const dit_case *c = load_dit_case(REQUEST("frames362_landscape"));
    df_preparation *p = prepare_case(t, c);
    require_denoise_velocity(p, c, WITH(PRUNED), 0.5);
    const float *dense =
        memcpy(scratch_new(float, c->counts[0]), c->velocities[0], (size_t)(4 * c->counts[0]));
    df_dit_evaluation e = {sizeof e, c->latents[0],    c->latents[1],   0.5f, 0.2f, 3,
                           20,       c->velocities[0], c->velocities[1]};
    for (; e.step <= 4; e.step++) {
        assert_ok(df_dit_evaluate(p, &e, NULL, &test_error));
        assert_int_equal(relative_error(c->velocities[0], dense, c->counts[0]) <= 1e-5, e.step < 4);
    }
    e.step = e.steps = 0;
    assert_refused(df_dit_evaluate(p, &e, NULL, &test_error), "needs step and steps");
    df_dit_close(t);
}

static void adapters_from_memory_are_as_their_files(void **state)
{
    (void)state;
    df_transformer *t = open_transformer(PRUNED, "");
    const dit_case *c = load_dit_case(REQUEST("t2va"));
    df_preparation *p = prepare_case(t, c);
    const df_adapter adapters[] = {load_adapter(LORA, 0.5), load_adapter(LORA, -2)};
    require_denoise_velocity(p, c, WITH(PRUNED), 0.8);
    assert_ok(df_dit_set_adapters(t, adapters, 2, NULL, &test_error));
    require_denoise_velocity(p, c, WITH(PRUNED) " --lora " LORA ":0.5 --lora " LORA ":-2", 0.8);

    df_adapter strange = adapters[0];
    strange.tensors = &(df_named_tensor){"other.weight", DF_F32, {1, {1}}, &(float){1}};
    strange.tensor_count = 1;
    assert_refused(df_dit_set_adapters(t, &strange, 1, NULL, &test_error), "adapter 1");
    require_denoise_velocity(p, c, WITH(PRUNED) " --lora " LORA ":0.5 --lora " LORA ":-2", 0.8);
    assert_ok(df_dit_set_adapters(t, NULL, 0, NULL, &test_error));
    require_denoise_velocity(p, c, WITH(PRUNED), 0.8);
    df_dit_close(t);
}

static void unused_tensors_may_be_allowed(void **state)
{
    (void)state;
    rewrite(
        LORA, "more",
        EDITS(PUT("other.lora_A.weight", DF_F32, 1, 1), PUT("other.lora_B.weight", DF_F32, 1, 1)));
    const df_adapter adapter = load_adapter("more", 1);
    df_transformer *strict = open_transformer(PRUNED, ""),
                   *lenient = open_transformer(PRUNED, "--lora-allow-unused");
    assert_refused(df_dit_set_adapters(strict, &adapter, 1, NULL, &test_error),
                   "--lora-allow-unused");
    assert_ok(df_dit_set_adapters(lenient, &adapter, 1, NULL, &test_error));
    df_dit_close(strict);
    df_dit_close(lenient);
}

static void *discard(void *preparation)
{
    df_dit_discard(preparation);
    return NULL;
}

static bool discard_on_a_thread(void *user, const df_progress *progress)
{
    (void)progress;
    df_preparation **spare = user;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, discard, *spare), 0);
    pthread_join(thread, NULL);
    *spare = NULL;
    return true;
}

static void discarding_waits_for_no_call(void **state)
{
    (void)state;
    df_transformer *t = open_transformer(PRUNED, "");
    const dit_case *c = load_dit_case(REQUEST("tiny"));
    df_preparation *p = prepare_case(t, c), *spare = prepare_case(t, c);
    const df_dit_evaluation e = {sizeof e, c->latents[0],    c->latents[1],   1, 1, 0,
                                 0,        c->velocities[0], c->velocities[1]};
    assert_ok(df_dit_evaluate(p, &e, &(df_observer){&spare, discard_on_a_thread}, &test_error));
    assert_null(spare);
    require_denoise_velocity(p, c, WITH(PRUNED), 0.5);
    df_dit_close(t);
}

static void bad_inputs_are_named(void **state)
{
    (void)state;
    df_transformer *t = open_transformer(PRUNED, "");
    const dit_case *c = load_dit_case(REQUEST("first"));
    df_preparation *p = NULL;
    df_dit_inputs in = c->inputs;
    in.target.height++;
    assert_refused(df_dit_prepare(t, &in, NULL, &p, &test_error), "H and W even");
    in = c->inputs;
    in.text_dim /= 2;
    assert_refused(df_dit_prepare(t, &in, NULL, &p, &test_error), "this model takes");
    in = c->inputs;
    in.conditions = &(df_dit_condition){DF_CONDITION_FIRST_FRAME, c->inputs.conditions->shape,
                                        c->inputs.conditions->video};
    assert_refused(df_dit_prepare(t, &in, NULL, &p, &test_error), "noise");
    assert_null(p);

    p = prepare_case(t, c);
    assert_refused(evaluate_case(p, c, 1.5f, 1), "from 0 to 1");
    assert_refused(evaluate_case(p, c, 1, NAN), "from 0 to 1");
    assert_ok(evaluate_case(p, c, 0, 0));
    *(float *)c->latents[1] = INFINITY;
    assert_refused(evaluate_case(p, c, 1, 1), "the audio holds non-finite");
    df_dit_close(t);
}

static df_transformer *kept;
static const dit_case *kept_case;
static df_adapter kept_adapter;

static bool stop(void *user, const df_progress *progress)
{
    (void)user;
    return progress->fraction < 0.5;
}

static void use_and_discard(int round)
{
    const dit_case *c = kept_case;
    const df_dit_evaluation e = {sizeof e, c->latents[0],    c->latents[1],   1, 1, 0,
                                 0,        c->velocities[0], c->velocities[1]};
    df_preparation *p = prepare_case(kept, c);
    df_dit_memory memory;
    assert_int_equal(df_dit_evaluate(p, &e, &(df_observer){NULL, stop}, &test_error), DF_CANCELLED);
    assert_ok(df_dit_set_adapters(kept, &kept_adapter, round % 2, NULL, &test_error));
    assert_ok(df_dit_evaluate(p, &e, NULL, &test_error));
    assert_ok(df_dit_measure(kept, &c->inputs, &memory, &test_error));
    assert_true(memory.weight_bytes > 0 && memory.host_bytes > 0 && memory.held_bytes == 0);
    df_dit_discard(p);
}

static void fifty_preparations_leak_nothing(void **state)
{
    (void)state;
    kept = open_transformer(PRUNED, "");
    kept_case = load_dit_case(REQUEST("tiny"));
    kept_adapter = load_adapter(LORA, 1);
    require_no_leak(use_and_discard, 4, 50);
    df_dit_close(kept);
    assert_false(is_mapped(".safetensors"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_request_matches_at_any_sigma),
        cmocka_unit_test(two_preparations_alternate),
        cmocka_unit_test(sparse_attention_follows_the_callers_schedule),
        cmocka_unit_test(adapters_from_memory_are_as_their_files),
        cmocka_unit_test(unused_tensors_may_be_allowed),
        cmocka_unit_test(discarding_waits_for_no_call),
        cmocka_unit_test(bad_inputs_are_named),
        cmocka_unit_test(fifty_preparations_leak_nothing),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
