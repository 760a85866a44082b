/* A stand-in for NCCL's point-to-point calls. A communicator is a folder, and each message a file.
 * It is stricter than NCCL: what would hang or corrupt there is a fault here. */
#include "gpusim/libraries/nccl.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "gpusim/driver/api.h"

enum { SUCCESS = 0, SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, INVALID_USAGE = 5 };
enum {
    UINT8 = 1,
    PATH_BYTES = 256,
    MOST_RANKS = 16,
    MOST_CALLS = 1024,
    PATIENCE_MILLISECONDS = 300000
};

struct nccl_communicator {
    nccl_id id;
    int rank, ranks;
    int64_t numbered[2][MOST_RANKS]; /* messages so far: received, and sent */
};

/* The two sides of a message must agree on all of it. */
typedef struct envelope {
    int64_t bytes, place, among; /* `among` the calls of its group between the two ranks */
} envelope;

typedef struct call {
    char path[PATH_BYTES];
    envelope envelope;
    uint64_t address;
    int peer;
    bool sent;
} call;

static struct {
    bool open, failed;
    void *stream;
    int count;
    call calls[MOST_CALLS];
} group;

static int refuse(int result, const char *why)
{
    gpusim_fail("NCCL: %s", why);
    return result;
}

static void post(const char *path, const void *head, size_t head_bytes, const void *body,
                 size_t bytes)
{
    char partial[PATH_BYTES + 16];
    snprintf(partial, sizeof partial, "%s.partial", path);
    FILE *file = fopen(partial, "wb");
    const bool written = file && fwrite(head, head_bytes, 1, file) == 1 &&
                         (!bytes || fwrite(body, bytes, 1, file) == 1);
    if (!file || fclose(file) != 0 || !written || rename(partial, path) != 0)
        gpusim_fail("NCCL: cannot write %s", path);
}

static FILE *await(const char *path, int milliseconds)
{
    FILE *file = fopen(path, "rb");
    for (; !file && milliseconds-- > 0; file = fopen(path, "rb"))
        usleep(1000);
    if (!file)
        gpusim_fail("NCCL: %s was never sent", path);
    return file;
}

/* Tells every rank `value`, and counts the ranks that have the same. */
static int meet(const nccl_communicator *c, const char *occasion, int value)
{
    char path[PATH_BYTES];
    int same = 0;
    for (int i = 0; i < 2 * c->ranks; i++) {
        const bool sent = i < c->ranks;
        const int peer = i % c->ranks;
        int theirs = 0;
        snprintf(path, sizeof path, "%s/%s-%d-to-%d", c->id.folder, occasion, sent ? c->rank : peer,
                 sent ? peer : c->rank);
        if (sent)
            post(path, &value, sizeof value, NULL, 0);
        FILE *file = sent ? NULL : await(path, PATIENCE_MILLISECONDS);
        if (file) {
            same += fread(&theirs, sizeof theirs, 1, file) == 1 && theirs == value;
            (void)fclose(file);
            unlink(path);
        }
    }
    return same;
}

static void transfer(const void *arguments)
{
    const call *c = arguments;
    const size_t bytes = (size_t)c->envelope.bytes;
    void *data = malloc(bytes);
    FILE *file = c->sent ? NULL : await(c->path, c->peer < 0 ? 0 : PATIENCE_MILLISECONDS);
    envelope theirs = {0};
    if (c->sent && data && gpusim_read(data, c->address, c->envelope.bytes))
        post(c->path, &c->envelope, sizeof c->envelope, data, bytes);
    if (file) {
        if (data && fread(&theirs, sizeof theirs, 1, file) == 1 &&
            memcmp(&theirs, &c->envelope, sizeof theirs) == 0 && fread(data, bytes, 1, file) == 1)
            gpusim_write(c->address, data, c->envelope.bytes);
        else
            gpusim_fail("NCCL: a receive of %zu bytes does not match its send, of %" PRId64
                        ", in size or in its place in the group",
                        bytes, theirs.bytes);
        (void)fclose(file);
        unlink(c->path);
    }
    free(data);
}

static int add(bool sent, const void *data, size_t count, int type, int peer, nccl_communicator *c,
               void *stream)
{
    const char *wrong = NULL;
    if (!group.open)
        return refuse(INVALID_USAGE, "a send or a receive outside a group may deadlock");
    if (!c || peer < 0 || peer >= c->ranks || type != UINT8 || count == 0)
        wrong = "a communicator, peer, type or count is not valid";
    else if (!gpusim_is_device_memory((uintptr_t)data, (int64_t)count))
        wrong = "a buffer is not device memory";
    else if (group.count == MOST_CALLS || (group.count && stream != group.stream))
        wrong = "a group has too many calls, or several streams";
    group.failed |= wrong != NULL;
    if (wrong)
        return refuse(INVALID_ARGUMENT, wrong);
    call *added = &group.calls[group.count++];
    *added = (call){"", {(int64_t)count}, (uintptr_t)data, peer == c->rank ? -1 : peer, sent};
    snprintf(added->path, sizeof added->path, "%s/%d-to-%d-%" PRId64, c->id.folder,
             sent ? c->rank : peer, sent ? peer : c->rank, c->numbered[sent][peer]++);
    group.stream = stream;
    return SUCCESS;
}

