/* Device tensors between ranks, through NCCL, which is found at run time. */

#include "backend/cuda/ops.h"
#include "base/host.h"
#include "base/lock.h"

/* For a few bytes between ranks that are all ready. */
#define GREETING_SECONDS 15
#define POLLING_SECONDS 0.001
#define P2P_ADVICE                                                                                 \
    "Many desktop boards cannot copy between cards, although they claim to: run the command "      \
    "again with NCCL_P2P_DISABLE=1 in its environment"

enum { NCCL_UINT8 = 1, NCCL_IN_PROGRESS = 7 };

typedef struct nccl_id {
    char bytes[128];
} nccl_id;

static struct {
    int (*GetVersion)(int *version);
    int (*GetUniqueId)(nccl_id *id);
    int (*CommInitRank)(void **communicator, int ranks, nccl_id id, int rank);
    int (*CommDestroy)(void *communicator);
    int (*CommAbort)(void *communicator);
    int (*CommGetAsyncError)(void *communicator, int *result);
    int (*GroupStart)(void);
    int (*GroupEnd)(void);
    int (*Send)(const void *data, size_t count, int type, int peer, void *communicator,
                void *stream);
    int (*Recv)(void *data, size_t count, int type, int peer, void *communicator, void *stream);
    const char *(*GetErrorString)(int result);
    df_library library;
} nccl;

static void inspect(df_library *copy)
{
    nccl.GetVersion(&copy->version);
}

static void load(void)
{
#define SYMBOL(name)                                                                               \
    {                                                                                              \
        "nccl" #name, &nccl.name                                                                   \
    }
    const df_symbol symbols[] = {
        SYMBOL(GetVersion),   SYMBOL(CommGetAsyncError), SYMBOL(GetUniqueId),
        SYMBOL(CommInitRank), SYMBOL(CommDestroy),       SYMBOL(CommAbort),
        SYMBOL(GroupStart),   SYMBOL(GroupEnd),          SYMBOL(Send),
        SYMBOL(Recv),         SYMBOL(GetErrorString)};
    /* NCCL does not say which CUDA it was built for, so the newest may be too new for an older
     * driver. There the first that is found is taken. */
    const bool any_runs = df_cuda_newest_major() == DF_NEWEST_CUDA_MAJOR;
    nccl.library = df_cuda_library(
        &(df_library_query){"nccl", 2, symbols, DF_COUNT(symbols), any_runs ? inspect : NULL});
}

static df_status check(int result, const char *doing, df_error *err)
{
    if (result == 0)
        return DF_OK;
    return df_failed(err, "NCCL failed while %s: %s; NCCL_DEBUG=WARN makes it say more", doing,
                     nccl.GetErrorString(result));
}

df_status df_cuda_exchange(df_device *device, const df_message *messages, int count, df_error *err)
{
    df_cuda *cuda = (df_cuda *)device;
    DF_IN_CONTEXT(cuda);
    DF_TRY(df_cuda_status(cuda, err));
    if (count == 0)
        return DF_OK;
    DF_TRY(check(nccl.GroupStart(), "exchanging", err));
    int result = 0;
    for (const df_message *m = messages; m < messages + count && result == 0; m++)
        result = m->sent ? nccl.Send(m->data, (size_t)m->bytes, NCCL_UINT8, m->peer, cuda->nccl,
                                     cuda->stream)
                         : nccl.Recv(m->data, (size_t)m->bytes, NCCL_UINT8, m->peer, cuda->nccl,
                                     cuda->stream);
    const int ended = nccl.GroupEnd();
    return check(result ? result : ended, "exchanging", err);
}

