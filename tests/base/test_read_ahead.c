/* Reading mapped files ahead, seen through the page cache. */
#include "base/page_cache.h"
#include "base/read_ahead.h"
#include "support/eviction.h"

#define FILE_BYTES (64 * DF_MIB) /* far more than one piece of advice brings in */

static df_bytes part(df_mapping file, int64_t first, int64_t end)
{
    return (df_bytes){file.data + first, end - first};
}

static bool request_a_range(void)
{
    df_mapping file = map_evicted("file", FILE_BYTES);
    const df_bytes before = part(file, 0, 8 * DF_MIB), after = part(file, 56 * DF_MIB, FILE_BYTES);
    df_read_ahead *reader = df_read_ahead_new();
    df_read_ahead_request(reader, part(file, 8 * DF_MIB + 77, 56 * DF_MIB - 5));
    df_read_ahead_flush(reader);
    const bool came = becomes_cached(part(file, 8 * DF_MIB, 56 * DF_MIB)) &&
                      df_page_cache_missing(part(file, 0, FILE_BYTES)) == 16 * DF_MIB;
    assert_int_equal(cached_bytes(before) + cached_bytes(after), 0);
    df_read_ahead_free(reader);
    df_mapping_close(&file);
    return came;
}

static void a_request_brings_in_all_of_its_range_and_no_more(void **state)
{
    (void)state;
    require_in_some_attempt(request_a_range());
}

static bool is_served(df_read_ahead *reader, df_bytes range)
{
    df_read_ahead_request(reader, range);
    return becomes_cached(range);
}

static void a_mapping_may_close_under_its_requests(void **state)
{
    (void)state;
    df_mapping other = map_evicted("other", DF_MIB), file = map_evicted("file", FILE_BYTES);
    const df_bytes whole = part(file, 0, FILE_BYTES);
    df_read_ahead *reader = df_read_ahead_new();
    for (int i = 0; i < 5000; i++) /* more than the queue holds */
        df_read_ahead_request(reader, whole);
    df_mapping_close(&file);
    df_read_ahead_flush(reader);
    assert_int_equal(df_page_cache_missing(whole), 0);

    require_in_some_attempt(is_served(reader, part(other, 0, DF_MIB)));
    for (int i = 0; i < 1000; i++)
        df_read_ahead_request(reader, part(other, 0, DF_MIB));
    df_read_ahead_free(reader);
    df_mapping_close(&other);
}

static bool has_no_rate_once_read(df_bytes range)
{
    df_page_cache_advise(range);
    return becomes_cached(range) && df_page_cache_read_rate(&range, 1) == 0;
}

static void only_missing_bytes_measure_the_disk(void **state)
{
    (void)state;
    df_mapping file = map_evicted("file", FILE_BYTES);
    const df_bytes whole = part(file, 0, FILE_BYTES);
    assert_int_equal(df_page_cache_missing(whole), FILE_BYTES);
    assert_true(df_page_cache_read_rate(&whole, 1) > 0);
    assert_true(df_page_cache_missing(whole) < FILE_BYTES);
    require_in_some_attempt(has_no_rate_once_read(whole));
    df_mapping_close(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_brings_in_all_of_its_range_and_no_more),
        cmocka_unit_test(a_mapping_may_close_under_its_requests),
        cmocka_unit_test(only_missing_bytes_measure_the_disk),
    };
    return cmocka_run_group_tests(tests, enter_on_disk, scratch_leave);
}
