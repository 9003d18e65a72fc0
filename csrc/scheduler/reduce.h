/* Reductions in a fixed tree: neighbouring leaves combine in pairs, then pairs of pairs, and so on.
 * Threads take whole blocks of 2^k leaves, which are subtrees, so who runs what changes nothing. */
#ifndef WEAVE_REDUCE_H
#define WEAVE_REDUCE_H

#include "platform/platform.h"

/* The size of a reduction's leaves when no grain is given. */
WEAVE_API int64_t weave_private_leaf_size(int64_t count);

#endif
