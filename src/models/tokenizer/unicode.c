/* The reference tokenizer splits by Unicode 16 but normalises by Unicode 9. The tables here bridge
 * the gaps to utf8proc's data, which is that of Unicode 15 or later. */
#include "models/tokenizer/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

#define LONGEST_DECOMPOSITION 4
#define CODE_BITS 21
#define PLACE_BITS 32

typedef int32_t range[2];

static const range new_letters[] = {
    {0x1C89, 0x1C8A},   {0xA7CB, 0xA7CD},   {0xA7DA, 0xA7DC},   {0x105C0, 0x105F3},
    {0x10D4A, 0x10D65}, {0x10D6F, 0x10D85}, {0x10EC2, 0x10EC4}, {0x11380, 0x11389},
    {0x1138B, 0x1138B}, {0x1138E, 0x1138E}, {0x11390, 0x113B5}, {0x113B7, 0x113B7},
    {0x113D1, 0x113D1}, {0x113D3, 0x113D3}, {0x11BC0, 0x11BE0}, {0x13460, 0x143FA},
    {0x16100, 0x1611D}, {0x16D40, 0x16D6C}, {0x18CFF, 0x18CFF}, {0x1E5D0, 0x1E5ED},
    {0x1E5F0, 0x1E5F0}, {0x2EBF0, 0x2EE5D}};

static const range new_numbers[] = {{0x10D40, 0x10D49}, {0x116D0, 0x116E3}, {0x11BF0, 0x11BF9},
                                    {0x16130, 0x16139}, {0x16D70, 0x16D79}, {0x1CCF0, 0x1CCF9},
                                    {0x1E5F1, 0x1E5FA}};

