/* Ordered loops: chunks take turns, and a chunk's iterations are in order anyway. */
#ifndef WEAVE_OPENMP_ORDERED_H
#define WEAVE_OPENMP_ORDERED_H

#include "openmp/loop.h"

void ordered_begin(member *self);
void ordered_end(member *self);
/* Lets the chunk after this member's have its turn, unless that has been done. */
void ordered_leave_chunk(member *self);

#endif
