/* What the front ends share. They have no headers of their own unless another needs them. */
#ifndef WEAVE_OPENMP_ABI_H
#define WEAVE_OPENMP_ABI_H

#include "platform/platform.h"

/* Marks an exported entry. libgomp.map gives it its version. */
#define ENTRY WEAVE_API

/* The proc_bind clause, in the flags of gcc's parallel entries. */
#define GOMP_BINDING(flags) ((bind_policy)((flags) & 7 ? ((flags) & 7) | BIND_HANDED_DOWN : 0))

/* Another name for an entry of the same file. */
#define ALIAS(name, target) ENTRY __typeof__(target) name __attribute__((alias(#target)))
#define SAME_IN_FORTRAN(name) ALIAS(name##_, name)

#endif
