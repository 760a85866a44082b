/* cuDNN's descriptors, and the rules that an attention graph must keep. */
#include "gpusim/libraries/cudnn.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "gpusim/libraries/attention.h"
#include "gpusim/libraries/objects.h"
#include "gpusim/libraries/real.h"
#include "gpusim/libraries/real_cudnn.h"

enum { VERSION = 91900, ALIGNMENT = 16, WORKSPACE_BYTES = 256, ENGINES = 2 };
/* An operation's operands are the tensors and then the scale. */
enum { OPERAND_SCALE = TENSORS, OPERANDS };

typedef struct session {
    void *stream;
} session;

typedef struct node {
    int type;
    bool finalized;
    uint32_t given; /* a bit for each entry of `fields` */
    void *handle;
    void *parts[OPERANDS]; /* the descriptors that this one refers to */
    union {
        struct {
            int64_t alignment, id, sizes[AXES], strides[AXES];
            int data_type;
            bool by_value;
        } tensor;
        struct {
            int64_t ids[OPERANDS];
            void *pointers[OPERANDS], *workspace;
        } pack;
        int heuristic_mode;
        bool engine_works;
    };
} node;

static const object_kind handle_kind = {"cuDNN handle", sizeof(session)},
                         node_kind = {"cuDNN descriptor", sizeof(node)};

enum {
    TENSOR = CUDNN_BACKEND_TENSOR_DESCRIPTOR,
    OPERATION = CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR,
    GRAPH = CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
    HEURISTIC = CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
    ENGINE = CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
    PLAN = CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
    PACK = CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
};

#define MEMBER(name) offsetof(node, name), sizeof(((node *)NULL)->name)
#define PART(index, type) CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, MEMBER(parts[index]), type

static const struct field {
    int owner, attribute, type, count;
    size_t offset, bytes;
    int part_type;
    bool optional;
} fields[] = {
    {TENSOR, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, MEMBER(tensor.alignment)},
    {TENSOR, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, MEMBER(tensor.data_type)},
    {TENSOR, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, AXES, MEMBER(tensor.sizes)},
    {TENSOR, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, AXES, MEMBER(tensor.strides)},
    {TENSOR, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, MEMBER(tensor.id)},
    {TENSOR, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, MEMBER(tensor.by_value),
     .optional = true},
    {OPERATION, CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, PART(TENSOR_Q, TENSOR)},
    {OPERATION, CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, PART(TENSOR_K, TENSOR)},
    {OPERATION, CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, PART(TENSOR_V, TENSOR)},
    {OPERATION, CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, PART(TENSOR_O, TENSOR)},
    {OPERATION, CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, PART(OPERAND_SCALE, TENSOR)},
    {GRAPH, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, MEMBER(handle)},
    {GRAPH, CUDNN_ATTR_OPERATIONGRAPH_OPS, PART(0, OPERATION)},
    {HEURISTIC, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, MEMBER(heuristic_mode)},
    {HEURISTIC, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, PART(0, GRAPH)},
    {PLAN, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, MEMBER(handle)},
    {PLAN, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, PART(0, ENGINE)},
    {PACK, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, OPERANDS, MEMBER(pack.ids)},
    {PACK, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, OPERANDS,
     MEMBER(pack.pointers)},
    {PACK, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, MEMBER(pack.workspace)},
};
enum { FIELDS = sizeof fields / sizeof *fields };

size_t cudnnGetVersion(void)
{
    return VERSION;
}

size_t cudnnGetCudartVersion(void)
{
    return 13000;
}

static _Thread_local const char *last_error;

void cudnnGetLastErrorString(char *text, size_t size)
{
    snprintf(text, size, "%s", last_error ? last_error : "");
    last_error = NULL;
}

int cudnnCreate(void **handle)
{
    if (setting_has("GPUSIM_WITHOUT", "cudnn") || !check_context(__func__))
        return CUDNN_STATUS_NOT_INITIALIZED;
    return object_new(&handle_kind, handle) ? CUDNN_STATUS_SUCCESS
                                            : CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
}

int cudnnDestroy(void *handle)
{
    return object_free(&handle_kind, handle, __func__) ? CUDNN_STATUS_SUCCESS
                                                       : CUDNN_STATUS_BAD_PARAM;
}

