/* Aligned memory for arenas, scratch areas and large results. Any thread may call these.
 *
 * A fresh large block costs a page fault for each page on first touch, which is several times the
 * cost of writing it. So a few freed blocks are kept, and handed out again. */
#ifndef WEAVE_BLOCKS_H
#define WEAVE_BLOCKS_H

#include <stddef.h>

#define BLOCK_ALIGNMENT 64

/* Call once, before the rest. Returns 0 or an errno value. */
int blocks_initialise(void);

/* At least `size` bytes of unspecified content, or NULL. */
void *block_take(size_t size);
/* `block` may be NULL. */
void block_give(void *block);
size_t block_capacity(const void *block);

/* Frees the kept blocks, and returns how many bytes they held. */
size_t blocks_trim(void);

/* The calling thread's own area, or NULL. Each take is followed by a give before the next. */
void *scratch_take(size_t size);
void scratch_give(void *scratch);

#endif
