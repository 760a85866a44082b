#include "runtime/residency.h"

#include <assert.h>

static df_weight_set *find(const df_residency *r, const df_program *program,
                           const df_weight *weights)
{
    df_weight_set *set = r->sets;
    program = program->twin ? program->twin : program;
    while (set && (set->program != program || set->weights != weights))
        set = set->next;
    return set;
}

bool df_residency_expect(df_residency *r, df_arena *arena, const df_program *program,
                         const df_weight *weights, int64_t runs)
{
    df_weight_set *set = find(r, program, weights);
    if (!set) {
        set = df_arena_new(arena, df_weight_set, 1);
        if (!set)
            return false;
        *set = (df_weight_set){r->sets, program->twin ? program->twin : program, weights};
        r->sets = set;
    }
    set->runs += runs;
    return true;
}

static int64_t lay_out(df_residency *r)
{
    *r = (df_residency){.sets = r->sets};
    for (df_weight_set *set = r->sets; set; set = set->next) {
        const df_weight_room room = set->program->weight_room;
        r->spare_bytes = df_max(r->spare_bytes, room.spare);
        set->offset = r->resident_bytes;
        if (set->resident) {
            r->resident_bytes += room.copy;
            continue;
        }
        r->slot_bytes = df_max(r->slot_bytes, room.copy);
        r->slot_count += r->slot_count < 2;
        r->streamed_bytes += set->runs > 1 ? room.copy : 0;
    }
    return r->resident_bytes + r->slot_count * r->slot_bytes + r->spare_bytes;
}

int64_t df_residency_fit(df_residency *r, int64_t room)
{
    for (df_weight_set *set = r->sets; set; set = set->next)
        set->resident = set->runs > 1 || set->program->weight_room.copy == 0;
    for (int64_t least = INT64_MAX;;) {
        const int64_t bytes = lay_out(r);
        df_weight_set *victim = NULL;
        for (df_weight_set *set = r->sets; set; set = set->next) {
            const int64_t size = set->program->weight_room.copy;
            if (set->resident && size > 0 &&
                (!victim || set->runs < victim->runs ||
                 (set->runs == victim->runs && size > victim->program->weight_room.copy)))
                victim = set;
        }
        least = df_min(least, bytes);
        if (bytes <= room || !victim)
            return least;
        victim->resident = false;
    }
}

bool df_residency_keeps(const df_residency *r, const df_program *program, const df_weight *weights)
{
    const df_weight_set *set = find(r, program, weights);
    return set && set->resident;
}

bool df_residency_holds(const df_residency *r, const df_program *program, const df_weight *weights)
{
    const df_weight_set *set = find(r, program, weights);
    return set && set->resident && set->loaded;
}

static df_status load(const df_residency *r, df_weight_set *set, char *copy, df_error *err)
{
    const df_program *p = set->program;
    char *spare = (char *)r->memory + r->resident_bytes + r->slot_count * r->slot_bytes;
    for (int i = 0; i < p->graph.weight_count; i++) {
        const df_weight_place *place = &p->weight_places[i];
        if (place->user)
            DF_TRY(p->device->backend->own_memory->load_weight(
                p->device, &set->weights[i], place->user, copy + place->offset, spare, err));
    }
    set->loaded = true;
    return DF_OK;
}

df_status df_residency_fetch(df_residency *r, const df_program *program, const df_weight *weights,
                             void **copy, df_error *err)
{
    df_weight_set *set = find(r, program, weights);
    assert(set);
    if (!set->resident) {
        /* Only the latest run can still be going, and the other slot is not its. */
        if (r->in_slot[r->last_slot] != set)
            r->last_slot = (r->last_slot + 1) % r->slot_count;
        set->loaded &= r->in_slot[r->last_slot] == set;
        r->in_slot[r->last_slot] = set;
        set->offset = r->resident_bytes + r->last_slot * r->slot_bytes;
    }
    *copy = (char *)r->memory + set->offset;
    return set->loaded ? DF_OK : load(r, set, *copy, err);
}
