#include "bench.h"

void runtime_start(int threads) {
    (void)threads;
}

void runtime_for(int64_t count, body_fn body, void *context, loop_kind kind) {
    (void)kind;
    body(0, count, context);
}

static inline int64_t fib(int n) {
    if (n < 2)
        return n;
    /* No instruction, but an effect, as a fork is. The compiler may still inline the calls or make
     * a loop of them, but it cannot use one call's result for another with the same argument. */
    __asm__ volatile("");
    return fib(n - 1) + fib(n - 2);
}

int64_t runtime_fib(int n) {
    return fib(n);
}

int64_t runtime_search(const tree *tree, const node *root) {
    node children[MOST_CHILDREN];
    int64_t score;
    int count = tree->expand(tree, root, children, &score);
    for (int i = 0; i < count; i++)
        score += runtime_search(tree, &children[i]);
    return score;
}

static void branch_out(int64_t i, int64_t count, body_fn body, void *context) {
    body(i, i + 1, context);
    for (int64_t child = 2 * i + 1; child <= 2 * i + 2 && child < count; child++)
        branch_out(child, count, body, context);
}

int64_t runtime_scope(int64_t count, body_fn body, void *context) {
    branch_out(0, count, body, context);
    return 0;
}