/* Waiting on the stream would never end if the transfer is stuck. */
static df_status await_greeting(df_cuda *cuda, df_error *err)
{
    for (const double end = df_host_seconds() + GREETING_SECONDS; df_host_seconds() < end;
         df_host_sleep(POLLING_SECONDS)) {
        int problem = 0;
        DF_TRY(check(nccl.CommGetAsyncError(cuda->nccl, &problem), "exchanging", err));
        if (problem != 0 && problem != NCCL_IN_PROGRESS)
            return df_failed(err, "NCCL's first transfer failed: %s. " P2P_ADVICE,
                             nccl.GetErrorString(problem));
        const int result = df_cu.StreamQuery(cuda->stream);
        if (result != DF_CUDA_ERROR_NOT_READY) {
            df_cuda_check(cuda, result, "cuStreamQuery");
            return df_cuda_status(cuda, err);
        }
    }
    return df_failed(err, "NCCL's first transfer did not end in %d seconds. " P2P_ADVICE,
                     GREETING_SECONDS);
}

/* Every rank sends every other a few bytes that name it. This shows that the cards can reach each
 * other. NCCL also takes its buffers then, and the memory plan must find them gone. */
static df_status greet(df_cuda *cuda, df_error *err)
{
    enum { WORDS = 4, BYTES = 4 * WORDS };
    df_device *device = &cuda->device;
    df_team *team = device->team;
    char *memory = cuda->library_workspace;
    const int64_t all = (int64_t)BYTES * (team->size + 1);
    int32_t names[1 + DF_MAX_RANKS][WORDS] = {{team->rank + 1}};
    df_message messages[2 * DF_MAX_RANKS];
    for (int i = 0; i < 2 * team->size; i++)
        messages[i] =
            (df_message){memory + (i % 2 ? 0 : (int64_t)BYTES * (i / 2 + 1)), BYTES, i / 2, i % 2};
    DF_TRY(df_cuda_upload(device, memory, names, all, err));
    DF_TRY(df_cuda_exchange(device, messages, 2 * team->size, err));
    /* Setting up the routes can take one rank much longer than another. */
    DF_TRY(df_team_agree(team, 0, err));
    DF_TRY(await_greeting(cuda, err));
    DF_TRY(df_cuda_download(device, names, memory, all, err));
    for (int peer = 0; peer < team->size; peer++)
        if (names[peer + 1][0] != peer + 1)
            return df_failed(err, "what rank %d sent through NCCL did not arrive. " P2P_ADVICE,
                             peer);
    return DF_OK;
}

df_status df_cuda_connect(df_device *device, df_error *err)
{
    DF_STATIC_ONCE(once);
    df_cuda *cuda = (df_cuda *)device;
    DF_IN_CONTEXT(cuda);
    df_team *team = device->team;
    nccl_id id = {{0}};
    df_run_once(&once, load);
    if (!nccl.library.handle)
        return df_bad_input(err,
                            "several GPUs need NCCL, and libnccl.so.2 was not found; install it "
                            "(pip install nvidia-nccl-cu13, or -cu12 for a driver before 580), or "
                            "name its folder in "
                            "DITFUSE_CUDA_LIBS");
    if (team->rank == 0)
        DF_TRY(check(nccl.GetUniqueId(&id), "starting", err));
    DF_TRY(df_team_broadcast(team, &id, sizeof id, err));
    DF_TRY(check(nccl.CommInitRank(&cuda->nccl, team->size, id, team->rank),
                 "starting (each rank needs a GPU of its own)", err));
    DF_TRY(df_team_agree(team, 0, err));
    const df_status status = greet(cuda, err);
    if (status != DF_OK) { /* which also ends a transfer that is stuck */
        nccl.CommAbort(cuda->nccl);
        cuda->nccl = NULL;
    }
    return status;
}

void df_cuda_disconnect(df_cuda *cuda)
{
    /* After a failure, queued work may be waiting for a rank that will never send. */
    if (cuda->nccl)
        (cuda->device.team->verdict == DF_OK ? nccl.CommDestroy : nccl.CommAbort)(cuda->nccl);
    cuda->nccl = NULL;
}
