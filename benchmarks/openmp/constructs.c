/* constructs WORKLOAD SIZE THREADS SECONDS: times SIZE of one OpenMP construct. */
#include <dlfcn.h>
#include <omp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "c/sampling.h"

#define EXIT_USAGE 2
#define EXIT_UNSUPPORTED 3
#define TREE_ROOTS 200
#define TREE_BRANCHES 8
#define FLAT_TASKS 1000
#define GRID_SIDE 128
#define MOST_MEMBERS 1024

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

static int64_t static_loops(void) {
    int64_t sum = 0;
#pragma omp parallel reduction(+ : sum)
    for (int i = 0; i < size; i++) {
#pragma omp for
        for (int k = 0; k < 64; k++)
            sum += k ^ i;
    }
    return sum;
}

static int64_t ordered_loop(void) {
    int64_t hash = 0;
#pragma omp parallel for ordered schedule(static, 1)
    for (int i = 0; i < size; i++) {
#pragma omp ordered
        hash = (hash * 31 + i) % 1000003;
    }
    return hash;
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

/* One branch of the trunk goes on, and the others are twigs of two levels. Counts the nodes. */
static int64_t grow(int trunk, int twig) {
    int64_t below[TREE_BRANCHES] = {0}, nodes = 1;
    for (int k = 0; k < TREE_BRANCHES && (trunk || twig); k++) {
#pragma omp task shared(below)
        below[k] = trunk ? grow(k ? 0 : trunk - 1, 2) : grow(0, twig - 1);
    }
#pragma omp taskwait
    for (int k = 0; k < TREE_BRANCHES; k++)
        nodes += below[k];
    return nodes;
}

static int64_t deep_tree(void) {
    int64_t nodes = 0;
#pragma omp parallel
#pragma omp single
    for (int i = 1; i <= TREE_ROOTS; i++) {
#pragma omp task shared(nodes)
        {
            int64_t count = grow(i == TREE_ROOTS ? size : 0, 0);
#pragma omp atomic
            nodes += count;
        }
    }
    return nodes;
}

/* One member makes tasks of `size` dependent multiplications each. */
static int64_t flat_tasks(void) {
    static int64_t results[FLAT_TASKS];
#pragma omp parallel
#pragma omp single
    for (int i = 0; i < FLAT_TASKS; i++) {
#pragma omp task
        {
            uint32_t value = (uint32_t)i;
            for (int step = 0; step < size; step++)
                value = value * value + 1;
            results[i] = value;
        }
    }
    return results[1] + results[FLAT_TASKS - 1];
}

static int64_t fine_taskloop(void) {
    int64_t sum = 0;
#pragma omp parallel
#pragma omp single
#pragma omp taskloop grainsize(1) shared(sum)
    for (uint64_t i = 0; i < (uint64_t)size; i++)
        if (i % 1024 == 0) {
#pragma omp atomic
            sum += i;
        }
    return sum;
}

static int64_t chains_of(int count) {
    struct {
        _Alignas(64) int64_t value;
    } cells[16] = {0};
#pragma omp parallel
#pragma omp single
    for (int i = 0; i < size; i++) {
        int64_t *cell = &cells[i % count].value;
#pragma omp task depend(inout : cell[0])
        *cell = (*cell * 31 + i) % 1000003;
    }
    return cells[0].value + cells[count - 1].value;
}

static int64_t one_chain(void) {
    return chains_of(1);
}

static int64_t many_chains(void) {
    return chains_of(16);
}

/* Gauss-Seidel sweeps as a pipeline: each member has a band of columns, and spins on a flag until
 * its left neighbour has done the row. The runtime sees none of the waits. */
static int64_t flag_solver(void) {
    static double grid[GRID_SIDE + 1][GRID_SIDE + 1];
    static struct {
        _Alignas(64) atomic_int rows;
    } done[MOST_MEMBERS];
    for (int i = 0; i <= GRID_SIDE; i++)
        grid[0][i] = grid[i][0] = i;
    for (int sweep = 0; sweep < size; sweep++) {
        for (int member = 0; member < omp_get_max_threads(); member++)
            atomic_store(&done[member].rows, 0);
#pragma omp parallel
        {
            int own = omp_get_thread_num(), members = omp_get_num_threads();
            for (int row = 1; row <= GRID_SIDE; row++) {
                while (own && atomic_load(&done[own - 1].rows) < row) {
                }
                for (int k = own * GRID_SIDE / members; k < (own + 1) * GRID_SIDE / members; k++)
                    grid[row][k + 1] = (grid[row][k] + grid[row - 1][k + 1] + sweep) / 2;
                atomic_store_explicit(&done[own].rows, row, memory_order_release);
                /* A band keeps within a few rows of the next, as if they shared a buffer. */
                while (own + 1 < members && atomic_load(&done[own + 1].rows) < row - 8) {
                }
            }
        }
    }
    return (int64_t)grid[GRID_SIDE][GRID_SIDE];
}

typedef void dgemm_fn(const char *, const char *, const int *, const int *, const int *,
                      const double *, const double *, const int *, const double *, const int *,
                      const double *, double *, const int *);

/* Only the build that runs on OpenMP will do. */
static dgemm_fn *find_openblas(void) {
    enum { ON_OPENMP = 2 };
    void *library = dlopen("libopenblas.so.0", RTLD_NOW);
    int (*kind)(void) = library ? (int (*)(void))dlsym(library, "openblas_get_parallel") : NULL;
    if (!kind || kind() != ON_OPENMP)
        exit(EXIT_UNSUPPORTED);
    return (dgemm_fn *)dlsym(library, "dgemm_");
}

static int64_t openblas_product(void) {
    static dgemm_fn *dgemm;
    static double *matrices;
    size_t elements = (size_t)size * (size_t)size;
    if (!dgemm) {
        dgemm = find_openblas();
        if (!(matrices = malloc(2 * elements * sizeof *matrices)))
            exit(EXIT_FAILURE);
        for (size_t i = 0; i < elements; i++)
            matrices[i] = (double)(i % 7);
    }
    double one = 1, zero = 0, *product = matrices + elements;
    dgemm("N", "N", &size, &size, &size, &one, matrices, &size, matrices, &size, &zero, product,
          &size);
    return (int64_t)(product[0] + product[elements - 1]);
}

static const struct {
    const char *name;
    int64_t (*run)(void);
} workloads[] = {
    {"region", regions},       {"barrier", barriers},       {"for", static_loops},
    {"ordered", ordered_loop}, {"dynamic", dynamic_loop},   {"fib", fib_tasks},
    {"tree", deep_tree},       {"taskloop", fine_taskloop}, {"chain", one_chain},
    {"chains", many_chains},   {"flags", flag_solver},      {"openblas", openblas_product},
    {"flat", flat_tasks},
};

int main(int count, char **words) {
    for (size_t i = 0; count == 5 && i < sizeof workloads / sizeof *workloads; i++)
        if (strcmp(words[1], workloads[i].name) == 0 && (size = atoi(words[2])) > 0) {
            omp_set_num_threads(atoi(words[3]));
            print_samples(&(timed_call){workloads[i].run, 0}, atof(words[4]), workloads[i].run());
            return 0;
        }
    fprintf(stderr, "usage: %s WORKLOAD SIZE THREADS SECONDS\nworkloads:", words[0]);
    for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++)
        fprintf(stderr, " %s", workloads[i].name);
    fputc('\n', stderr);
    return EXIT_USAGE;
}
