#include "runtime/plugin.h"

#include <limits.h>
#include <string.h>

#include "base/loader.h"

#define SYMBOL "ditfuse_plugin"
#define MAX_KERNELS 64

typedef struct replaceable {
    const char *name;
    df_op op;
    int inputs;
    df_epilogue epilogue; /* that a linear does it as */
    const char *needs;    /* for a block to have it */
} replaceable;

static const replaceable ops[] = {
    {"qk_norm_rope", DF_OP_QK_NORM_ROPE, 4, .needs = "--fusion and --cuda-paths must keep qk_rope"},
    {"attention", DF_OP_ATTENTION, 3, .needs = "--attention must be exact"},
    {"ada_norm", DF_OP_ADA_NORM, 5, .needs = "--fusion must keep ada_norm, and --cuda-paths rows"},
    {"gated_residual", DF_OP_GATED_RESIDUAL, 4, DF_EPILOGUE_GATED_RESIDUAL,
     "--fusion and --cuda-paths must keep gated_residual"},
    {"swiglu", DF_OP_SWIGLU, 1, DF_EPILOGUE_SWIGLU,
     "--fusion must keep swiglu, and --cuda-paths rows"},
};

static const replaceable *find_op(const char *name)
{
    for (size_t i = 0; i < DF_COUNT(ops); i++)
        if (strcmp(name, ops[i].name) == 0)
            return &ops[i];
    return NULL;
}

static df_status check_kernel(const df_plugin *plugin, int index, df_error *err)
{
    const df_plugin_kernel *k = &plugin->kernels[index];
    df_text known = {""};
    for (size_t i = 0; i < DF_COUNT(ops); i++)
        df_text_list_add(&known, ops[i].name);
    if (!k->op || !k->device || !k->run)
        return df_bad_input(err, "its kernel %d lacks `op`, `device` or `run`", index);
    if (!find_op(k->op))
        return df_bad_input(err, "it has a kernel for '%.100s'; a plug-in can replace %s", k->op,
                            known.text);
    if (strcmp(k->device, "cpu") != 0 && strcmp(k->device, "cuda") != 0)
        return df_bad_input(err, "it has a kernel for the device '%.100s'; use cpu or cuda",
                            k->device);
    for (const df_plugin_kernel *earlier = plugin->kernels; earlier < k; earlier++)
        if (strcmp(earlier->op, k->op) == 0 && strcmp(earlier->device, k->device) == 0)
            return df_bad_input(err, "it has two kernels for %s on %s", k->op, k->device);
    return DF_OK;
}

static df_status check(const df_plugin *plugin, df_error *err)
{
    if (!plugin)
        return df_bad_input(err, "it does not export `" SYMBOL
                                 "`; define that with DF_PLUGIN, from ditfuse/plugin.h");
    if (plugin->abi != DF_PLUGIN_ABI)
        return df_bad_input(err,
                            "it was built for plug-in ABI %d, but this ditfuse has ABI %d; rebuild "
                            "it with this version's ditfuse/plugin.h",
                            plugin->abi, DF_PLUGIN_ABI);
    if (!plugin->name || !plugin->kernels || plugin->kernel_count < 1 ||
        plugin->kernel_count > MAX_KERNELS)
        return df_bad_input(err, "it must have a name and from 1 to %d kernels", MAX_KERNELS);
    for (int i = 0; i < plugin->kernel_count; i++)
        DF_TRY(check_kernel(plugin, i, err));
    return DF_OK;
}

static df_status load(df_loaded_plugin *p, const df_mapping *file, df_error *err)
{
    if (!df_loader_is_whole(file))
        return df_bad_input(err, "it is not a shared library, or is cut short; build it with `cc "
                                 "-shared -fPIC`");
    p->digest = df_sha256(&(df_bytes){file->data, file->size}, 1);
    /* Without a slash, the system would search its own folders. */
    char path[PATH_MAX + 2];
    snprintf(path, sizeof path, "%s%s", strchr(p->path, '/') ? "" : "./", p->path);
    df_error cause;
    p->handle = df_loader_open(path, &cause);
    if (!p->handle)
        return df_bad_input(err, "it does not load: %s", cause.message);
    p->plugin = df_loader_symbol(p->handle, SYMBOL, NULL);
    return check(p->plugin, err);
}

