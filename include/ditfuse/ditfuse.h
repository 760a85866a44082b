/* ditfuse: MiniMax H3 from C. Including this header includes the whole public API. */
#ifndef DITFUSE_DITFUSE_H
#define DITFUSE_DITFUSE_H

#include "ditfuse/function.h"
#include "ditfuse/lab.h"
#include "ditfuse/media.h"
#include "ditfuse/observer.h"
#include "ditfuse/options.h"
#include "ditfuse/pipeline.h"
#include "ditfuse/plugin.h"
#include "ditfuse/status.h"
#include "ditfuse/tasks.h"
#include "ditfuse/transformer.h"
#include "ditfuse/types.h"

#endif
