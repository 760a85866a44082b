#include "base/pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct worker {
    df_pool *pool;
    pthread_t handle;
    int thread;
} worker;

struct df_pool {
    pthread_mutex_t lock;
    pthread_cond_t wake, idle;
    /* The open job, guarded by `lock`. `fn` is NULL between jobs, so that a worker that wakes
     * late goes back to sleep and nobody has to wait for it. */
    df_pool_fn *fn;
    const void *context;
    int64_t count;
    uint64_t generation;
    int busy;
    bool stopping;
    atomic_int_fast64_t next;
    pid_t owner; /* a forked child has none of the workers, and works alone */
    int started;
    worker workers[];
};

static void take_items(df_pool *pool, df_pool_fn *fn, int thread)
{
    for (int64_t item = atomic_fetch_add(&pool->next, 1); item < pool->count;
         item = atomic_fetch_add(&pool->next, 1))
        fn(pool->context, item, thread);
}

static void *work(void *argument)
{
    const worker *self = argument;
    df_pool *pool = self->pool;
    uint64_t seen = 0;

    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        df_pool_fn *fn = pool->fn;
        if (!fn || pool->generation == seen) {
            pthread_cond_wait(&pool->wake, &pool->lock);
            continue;
        }
        seen = pool->generation;
        pool->busy++;
        pthread_mutex_unlock(&pool->lock);
        take_items(pool, fn, self->thread);
        pthread_mutex_lock(&pool->lock);
        if (--pool->busy == 0)
            pthread_cond_signal(&pool->idle);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

df_status df_pool_new(int threads, df_pool **out, df_error *err)
{
    df_pool *pool = calloc(1, sizeof *pool + (size_t)threads * sizeof(worker));
    if (!pool)
        return df_out_of_memory(err);
    pool->owner = getpid();
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    pthread_cond_init(&pool->idle, NULL);

    /* Workers inherit this mask, which leaves Ctrl-C to the application's own threads. */
    sigset_t blocked, previous;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGTERM);
    sigaddset(&blocked, SIGHUP);
    sigaddset(&blocked, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    int failure = 0;
    while (!failure && pool->started < threads - 1) {
        worker *w = &pool->workers[pool->started];
        *w = (worker){.pool = pool, .thread = pool->started + 1};
        failure = pthread_create(&w->handle, NULL, work, w);
        pool->started += !failure;
    }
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
    if (!pool || pool->owner != getpid()) {
        free(pool);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < pool->started; i++)
        pthread_join(pool->workers[i].handle, NULL);
    pthread_cond_destroy(&pool->idle);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void df_pool_run(df_pool *pool, int64_t count, df_pool_fn *fn, const void *context)
{
    if (count == 1 || pool->started == 0 || pool->owner != getpid()) {
        for (int64_t item = 0; item < count; item++)
            fn(context, item, 0);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    pool->fn = fn;
    pool->context = context;
    pool->count = count;
    atomic_store(&pool->next, 0);
    pool->generation++;
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);

    take_items(pool, fn, 0);

    pthread_mutex_lock(&pool->lock);
    pool->fn = NULL;
    while (pool->busy > 0)
        pthread_cond_wait(&pool->idle, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}
