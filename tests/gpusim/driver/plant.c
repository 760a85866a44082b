/* Faults planted in kernels and library calls, to show that the product notices them. */
#include <stdlib.h>
#include <string.h>

#include "gpusim/driver/driver.h"

/* Turns the signs of floats of any width, and so leaves them finite. */
static void spoil(gpusim_span span, int64_t first)
{
    allocation *a = memory_find(span.address, span.bytes, NULL);
    const int64_t offset = (int64_t)(span.address - a->address) + first, bytes = span.bytes - first;
    uint8_t *data = sim_allocate((size_t)bytes);
    memory_read(a, offset, data, bytes, 0);
    for (int64_t i = 1 - offset % 2; i < bytes; i += 2)
        data[i] ^= 0x80;
    memory_write(a, offset, data, bytes);
    free(data);
}

void apply_planted_fault(const work *w)
{
    const char *plant = getenv("GPUSIM_PLANT"), *colon = plant ? strchr(plant, ':') : NULL;
    const char *space = strrchr(w->name, ' '), *name = space ? space + 1 : w->name;
    if (!colon || strlen(name) != (size_t)(colon - plant) || memcmp(name, plant, strlen(name)) != 0)
        return;
    if (strcmp(colon + 1, "crash") == 0) {
        driver.poison = CUDA_ERROR_ILLEGAL_ADDRESS;
        return;
    }
    char *rest = NULL;
    const int64_t first = strtoll(colon + 1, &rest, 10);
    /* An op may write its result, and then its scratch memory. */
    int passed_over = strcmp(rest, ":scratch") == 0;
    for (const gpusim_span *span = w->spans.items; span < w->spans.items + w->spans.count; span++) {
        if (!span->written || passed_over-- > 0)
            continue;
        if (first < span->bytes)
            spoil(*span, first);
        return;
    }
}
