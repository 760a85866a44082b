/* Locks between the threads of this process. */
#ifndef DF_BASE_LOCK_H
#define DF_BASE_LOCK_H

#include <pthread.h>

#include "base/common.h"

/* The thread that holds it may take it again, and then releases it as often. */
typedef struct df_lock {
    pthread_mutex_t mutex;
} df_lock;

#define DF_LOCK_INIT ((df_lock){PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP})
#define DF_STATIC_LOCK(name) static df_lock name = {PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP}

void df_lock_take(df_lock *lock);
/* False if another thread still has it after `seconds`. */
bool df_lock_take_within(df_lock *lock, double seconds);
void df_lock_release(df_lock *lock);

typedef struct df_once {
    pthread_once_t state;
} df_once;

#define DF_STATIC_ONCE(name) static df_once name = {PTHREAD_ONCE_INIT}

/* The first call with `once` runs `fn`. No call returns before that has. */
void df_run_once(df_once *once, void (*fn)(void));

#endif
