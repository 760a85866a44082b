/* Outputs appear whole or not at all; inputs must be regular files. */
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "support/scratch.h"

static df_output start_writing(const char *path)
{
    df_output output = {0};
    assert_ok(df_output_open(path, &output, &test_error));
    assert_ok(df_output_write(&output, "new", 3, &test_error));
    assert_int_equal(fflush(output.file), 0);
    return output;
}

static void finish(df_output output)
{
    assert_ok(df_output_commit(&output, &test_error));
    df_output_close(&output);
}

static void an_output_replaces_the_old_file_only_on_commit(void **state)
{
    (void)state;
    make_folder("d");
    write_text("d/file", "older");
    assert_int_equal(chmod("d/file", 0640), 0);
    const df_output output = start_writing("d/file");
    assert_string_equal(read_file("d/file").data, "older");
    finish(output);
    assert_string_equal(read_file("d/file").data, "new");
    assert_string_equal(list_folder("d"), "file ");
    struct stat info = {0};
    assert_int_equal(stat("d/file", &info), 0);
    assert_int_equal(info.st_mode & 0777, 0640);
}

static void checking_or_abandoning_an_output_leaves_nothing(void **state)
{
    (void)state;
    make_folder("d");
    write_text("d/file", "older");
    df_output existing = start_writing("d/file"), fresh = start_writing("d/other");
    df_output_close(&existing);
    df_output_close(&fresh);
    assert_ok(df_output_check("d/file", &test_error));
    assert_ok(df_output_check("d/other", &test_error));
    assert_string_equal(read_file("d/file").data, "older");
    assert_string_equal(list_folder("d"), "file ");
}

static void a_link_is_followed_and_kept(void **state)
{
    (void)state;
    make_folder("d");
    write_text("d/file", "older");
    assert_int_equal(symlink("file", "d/link"), 0);
    finish(start_writing("d/link"));
    assert_string_equal(read_file("d/file").data, "new");
    assert_true(df_path_same_file("d/link", "d/../d/file"));
    assert_true(df_path_same_file("d/absent", "./d/absent"));
    assert_false(df_path_same_file("d/link", "d/absent"));

    assert_int_equal(symlink("absent", "d/ahead"), 0);
    assert_true(df_path_same_file("d/ahead", "d/absent"));
    finish(start_writing("d/ahead"));
    assert_string_equal(read_file("d/absent").data, "new");
}

static void a_pipe_is_written_in_place_but_not_read(void **state)
{
    (void)state;
    make_folder("d");
    assert_int_equal(mkfifo("d/pipe", 0600), 0);
    df_mapping mapping = {0};
    assert_refused(df_mapping_open("d/pipe", &mapping, &test_error), "d/pipe: is a pipe");
    assert_ok(df_output_check("d/pipe", &test_error));

    const int reader = open("d/pipe", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    finish(start_writing("d/pipe"));
    char got[8] = "";
    assert_int_equal(read(reader, got, sizeof got - 1), 3);
    assert_string_equal(got, "new");
    close(reader);
}

static void impossible_outputs_are_refused(void **state)
{
    (void)state;
    make_folder("d");
    write_text("d/file", "older");
    assert_refused(df_output_check("d", &test_error), "cannot write d: it is a folder");
    assert_refused(df_output_check("d/absent/file", &test_error), "No such file");
    assert_refused(df_output_check("d/absent/", &test_error), "No such file");
    assert_refused(df_output_check("d/file/file", &test_error), "Not a directory");
    assert_refused(df_output_check("", &test_error), "No such file");
    assert_refused(df_output_check(scratch_printf("d/%0300d", 0), &test_error), "too long");
    assert_string_equal(list_folder("d"), "file ");
}

static void a_killed_writer_leaves_nothing_once_the_folder_is_written_again(void **state)
{
    (void)state;
    make_folder("d");
    const pid_t child = fork();
    if (child == 0) {
        (void)df_output_lock_take("d/file", &(df_output_lock){0}, NULL);
        (void)start_writing("d/file");
        raise(SIGKILL);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
    const int nameless = open("d", O_RDWR | O_TMPFILE, 0600);
    assert_true(nameless < 0 || !find_files("d/.*.tmp")[0]);
    close(nameless);

    write_text("d/.ditfuse-7-0.tmp", "as on a disk without nameless files");
    write_text("d/.ditfuse-8-0.tmp", "still being written");
    write_text("d/.ditfuse-notes", "the user's");
    const int writer = open("d/.ditfuse-8-0.tmp", O_RDWR | O_CLOEXEC);
    assert_int_equal(flock(writer, LOCK_EX), 0);
    assert_ok(df_output_check("d/other", &test_error));
    assert_string_equal(list_folder("d"), ".ditfuse-8-0.tmp .ditfuse-notes ");
    close(writer);
}

static void an_output_has_one_lock_under_all_its_names(void **state)
{
    (void)state;
    df_output_lock first, second;
    make_folder("d");
    write_text("d/file", "older");
    assert_int_equal(symlink("file", "d/link"), 0);
    assert_ok(df_output_lock_take("d/file", &first, &test_error));
    assert_ok(df_output_check("d/file", &test_error));
    assert_refused(df_output_lock_take("d/../d/link", &second, &test_error), "another run");
    assert_ok(df_output_lock_take("d/other", &second, &test_error));
    df_output_lock_release(&second);
    df_output_lock_release(&first);
    assert_ok(df_output_lock_take("d/link", &second, &test_error));
    df_output_lock_release(&second);
    assert_string_equal(list_folder("d"), "file link ");
}

static void what_a_host_prints_to_a_closed_log_reaches_no_output(void **state)
{
    (void)state;
    df_output file = {0}, memory = {0};
    const int log = dup(STDERR_FILENO);
    close(STDERR_FILENO);
    const bool opened = df_output_open("file", &file, NULL) == DF_OK &&
                        df_output_open_in_memory(&memory, NULL) == DF_OK;
    const ssize_t printed = write(STDERR_FILENO, "50%", 3);
    df_output_close(&file);
    df_output_close(&memory);
    dup2(log, STDERR_FILENO);
    close(log);
    assert_true(opened);
    assert_int_equal(printed, -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_output_replaces_the_old_file_only_on_commit),
        cmocka_unit_test(checking_or_abandoning_an_output_leaves_nothing),
        cmocka_unit_test(a_link_is_followed_and_kept),
        cmocka_unit_test(a_pipe_is_written_in_place_but_not_read),
        cmocka_unit_test(impossible_outputs_are_refused),
        cmocka_unit_test(a_killed_writer_leaves_nothing_once_the_folder_is_written_again),
        cmocka_unit_test(an_output_has_one_lock_under_all_its_names),
        cmocka_unit_test(what_a_host_prints_to_a_closed_log_reaches_no_output),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
