/* What is behind the handles of ditfuse/function.h. */
#ifndef DF_FUNCTION_CONTEXT_H
#define DF_FUNCTION_CONTEXT_H

#include "base/lock.h"
#include "ditfuse/function.h"
#include "runtime/program.h"

struct df_context {
    df_device *device;
    df_observer observer;
    df_compile_options options;
    df_lock lock;    /* guards the device and the workspace */
    void *workspace; /* shared by its functions, and as large as the largest has needed */
    int64_t workspace_bytes;
};

struct df_tape {
    df_context *context;
    df_graph graph;
};

struct df_function {
    df_context *context;
    df_graph traced; /* before any pass */
    df_program program;
};

#endif
