/* What the driver needs from a runtime, and the bodies that every runtime runs. */
#ifndef BENCH_H
#define BENCH_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Bodies: compiled once, so that all runtimes call the same machine code ---- */

typedef int (*body_fn)(int64_t start, int64_t stop, void *context);

typedef struct vectors {
    float *x, *y;
    int64_t count;
} vectors;

/* x[i] = x[i] * 0.5f + y[i] */
int blend(int64_t start, int64_t stop, void *vectors);
/* Nine tenths of the work lie in the first twentieth of the indices. */
int skewed(int64_t start, int64_t stop, void *vectors);

#define MOST_CHILDREN 16

typedef struct node {
    uint64_t state[3];
} node;

/* A search adds up the scores of a tree's nodes, with one task for each node. */
typedef struct tree {
    /* Writes the children and the node's own score, and returns the number of children. */
    int (*expand)(const struct tree *tree, const node *parent, node *children, int64_t *score);
    int64_t size;
} tree;

/* Placements of `size` queens. The root is all zeros. */
int expand_queens(const tree *tree, const node *parent, node *children, int64_t *score);
/* A random tree of `size` nodes, most of which lie under one child. The root's state[0] is size. */
int expand_unbalanced(const tree *tree, const node *parent, node *children, int64_t *score);

/* ---- Runtimes ---- */

/* Peers are told the kind of a loop, and pick their best schedule for it. weavepy is not. */
typedef enum loop_kind {
    LOOP_EVEN,
    LOOP_UNEVEN,
    LOOP_ISOLATED /* even, and the workers should sleep afterwards */
} loop_kind;

/* The chunks that an uneven loop is cut into, for peers that must be told. */
#define UNEVEN_CHUNKS 256

#define UNSUPPORTED ((int64_t)-1)

void runtime_start(int threads);
void runtime_for(int64_t count, body_fn body, void *context, loop_kind kind);
/* These return UNSUPPORTED from a runtime that has no tasks. */
int64_t runtime_fib(int n);
int64_t runtime_search(const tree *tree, const node *root);
/* Index i runs in a task that spawns those of 2i + 1 and 2i + 2, and nothing waits until the end.
 */
int64_t runtime_scope(int64_t count, body_fn body, void *context);

/* One of `parts` equal shares of a loop, in whole cache lines of floats. */
static inline int64_t even_share(int64_t count, int parts) {
    return ((count + parts - 1) / parts + 15) / 16 * 16;
}

static inline int run_piece(body_fn body, void *context, int64_t start, int64_t size,
                            int64_t count) {
    return start < count ? body(start, size < count - start ? start + size : count, context) : 0;
}

#ifdef __cplusplus
}
#endif
#endif
