/* Each test has a cold cache of its own. */
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cache.h"
#include "support/program.h"

static int start_cold(void **state)
{
    (void)state;
    make_folder("home");
    setenv("DITFUSE_CACHE_DIR", "home/cache", 1);
    return 0;
}

/* The binary is the context, a string; NULL fails halfway. */
static df_status copy_text(const void *text, df_buffer *binary, df_error *err)
{
    *binary = (df_buffer){strdup(text ? text : "half"), text ? strlen(text) : 4};
    return text ? DF_OK : df_failed(err, "no good");
}

static df_cached fetch(const char *first, const char *second, const char *text)
{
    df_cached got;
    const char *const key[] = {first, second, NULL};
    assert_ok(df_cache_get(&(df_cache_recipe){DF_CACHE_C_KERNEL, key, copy_text, text}, &got,
                           &test_error));
    assert_int_equal(got.binary.size, strlen(text));
    assert_string_equal(got.binary.data, text);
    df_buffer_free(&got.binary);
    return got;
}

static const char *only_entry(void)
{
    const char **entries = find_files("home/cache/kernels/*");
    require(entries[0] && !entries[1], "the cache holds %s", list_folder("home/cache/kernels"));
    return entries[0];
}

static int mode_of(const char *path)
{
    struct stat info;
    assert_int_equal(stat(path, &info), 0);
    return (int)(info.st_mode & 0777);
}

static void keys_hold_their_lengths(void **state)
{
    (void)state;
    assert_true(fetch("ab", "c", "first").built);
    assert_true(fetch("a", "bc", "second").built);
    assert_false(fetch("ab", "c", "first").built);
}

static void the_cache_is_private(void **state)
{
    (void)state;
    const mode_t mask = umask(0);
    fetch("key", "", "binary");
    umask(mask);
    assert_int_equal(mode_of("home/cache"), 0700);
    assert_int_equal(mode_of("home/cache/kernels"), 0700);
    assert_int_equal(mode_of(only_entry()), 0600);

    /* What others could have written is not used. */
    assert_int_equal(chmod("home/cache/kernels", 0770), 0);
    const df_cached shared = fetch("key", "", "binary");
    assert_true(shared.built);
    assert_holds(shared.problem.message, "others can write to it");
}

static void the_folder_follows_the_environment(void **state)
{
    (void)state;
    static const char *const places[][3] = {{"DITFUSE_CACHE_DIR", "home/a", "home/a/kernels"},
                                            {"XDG_CACHE_HOME", "home/b", "home/b/ditfuse/kernels"},
                                            {"HOME", "home/c", "home/c/.cache/ditfuse/kernels"}};
    for (size_t i = 0; i < DF_COUNT(places); i++)
        setenv(places[i][0], places[i][1], 1);
    for (size_t i = 0; i < DF_COUNT(places); i++) {
        assert_true(fetch("key", "", "binary").built);
        assert_holds(list_folder(places[i][2]), ".so");
        setenv(places[i][0], "", 1);
    }
    assert_holds(fetch("key", "", "binary").problem.message, "set DITFUSE_CACHE_DIR");
}

static void damaged_entries_are_rebuilt(void **state)
{
    (void)state;
    fetch("another", "", "binary");
    const file_bytes another = read_file(only_entry());
    assert_int_equal(unlink(only_entry()), 0);
    fetch("key", "", "binary");
    const char *path = only_entry();
    const file_bytes good = read_file(path);
    /* Every cut, every flipped byte, a byte too many, and another key's entry. */
    for (int64_t damage = 0; damage < 2 * good.size + 2; damage++) {
        file_bytes bad = damage > 2 * good.size ? another : read_file(path);
        if (damage < good.size)
            bad.size = damage;
        else if (damage < 2 * good.size)
            bad.data[damage - good.size] ^= 1;
        bad.size += damage == 2 * good.size;
        write_file(path, bad.data, bad.size);
        assert_true(fetch("key", "", "binary").built);
        assert_false(fetch("key", "", "binary").built);
    }
}

static void a_failed_build_leaves_nothing(void **state)
{
    (void)state;
    df_cached got;
    const char *const key[] = {"key", NULL};
    check_status(df_cache_get(&(df_cache_recipe){DF_CACHE_C_KERNEL, key, copy_text, NULL}, &got,
                              &test_error),
                 DF_FAILED, "no good", __FILE__, __LINE__);
    assert_null(got.binary.data);
    assert_string_equal(list_folder("home/cache/kernels"), "");
}