int cudnnSetStream(void *handle, void *stream)
{
    session *s = object_find(&handle_kind, handle, __func__);
    if (!s)
        return CUDNN_STATUS_BAD_PARAM;
    s->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

int cudnnBackendCreateDescriptor(int type, void **descriptor)
{
    bool known = type == ENGINE;
    for (int i = 0; i < FIELDS; i++)
        known |= fields[i].owner == type;
    if (!known)
        return MISTAKE(CUDNN_STATUS_NOT_SUPPORTED, "%s: type %d is not simulated", __func__, type);
    node *n = object_new(&node_kind, descriptor);
    if (!n)
        return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    n->type = type;
    /* The real library offers other engines than these, so it makes its plans apart. */
    if (type != ENGINE && type != PLAN)
        REPEAT(cudnnBackendCreateDescriptor, type, object_twin(*descriptor));
    return CUDNN_STATUS_SUCCESS;
}

int cudnnBackendDestroyDescriptor(void *descriptor)
{
    void **twin = object_twin(descriptor);
    if (twin && *twin)
        REPEAT(cudnnBackendDestroyDescriptor, *twin);
    return object_free(&node_kind, descriptor, __func__) ? CUDNN_STATUS_SUCCESS
                                                         : CUDNN_STATUS_BAD_PARAM;
}

/* Faults unless the descriptor is alive, of that type (0 for any), and in that state. */
static node *find(const void *descriptor, int type, bool finalized, const char *caller)
{
    node *n = object_find(&node_kind, descriptor, caller);
    if (n && type && n->type != type)
        return MISTAKE(NULL, "%s: a descriptor has type %d, not %d", caller, n->type, type);
    if (n && n->finalized != finalized)
        return MISTAKE(NULL, "%s: a descriptor of type %d is %s finalized", caller, n->type,
                       finalized ? "not" : "already");
    return n;
}

int cudnnBackendSetAttribute(void *descriptor, int attribute, int type, int64_t count,
                             const void *elements)
{
    node *n = find(descriptor, 0, false, __func__);
    if (!n)
        return CUDNN_STATUS_BAD_PARAM;
    const struct field *f = fields;
    while (f < fields + FIELDS && (f->owner != n->type || f->attribute != attribute))
        f++;
    if (f == fields + FIELDS)
        return MISTAKE(CUDNN_STATUS_BAD_PARAM, "%s: attribute %d of type %d is not simulated",
                       __func__, attribute, n->type);
    if (type != f->type || count != f->count || !elements)
        return MISTAKE(CUDNN_STATUS_BAD_PARAM,
                       "%s: attribute %d takes %d of type %d, not %" PRId64 " of type %d", __func__,
                       attribute, f->count, f->type, elements ? count : 0, type);
    if ((f->part_type && !find(*(void *const *)elements, f->part_type, true, __func__)) ||
        (type == CUDNN_TYPE_HANDLE &&
         !object_find(&handle_kind, *(void *const *)elements, __func__)))
        return CUDNN_STATUS_BAD_PARAM;
    memcpy((char *)n + f->offset, elements, f->bytes);
    n->given |= 1u << (f - fields);

    void *twin = *object_twin(descriptor);
    if (twin && type != CUDNN_TYPE_HANDLE)
        REPEAT(cudnnBackendSetAttribute, twin, attribute, type, count,
               f->part_type ? object_twin(*(void *const *)elements) : elements);
    return CUDNN_STATUS_SUCCESS;
}

/* Follows the references from `n` down to its operation's operands, all of which must be alive. */
static bool find_operands(const node *n, const node **operands, const char *caller)
{
    while (n && n->type != OPERATION)
        n = find(n->parts[0], 0, true, caller);
    for (int i = 0; n && i < OPERANDS; i++) {
        operands[i] = find(n->parts[i], TENSOR, true, caller);
        if (!operands[i])
            return false;
    }
    return n != NULL;
}

static const char *tensor_mistake(const node *n)
{
    for (int axis = 0; axis < AXES; axis++)
        if (n->tensor.sizes[axis] < 1 || n->tensor.strides[axis] < 1)
            return "a tensor's sizes and strides must be positive";
    if (n->tensor.alignment < 1)
        return "a tensor's alignment must be positive";
    return NULL;
}

static const char *operation_mistake(const node *const *operands)
{
    const node *scale = operands[OPERAND_SCALE];
    for (int axis = 0; axis < AXES; axis++)
        if (scale->tensor.sizes[axis] != 1 || !scale->tensor.by_value ||
            scale->tensor.data_type != CUDNN_DATA_FLOAT)
            return "the scale must be one float, passed by value";
    for (int i = 0; i < TENSORS; i++) {
        const node *n = operands[i];
        for (int other = i + 1; other < OPERANDS; other++)
            if (n->tensor.id == operands[other]->tensor.id)
                return "two tensors have one id";
        if (n->tensor.data_type != CUDNN_DATA_BFLOAT16 || n->tensor.by_value)
            return "only BF16 tensors in device memory are simulated";
        for (int axis = 0; axis < AXES; axis++) {
            const bool per_key = axis == AXIS_ROW && (i == TENSOR_K || i == TENSOR_V);
            if (n->tensor.sizes[axis] !=
                operands[per_key ? TENSOR_K : TENSOR_Q]->tensor.sizes[axis])
                return "the tensors' shapes do not agree";
        }
    }
    return NULL;
}

/* The real library plans some of these layouts, and its kernels then misread them. */
static const char *layout_mistake(const node *const *operands)
{
    for (int i = 0; i < TENSORS; i++) {
        const int64_t *strides = operands[i]->tensor.strides;
        const int64_t channels = operands[i]->tensor.sizes[AXIS_CHANNEL];
        if (strides[AXIS_CHANNEL] != 1 || channels > MOST_CHANNELS || 2 * channels % ALIGNMENT != 0)
            return "a head must have adjacent channels, a multiple of 8 up to 128";
        for (int axis = 0; axis < AXIS_CHANNEL; axis++)
            if (2 * strides[axis] % ALIGNMENT != 0 || operands[i]->tensor.alignment < ALIGNMENT)
                return "strides and alignments must be multiples of 16 bytes";
    }
    return NULL;
}

int cudnnBackendFinalize(void *descriptor)
{
    const node *operands[OPERANDS];
    node *n = find(descriptor, 0, false, __func__);
    if (!n)
        return CUDNN_STATUS_BAD_PARAM;
    for (int i = 0; i < FIELDS; i++)
        if (fields[i].owner == n->type && !fields[i].optional && !(n->given >> i & 1))
            return MISTAKE(CUDNN_STATUS_BAD_PARAM, "%s: attribute %d was not set", __func__,
                           fields[i].attribute);
    if (n->type != TENSOR && n->type != PACK && !find_operands(n, operands, __func__))
        return CUDNN_STATUS_BAD_PARAM;

    const char *mistake = n->type == TENSOR      ? tensor_mistake(n)
                          : n->type == OPERATION ? operation_mistake(operands)
                          : n->type == GRAPH     ? layout_mistake(operands)
                                                 : NULL;
    if (mistake)
        return MISTAKE(n->type == GRAPH ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_BAD_PARAM,
                       "%s: %s", __func__, mistake);
    if (n->type == HEURISTIC && n->heuristic_mode != CUDNN_HEUR_MODE_A &&
        n->heuristic_mode != CUDNN_HEUR_MODE_FALLBACK)
        return MISTAKE(CUDNN_STATUS_NOT_SUPPORTED, "%s: heuristic mode %d is not simulated",
                       __func__, n->heuristic_mode);
    if (n->type == PLAN) {
        const node *engine = find(n->parts[0], ENGINE, true, __func__);
        if (!engine || !engine->engine_works) {
            last_error = "the first engine never builds";
            return CUDNN_STATUS_NOT_SUPPORTED;
        }
    }
    n->finalized = true;

    void *twin = *object_twin(descriptor);
    if (twin && n->type == HEURISTIC)
        real_cudnn_plan(twin, WORKSPACE_BYTES);
    else if (twin)
        REPEAT(cudnnBackendFinalize, twin);
    return CUDNN_STATUS_SUCCESS;
}

/* With no capacity this only counts. */
static int offer_engines(const node *heuristic, int64_t capacity, int64_t *count,
                         void *const *engines)
{
    const int64_t offered = setting_has("GPUSIM_LIBRARY_FAULT", "no-heuristics") ? 0 : ENGINES;
    if (offered == 0)
        last_error = "engines are switched off";
    *count = capacity > 0 && capacity < offered ? capacity : offered;
    for (int64_t i = 0; i < capacity && i < offered; i++) {
        node *engine = find(engines[i], ENGINE, false, "cudnnBackendGetAttribute");
        if (!engine)
            return CUDNN_STATUS_BAD_PARAM;
        engine->parts[0] = heuristic->parts[0];
        engine->engine_works = i > 0;
        engine->finalized = true;
    }
    return CUDNN_STATUS_SUCCESS;
}

int cudnnBackendGetAttribute(void *descriptor, int attribute, int type, int64_t capacity,
                             int64_t *count, void *elements)
{
    int64_t ignored;
    count = count ? count : &ignored;
    const node *n = find(descriptor, 0, true, __func__);
    if (!n)
        return CUDNN_STATUS_BAD_PARAM;
    if (n->type == HEURISTIC && attribute == CUDNN_ATTR_ENGINEHEUR_RESULTS &&
        type == CUDNN_TYPE_BACKEND_DESCRIPTOR && (elements || capacity == 0))
        return offer_engines(n, capacity, count, elements);
    if (n->type != PLAN || attribute != CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE ||
        type != CUDNN_TYPE_INT64 || capacity < 1 || !elements)
        return MISTAKE(CUDNN_STATUS_BAD_PARAM, "%s: attribute %d cannot be read in this way",
                       __func__, attribute);
    *(int64_t *)elements = WORKSPACE_BYTES;
    *count = 1;
    return CUDNN_STATUS_SUCCESS;
}

static void *pointer_to(const node *operand, const node *pack)
{
    for (int i = 0; i < OPERANDS; i++)
        if (pack->pack.ids[i] == operand->tensor.id)
            return pack->pack.pointers[i];
    return NULL;
}

static bool bind_pointers(const node *const *operands, const node *pack, attention *p)
{
    static const char *const names[] = {"cuDNN's Q", "cuDNN's K", "cuDNN's V", "cuDNN's O"};
    for (int i = 0; i < TENSORS; i++) {
        memcpy(p->sizes[i], operands[i]->tensor.sizes, sizeof p->sizes[i]);
        memcpy(p->strides[i], operands[i]->tensor.strides, sizeof p->strides[i]);
        int64_t last = 0;
        for (int axis = 0; axis < AXES; axis++)
            last += (p->sizes[i][axis] - 1) * p->strides[i][axis];
        p->spans[i] =
            (gpusim_span){(uintptr_t)pointer_to(operands[i], pack), 2 * (last + 1), i == TENSOR_O};
        if (!check_device_range(names[i], p->spans[i].address, p->spans[i].bytes,
                                operands[i]->tensor.alignment))
            return false;
    }
    const void *scale = pointer_to(operands[OPERAND_SCALE], pack);
    if (!scale || gpusim_is_device_memory((uintptr_t)scale, 1))
        return MISTAKE(false, "cuDNN's scale is not host memory");
    memcpy(&p->scale, scale, sizeof p->scale);
    p->spans[TENSORS] = (gpusim_span){(uintptr_t)pack->pack.workspace, WORKSPACE_BYTES, true};
    return check_device_range("cuDNN's workspace", p->spans[TENSORS].address, WORKSPACE_BYTES,
                              ALIGNMENT);
}

int cudnnBackendExecute(void *handle, void *plan, void *pack)
{
    const node *operands[OPERANDS];
    attention p = {.wrong = setting_has("GPUSIM_LIBRARY_FAULT", "cudnn-wrong")};
    const session *s = object_find(&handle_kind, handle, __func__);
    const node *pointers = find(pack, PACK, true, __func__);
    if (!s || !pointers || !find_operands(find(plan, PLAN, true, __func__), operands, __func__) ||
        !check_context(__func__) || !check_stream(s->stream, __func__) ||
        !bind_pointers(operands, pointers, &p))
        return CUDNN_STATUS_BAD_PARAM;
    const gpusim_host_work work = {__func__, run_attention, &p, sizeof p, p.spans, TENSORS + 1};
    return gpusim_enqueue(s->stream, &work) == 0 ? CUDNN_STATUS_SUCCESS
                                                 : CUDNN_STATUS_EXECUTION_FAILED;
}
