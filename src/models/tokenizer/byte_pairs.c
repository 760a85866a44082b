#include "models/tokenizer/byte_pairs.h"

#include <stdlib.h>

#define GONE (-1)

struct df_merge {
    int32_t left, right, merged;
    int32_t rank; /* from 1; 0 in an empty slot */
};

static bool spells_itself(int byte)
{
    return (byte > ' ' && byte < 127) || (byte > 160 && byte != 173);
}

df_text df_byte_spelling(int byte)
{
    int code = spells_itself(byte) ? byte : 256;
    for (int lower = 0; lower < byte && !spells_itself(byte); lower++)
        code += !spells_itself(lower);
    return code < 128 ? df_format("%c", code)
                      : df_format("%c%c", 0xC0 | code / 64, 0x80 | code % 64);
}

bool df_byte_pairs_reserve(df_byte_pairs *pairs, int64_t most, df_arena *arena)
{
    pairs->slots = 2 * most + 1;
    pairs->merges = df_arena_new(arena, struct df_merge, pairs->slots);
    return pairs->merges != NULL;
}

/* The pair's slot, or the empty one that it would take. */
static struct df_merge *find(const df_byte_pairs *pairs, int32_t left, int32_t right)
{
    const uint64_t hash = ((uint64_t)left << 24 ^ (uint64_t)right) * 0x9E3779B97F4A7C15u;
    for (int64_t slot = (int64_t)(hash >> 32);; slot++) {
        struct df_merge *m = &pairs->merges[slot % pairs->slots];
        if (!m->rank || (m->left == left && m->right == right))
            return m;
    }
}

void df_byte_pairs_add(df_byte_pairs *pairs, int32_t left, int32_t right, int32_t merged)
{
    struct df_merge *m = find(pairs, left, right);
    if (!m->rank)
        *m = (struct df_merge){left, right, merged, ++pairs->count};
}

/* A list of symbols, and a heap of the merges that were possible at some time: rank, then place. */
typedef struct merging {
    const df_byte_pairs *pairs;
    int32_t *ids, *next, *previous, count;
    int64_t *heap, waiting;
} merging;

/* NULL unless the symbol at `at` can merge with the next. */
static const struct df_merge *merge_at(const merging *m, int32_t at)
{
    if (at < 0 || m->ids[at] == GONE || m->next[at] == m->count)
        return NULL;
    const struct df_merge *merge = find(m->pairs, m->ids[at], m->ids[m->next[at]]);
    return merge->rank ? merge : NULL;
}

static void offer(merging *m, int32_t at)
{
    const struct df_merge *merge = merge_at(m, at);
    if (!merge)
        return;
    const int64_t entry = (int64_t)merge->rank << 32 | at;
    int64_t hole = m->waiting++;
    for (; hole > 0 && m->heap[(hole - 1) / 2] > entry; hole = (hole - 1) / 2)
        m->heap[hole] = m->heap[(hole - 1) / 2];
    m->heap[hole] = entry;
}

static int64_t take_first(merging *m)
{
    const int64_t first = m->heap[0], last = m->heap[--m->waiting];
    int64_t hole = 0;
    for (int64_t child = 1; child < m->waiting; hole = child, child = 2 * hole + 1) {
        child += child + 1 < m->waiting && m->heap[child + 1] < m->heap[child];
        if (last <= m->heap[child])
            break;
        m->heap[hole] = m->heap[child];
    }
    m->heap[hole] = last;
    return first;
}

static int32_t merge_all(merging *m)
{
    for (int32_t at = 0; at < m->count; at++) {
        m->next[at] = at + 1;
        m->previous[at] = at - 1;
        offer(m, at);
    }
    while (m->waiting > 0) {
        const int64_t entry = take_first(m);
        const int32_t at = (int32_t)(entry & INT32_MAX);
        const struct df_merge *merge = merge_at(m, at);
        if (!merge || merge->rank != entry >> 32)
            continue;
        m->ids[at] = merge->merged;
        m->ids[m->next[at]] = GONE;
        m->next[at] = m->next[m->next[at]];
        m->previous[m->next[at]] = at;
        offer(m, m->previous[at]);
        offer(m, at);
    }
    int32_t kept = 0;
    for (int32_t at = 0; at < m->count; at = m->next[at])
        m->ids[kept++] = m->ids[at];
    return kept;
}

int32_t df_byte_pairs_merge(const df_byte_pairs *pairs, int32_t *ids, int32_t count)
{
    df_arena arena = {0};
    /* A merge takes one entry from the heap and adds at most two. */
    merging m = {pairs,
                 ids,
                 df_arena_new(&arena, int32_t, count),
                 df_arena_new(&arena, int32_t, count + 1),
                 count,
                 df_arena_new(&arena, int64_t, 2 * (int64_t)count)};
    const int32_t kept = m.next && m.previous && m.heap ? merge_all(&m) : -1;
    df_arena_free(&arena);
    return kept;
}
