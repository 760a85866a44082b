/* Contexts, and compiling and calling functions. */
#include <stdlib.h>
#include <string.h>

#include "function/context.h"
#include "graph/rewrite.h"
#include "options/options.h"
#include "runtime/device.h"

df_status df_context_new(const df_options *options, const df_observer *observer, df_context **out,
                         df_error *err)
{
    if (!out || (options && options->task != DF_TASK_COMPILE))
        return df_bad_input(
            err,
            "df_context_new needs options made for DF_TASK_COMPILE, and a place for its result");
    const df_options own = options ? *options : df_options_default(DF_TASK_COMPILE);
    const df_engine_options engine = df_options_engine(&own);
    if (df_starts_with(own.device, "cuda"))
        return df_bad_input(
            err, "--device %s: compiled functions work on host arrays, and so only on the CPU",
            own.device);
    df_context *context = calloc(1, sizeof *context);
    if (!context)
        return df_out_of_memory(err);
    const df_status status = df_device_open(strcmp(own.device, "auto") == 0 ? "cpu" : own.device,
                                            (int)own.threads, &context->device, err);
    if (status != DF_OK) {
        free(context);
        return status;
    }
    if (observer)
        context->observer = *observer;
    context->options = engine.compile;
    context->options.observer = &context->observer;
    context->lock = DF_LOCK_INIT;
    *out = context;
    return DF_OK;
}

void df_context_free(df_context *context)
{
    if (!context)
        return;
    if (context->workspace)
        context->device->backend->release(context->device, context->workspace);
    df_device_close(context->device);
    free(context);
}

static df_status compile(df_function *f, df_graph *tape, const df_expr *results, int count,
                         df_error *err)
{
    DF_TRY(df_graph_status(tape, err));
    for (int i = 0; i < count; i++)
        df_graph_output(tape, results[i]);
    const df_status status = df_graph_clone(tape, &f->traced, err);
    tape->output_count = 0;
    tape->status = DF_OK;
    DF_TRY(status);

    df_graph graph;
    DF_TRY(df_graph_clone(&f->traced, &graph, err));
    df_lock_take(&f->context->lock);
    const df_status compiled =
        df_program_compile(f->context->device, &graph, f->context->options, &f->program, err);
    df_lock_release(&f->context->lock);
    DF_TRY(compiled);
    return df_program_lay_out(&f->program, &(df_chunking){0}, err);
}

df_status df_compile(df_tape *tape, const df_expr *results, int count, df_function **out,
                     df_error *err)
{
    if (!tape || !out || count < 1 || !results)
        return df_bad_input(
            err, "df_compile needs a tape, at least one result, and a place for the function");
    df_function *function = calloc(1, sizeof *function);
    if (!function)
        return df_out_of_memory(err);
    function->context = tape->context;
    const df_status status = compile(function, &tape->graph, results, count, err);
    if (status == DF_OK)
        *out = function;
    else
        df_function_free(function);
    return status;
}

void df_function_free(df_function *function)
{
    if (!function)
        return;
    df_program_free(&function->program);
    df_graph_free(&function->traced);
    free(function);
}

df_status df_function_result(const df_function *function, int index, df_result *out, df_error *err)
{
    if (!function || !out)
        return df_bad_input(err, "df_function_result needs a function and a place for its result");
    const df_graph *graph = &function->program.graph;
    if (index < 0 || index >= graph->output_count)
        return df_bad_input(err, "the function has %d results, and no result %d",
                            graph->output_count, index);
    const df_node *node = &graph->nodes[graph->outputs[index]],
                  *storage = &graph->nodes[node->storage];
    *out = (df_result){node->layout, -1, -1, node->offset * df_dtype_size(node->layout.dtype), 0};
    if (storage->op == DF_OP_INPUT)
        out->argument = storage->attrs.slot;
    else
        out->buffer = function->program.slots[node->storage].output;
    if (out->buffer == index)
        out->bytes = df_layout_bytes(&storage->layout);
    return DF_OK;
}

static bool is_usable(const void *data, const df_layout *layout)
{
    const int64_t alignment = layout->dtype == DF_C64 ? 4 : df_dtype_size(layout->dtype);
    return df_shape_count(&layout->shape) == 0 ||
           (data && (uintptr_t)data % (uintptr_t)alignment == 0);
}

static df_status check_pointers(const df_program *p, df_bindings bindings, df_error *err)
{
    for (df_value v = 0; v < p->graph.count; v++) {
        const df_node *node = &p->graph.nodes[v];
        const bool is_argument = node->op == DF_OP_INPUT;
        const int slot = is_argument ? node->attrs.slot : p->slots[v].output;
        if (slot >= 0 &&
            !is_usable((is_argument ? bindings.inputs : bindings.outputs)[slot], &node->layout))
            return df_bad_input(err, "%s %d, %s, is NULL or not aligned to its elements",
                                is_argument ? "argument" : "buffer", slot,
                                df_layout_text(&node->layout).text);
    }
    return DF_OK;
}

static df_status run(df_context *c, const df_program *program, df_bindings bindings, df_error *err)
{
    if (!c->workspace || c->workspace_bytes < program->workspace_bytes) {
        if (c->workspace)
            c->device->backend->release(c->device, c->workspace);
        c->workspace = NULL;
        DF_TRY(
            c->device->backend->allocate(c->device, program->workspace_bytes, &c->workspace, err));
        c->workspace_bytes = program->workspace_bytes;
    }
    return df_program_run(program, c->workspace, bindings, NULL, err);
}

df_status df_function_call(df_function *function, const void *const *arguments, int argument_count,
                           void *const *buffers, int buffer_count, df_error *err)
{
    if (!function)
        return df_bad_input(err, "df_function_call needs a function");
    const df_program *program = &function->program;
    if (argument_count != program->graph.input_count ||
        buffer_count != program->graph.output_count || (argument_count > 0 && !arguments) ||
        !buffers)
        return df_bad_input(err, "the function takes %d arguments and %d buffers",
                            program->graph.input_count, program->graph.output_count);
    const df_bindings bindings = {(void *const *)arguments, buffers, NULL};
    DF_TRY(check_pointers(program, bindings, err));
    df_lock_take(&function->context->lock);
    const df_status status = run(function->context, program, bindings, err);
    df_lock_release(&function->context->lock);
    return status;
}

int df_function_kernel_count(const df_function *function)
{
    return df_program_kernel_count(&function->program);
}
