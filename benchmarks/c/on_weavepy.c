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
static int fib_task(void *number) {
    *(int64_t *)number = runtime_fib((int)*(int64_t *)number);
    return 0;
}

int64_t runtime_fib(int n) {
    if (n < 2)
        return n;
    int64_t first = n - 1;
    weave_task *task = weave_spawn(fib_task, &first);
    int64_t second = runtime_fib(n - 2);
    weave_join(task);
    return first + second;
}

typedef struct branch {
    const tree *tree;
    const node *root;
    int64_t score;
    weave_task *task;
} branch;

static int search_task(void *context) {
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
        branches[i] = (branch){.tree = tree, .root = &children[i]};
        branches[i].task = weave_spawn(search_task, &branches[i]);
    }
    score += runtime_search(tree, &children[count - 1]);
    for (int i = count - 2; i >= 0; i--) {
        weave_join(branches[i].task);
        score += branches[i].score;
    }
    return score;
}

static struct scoped {
    int64_t count;
    body_fn body;
    void *context;
} scoped;

static int branch_out(void *index) {
    intptr_t i = (intptr_t)index;
    scoped.body(i, i + 1, scoped.context);
    for (intptr_t child = 2 * i + 1; child <= 2 * i + 2 && child < scoped.count; child++)
        weave_release(weave_spawn(branch_out, (void *)child));
    return 0;
}

int64_t runtime_scope(int64_t count, body_fn body, void *context) {
    scoped = (struct scoped){count, body, context};
    return weave_scope(branch_out, NULL);
}
