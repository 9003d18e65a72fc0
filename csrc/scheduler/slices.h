/* The slices of a range, and how the threads of a wide loop get in and out of them.
 *
 * One gate for all would take each helper's write in turn. So each slice has its own, which is shut
 * when its last chunk is taken. The last thread to leave a shut slice marks it in its group, and
 * the last of a group marks that in turn. The loop cannot end while a thread is inside any slice.
 *
 * A thread that is outside touches only these words, which outlive every loop. It holds a *round*:
 * the loop's number, which never repeats, and its count of slices. */
#ifndef WEAVE_SLICES_H
#define WEAVE_SLICES_H

#include "platform/platform.h"

#define WEAVE_SLICES WEAVE_MAX_THREADS
#define WEAVE_SLICE_GROUPS 32
#define WEAVE_NO_SLICE (-1)

/* Under another loop's tag or number, nothing is taken and the gate is open: so publishing a loop
 * does not touch the slices, however many there are. */
typedef struct weave_slice {
    _Alignas(WEAVE_LINE) _Atomic uint64_t taken; /* a tag, and the units taken from each end */
    _Atomic uint64_t gate; /* a loop's number, a flag for shut, and the threads inside */
} weave_slice;

/* A bit for each member that has finished. The last one clears them for the next loop. */
typedef struct weave_tally {
    _Alignas(WEAVE_LINE) _Atomic uint32_t finished;
} weave_tally;

typedef struct weave_slices {
    weave_slice each[WEAVE_SLICES];
    _Alignas(WEAVE_LINE) _Atomic uint64_t round; /* the latest, and a flag once all are shut */
    weave_tally all, groups[WEAVE_SLICE_GROUPS];
} weave_slices;

/* The caller opens `count` slices, which hands over all that it has written. Returns the round. */
uint64_t weave_slices_open(weave_slices *slices, int count);
/* The present round, or 0 if its slices are known to be shut. */
uint64_t weave_slices_round(weave_slices *slices);
int weave_round_slices(uint64_t round);

/* Enters the first open slice from `from` on, within its group first. WEAVE_NO_SLICE says that all
 * of the round's slices are shut. */
int weave_slices_enter(weave_slices *slices, uint64_t round, int from);
/* From inside a slice that has no more chunks to give. */
void weave_slices_shut(weave_slices *slices, int slice);
/* Returns true to one thread in each round, once all slices are shut and empty. That thread has
 * seen all that the others wrote. */
bool weave_slices_leave(weave_slices *slices, uint64_t round, int slice);

/* Forgets the tags, when they come round again. */
void weave_slices_clear_tags(weave_slices *slices, int count);
void weave_slices_after_fork(weave_slices *slices);

#endif
