/* What becomes of a mapped file, and of the process, when another program changes the file. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "support/program.h"

enum { BYTES = 1 << 20 };

static df_mapping map_ones(void)
{
    df_mapping mapping;
    write_file("file", memset(scratch_new(char, BYTES), 1, BYTES), BYTES);
    assert_ok(df_mapping_open("file", &mapping, &test_error));
    assert_int_equal(df_mapping_fate_of(&mapping), DF_MAPPING_INTACT);
    return mapping;
}

static void a_cut_file_reads_as_zeros_and_is_known_to_be_spoiled(void **state)
{
    (void)state;
    df_mapping mapping = map_ones();
    assert_int_equal(truncate("file", 0), 0);
    assert_int_equal(((const volatile uint8_t *)mapping.data)[BYTES - 1], 0);
    assert_int_equal(df_mapping_fate_of(&mapping), DF_MAPPING_WRITTEN);
    df_mapping_close(&mapping);
}

static void a_file_that_is_replaced_by_rename_stays_as_it_was(void **state)
{
    (void)state;
    df_mapping mapping = map_ones();
    write_text("other", "other");
    assert_int_equal(rename("other", "file"), 0);
    assert_false(df_mapping_is_spoiled(&mapping));
    assert_int_equal(mapping.data[BYTES - 1], 1);
    assert_int_equal(df_mapping_info(&mapping).size, BYTES);
    df_mapping_close(&mapping);
}

static void exit_with_7(int number)
{
    (void)number;
    _exit(7);
}

static int end_of_a_host_with_its_own_fault(void (*handler)(int), bool installs_it_later)
{
    const pid_t child = fork();
    if (child == 0) {
        signal(SIGBUS, installs_it_later ? SIG_DFL : handler);
        const df_mapping ours = map_ones();
        if (installs_it_later) {
            signal(SIGBUS, handler);
            df_mappings_guard();
        }
        const volatile char *own =
            mmap(NULL, BYTES, PROT_READ, MAP_PRIVATE, open("file", O_RDONLY), 0);
        if (truncate("file", 0) != 0 || ((const volatile uint8_t *)ours.data)[0] != 0)
            _exit(1);
        write_text("survived", "");
        _exit(own[0]);
    }
    const int end = wait_for_program(child);
    assert_int_equal(unlink("survived"), 0);
    return end;
}

static void the_hosts_own_faults_stay_its_own(void **state)
{
    (void)state;
    assert_int_equal(end_of_a_host_with_its_own_fault(SIG_DFL, false), -SIGBUS);
    assert_int_equal(end_of_a_host_with_its_own_fault(exit_with_7, false), 7);
    assert_int_equal(end_of_a_host_with_its_own_fault(exit_with_7, true), 7);

    void (*const before)(int) = signal(SIGBUS, exit_with_7);
    df_mapping mapping = map_ones();
    df_mapping_close(&mapping);
    assert_ptr_equal(signal(SIGBUS, before), exit_with_7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cut_file_reads_as_zeros_and_is_known_to_be_spoiled),
        cmocka_unit_test(a_file_that_is_replaced_by_rename_stays_as_it_was),
        cmocka_unit_test(the_hosts_own_faults_stay_its_own),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
