#include "base/team.h"

#include <dlfcn.h>
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/hash.h"

#define MODULE "libditfuse-mpi.so"
/* For which a rank that has failed waits. The others may be stuck behind its GPU. */
#define PATIENCE_SECONDS 30
enum { POINT_OF_END = -1 };

static df_team world;

/* Open MPI's, MPICH's and srun's. */
static long launched_ranks(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < DF_COUNT(names); i++) {
        const char *value = getenv(names[i]);
        if (value)
            return strtol(value, NULL, 10);
    }
    return 1;
}

/* Beside the library or program that holds this code, or in the library folder of its tree. */
static df_status load_module(const df_mpi_module **out, df_error *err)
{
    static const char *const folders[] = {".", DF_MODULES_FROM_PROGRAMS};
    char own[PATH_MAX] = "", path[2 * PATH_MAX];
    Dl_info where = {0};
    const bool in_library = dladdr(&world, &where) && strstr(where.dli_fname, "libditfuse.so");
    const char *slash =
        realpath(in_library ? where.dli_fname : "/proc/self/exe", own) ? strrchr(own, '/') : NULL;
    bool found = false;
    for (size_t i = 0; slash && i < DF_COUNT(folders) && !found; i++) {
        snprintf(path, sizeof path, "%.*s/%s/" MODULE, (int)(slash - own), own, folders[i]);
        found = access(path, F_OK) == 0;
    }
    /* Global, since MPI's own plug-ins look for its symbols there. */
    void *library = dlopen(found ? path : MODULE, RTLD_NOW | RTLD_GLOBAL);
    *out = library ? dlsym(library, "df_mpi") : NULL;
    if (*out && (*out)->version == DF_MPI_MODULE_VERSION)
        return DF_OK;
    return df_bad_input(
        err,
        "this is one of several ranks, but the MPI module cannot be used (%s); build "
        "ditfuse where the launcher's MPI is installed, or pass --ranks off",
        *out ? "it is of another version" : dlerror());
}

static void leave(void)
{
    (void)fflush(NULL);
    if (world.abandoned)
        world.mpi->abort((int)world.verdict);
    world.mpi->finish();
}

static void count_neighbours(void)
{
    struct {
        char host[256];
        cpu_set_t cores;
    } place = {""};
    df_digest places[DF_MAX_RANKS] = {0};
    (void)gethostname(place.host, sizeof place.host - 1);
    (void)sched_getaffinity(0, sizeof place.cores, &place.cores);
    places[world.rank] = df_sha256_plain(&place, sizeof place);
    world.mpi->merge(places, world.size * (int64_t)sizeof *places);
    for (int i = 0; i < world.size; i++)
        world.neighbours += memcmp(&places[i], &places[world.rank], sizeof *places) == 0;
}

df_status df_team_begin(df_team **out, df_error *err)
{
    const long launched = launched_ranks();
    *out = NULL;
    if (launched < 2)
        return DF_OK;
    if (!world.mpi) {
        const df_mpi_module *mpi = NULL;
        DF_TRY(load_module(&mpi, err));
        const df_mpi_place p = mpi->start();
        world = (df_team){p.rank, p.size, p.local_rank, p.local_size, .mpi = mpi};
        if (p.size <= DF_MAX_RANKS)
            count_neighbours();
        (void)atexit(leave);
    }
    if (world.size != launched || world.size > DF_MAX_RANKS)
        return df_bad_input(err,
                            "the launcher started %ld ranks and MPI sees %d, of at most %d; use "
                            "the launcher of the MPI that ditfuse was built with (for srun, try "
                            "--mpi=pmix)",
                            launched, world.size, DF_MAX_RANKS);
    if (world.abandoned)
        return df_failed(err, "the ranks lost touch in an earlier job");
    world.verdict = DF_OK;
    *out = &world;
    return DF_OK;
}

/* Spreads the failure of rank `first`. */
static df_status adopt(df_team *team, int first, bool everyone, df_status status, df_error *err)
{
    struct {
        df_status status;
        df_error error;
    } failure = {status};
    if (err && team->rank == first)
        failure.error = *err;
    team->mpi->broadcast(&failure, sizeof failure, first);
    df_error_copy(err, &failure.error);
    if (!everyone && failure.status != DF_CANCELLED)
        df_error_prefix(err, "rank %d", first);
    return team->verdict = failure.status;
}

static df_status meet(df_team *team, df_status status, int64_t point, df_error *err)
{
    enum { FIRST_FAILED, ALL_FAILED, LEAST_POINT, LESS_MOST_POINT, VALUES };
    const bool failed = status != DF_OK;
    if (team->verdict != DF_OK)
        return team->verdict;
    int64_t v[VALUES] = {failed ? team->rank : team->size, failed, point, -point};
    if (!team->mpi->least(v, VALUES, failed ? PATIENCE_SECONDS : INFINITY)) {
        team->abandoned = true;
        df_error_prefix(err, "rank %d", team->rank);
        return team->verdict = status;
    }
    if (v[FIRST_FAILED] < team->size)
        return adopt(team, (int)v[FIRST_FAILED], v[ALL_FAILED], status, err);
    if (v[LEAST_POINT] == -v[LESS_MOST_POINT])
        return DF_OK;
    return team->verdict = df_failed(err, "the ranks are not doing the same work; give them one "
                                          "command, one version of ditfuse and like devices");
}

df_status df_team_end(df_team *team, df_status status, df_error *err)
{
    if (!team)
        return status;
    const df_status verdict = meet(team, status, POINT_OF_END, err);
    if (verdict != DF_OK && team->rank != 0 && !team->abandoned && err)
        err->message[0] = '\0';
    return verdict;
}

df_status df_team_agree(df_team *team, int64_t point, df_error *err)
{
    return team ? meet(team, DF_OK, point, err) : DF_OK;
}

df_status df_team_merge(df_team *team, void *data, int64_t bytes, df_error *err)
{
    DF_TRY(df_team_agree(team, -2 - 2 * bytes, err));
    if (team)
        team->mpi->merge(data, bytes);
    return DF_OK;
}

df_status df_team_broadcast(df_team *team, void *data, int64_t bytes, df_error *err)
{
    DF_TRY(df_team_agree(team, -3 - 2 * bytes, err));
    if (team)
        team->mpi->broadcast(data, bytes, 0);
    return DF_OK;
}
