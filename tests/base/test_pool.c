#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/host.h"
#include "base/pool.h"
#include "support/unit.h"

/* With this many, workers call workers that call others. */
enum { MOST_THREADS = 80, MOST_ITEMS = 300 };

typedef struct tally {
    int threads;
    int runs[MOST_ITEMS]; /* not atomic: the pool must publish them before it returns */
    atomic_int busy[MOST_THREADS], faults;
} tally;

static void count_item(const void *context, int64_t item, int thread)
{
    tally *t = (tally *)context;
    if (thread < 0 || thread >= t->threads || t->busy[thread]++ != 0) {
        t->faults++;
        return;
    }
    t->runs[item]++;
    t->busy[thread]--;
}

static df_pool *pool_of(int threads)
{
    df_pool *pool = NULL;
    assert_ok(df_pool_new(threads, &pool, &test_error));
    return pool;
}

static bool runs_each_once(df_pool *pool, int threads, int count, bool interleaved)
{
    tally t = {.threads = (int)df_min(threads, count)};
    (interleaved ? df_pool_run_interleaved : df_pool_run)(pool, count, count_item, &t);
    for (int i = 0; i < MOST_ITEMS; i++)
        t.faults += t.runs[i] != (i < count);
    return t.faults == 0;
}

/* Short jobs back to back, so that workers wake late for jobs that are over. */
static void every_item_runs_once(void **state)
{
    (void)state;
    static const int sizes[] = {1, 2, 3, 7, MOST_THREADS};
    for (size_t s = 0; s < DF_COUNT(sizes); s++) {
        df_pool *pool = pool_of(sizes[s]);
        for (int job = 0; job < 2000; job++) {
            const int count = job % 2 ? job % MOST_ITEMS : job / 2 % 4;
            require(runs_each_once(pool, sizes[s], count, job % 7 == 0),
                    "job %d, of %d items on %d threads", job, count, sizes[s]);
        }
        df_pool_free(pool);
    }
    df_pool_free(NULL);
}

/* Each thread's first item waits until all threads have one. */
typedef struct meeting {
    pthread_barrier_t barrier;
    bool came[MOST_THREADS];
    int64_t first_item[MOST_THREADS];
    sigset_t masks[MOST_THREADS];
    pid_t ids[MOST_THREADS];
} meeting;

static void meet(const void *context, int64_t item, int thread)
{
    meeting *m = (meeting *)context;
    if (m->came[thread])
        return;
    m->came[thread] = true;
    m->first_item[thread] = item;
    m->ids[thread] = gettid();
    pthread_sigmask(SIG_BLOCK, NULL, &m->masks[thread]);
    pthread_barrier_wait(&m->barrier);
}

static void hold_meeting(df_pool *pool, int threads, int items, bool interleaved, meeting *m)
{
    memset(m, 0, sizeof *m);
    pthread_barrier_init(&m->barrier, NULL, (unsigned)threads);
    (interleaved ? df_pool_run_interleaved : df_pool_run)(pool, items, meet, m);
    pthread_barrier_destroy(&m->barrier);
}

static void all_threads_work_at_once_from_their_own_items(void **state)
{
    (void)state;
    df_pool *pool = pool_of(MOST_THREADS);
    for (int job = 0; job < 6; job++) {
        const int each = 1 + job / 2;
        const bool interleaved = job % 2;
        meeting m;
        hold_meeting(pool, MOST_THREADS, each * MOST_THREADS, interleaved, &m);
        for (int i = 0; i < MOST_THREADS; i++)
            assert_int_equal(m.first_item[i], interleaved ? i : each * i);
    }
    df_pool_free(pool);
}

typedef struct hold_up {
    int item;
    atomic_int done;
} hold_up;

static void wait_for_the_rest(const void *context, int64_t item, int thread)
{
    (void)thread;
    hold_up *h = (hold_up *)context;
    while (item == h->item && h->done < MOST_ITEMS - 1)
        df_host_sleep(1e-4);
    h->done++;
}

static void others_take_over_the_items_behind_a_slow_one(void **state)
{
    (void)state;
    df_pool *pool = pool_of(3);
    for (int item = 0; item < MOST_ITEMS; item += MOST_ITEMS / 3) {
        hold_up h = {item};
        df_pool_run(pool, MOST_ITEMS, wait_for_the_rest, &h);
        assert_int_equal(h.done, MOST_ITEMS);
    }
    df_pool_free(pool);
}

static void workers_leave_interrupts_to_the_caller(void **state)
{
    (void)state;
    df_pool *pool = pool_of(2);
    meeting m;
    hold_meeting(pool, 2, 2, false, &m);
    assert_false(sigismember(&m.masks[0], SIGINT));
    assert_true(sigismember(&m.masks[1], SIGINT) && sigismember(&m.masks[1], SIGTERM));
    assert_false(sigismember(&m.masks[1], SIGBUS)); /* a mapped file may be cut short */
    df_pool_free(pool);
}

static bool is_asleep(pid_t thread)
{
    const df_text path = df_format("/proc/self/task/%d/status", (int)thread);
    return df_host_read_field(path.text, "State").text[0] == 'S';
}

static void an_idle_worker_sleeps(void **state)
{
    (void)state;
    df_pool *pool = pool_of(2);
    meeting m;
    hold_meeting(pool, 2, 2, false, &m);
    for (int look = 0; !is_asleep(m.ids[1]); look++) {
        require(look < 60000, "the worker still runs");
        df_host_sleep(1e-3);
    }
    df_pool_free(pool);
}

static void a_forked_child_works_alone(void **state)
{
    (void)state;
    df_pool *pool = pool_of(3);
    assert_true(runs_each_once(pool, 3, MOST_ITEMS, false));
    const pid_t child = fork();
    if (child == 0) {
        const bool right = runs_each_once(pool, 1, MOST_ITEMS, false);
        df_pool_free(pool);
        _exit(!right);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    df_pool_free(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_item_runs_once),
        cmocka_unit_test(all_threads_work_at_once_from_their_own_items),
        cmocka_unit_test(others_take_over_the_items_behind_a_slow_one),
        cmocka_unit_test(workers_leave_interrupts_to_the_caller),
        cmocka_unit_test(an_idle_worker_sleeps),
        cmocka_unit_test(a_forked_child_works_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
