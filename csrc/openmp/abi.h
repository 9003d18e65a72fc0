/* What the front ends share. They have no headers of their own unless another needs them. */
#ifndef WEAVE_OPENMP_ABI_H
#define WEAVE_OPENMP_ABI_H

#include "platform/platform.h"

/* Marks an exported entry. libgomp.map gives it its version. */
#define ENTRY WEAVE_API

/* The proc_bind clause, in the flags of gcc's parallel entries. */
#define GOMP_BINDING(flags) ((bind_policy)((flags) & 7))

#endif