df_status df_plugin_open(const char *path, df_loaded_plugin *out, df_error *err)
{
    df_mapping file = {0};
    *out = (df_loaded_plugin){path};
    DF_TRY_IN(df_mapping_open(path, &file, err), err, "--kernel-plugin");
    const df_status status = load(out, &file, err);
    df_mapping_close(&file);
    DF_TRY_IN(status, err, "--kernel-plugin %s", path);
    return DF_OK;
}

void df_plugin_close(df_loaded_plugin *loaded)
{
    df_loader_close(loaded->handle);
    *loaded = (df_loaded_plugin){0};
}

static df_status give_node(const df_plugin_kernel *kernel, df_program *program, df_value value,
                           df_error *err)
{
    const df_node *nodes = program->graph.nodes, *node = &nodes[value];
    df_plugin_tensor in[DF_MAX_INPUTS];
    for (int i = 0; i < node->input_count; i++)
        in[i] = (df_plugin_tensor){NULL, nodes[node->inputs[i]].layout};
    const df_plugin_call call = {{NULL, node->layout},
                                 in,
                                 node->input_count,
                                 node->attrs.value,
                                 .threads = program->device->threads};
    int64_t bytes = 0;
    const char *problem = kernel->prepare ? kernel->prepare(&call, &bytes) : NULL;
    if (problem)
        return df_bad_input(err, "it refuses %s: %.500s", node->label.stage, problem);
    if (bytes < 0 || bytes > DF_GIB << 20)
        return df_bad_input(err, "it asks for an impossible amount of scratch memory");
    program->slots[value].plugin = kernel;
    program->slots[value].scratch_bytes = bytes;
    return DF_OK;
}

/* The fusion by which `node` does the op as a part of its own work, or NULL. */
static const char *absorbed_by(const df_node *node, const replaceable *op)
{
    if (op->epilogue && node->attrs.epilogue == op->epilogue)
        return "epilogue";
    if (node->attrs.source != op->op)
        return NULL;
    return node->op == DF_OP_PRODUCER ? "quantise" : "attention_prep";
}

df_status df_plugin_apply(df_loaded_plugin *loaded, df_program *program, df_error *err)
{
    for (int i = 0; i < loaded->plugin->kernel_count; i++) {
        const df_plugin_kernel *kernel = &loaded->plugin->kernels[i];
        const replaceable *op = find_op(kernel->op);
        if (strcmp(kernel->device, program->device->backend->name) != 0)
            continue;
        for (df_value v = 0; v < program->graph.count; v++) {
            const df_node *node = &program->graph.nodes[v];
            if (absorbed_by(node, op))
                return df_bad_input(
                    err,
                    "--kernel-plugin %s: its kernel for %s would be passed over, as %s does that "
                    "work; add -%s to --fusion",
                    loaded->path, op->name, node->label.stage, absorbed_by(node, op));
            if (node->op != op->op || node->input_count != op->inputs)
                continue;
            DF_TRY_IN(give_node(kernel, program, v, err), err, "--kernel-plugin %s", loaded->path);
            loaded->used |= UINT64_C(1) << i;
        }
    }
    return DF_OK;
}

df_status df_plugin_check_use(const df_loaded_plugin *loaded, const df_device *device,
                              const df_observer *observer, df_error *err)
{
    const df_plugin *plugin = loaded->plugin;
    const char *name = device->backend->name;
    df_text why =
        df_format("it has no kernel for %s, only for --device %s", name, plugin->kernels[0].device);
    for (int i = 0; i < plugin->kernel_count; i++) {
        const replaceable *op = find_op(plugin->kernels[i].op);
        if (loaded->used >> i & 1 || strcmp(plugin->kernels[i].device, name) != 0)
            continue;
        why = df_format("its kernel for %s would never run, as this work has no such op on its "
                        "own; in a block, %s",
                        op->name, op->needs);
        if (loaded->used)
            df_note(observer, DF_NOTE_WARNING, "--kernel-plugin %s: %s", loaded->path, why.text);
    }
    return loaded->used ? DF_OK
                        : df_bad_input(err, "--kernel-plugin %s: %s", loaded->path, why.text);
}

df_text df_plugin_ops(const df_loaded_plugin *loaded)
{
    df_text list = {""};
    for (int i = 0; i < loaded->plugin->kernel_count; i++)
        if (loaded->used >> i & 1)
            df_text_list_add(&list, loaded->plugin->kernels[i].op);
    return list;
}
