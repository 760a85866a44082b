/* Nothing here is written by every thread.
 *
 * A job's items are divided into shares, one for each thread that takes part, and each share has
 * its own counter. A thread runs its own share and then helps with the others, nearest first.
 *
 * Threads form a tree. Each calls its children into the job, takes items, and then waits for those
 * children, so that waking and finishing take a few steps at any size. A call that has not been
 * answered by then is withdrawn: nobody waits for a thread that has no core. */
#include "base/pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/host.h"

#define CHILDREN 8
/* About what it costs to sleep and be woken, and more than lies between two launches. */
#define SPIN_SECONDS 50e-6
/* Processors fetch cache lines in pairs. */
#define APART (2 * DF_CACHE_LINE)

/* The parent moves a worker from IDLE to CALLED, and back to withdraw the call. The worker moves
 * itself from CALLED to WORKING, and then to IDLE. */
enum { IDLE, CALLED, WORKING, STOPPED };

typedef struct worker {
    /* Less the job's `origin`, how many items of this share are taken. What an earlier job left
     * here is no more than that origin and counts as none, so nothing has to reset it. */
    _Alignas(APART) atomic_int_fast64_t taken;

    _Alignas(APART) atomic_int state;
    atomic_int sleepers; /* on `changed`: the worker, or its parent */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    df_pool *pool;
    pthread_t handle;
} worker;

/* Written only while no worker is CALLED or WORKING. */
typedef struct job {
    df_pool_fn *fn;
    const void *context;
    bool interleaved;
    int shares;
    int64_t each, longer; /* the first `longer` shares have one item more than `each` */
    int64_t origin;
} job;

struct df_pool {
    job job;
    pid_t owner; /* a forked child has none of the workers, and works alone */
    int threads;
    bool spins;
    worker workers[]; /* the first is the caller, and has only a share */
};

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool changes_soon(const worker *w, int state)
{
    const double end = df_host_seconds() + SPIN_SECONDS;
    while (w->state == state && df_host_seconds() < end)
        relax();
    return w->state != state;
}

/* A worker that wakes too late for one job spins again, and so is in time for the next. */
static void await_change(worker *w, int state)
{
    while (w->state == state && !(w->pool->spins && changes_soon(w, state))) {
        pthread_mutex_lock(&w->lock);
        w->sleepers++;
        if (w->state == state)
            pthread_cond_wait(&w->changed, &w->lock);
        w->sleepers--;
        pthread_mutex_unlock(&w->lock);
    }
}

static void set_state(worker *w, int state)
{
    /* An exchange is a locked operation, which also orders stores that went past the caches. */
    atomic_exchange(&w->state, state);
    if (w->sleepers == 0)
        return;
    /* A sleeper holds the lock from its last look at the state until it waits. */
    pthread_mutex_lock(&w->lock);
    pthread_mutex_unlock(&w->lock);
    pthread_cond_broadcast(&w->changed);
}

static void run_share(df_pool *pool, int share, int thread)
{
    const job *j = &pool->job;
    const int64_t count = j->each + (share < j->longer);
    const int64_t first = j->interleaved ? share : share * j->each + df_min(share, j->longer);
    const int64_t step = j->interleaved ? j->shares : 1;
    atomic_int_fast64_t *taken = &pool->workers[share].taken;
    for (;;) {
        int_fast64_t seen = *taken;
        const int64_t index = df_max(seen - j->origin, 0);
        if (index == count)
            return;
        if (atomic_compare_exchange_weak(taken, &seen, j->origin + index + 1))
            j->fn(j->context, first + index * step, thread);
    }
}

static void take_part(df_pool *pool, int thread)
{
    const int shares = pool->job.shares, eldest = thread * CHILDREN + 1;
    const int end = (int)df_min(eldest + CHILDREN, shares);
    for (int child = eldest; child < end; child++)
        set_state(&pool->workers[child], CALLED);
    for (int share = thread; share < thread + shares; share++)
        run_share(pool, share < shares ? share : share - shares, thread);
    for (int child = eldest; child < end; child++)
        if (!atomic_compare_exchange_strong(&pool->workers[child].state, &(int){CALLED}, IDLE))
            await_change(&pool->workers[child], WORKING);
}

static void *work(void *argument)
{
    worker *self = argument;
    for (int state = IDLE; state != STOPPED;) {
        await_change(self, IDLE);
        state = CALLED;
        if (atomic_compare_exchange_strong(&self->state, &state, WORKING)) {
            take_part(self->pool, (int)(self - self->pool->workers));
            set_state(self, IDLE);
        }
    }
    return NULL;
}

static void destroy_worker(worker *w)
{
    pthread_cond_destroy(&w->changed);
    pthread_mutex_destroy(&w->lock);
}

/* Returns 0, or an errno value. */
static int add_worker(df_pool *pool)
{
    worker *w = &pool->workers[pool->threads];
    w->pool = pool;
    pthread_mutex_init(&w->lock, NULL);
    pthread_cond_init(&w->changed, NULL);
    const int failure = pthread_create(&w->handle, NULL, work, w);
    if (failure)
        destroy_worker(w);
    else
        pool->threads++;
    return failure;
}

df_status df_pool_new(int threads, df_pool **out, df_error *err)
{
    const size_t bytes = sizeof(df_pool) + (size_t)df_max(threads, 1) * sizeof(worker);
    df_pool *pool = aligned_alloc(_Alignof(df_pool), bytes);
    if (!pool)
        return df_out_of_memory(err);
    memset(pool, 0, bytes);
    pool->owner = getpid();
    pool->threads = 1;
    /* Otherwise the spinning thread could hold the core of the one that it waits for. */
    pool->spins = threads > 1 && threads <= df_host_cores();

    /* Workers inherit this mask, which leaves Ctrl-C to the application's own threads. */
    sigset_t blocked, previous;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGTERM);
    sigaddset(&blocked, SIGHUP);
    sigaddset(&blocked, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    int failure = 0;
    while (!failure && pool->threads < threads)
        failure = add_worker(pool);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);

    if (failure) {
        df_pool_free(pool);
        return df_failed(err, "cannot start %d threads: %s; try a lower --threads", threads,
                         strerror(failure));
    }
    *out = pool;
    return DF_OK;
}

void df_pool_free(df_pool *pool)
{
    const int threads = pool && pool->owner == getpid() ? pool->threads : 0;
    for (int i = 1; i < threads; i++)
        set_state(&pool->workers[i], STOPPED);
    for (int i = 1; i < threads; i++) {
        pthread_join(pool->workers[i].handle, NULL);
        destroy_worker(&pool->workers[i]);
    }
    free(pool);
}

static void run(df_pool *pool, int64_t count, df_pool_fn *fn, const void *context, bool interleaved)
{
    const int shares = (int)df_min(count, pool->threads);
    if (shares <= 1 || pool->owner != getpid()) {
        for (int64_t item = 0; item < count; item++)
            fn(context, item, 0);
        return;
    }
    const int64_t origin = pool->job.origin + pool->job.each + 1;
    pool->job = (job){fn, context, interleaved, shares, count / shares, count % shares, origin};
    take_part(pool, 0);
}

void df_pool_run(df_pool *pool, int64_t count, df_pool_fn *fn, const void *context)
{
    run(pool, count, fn, context, false);
}

void df_pool_run_interleaved(df_pool *pool, int64_t count, df_pool_fn *fn, const void *context)
{
    run(pool, count, fn, context, true);
}
