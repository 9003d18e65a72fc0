/* Deals items into buckets, keeping their order, in two passes on the pool.
 *
 * The first pass marks each item with a bit and counts, and the second moves what is marked. So an
 * input that changes between them cannot make a bucket overflow. Functions return a status of
 * weave_for's. Whatever marking returns, end with `sieve_free`. */
#ifndef WEAVE_SORTING_SIEVE_H
#define WEAVE_SORTING_SIEVE_H

#include "sorting/passes.h"

#define MOST_BUCKETS 16

typedef struct sieve {
    int64_t length, buckets;
    int64_t piece_words;
    uint64_t *marks;                  /* [word][bucket] */
    int64_t *places;                  /* [piece][bucket]: where the piece's first item goes */
    int64_t bounds[MOST_BUCKETS + 1]; /* of the buckets, laid end to end */
    _Atomic bool negative_zero;       /* whether `sieve_by_pivots` met one */
} sieve;

/* One bucket, of the items whose byte is not 0. `width` is that of the items to be moved. */
int sieve_by_mask(sieve *self, const char *mask, int64_t length, int64_t width,
                  weave_options options);

/* An item goes to the bucket of the first pivot that it is less than, or else to the last. */
int sieve_by_pivots(sieve *self, line values, line pivots, weave_options options);

/* Fills the buckets that have a bit in `wanted`, and leaves the others' places untouched. */
int sieve_copy(const sieve *self, char *to, const char *from, int64_t width, int64_t stride,
               unsigned wanted, weave_options options);

/* For one bucket: writes a row of `rank` coordinates in `shape` for each item. */
int sieve_locate(const sieve *self, int64_t *to, int rank, const int64_t *shape,
                 weave_options options);

/* For two buckets: swaps items until each is in its own, which does not keep their order. */
int sieve_swap(const sieve *self, char *items, int64_t width, weave_options options);

void sieve_free(sieve *self);

#endif
