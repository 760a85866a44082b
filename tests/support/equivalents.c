#include "support/equivalents.h"

static df_arena arena;

static void require_close(const char *path, df_pictures got, df_pictures want, double limit)
{
    assert_memory_equal(&got, &want, offsetof(df_pictures, rgb));
    const int64_t count = want.count * want.height * want.width * 3;
    int64_t sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += abs(got.rgb[i] - want.rgb[i]);
    print_message("%s: %.2f\n", path, (double)sum / (double)count);
    require((double)sum <= limit * (double)count, "%s is off by more than %g", path, limit);
}

static df_status read_picture(const char *path, df_pictures *out)
{
    df_media_info info;
    DF_TRY(df_media_probe((df_fitter){path, .err = &test_error}, DF_REFERENCE_IMAGE, &info));
    return read_keyframe(path, info.width, info.height, false, &arena, listen_for_notes(), out);
}

void require_plain(const char *path, double limit)
{
    df_pictures got = {0}, want = {0};
    assert_ok(read_picture(scratch_printf("%s.plain.png", path), &want));
    assert_ok(read_picture(path, &got));
    assert_lacks(notes, "warning");
    require_close(path, got, want, limit);
    df_arena_free(&arena);
}

static df_status read_film(const char *path, df_pictures *frames, df_sound *sound)
{
    return read_reference(&(df_reference){DF_REFERENCE_VIDEO, {path}}, 5, &arena,
                          listen_for_notes(), frames, sound);
}

void require_same_film(const char *path, const char *plain, double limit)
{
    df_pictures got = {0}, want = {0};
    df_sound sound;
    assert_ok(read_film(plain, &want, &sound));
    assert_ok(read_film(path, &got, &sound));
    assert_lacks(notes, "warning");
    require_close(path, got, want, limit);
    df_arena_free(&arena);
}
