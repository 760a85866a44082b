/* Work waits here until a synchronisation needs it. So whatever has run is known to the host to
 * have run, and comes before anything queued later; the rest is ordered only by streams and events.
 * Two pieces in no order may not share a byte that either writes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpusim/driver/driver.h"

int stream_number(const void *key, const char *user, int *number)
{
    /* NULL, and the handles of the legacy and per-thread streams. */
    if ((uintptr_t)key <= 2)
        return FAIL(CUDA_ERROR_INVALID_HANDLE, "%s is on the default stream", user);
    const stream *s = handle_object(key, HANDLE_STREAM);
    if (!s)
        return CUDA_ERROR_INVALID_HANDLE;
    *number = (int)(s - driver.streams);
    return CUDA_SUCCESS;
}

work *work_create(const char *name, void (*run)(work *), const void *payload, size_t bytes)
{
    work *w = sim_allocate(sizeof *w);
    snprintf(w->name, sizeof w->name, "%s", name);
    w->run = run;
    w->payload = sim_duplicate(payload, bytes);
    w->declared = true;
    return w;
}

void work_free(work *w)
{
    free(w->payload);
    free(w->spans.items);
    free(w);
}

void moment_join(moment *into, const moment *other)
{
    for (int i = 0; i < MAX_STREAMS; i++)
        into->after[i] = sim_max(into->after[i], other->after[i]);
}

bool moment_reached(const moment *m)
{
    for (int i = 0; i < MAX_STREAMS; i++)
        if (driver.done.after[i] < m->after[i])
            return false;
    return true;
}

static bool counts(const moment *m, const work *w)
{
    return m->after[w->stream] >= w->moment.after[w->stream];
}

/* The position in a stream's list of its first piece of work that `m` does not count. */
static int first_after(const moment *m, int number)
{
    const stream *s = &driver.streams[number];
    return (int)sim_max(s->work.count - (s->moment.after[number] - m->after[number]), 0);
}

static const gpusim_span *conflicting_span(const work *w, gpusim_span span)
{
    for (int i = 0; i < w->spans.count; i++)
        if ((span.written || w->spans.items[i].written) && spans_overlap(span, w->spans.items[i]))
            return &w->spans.items[i];
    return NULL;
}

const work *waiting_conflict(gpusim_span span)
{
    for (int number = 0; number < MAX_STREAMS; number++) {
        const stream *s = &driver.streams[number];
        for (int i = first_after(&driver.done, number); i < s->work.count; i++)
            if (conflicting_span(s->work.items[i], span))
                return s->work.items[i];
    }
    return NULL;
}

const work *waiting_launch(const module *m)
{
    for (int number = 0; number < MAX_STREAMS; number++) {
        const stream *s = &driver.streams[number];
        for (int i = first_after(&driver.done, number); i < s->work.count; i++)
            if (s->work.items[i]->module == m)
                return s->work.items[i];
    }
    return NULL;
}

static bool report_conflict(const work *w, const work *other)
{
    for (int i = 0; i < w->spans.count; i++) {
        const gpusim_span own = w->spans.items[i], *theirs = conflicting_span(other, own);
        if (!theirs)
            continue;
        gpusim_fail("missing event: %s on stream %d %s %" PRId64 " bytes at 0x%" PRIx64
                    ", in no order with %s on stream %d, which %s %" PRId64 " at 0x%" PRIx64,
                    w->name, w->stream, own.written ? "writes" : "reads", own.bytes, own.address,
                    other->name, other->stream, theirs->written ? "writes" : "reads", theirs->bytes,
                    theirs->address);
        return true;
    }
    return false;
}

static void check_order(const work *w)
{
    for (int number = 0; number < MAX_STREAMS; number++) {
        const stream *s = &driver.streams[number];
        for (int i = first_after(&w->moment, number); i < s->work.count; i++)
            if (!counts(&s->work.items[i]->moment, w) && report_conflict(w, s->work.items[i]))
                return;
    }
}

int work_submit(work *w, int number)
{
    stream *s = &driver.streams[number];
    moment_join(&s->moment, &driver.done);
    s->moment.after[number]++;
    w->stream = number;
    w->moment = s->moment;
    *APPEND(s->work) = w;
    if (w->declared)
        check_order(w);
    else
        driver.undeclared_waiting++;
    return CUDA_SUCCESS;
}

static void run_stream(int number, int64_t count)
{
    while (driver.done.after[number] < count) {
        work *w = driver.streams[number].work.items[first_after(&driver.done, number)];
        for (int other = 0; other < MAX_STREAMS; other++)
            if (other != number)
                run_stream(other, w->moment.after[other]);
        driver.running = w;
        if (!driver.poison) {
            w->run(w);
            apply_planted_fault(w);
        }
        driver.running = NULL;
        if (!w->declared) {
            if (!driver.poison)
                check_order(w);
            driver.undeclared_waiting--;
        }
        driver.done.after[number]++;
    }
}

/* Finished work is kept while a launch whose spans are not yet known may have to be held against
 * it. */
static void forget_finished(void)
{
    for (int number = 0; number < MAX_STREAMS && !driver.undeclared_waiting; number++) {
        stream *s = &driver.streams[number];
        const int finished = first_after(&driver.done, number);
        if (finished == 0)
            continue;
        for (int i = 0; i < finished; i++)
            work_free(s->work.items[i]);
        s->work.count -= finished;
        memmove(s->work.items, s->work.items + finished, (size_t)s->work.count * sizeof(work *));
    }
}

int run_until(const moment *m)
{
    if (driver.stuck)
        gpusim_fail("the host waits for work that is stuck, and would hang");
    for (int number = 0; number < MAX_STREAMS; number++)
        run_stream(number, m->after[number]);
    forget_finished();
    return driver.poison;
}

int run_everything(void)
{
    moment all = {0};
    for (int number = 0; number < MAX_STREAMS; number++)
        moment_join(&all, &driver.streams[number].moment);
    return run_until(&all);
}
