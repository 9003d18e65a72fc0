/* PROGRAM WORKLOAD SIZE THREADS SECONDS: times one workload on the runtime that it is linked to.
 * weavepy/bench/program.py describes the output. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "sampling.h"

#define EXIT_USAGE 2
#define EXIT_UNSUPPORTED 3
/* Serial work between isolated loops, long enough for the workers to fall asleep. */
#define PAUSE 1e-3
#define PAGE 4096

static int64_t size;
static vectors data;

static int64_t run_loop(void) {
    runtime_for(size, blend, &data, LOOP_EVEN);
    return 0;
}

static int64_t run_isolated(void) {
    runtime_for(size, blend, &data, LOOP_ISOLATED);
    return 0;
}

static int64_t run_skewed(void) {
    runtime_for(size, skewed, &data, LOOP_UNEVEN);
    return 0;
}

static int64_t run_fib(void) {
    return runtime_fib((int)size);
}

static int64_t run_queens(void) {
    return runtime_search(&(tree){expand_queens, size}, &(node){{0}});
}

static int64_t run_unbalanced(void) {
    return runtime_search(&(tree){expand_unbalanced, size}, &(node){{(uint64_t)size}});
}

static int64_t run_scope(void) {
    return runtime_scope(size, blend, &data);
}

typedef struct workload {
    const char *name;
    int64_t (*run)(void);
    int64_t largest;
    bool has_vectors;
    double pause;
} workload;

static const workload workloads[] = {
    {"loop", run_loop, INT32_MAX, true, 0},
    {"asleep", run_isolated, INT32_MAX, true, PAUSE},
    {"skewed", run_skewed, INT32_MAX, true, 0},
    {"fib", run_fib, 50, false, 0},
    {"queens", run_queens, MOST_CHILDREN, false, 0},
    {"tree", run_unbalanced, INT32_MAX, false, 0},
    {"scope", run_scope, INT32_MAX, true, 0},
};

static void make_vectors(void) {
    /* Half a page apart, or loads from y would wait on stores to x with the same low bits. */
    size_t bytes = ((size_t)size * sizeof(float) / PAGE + 1) * PAGE;
    char *memory = aligned_alloc(PAGE, 2 * bytes + PAGE);
    if (!memory) {
        perror("vectors");
        exit(EXIT_FAILURE);
    }
    data = (vectors){(float *)memory, (float *)(memory + bytes + PAGE / 2), size};
    for (int64_t i = 0; i < size; i++) {
        data.x[i] = 0;
        data.y[i] = (float)(i % 7 + 1);
    }
}

/* An index that ran twice or never changes this. */
static int64_t checksum(void) {
    int64_t sum = 0;
    for (int64_t i = 0; i < data.count; i++)
        sum += (int64_t)(data.x[i] * 2) * (i % 3 + 1);
    return sum;
}

static const workload *find_workload(const char *name) {
    for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++)
        if (strcmp(name, workloads[i].name) == 0)
            return &workloads[i];
    return NULL;
}

int main(int count, char **words) {
    const workload *chosen = count == 5 ? find_workload(words[1]) : NULL;
    if (!chosen || (size = atoll(words[2])) < 1 || size > chosen->largest || atoi(words[3]) < 1) {
        fprintf(stderr, "usage: %s loop|asleep|skewed|fib|queens|tree|scope SIZE THREADS SECONDS\n",
                words[0]);
        return EXIT_USAGE;
    }
    if (chosen->has_vectors)
        make_vectors();
    runtime_start(atoi(words[3]));
    int64_t check = chosen->run();
    if (check == UNSUPPORTED)
        return EXIT_UNSUPPORTED;
    check += checksum();
    print_samples(&(timed_call){chosen->run, chosen->pause}, atof(words[4]), check);
    return 0;
}
