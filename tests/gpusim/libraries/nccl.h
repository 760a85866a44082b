/* The part of NCCL's interface that the stand-in has. */
#ifndef GPUSIM_LIBRARIES_NCCL_H
#define GPUSIM_LIBRARIES_NCCL_H

#include "gpusim/control.h"

typedef struct nccl_id {
    char folder[128];
} nccl_id;

typedef struct nccl_communicator nccl_communicator;

GPUSIM_API int ncclGetVersion(int *version);
GPUSIM_API int ncclGetUniqueId(nccl_id *id);
GPUSIM_API int ncclCommInitRank(nccl_communicator **out, int ranks, nccl_id id, int rank);
GPUSIM_API int ncclCommDestroy(nccl_communicator *c);
GPUSIM_API int ncclCommAbort(nccl_communicator *c);
GPUSIM_API int ncclCommGetAsyncError(nccl_communicator *c, int *result);
GPUSIM_API int ncclGroupStart(void);
GPUSIM_API int ncclGroupEnd(void);
GPUSIM_API int ncclSend(const void *data, size_t count, int type, int peer, nccl_communicator *c,
                        void *stream);
GPUSIM_API int ncclRecv(void *data, size_t count, int type, int peer, nccl_communicator *c,
                        void *stream);
GPUSIM_API const char *ncclGetErrorString(int result);

#endif
