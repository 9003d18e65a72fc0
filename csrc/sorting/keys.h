/* Turns an argsort into a sort of 64-bit keys, each with a value's high bits above its index.
 *
 * Equal values thus stay in the order of their indices. Values that differ only in the bits that
 * did not fit are put right afterwards. Functions return a status of weave_for's. */
#ifndef WEAVE_SORTING_KEYS_H
#define WEAVE_SORTING_KEYS_H

#include "sorting/passes.h"

/* So that the bits that did not fit at first do fit the second time. */
#define MOST_KEYS ((int64_t)1 << 32)
#define SHORT_RUN 256

typedef struct packing {
    uint64_t lowest;
    int index_bits, dropped_bits;
    bool rises, falls; /* no value is less than the one before it, or every value is */
} packing;

/* If the values rise or fall, `keys` gets the argsort itself. */
int keys_pack(line values, uint64_t *keys, packing *how, weave_options options);

/* Writes the indices of `sorted` keys to `order`. A run of more than SHORT_RUN that is not yet in
 * order gets new keys instead, for the caller to sort and cut down to their index bits. Its start
 * and stop go in `runs[start / SHORT_RUN]`. */
int keys_unpack(line values, const uint64_t *sorted, uint64_t *order, packing how,
                int64_t (*runs)[2], weave_options options);

#endif