static const range spaces[] = {
    {0x9, 0xD},       {0x20, 0x20},     {0x85, 0x85},     {0xA0, 0xA0},     {0x1680, 0x1680},
    {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};

/* These never move or combine: the marks and composing scripts that came after Unicode 9, and
 * U+11A7, which utf8proc would swallow into a Hangul syllable. */
static const range inert[] = {
    {0x7FD, 0x7FD},     {0x897, 0x89F},     {0x8CA, 0x8D3},     {0x9FE, 0x9FE},
    {0xC3C, 0xC3C},     {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x11A7, 0x11A7},
    {0x1715, 0x1715},   {0x1ABF, 0x1AFF},   {0x1DF6, 0x1DFA},   {0xA82C, 0xA82C},
    {0x105C0, 0x105FF}, {0x10D24, 0x10D27}, {0x10D69, 0x10D6D}, {0x10EAB, 0x10EAC},
    {0x10EFD, 0x10EFF}, {0x10F46, 0x10F50}, {0x10F82, 0x10F85}, {0x11070, 0x11070},
    {0x1133B, 0x1133B}, {0x11380, 0x113FF}, {0x1145E, 0x1145E}, {0x11839, 0x1183A},
    {0x11900, 0x1195F}, {0x119E0, 0x119E0}, {0x11A34, 0x11A34}, {0x11A47, 0x11A47},
    {0x11A99, 0x11A99}, {0x11D42, 0x11D45}, {0x11D97, 0x11D97}, {0x11F41, 0x11F42},
    {0x16100, 0x1613F}, {0x16D40, 0x16D7F}, {0x16FF0, 0x16FF1}, {0x1E08F, 0x1E08F},
    {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE}, {0x1E2EC, 0x1E2EF}, {0x1E4EC, 0x1E4EF},
    {0x1E5EE, 0x1E5EF}};

static bool is_among(int32_t c, const range *sorted, size_t count)
{
    for (size_t i = 0; i < count && sorted[i][0] <= c; i++)
        if (c <= sorted[i][1])
            return true;
    return false;
}

int64_t df_find_invalid_utf8(const char *text, int64_t size)
{
    for (int64_t at = 0; at < size;) {
        int32_t c;
        const int64_t length = utf8proc_iterate((const uint8_t *)text + at, size - at, &c);
        if (length < 0)
            return at;
        at += length;
    }
    return -1;
}

static int64_t mark_class(int32_t c)
{
    return utf8proc_get_property(c)->combining_class;
}

static int ascending(const void *a, const void *b)
{
    const int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

/* Sorts each run of marks and composes. utf8proc's own sort is quadratic in the run. */
static int64_t compose(int32_t *text, int64_t count, int64_t *keys)
{
    for (int64_t first = 0, run; first < count; first += run + 1) {
        int32_t *marks = text + first;
        for (run = 0; first + run < count && mark_class(marks[run]); run++)
            keys[run] = (mark_class(marks[run]) << PLACE_BITS | run) << CODE_BITS | marks[run];
        qsort(keys, (size_t)run, sizeof *keys, ascending);
        for (int64_t i = 0; i < run; i++)
            marks[i] = (int32_t)(keys[i] % (1 << CODE_BITS));
    }
    return utf8proc_normalize_utf32(text, count, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
}

int64_t df_to_nfc(const char *text, int64_t size, df_arena *arena, int32_t **out)
{
    /* No character decomposes into more than twice its bytes. */
    int32_t *codes = *out = df_arena_new(arena, int32_t, 2 * size + LONGEST_DECOMPOSITION);
    int64_t *keys = df_arena_new(arena, int64_t, 2 * size), done = 0, waiting = 0;
    if (!codes || !keys)
        return -1;
    for (int64_t at = 0; at < size;) {
        int32_t c;
        at += utf8proc_iterate((const uint8_t *)text + at, size - at, &c);
        if (is_among(c, inert, DF_COUNT(inert))) {
            done += compose(codes + done, waiting, keys);
            codes[done++] = c;
            waiting = 0;
        } else {
            waiting += utf8proc_decompose_char(c, codes + done + waiting, LONGEST_DECOMPOSITION,
                                               UTF8PROC_DECOMPOSE, NULL);
        }
    }
    return done + compose(codes + done, waiting, keys);
}

typedef enum kind { LETTER, NUMBER, SPACE, OTHER } kind;

static kind kind_of(int32_t c)
{
    const char major = utf8proc_category_string(c)[0];
    if (major == 'L' || is_among(c, new_letters, DF_COUNT(new_letters)))
        return LETTER;
    if (major == 'N' || is_among(c, new_numbers, DF_COUNT(new_numbers)))
        return NUMBER;
    return is_among(c, spaces, DF_COUNT(spaces)) ? SPACE : OTHER;
}

int df_space_bytes(const char *text)
{
    int32_t c = 0;
    const int size = (int)utf8proc_iterate((const uint8_t *)text, -1, &c);
    return size > 0 && is_among(c, spaces, DF_COUNT(spaces)) ? size : 0;
}

static bool ends_line(int32_t c)
{
    return c == '\r' || c == '\n';
}

static int64_t skip(const int32_t *text, int64_t count, int64_t at, kind wanted)
{
    while (at < count && kind_of(text[at]) == wanted)
        at++;
    return at;
}

/* The long s is the only other character that folds to a letter of a contraction. */
static int32_t fold(int32_t c)
{
    if (c == 0x17F)
        return 's';
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static int64_t contraction_length(const int32_t *text, int64_t count)
{
    static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; i < DF_COUNT(contractions); i++)
        for (int64_t at = 0; at < count && fold(text[at]) == contractions[i][at];)
            if (!contractions[i][++at])
                return at;
    return 0;
}

int64_t df_piece_length(const int32_t *text, int64_t count)
{
    const kind first = kind_of(text[0]), second = count > 1 ? kind_of(text[1]) : SPACE;
    const int64_t contraction = contraction_length(text, count);
    if (contraction || first == NUMBER)
        return df_max(contraction, 1);
    if (first == LETTER || (second == LETTER && !ends_line(text[0])))
        return skip(text, count, 1, LETTER);
    if (first == OTHER || (text[0] == ' ' && second == OTHER)) {
        int64_t end = skip(text, count, 1, OTHER);
        while (end < count && ends_line(text[end]))
            end++;
        return end;
    }
    const int64_t run = skip(text, count, 1, SPACE);
    for (int64_t end = run; end > 0; end--)
        if (ends_line(text[end - 1]))
            return end;
    return run == count || run == 1 ? run : run - 1;
}