static void wait_for_success(pid_t child)
{
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

/* Each process keeps getting one entry and removing it, so that loads and saves overlap. */
static void racing_processes_see_whole_entries(void **state)
{
    (void)state;
    enum { SIZE = 200000 };
    const char *text = memset(scratch_new(char, SIZE + 1), 'k', SIZE);
    fetch("key", "", text);
    const char *path = only_entry();
    make_folder("home");
    pid_t children[2];
    for (size_t i = 0; i < DF_COUNT(children); i++) {
        children[i] = fork();
        assert_true(children[i] >= 0);
        for (int round = 0; children[i] == 0; round++) {
            const char *const key[] = {"key", "", NULL};
            df_cached got;
            struct stat info;
            if (df_cache_get(&(df_cache_recipe){DF_CACHE_C_KERNEL, key, copy_text, text}, &got,
                             NULL) != DF_OK ||
                got.problem.message[0] || strcmp(got.binary.data, text) != 0 ||
                (stat(path, &info) == 0 && info.st_size <= SIZE))
                _exit(1);
            df_buffer_free(&got.binary);
            if (round == 100)
                _exit(0);
            if (round % 2)
                unlink(path);
        }
    }
    for (size_t i = 0; i < DF_COUNT(children); i++)
        wait_for_success(children[i]);
    fetch("key", "", text);
    assert_false(fetch("key", "", text).built);
    assert_lacks(list_folder("home/cache/kernels"), ".tmp");
}

static float values[100] = {1, 2, 3}, found[100];

static df_cache_entry encoding(int number)
{
    return (df_cache_entry){DF_CACHE_ENCODING,
                            df_digest_add((df_digest){{0}}, &number, sizeof number)};
}

static const char *path_of(df_cache_entry entry)
{
    char *path = scratch_new(char, PATH_MAX);
    assert_ok(df_cache_path(entry, path, &test_error));
    return path;
}

static void keep(int number)
{
    assert_ok(df_cache_write(encoding(number), values, sizeof values, &test_error));
}

static bool find(int number)
{
    return df_cache_read(encoding(number), found, sizeof found);
}

static void only_a_sound_entry_is_found(void **state)
{
    (void)state;
    assert_false(find(0));
    keep(0);
    assert_true(find(0));
    assert_memory_equal(found, values, sizeof values);
    assert_false(df_cache_read(encoding(0), found, sizeof found - 4));

    const file_bytes sound = read_file(path_of(encoding(0)));
    write_file(path_of(encoding(1)), sound.data, sound.size);
    assert_false(find(1));
    sound.data[5] ^= 1;
    write_file(path_of(encoding(0)), sound.data, sound.size);
    assert_false(find(0));
}

/* Entry 3 is a file with holes, which leaves room for exactly three others in the 2 GiB. */
static void the_entry_used_longest_ago_goes_first(void **state)
{
    (void)state;
    const int64_t entry_bytes = sizeof values + sizeof(df_digest);
    for (int i = 0; i < 4; i++) {
        keep(i);
        if (i == 3)
            assert_int_equal(truncate(path_of(encoding(i)), 2 * DF_GIB - 3 * entry_bytes), 0);
        assert_int_equal(
            utimensat(AT_FDCWD, path_of(encoding(i)), (struct timespec[]){{i}, {i}}, 0), 0);
    }
    write_text("home/cache/encodings/notes.txt", "not an entry");
    assert_true(find(0));
    keep(4);
    for (int i = 0; i < 5; i++)
        assert_int_equal(df_path_exists(path_of(encoding(i))), i != 1);
}

static void a_cache_that_cannot_be_written_says_why(void **state)
{
    (void)state;
    write_text("home/cache", "");
    check_status(df_cache_write(encoding(0), values, sizeof values, &test_error), DF_FAILED,
                 "cannot make home/cache/encodings/", __FILE__, __LINE__);
    assert_false(df_cache_lock_take(DF_CACHE_VERDICTS).held);
}

static void tuned_plans_are_plain_json_under_a_readable_name(void **state)
{
    (void)state;
    const df_cache_entry entry = {DF_CACHE_TUNED_PLANS, {{0xab, 1, 2, 3, 4, 5, 6, 7, 8}}, "cpu"};
    const char *const path = "home/cache/tuning/cpu-ab01020304050607.json";
    json_t *written = scratch_keep(json_pack("{s:i}", "rows", 7)), *read = NULL;
    assert_ok(df_cache_write_json(entry, written, &test_error));
    assert_string_equal(read_file(path).data, "{\n  \"rows\": 7\n}");
    assert_ok(df_cache_read_json(entry, &read, &test_error));
    assert_true(json_equal(scratch_keep(read), written));
    for (int i = 0; i < 2; i++)
        assert_ok(df_cache_remove(entry, &test_error));
    assert_false(df_path_exists(path));
}

static void the_lock_keeps_others_out_until_it_is_released(void **state)
{
    (void)state;
    df_cache_lock lock = df_cache_lock_take(DF_CACHE_VERDICTS);
    const int other = open("home/cache/kernels", O_RDONLY);
    assert_int_equal(flock(other, LOCK_SH | LOCK_NB), -1);
    df_cache_lock_release(&lock);
    assert_int_equal(flock(other, LOCK_EX | LOCK_NB), 0);
    close(other);
}

#define COLD(fn) cmocka_unit_test_setup(fn, start_cold)

int main(void)
{
    const struct CMUnitTest tests[] = {
        COLD(keys_hold_their_lengths),
        COLD(the_cache_is_private),
        COLD(damaged_entries_are_rebuilt),
        COLD(a_failed_build_leaves_nothing),
        COLD(racing_processes_see_whole_entries),
        COLD(only_a_sound_entry_is_found),
        COLD(the_entry_used_longest_ago_goes_first),
        COLD(a_cache_that_cannot_be_written_says_why),
        COLD(tuned_plans_are_plain_json_under_a_readable_name),
        COLD(the_lock_keeps_others_out_until_it_is_released),
        COLD(the_folder_follows_the_environment),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
