/* Holding a picture or a film to its plain equivalent. Limits are means, in levels of 255. */
#ifndef DF_TESTS_SUPPORT_EQUIVALENTS_H
#define DF_TESTS_SUPPORT_EQUIVALENTS_H

#include "support/media.h"

#define CASES "cases/media/"
#define FIXTURES "fixtures/media/"

/* At its own size, to `path` with ".plain.png" added. */
void require_plain(const char *path, double limit);
/* Their first 5 frames, as references. */
void require_same_film(const char *path, const char *plain, double limit);

#endif
