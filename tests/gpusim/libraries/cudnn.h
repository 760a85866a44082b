/* The part of cuDNN that the stand-in exports. Functions return a cudnnStatus_t.
 *
 * It runs graphs of one operation: unmasked attention in BF16. GPUSIM_WITHOUT=cudnn makes
 * cudnnCreate fail. In GPUSIM_LIBRARY_FAULT, `no-heuristics` finds no engine, and `cudnn-wrong`
 * leaves the last keys out. */
#ifndef GPUSIM_LIBRARIES_CUDNN_H
#define GPUSIM_LIBRARIES_CUDNN_H

#include "gpusim/control.h"

enum {
    CUDNN_STATUS_SUCCESS = 0,
    CUDNN_STATUS_NOT_INITIALIZED = 1001,
    CUDNN_STATUS_BAD_PARAM = 2000,
    CUDNN_STATUS_NOT_SUPPORTED = 3000,
    CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED = 4003,
    CUDNN_STATUS_EXECUTION_FAILED = 5000,
};

enum { CUDNN_DATA_FLOAT = 0, CUDNN_DATA_BFLOAT16 = 9 };
enum { CUDNN_HEUR_MODE_FALLBACK = 2, CUDNN_HEUR_MODE_A = 3 };

enum {
    CUDNN_BACKEND_ENGINECFG_DESCRIPTOR = 3,
    CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR = 4,
    CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR = 5,
    CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR = 15,
    CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR = 16,
    CUDNN_BACKEND_TENSOR_DESCRIPTOR = 17,
    CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR = 41,
};

enum {
    CUDNN_TYPE_HANDLE = 0,
    CUDNN_TYPE_DATA_TYPE = 1,
    CUDNN_TYPE_BOOLEAN = 2,
    CUDNN_TYPE_INT64 = 3,
    CUDNN_TYPE_VOID_PTR = 6,
    CUDNN_TYPE_HEUR_MODE = 8,
    CUDNN_TYPE_BACKEND_DESCRIPTOR = 15,
};

enum {
    CUDNN_ATTR_ENGINEHEUR_MODE = 200,
    CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH = 201,
    CUDNN_ATTR_ENGINEHEUR_RESULTS = 202,
    CUDNN_ATTR_EXECUTION_PLAN_HANDLE = 400,
    CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG = 401,
    CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE = 402,
    CUDNN_ATTR_OPERATIONGRAPH_HANDLE = 800,
    CUDNN_ATTR_OPERATIONGRAPH_OPS = 801,
    CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT = 900,
    CUDNN_ATTR_TENSOR_DATA_TYPE = 901,
    CUDNN_ATTR_TENSOR_DIMENSIONS = 902,
    CUDNN_ATTR_TENSOR_STRIDES = 903,
    CUDNN_ATTR_TENSOR_UNIQUE_ID = 906,
    CUDNN_ATTR_TENSOR_IS_BY_VALUE = 908,
    CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS = 1000,
    CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS = 1001,
    CUDNN_ATTR_VARIANT_PACK_WORKSPACE = 1003,
    CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC = 2800,
    CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC = 2801,
    CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC = 2802,
    CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC = 2803,
    CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC = 2805,
};

GPUSIM_API size_t cudnnGetVersion(void);
GPUSIM_API size_t cudnnGetCudartVersion(void);
/* Why this thread was last declined an engine or a plan. Reading it clears it. */
GPUSIM_API void cudnnGetLastErrorString(char *text, size_t size);
GPUSIM_API int cudnnCreate(void **handle);
GPUSIM_API int cudnnDestroy(void *handle);
GPUSIM_API int cudnnSetStream(void *handle, void *stream);

/* A descriptor must outlive the use of those that refer to it. */
GPUSIM_API int cudnnBackendCreateDescriptor(int type, void **descriptor);
GPUSIM_API int cudnnBackendDestroyDescriptor(void *descriptor);
GPUSIM_API int cudnnBackendSetAttribute(void *descriptor, int attribute, int type, int64_t count,
                                        const void *elements);
GPUSIM_API int cudnnBackendFinalize(void *descriptor);
/* A heuristic offers two engines. No plan can be made of the first, as may happen on hardware. */
GPUSIM_API int cudnnBackendGetAttribute(void *descriptor, int attribute, int type, int64_t capacity,
                                        int64_t *count, void *elements);
GPUSIM_API int cudnnBackendExecute(void *handle, void *plan, void *pack);

#endif
