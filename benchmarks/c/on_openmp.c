/* Linked once to libgomp and once to LLVM's libomp, which has the same entry points. */
#include <omp.h>

#include "bench.h"

void runtime_start(int threads) {
    omp_set_num_threads(threads);
}

void runtime_for(int64_t count, body_fn body, void *context, loop_kind kind) {
    if (kind == LOOP_UNEVEN) {
        int64_t size = even_share(count, UNEVEN_CHUNKS);
#pragma omp parallel for schedule(dynamic)
        for (int64_t start = 0; start < count; start += size)
            run_piece(body, context, start, size, count);
    } else {
#pragma omp parallel
        {
            int64_t size = even_share(count, omp_get_num_threads());
            run_piece(body, context, omp_get_thread_num() * size, size, count);
        }
    }
}

static int64_t fib(int n) {
    if (n < 2)
        return n;
    int64_t first;
#pragma omp task shared(first)
    first = fib(n - 1);
    int64_t second = fib(n - 2);
#pragma omp taskwait
    return first + second;
}

int64_t runtime_fib(int n) {
    int64_t result;
#pragma omp parallel
#pragma omp single
    result = fib(n);
    return result;
}

static int64_t search(const tree *tree, const node *root) {
    node children[MOST_CHILDREN];
    int64_t score, scores[MOST_CHILDREN];
    int count = tree->expand(tree, root, children, &score);
    if (count == 0)
        return score;
    for (int i = 0; i < count - 1; i++) {
#pragma omp task shared(children, scores)
        scores[i] = search(tree, &children[i]);
    }
    score += search(tree, &children[count - 1]);
#pragma omp taskwait
    for (int i = 0; i < count - 1; i++)
        score += scores[i];
    return score;
}

int64_t runtime_search(const tree *tree, const node *root) {
    int64_t result;
#pragma omp parallel
#pragma omp single
    result = search(tree, root);
    return result;
}

static void branch_out(int64_t i, int64_t count, body_fn body, void *context) {
    body(i, i + 1, context);
    for (int64_t child = 2 * i + 1; child <= 2 * i + 2 && child < count; child++) {
#pragma omp task
        branch_out(child, count, body, context);
    }
}

int64_t runtime_scope(int64_t count, body_fn body, void *context) {
#pragma omp parallel
#pragma omp single
    branch_out(0, count, body, context);
    return 0;
}
