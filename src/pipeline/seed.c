#include "pipeline/seed.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/host.h"

df_status df_choose_seed(df_pipeline *p, df_text earlier)
{
    df_options *o = p->call.options;
    uint32_t drawn = 0; /* the noise depends on no more bits than these */
    if (!o->random_seed)
        return DF_OK;
    DF_TRY(df_host_random(&drawn, sizeof drawn, p->call.err));
    o->seed = earlier.text[0] ? strtoull(earlier.text, NULL, 10) : drawn;
    o->random_seed = false;
    DF_TRY(df_team_broadcast(p->team, &o->seed, sizeof o->seed, p->call.err));
    df_note(&p->observer, DF_NOTE_INFO, "seed: %" PRIu64, o->seed);
    return DF_OK;
}