/* How the link between the cards is broken: "stuck", "failing" or "lossy". As on the boards that
 * have such faults, NCCL_P2P_DISABLE=1 avoids them. */
static bool link_is(const char *fault)
{
    const char *staged = getenv("GPUSIM_LINK"), *avoided = getenv("NCCL_P2P_DISABLE");
    return staged && strcmp(staged, fault) == 0 && !(avoided && strcmp(avoided, "1") == 0);
}

int ncclGetVersion(int *version)
{
    *version = 22800;
    return SUCCESS;
}

int ncclCommGetAsyncError(nccl_communicator *c, int *result)
{
    *result = link_is("failing") ? SYSTEM_ERROR : SUCCESS;
    return c ? SUCCESS : refuse(INVALID_ARGUMENT, "there is no communicator");
}

int ncclGetUniqueId(nccl_id *id)
{
    *id = (nccl_id){"/tmp/gpusim-nccl-XXXXXX"};
    return mkdtemp(id->folder) ? SUCCESS : SYSTEM_ERROR;
}

int ncclCommInitRank(nccl_communicator **out, int ranks, nccl_id id, int rank)
{
    if (ranks > MOST_RANKS || rank < 0 || rank >= ranks || access(id.folder, W_OK) != 0)
        return refuse(INVALID_ARGUMENT, "the rank or the identity is not valid");
    const nccl_communicator made = {id, rank, ranks};
    if (meet(&made, "count", ranks) != ranks)
        return refuse(INVALID_USAGE, "the ranks disagree on their number");
    /* A user can cause this one, so it is no fault. */
    const bool alone = meet(&made, "card", gpusim_current_profile().card) == 1;
    if (meet(&made, "alone", alone) != ranks || !alone) {
        rmdir(id.folder);
        return INVALID_USAGE;
    }
    *out = malloc(sizeof made);
    if (!*out)
        return SYSTEM_ERROR;
    **out = made;
    return SUCCESS;
}

int ncclCommAbort(nccl_communicator *c)
{
    gpusim_set_stuck(false);
    rmdir(c->id.folder);
    free(c);
    return SUCCESS;
}

int ncclCommDestroy(nccl_communicator *c)
{
    char path[PATH_BYTES];
    int result = SUCCESS;
    meet(c, "end", 0);
    for (int peer = 0; peer < c->ranks; peer++) {
        snprintf(path, sizeof path, "%s/%d-to-%d-%" PRId64, c->id.folder, peer, c->rank,
                 c->numbered[0][peer]);
        if (unlink(path) == 0)
            result = refuse(INVALID_USAGE, "a send was never received");
    }
    ncclCommAbort(c);
    return result;
}

int ncclGroupStart(void)
{
    if (group.open)
        return refuse(INVALID_USAGE, "nested groups are not simulated");
    group.open = true;
    group.failed = false;
    group.count = 0;
    return SUCCESS;
}

int ncclGroupEnd(void)
{
    call *const end = group.calls + group.count;
    if (!group.open)
        return refuse(INVALID_USAGE, "no group has been started");
    group.open = false;
    if (group.failed)
        return INVALID_ARGUMENT;
    for (call *c = group.calls; c < end; c++)
        for (const call *other = group.calls; other < end; other++) {
            const bool alike = other->sent == c->sent && other->peer == c->peer;
            c->envelope.among += alike;
            c->envelope.place += alike && other < c;
            /* A group's transfers run in any order. */
            if (other != c && !c->sent &&
                c->address < other->address + (uint64_t)other->envelope.bytes &&
                other->address < c->address + (uint64_t)c->envelope.bytes)
                return refuse(INVALID_USAGE, "a receive overlaps another buffer of its group");
        }
    if (link_is("stuck") || link_is("failing") || link_is("lossy")) {
        gpusim_set_stuck(!link_is("lossy"));
        return SUCCESS;
    }
    for (int sent = 1; sent >= 0; sent--)
        for (const call *c = group.calls; c < end; c++) {
            const gpusim_span span = {c->address, c->envelope.bytes, !sent};
            const gpusim_host_work work = {
                sent ? "ncclSend" : "ncclRecv", transfer, c, sizeof *c, &span, 1};
            if (c->sent == sent && gpusim_enqueue(group.stream, &work) != 0)
                return SYSTEM_ERROR;
        }
    /* Queued work runs as late as it may, and the peers are waiting for this. */
    return group.count == 0 || cuStreamSynchronize(group.stream) == 0 ? SUCCESS : SYSTEM_ERROR;
}

int ncclSend(const void *data, size_t count, int type, int peer, nccl_communicator *c, void *stream)
{
    return add(true, data, count, type, peer, c, stream);
}

int ncclRecv(void *data, size_t count, int type, int peer, nccl_communicator *c, void *stream)
{
    return add(false, data, count, type, peer, c, stream);
}

const char *ncclGetErrorString(int result)
{
    return result == INVALID_USAGE      ? "invalid usage"
           : result == INVALID_ARGUMENT ? "invalid argument"
                                        : "system error";
}
