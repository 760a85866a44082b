/* The stand-in driver's state: one device and its primary context, behind one lock. */
#ifndef GPUSIM_DRIVER_DRIVER_H
#define GPUSIM_DRIVER_DRIVER_H

#include "gpusim/driver/api.h"
#include "gpusim/ptx/ptx.h"

enum { MAX_STREAMS = 32 };

/* For each stream, how many of its pieces of work come first. */
typedef struct moment {
    int64_t after[MAX_STREAMS];
} moment;

typedef struct work work;
struct work {
    char name[96];
    void (*run)(work *);
    void *payload;               /* freed with the work */
    span_list spans;             /* of device and of pinned memory */
    bool declared;               /* otherwise the spans are known only once it has run */
    const struct module *module; /* of a launch */
    int stream;
    moment moment; /* counts the work itself */
};

typedef struct stream {
    bool open;
    moment moment;     /* what its next piece of work will follow */
    LIST(work *) work; /* the latest, which includes all that has not run */
} stream;

typedef enum handle_kind {
    HANDLE_DEAD,
    HANDLE_STREAM,
    HANDLE_EVENT,
    HANDLE_MODULE,
    HANDLE_FUNCTION
} handle_kind;

typedef struct handle {
    handle_kind kind;
    void *object;
} handle;

typedef struct module {
    ptx_module *ptx;
    void *cubin; /* NULL if it was loaded as PTX */
} module;

typedef struct function {
    const module *module;
    const ptx_kernel *kernel;
    int registers, local_bytes, max_dynamic_shared_bytes;
} function;

typedef struct driver_state {
    gpusim_profile profile; /* zeroed before cuInit */
    int64_t failing_allocation, allocations_made;
    bool sampling;
    int random_blocks;
    uint64_t seed;
    gpusim_statistics statistics;
    bool profiling, stuck;

    int retains;
    int poison; /* what every call returns after a fault on the device */
    int64_t device_bytes;
    LIST(allocation *) allocations;
    span_list pinned;
    stream streams[MAX_STREAMS];
    moment done;
    int undeclared_waiting;
    const work *running;
} driver_state;

extern driver_state driver;

/* context.c */

typedef enum entry_need {
    NEEDS_NOTHING,
    NEEDS_INIT,
    NEEDS_CONTEXT, /* a poisoned one will do, so that cleaning up works */
    NEEDS_HEALTH
} entry_need;

/* Holds the lock, which is recursive, to the end of the scope. ENTER also returns a CUresult from
 * the function if its need is not met. */
#define LOCK(need)                                                                                 \
    __attribute__((cleanup(driver_unlock), unused)) const int entered = driver_lock(need)
#define ENTER(need)                                                                                \
    LOCK(need);                                                                                    \
    if (entered != CUDA_SUCCESS)                                                                   \
    return entered
int driver_lock(entry_need need);
void driver_unlock(const int *entered);

/* fault.c */

/* A mistake that a real driver would report too: prints why, and returns `result`. */
int reject(int result, const char *format, ...) PRINTF(2, 3);
/* A mistake that it might not: also fails the process. */
#define FAIL(result, ...) (gpusim_fail(__VA_ARGS__), (result))
/* A fault on the device: also poisons the context. */
#define POISON(result, ...) (gpusim_fail(__VA_ARGS__), driver.poison = (result))

/* handles.c: a handle is never used twice. */

void *handle_create(handle_kind kind, void *object);
/* NULL, with a message, unless the handle is live and of that kind. */
void *handle_object(const void *key, handle_kind kind);
/* Frees the object too, and a module's functions. */
void handle_destroy(const void *key);
int handle_count(handle_kind kind);
void handles_destroy_all(void);
/* The handle of a kernel that has one already, or NULL. */
void *handle_of_kernel(const ptx_kernel *kernel);

/* allocations.c */

bool is_pinned(const void *memory, int64_t bytes);
/* With kernels skipped, large allocations hold nothing. */
bool keeps_contents(const allocation *a);
void allocations_free_all(void);

/* queue.c */

/* Gives a CUresult, and on success the stream's number. */
int stream_number(const void *key, const char *user, int *number);
work *work_create(const char *name, void (*run)(work *), const void *payload, size_t bytes);
/* Takes over `w`, and checks its order against other streams. */
int work_submit(work *w, int number);
void work_free(work *w);
/* Work that has yet to run and overlaps the span, where one of the two writes; or NULL. */
const work *waiting_conflict(gpusim_span span);
const work *waiting_launch(const module *m);
void moment_join(moment *into, const moment *other);
bool moment_reached(const moment *m);
/* These run no more than they must, and return the context's poison. */
int run_until(const moment *m);
int run_everything(void);

/* launch.c */

/* Moves the spans that this thread has declared into `spans`; false if it has declared none. */
bool take_declared_spans(span_list *spans);
/* Poisons the context unless each span lies in one live allocation. */
int check_spans(const work *w);
/* What a kernel that is skipped leaves behind. */
void skip_work(work *w);
/* The most threads that a block may have. */
int threads_by_bounds(const function *f);
int threads_by_registers(const function *f);

/* plant.c */

/* Spoils work that has just run, if GPUSIM_PLANT names it. */
void apply_planted_fault(const work *w);

/* cubin.c */

typedef struct cubin_contents {
    size_t bytes;
    int architecture;
    const char *ptx; /* NULL if it was built without line information */
    size_t ptx_bytes;
} cubin_contents;

bool is_cubin(const void *image);
cubin_contents cubin_read(const void *image);
void cubin_resources(const void *image, const char *kernel, int *registers, int *local_bytes);

#endif
