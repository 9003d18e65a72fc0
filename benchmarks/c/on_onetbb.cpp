#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_group.h>

#include "bench.h"

void runtime_start(int threads) {
    static tbb::global_control limit(tbb::global_control::max_allowed_parallelism, threads);
}

void runtime_for(int64_t count, body_fn body, void *context, loop_kind kind) {
    using range = tbb::blocked_range<int64_t>;
    auto run = [=](const range &part) { body(part.begin(), part.end(), context); };
    if (kind == LOOP_UNEVEN)
        tbb::parallel_for(range(0, count, even_share(count, UNEVEN_CHUNKS)), run,
                          tbb::simple_partitioner());
    else
        tbb::parallel_for(range(0, count), run, tbb::static_partitioner());
}

int64_t runtime_fib(int n) {
    if (n < 2)
        return n;
    int64_t first;
    tbb::task_group group;
    group.run([&] { first = runtime_fib(n - 1); });
    int64_t second = runtime_fib(n - 2);
    group.wait();
    return first + second;
}

int64_t runtime_search(const tree *tree, const node *root) {
    node children[MOST_CHILDREN];
    int64_t score, scores[MOST_CHILDREN];
    int count = tree->expand(tree, root, children, &score);
    if (count <= 1)
        return count ? score + runtime_search(tree, &children[0]) : score;
    tbb::task_group group;
    for (int i = 0; i < count - 1; i++)
        group.run([&, i] { scores[i] = runtime_search(tree, &children[i]); });
    score += runtime_search(tree, &children[count - 1]);
    group.wait();
    for (int i = 0; i < count - 1; i++)
        score += scores[i];
    return score;
}

static void branch_out(tbb::task_group *group, int64_t i, int64_t count, body_fn body,
                       void *context) {
    body(i, i + 1, context);
    for (int64_t child = 2 * i + 1; child <= 2 * i + 2 && child < count; child++)
        group->run([=] { branch_out(group, child, count, body, context); });
}

int64_t runtime_scope(int64_t count, body_fn body, void *context) {
    tbb::task_group group;
    group.run_and_wait([&] { branch_out(&group, 0, count, body, context); });
    return 0;
}
