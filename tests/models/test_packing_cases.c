/* The packed sequence, the schedules and the noise, against diffusers' own. */
#include <math.h>
#include <string.h>

#include "models/dit/packing.h"
#include "support/tensors.h"

typedef struct reference {
    const char *path;
    df_checkpoint file;
    df_request request;
    const tensor_file *expected;
} reference;

/* Calls `check` for every request; at least nine must have what it needs. */
static void for_each_request(bool (*check)(const reference *))
{
    int checked = 0;
    for (const char **path = find_files("cases/dit/*.request.safetensors"); *path; path++) {
        const int stem = (int)(strlen(*path) - strlen(".request.safetensors"));
        reference r = {.path = *path};
        r.expected = tensors_load(scratch_printf("%.*s.expected.safetensors", stem, *path));
        assert_ok(df_checkpoint_open(*path, NULL, &r.file, &test_error));
        assert_ok(df_request_read(&r.file, NULL, &r.request, &test_error));
        checked += check(&r);
        df_checkpoint_close(&r.file);
    }
    require(checked >= 9, "only %d cases were found", checked);
}

static bool check_rows(const reference *r)
{
    const tensor *positions = tensors_find(r->expected, "position_ids");
    if (!positions)
        return false;
    const int32_t *tags = tensors_get(r->expected, "token_tags")->data;
    const float *want = tensor_floats(positions);
    df_packing packing;
    assert_ok(df_packing_make(&r->request, &packing, &test_error));
    assert_int_equal(packing.rows, positions->shape.dims[0]);

    int64_t row = 0;
    for (const df_segment *s = packing.segments; s < packing.segments + packing.segment_count;
         s++) {
        assert_int_equal(s->first, row);
        for (int64_t i = 0; i < s->rows; i++, row++) {
            float got[3];
            df_segment_position(s, i, got);
            /* Both round a float64 once; only a position that should be 0 can show its error. */
            for (int axis = 0; axis < 3; axis++)
                require(fabsf(got[axis] - want[3 * row + axis]) <= 1e-12f,
                        "%s: row %d, axis %d is %.9g, not %.9g", r->path, (int)row, axis, got[axis],
                        want[3 * row + axis]);
            require(df_segment_tag(&packing, s, i) == tags[row], "%s: the tag of row %d", r->path,
                    (int)row);
        }
    }
    assert_int_equal(row, packing.rows);
    return true;
}

static void require_near(df_array got, df_array want, float limit, const char *path,
                         const char *what)
{
    assert_int_equal(got.count, want.count);
    for (int64_t i = 0; i < want.count; i++)
        require(fabsf(df_array_get(got, i) - df_array_get(want, i)) <= limit,
                "%s: element %d of the %s is %.9g, not %.9g", path, (int)i, what,
                df_array_get(got, i), df_array_get(want, i));
}

static bool check_sigmas(const reference *r)
{
    if (!tensors_find(r->expected, "sigmas_video"))
        return false;
    df_sigmas sigmas;
    assert_true(df_sigmas_make(4, 12, 3, NULL, &sigmas));
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        const tensor *want =
            tensors_get(r->expected, scratch_printf("sigmas_%s", df_stream_name(s)));
        require_near((df_array){sigmas.values[s], DF_F32, 5},
                     (df_array){want->data, want->dtype, want->count}, 0x1p-23f, r->path,
                     want->name);
    }
    return true;
}

static bool check_noise(const reference *r)
{
    const char *seed = df_checkpoint_metadata(&r->file, "noise_seed");
    require(seed, "%s has no noise_seed", r->path);
    const df_request *want = &r->request;
    df_request got = *want;
    float *memory = scratch_new(float, df_request_words(want));
    df_request_draw_noise(&got, strtoull(seed, NULL, 10), memory);
    assert_ptr_not_equal(got.target.video.data, want->target.video.data);
    require_near(got.target.video, want->target.video, 2e-6f, r->path, "video noise");
    require_near(got.target.audio, want->target.audio, 2e-6f, r->path, "audio noise");
    for (int i = 0; i < want->condition_count; i++)
        require_near(got.conditions[i].media.video_noise, want->conditions[i].media.video_noise,
                     2e-6f, r->path, "noise of a condition");
    return true;
}

static void positions_and_tags_match(void **state)
{
    (void)state;
    for_each_request(check_rows);
}

static void sigmas_match(void **state)
{
    (void)state;
    for_each_request(check_sigmas);
}

static void the_seed_gives_the_same_noise(void **state)
{
    (void)state;
    for_each_request(check_noise);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(positions_and_tags_match),
        cmocka_unit_test(sigmas_match),
        cmocka_unit_test(the_seed_gives_the_same_noise),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
