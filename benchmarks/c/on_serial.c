#include "bench.h"

void runtime_start(int threads) {
    (void)threads;
}

void runtime_for(int64_t count, body_fn body, void *context, loop_kind kind) {
    (void)kind;
    body(0, count, context);
}

int64_t runtime_fib(int n) {
    return n < 2 ? n : runtime_fib(n - 1) + runtime_fib(n - 2);
}

int64_t runtime_search(const tree *tree, const node *root) {
    node children[MOST_CHILDREN];
    int64_t score;
    int count = tree->expand(tree, root, children, &score);
    for (int i = 0; i < count; i++)
        score += runtime_search(tree, &children[i]);
    return score;
}
