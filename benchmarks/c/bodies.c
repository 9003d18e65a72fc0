#include "bench.h"

int blend(int64_t start, int64_t stop, void *context) {
    const vectors *v = context;
    float *restrict x = v->x;
    const float *restrict y = v->y;
    for (int64_t i = start; i < stop; i++)
        x[i] = x[i] * 0.5f + y[i];
    return 0;
}

/* The finalizer of Steele, Lea and Flood's SplitMix64. */
static uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return bits ^ bits >> 31;
}

static uint64_t churn(uint64_t bits, int rounds) {
    for (int round = 0; round < rounds; round++)
        bits = mix(bits + 0x9e3779b97f4a7c15u);
    return bits;
}

#define CHEAP_ROUNDS 8
#define DEAR_ROUNDS (CHEAP_ROUNDS * 9 * 19)

int skewed(int64_t start, int64_t stop, void *context) {
    const vectors *v = context;
    for (int64_t i = start; i < stop; i++)
        v->x[i] = (float)(churn((uint64_t)i, i < v->count / 20 ? DEAR_ROUNDS : CHEAP_ROUNDS) % 256);
    return 0;
}

/* The state is the attacked columns, and the two sets of attacked diagonals. */
int expand_queens(const tree *tree, const node *parent, node *children, int64_t *score) {
    uint64_t row = ((uint64_t)1 << tree->size) - 1;
    const uint64_t *attacked = parent->state;
    int count = 0;
    for (uint64_t free = row & ~(attacked[0] | attacked[1] | attacked[2]); free; free &= free - 1) {
        uint64_t queen = free & -free;
        children[count++] =
            (node){{attacked[0] | queen, (attacked[1] | queen) << 1, (attacked[2] | queen) >> 1}};
    }
    *score = attacked[0] == row;
    return count;
}

#define NODE_ROUNDS 32
#define MOST_BRANCHES 8

/* The state is the size of the subtree, and a seed. Each child takes a random part of what its
 * elder siblings left. */
int expand_unbalanced(const tree *tree, const node *parent, node *children, int64_t *score) {
    (void)tree;
    uint64_t left = parent->state[0] - 1, random = churn(parent->state[1], NODE_ROUNDS);
    *score = (int64_t)(random % 16);
    int count = 0;
    for (; left > 0; count++) {
        random = mix(random + 1);
        uint64_t size = count == MOST_BRANCHES - 1 ? left : random % left + 1;
        children[count] = (node){{size, random}};
        left -= size;
    }
    return count;
}
