#include "harness.h"

int do_nothing(int64_t start, int64_t stop, void *context) {
    return 0;
}

int count_indices(int64_t start, int64_t stop, void *total) {
    CHECK(start < stop);
    add(total, stop - start);
    return 0;
}

int count_call(void *total) {
    add(total, 1);
    return 0;
}

int fail(void *context) {
    return FAILURE;
}

int wait_for_event(void *event) {
    return weave_wait(event, WEAVE_FOREVER);
}

int meet(void *context) {
    meeting *all = context;
    add(&all->arrived, 1);
    AWAIT(get(&all->arrived) >= all->expected);
    return 0;
}

int meet_in_chunk(int64_t start, int64_t stop, void *context) {
    return meet(context);
}

void check_threads_meet(int count) {
    meeting all = {.expected = count};
    CHECK_EQUAL(weave_for(0, count, meet_in_chunk, &all, ONE_BY_ONE), WEAVE_OK);
}

typedef struct marks {
    int64_t start, stop, grain;
    unsigned char *visits; /* plain, so that ThreadSanitizer checks the loop's ordering */
} marks;

static int mark(int64_t start, int64_t stop, void *context) {
    const marks *loop = context;
    CHECK(loop->start <= start && start < stop && stop <= loop->stop);
    if (loop->grain) {
        CHECK_EQUAL((start - loop->start) % loop->grain, 0);
        CHECK(stop - start == loop->grain || (stop - start < loop->grain && stop == loop->stop));
    }
    for (int64_t i = start; i < stop; i++)
        loop->visits[i - loop->start]++;
    return 0;
}

void check_each_index_once(int64_t start, int64_t count, const weave_options *options) {
    marks loop = {start, start + count, options ? options->grain : 0, calloc((size_t)count + 1, 1)};
    CHECK_EQUAL(weave_for(start, start + count, mark, &loop, options), WEAVE_OK);
    for (int64_t i = 0; i < count; i++)
        if (loop.visits[i] != 1)
            CHECK_EQUAL(loop.visits[i], 1);
    free(loop.visits);
}

static int fibonacci_in_place(void *number) {
    *(int64_t *)number = fibonacci(*(int64_t *)number);
    return 0;
}

int64_t fibonacci(int64_t n) {
    if (n < 2)
        return n;
    int64_t first = n - 1;
    weave_task *task = weave_spawn(fibonacci_in_place, &first);
    int64_t second = fibonacci(n - 2);
    CHECK_EQUAL(weave_join(task), WEAVE_OK);
    return first + second;
}
