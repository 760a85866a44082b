#include "base/lock.h"

#include <time.h>

#define NANOSECONDS 1000000000

void df_lock_take(df_lock *lock)
{
    pthread_mutex_lock(&lock->mutex);
}

bool df_lock_take_within(df_lock *lock, double seconds)
{
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    const int64_t nanoseconds = end.tv_nsec + (int64_t)(seconds * NANOSECONDS);
    end.tv_sec += nanoseconds / NANOSECONDS;
    end.tv_nsec = nanoseconds % NANOSECONDS;
    return pthread_mutex_timedlock(&lock->mutex, &end) == 0;
}

void df_lock_release(df_lock *lock)
{
    pthread_mutex_unlock(&lock->mutex);
}

void df_run_once(df_once *once, void (*fn)(void))
{
    pthread_once(&once->state, fn);
}
