/* weavepy again, with the inline fork in place of weave_spawn. It makes the same tasks. */
#include <weave.h>

#include "bench.h"

void runtime_start(int threads) {
    weave_set_num_threads(threads);
}

void runtime_for(int64_t count, body_fn body, void *context, loop_kind kind) {
    (void)kind;
    weave_for(0, count, body, context, NULL);
}

/* Replaces n by fib(n). */
static int fib_call(void *number) {
    *(int64_t *)number = runtime_fib((int)*(int64_t *)number);
    return 0;
}

static inline int64_t fib(int n) {
    if (n < 2)
        return n;
    int64_t first = n - 1;
    weave_frame frame;
    weave_fork(&frame, fib_call, &first);
    int64_t second = fib(n - 2);
    if (weave_fork_undo(&frame))
        return fib(n - 1) + second;
    weave_fork_join(&frame);
    return first + second;
}

int64_t runtime_fib(int n) {
    return fib(n);
}

typedef struct branch {
    weave_frame frame;
    const tree *tree;
    const node *root;
    int64_t score;
} branch;

static int search_call(void *context) {
    branch *self = context;
    self->score = runtime_search(self->tree, self->root);
    return 0;
}

int64_t runtime_search(const tree *tree, const node *root) {
    node children[MOST_CHILDREN];
    branch branches[MOST_CHILDREN];
    int64_t score;
    int count = tree->expand(tree, root, children, &score);
    if (count == 0)
        return score;
    for (int i = 0; i < count - 1; i++) {
        branches[i].tree = tree;
        branches[i].root = &children[i];
        weave_fork(&branches[i].frame, search_call, &branches[i]);
    }
    score += runtime_search(tree, &children[count - 1]);
    for (int i = count - 2; i >= 0; i--) {
        if (weave_fork_undo(&branches[i].frame)) {
            score += runtime_search(tree, &children[i]);
        } else {
            weave_fork_join(&branches[i].frame);
            score += branches[i].score;
        }
    }
    return score;
}

int64_t runtime_scope(int64_t count, body_fn body, void *context) {
    (void)count, (void)body, (void)context;
    return UNSUPPORTED;
}
