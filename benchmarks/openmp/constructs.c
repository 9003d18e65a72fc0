/* constructs WORKLOAD SIZE THREADS SECONDS: times SIZE of one OpenMP construct. */
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "c/sampling.h"

#define EXIT_USAGE 2

static int size;

/* Keeps the compiler from removing what has no effect. */
static inline void keep(void) {
    __asm__ volatile("" ::: "memory");
}

static int64_t regions(void) {
    for (int i = 0; i < size; i++) {
#pragma omp parallel
        keep();
    }
    return size;
}

static int64_t barriers(void) {
    int64_t passed = 0;
#pragma omp parallel reduction(+ : passed)
    for (int i = 0; i < size; i++) {
#pragma omp barrier
        passed += omp_get_thread_num() == 0;
    }
    return passed;
}

static int64_t dynamic_loop(void) {
    int64_t sum = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : sum)
    for (int i = 0; i < size; i++)
        sum += i;
    return sum;
}

static int64_t fib(int n) {
    if (n < 2)
        return n;
    int64_t first, second;
#pragma omp task shared(first)
    first = fib(n - 1);
#pragma omp task shared(second)
    second = fib(n - 2);
#pragma omp taskwait
    return first + second;
}

static int64_t fib_tasks(void) {
    int64_t result;
#pragma omp parallel
#pragma omp single
    result = fib(size);
    return result;
}

static const struct {
    const char *name;
    int64_t (*run)(void);
} workloads[] = {
    {"region", regions}, {"barrier", barriers}, {"dynamic", dynamic_loop}, {"fib", fib_tasks}};

int main(int count, char **words) {
    for (size_t i = 0; count == 5 && i < sizeof workloads / sizeof *workloads; i++)
        if (strcmp(words[1], workloads[i].name) == 0 && (size = atoi(words[2])) > 0) {
            omp_set_num_threads(atoi(words[3]));
            print_samples(&(timed_call){workloads[i].run, 0}, atof(words[4]), workloads[i].run());
            return 0;
        }
    fprintf(stderr, "usage: %s region|barrier|dynamic|fib SIZE THREADS SECONDS\n", words[0]);
    return EXIT_USAGE;
}
