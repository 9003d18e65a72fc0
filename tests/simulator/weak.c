/* weak FIRST COUNT: runs small programs under weak memory ordering, for each of COUNT seeds.
 *
 * The programs' own data is plain and their counters are relaxed, so all ordering is the
 * scheduler's. Workers never spin. Each program must also fail once the orders are weakened. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "machine.h"
#include "scheduler/config.h"
#include "scheduler/deque.h"
#include "weak_machine.h"

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define ITEMS 7
#define REAL_SECONDS 60
#define MOST_SEEDS_TO_FAIL 20000

static int items[ITEMS];
static _Atomic uint32_t missing;

static void expect(int count) {
    atomic_store_explicit(&missing, (uint32_t)count, memory_order_relaxed);
}

static int arrive(void *unused) {
    if (atomic_fetch_sub_explicit(&missing, 1, memory_order_relaxed) == 1)
        weave_private_futex_wake(&missing, INT_MAX);
    return 0;
}

static void await_all(void) {
    for (uint32_t left; (left = atomic_load_explicit(&missing, memory_order_relaxed));)
        weave_private_futex_wait(&missing, left, WEAVE_FOREVER);
}

/* So that the next step meets the workers at any point of parking. */
static void pause_a_while(void) {
    for (int64_t steps = sim_draw(40); steps > 0; steps--)
        sim_work(0);
}

static void check_and_clear_items(void) {
    for (int i = 0; i < ITEMS; i++)
        SIM_CHECK(items[i]-- == 1);
}

/* ---- The deque ---- */

static weave_deque deque;

static void take(weave_task *item) {
    if (item) {
        SIM_CHECK((*(int *)item)++ == 1);
        arrive(NULL);
    }
}

static void *steal_until_all_are_taken(void *unused) {
    while (atomic_load_explicit(&missing, memory_order_relaxed))
        take(weave_deque_steal(&deque));
    return unused;
}

static void share_a_deque(void) {
    weave_ring *ring = calloc(1, sizeof *ring + 2 * sizeof ring->tasks[0]);
    ring->mask = 1; /* small, so that it wraps round and grows */
    atomic_init(&deque.ring, ring);
    expect(ITEMS);
    sim_start(steal_until_all_are_taken, NULL);
    sim_start(steal_until_all_are_taken, NULL);
    for (int i = 0; i < ITEMS; i++) {
        items[i] = 1;
        SIM_CHECK(weave_deque_reserve(&deque));
        weave_deque_push(&deque, (weave_task *)&items[i]);
        while (sim_draw(3) == 0)
            take(weave_deque_pop(&deque));
    }
    for (weave_task *item; (item = weave_deque_pop(&deque));)
        take(item);
    await_all();
}

/* ---- Parking ---- */

static int meet(int64_t start, int64_t stop, void *unused) {
    arrive(NULL);
    await_all();
    return 0;
}

static void wake_for_loops(void) {
    for (int round = 0; round < 3; round++) {
        expect(sim.cores);
        SIM_CHECK(weave_for(0, sim.cores, meet, NULL, &(weave_options){.grain = 1}) == 0);
        pause_a_while();
    }
}

static void wake_for_tasks(void) {
    for (int round = 0; round < 3; round++) {
        int count = 1 + (int)sim_draw(3);
        expect(count);
        while (count--) {
            weave_release(weave_spawn(arrive, NULL));
            pause_a_while();
        }
        await_all();
    }
}

/* ---- Handing over what was written ---- */

static int visit_range(int64_t start, int64_t stop, void *unused) {
    pause_a_while();
    for (int64_t i = start; i < stop; i++)
        items[i]++;
    return 0;
}

static void run_loops(void) {
    for (int round = 0; round < 2; round++) {
        SIM_CHECK(weave_for(0, ITEMS, visit_range, NULL, &(weave_options){.grain = 1}) == 0);
        check_and_clear_items();
    }
}

static int visit(void *item) {
    pause_a_while();
    ++*(int *)item;
    return 0;
}

static int visit_and_spawn(void *item) {
    int *last = &items[ITEMS - 1];
    if (item == items)
        for (int *next = items + 1; next < last; next++)
            weave_release(weave_spawn(visit_and_spawn, next));
    if (item != items + 1)
        return visit(item);
    weave_task *first = weave_spawn(visit, item);
    weave_release(weave_spawn_after(visit, last, &first, 1));
    return weave_join(first);
}

static void run_a_scope(void) {
    SIM_CHECK(weave_scope(visit_and_spawn, items) == 0);
    check_and_clear_items();
}

static int visit_and_fork(void *item) {
    int *left = items + 2 * ((int *)item - items) + 1;
    if (left + 1 >= items + ITEMS)
        return visit(item);
    weave_frame frame;
    SIM_CHECK(weave_fork(&frame, visit_and_fork, left) == 0 && visit_and_fork(left + 1) == 0);
    SIM_CHECK(weave_fork_join(&frame) == 0 && *left == 1);
    return visit(item);
}

static void fork_a_tree(void) {
    SIM_CHECK(visit_and_fork(items) == 0);
    check_and_clear_items();
}

static const struct program {
    const char *name;
    void (*run)(void);
    int threads;
    weak_orders too_weak;
} programs[] = {
    {"the deque", share_a_deque, 3, WEAK_NO_SEQ_CST},
    {"waking for loops", wake_for_loops, 3, WEAK_NO_SEQ_CST},
    {"waking for tasks", wake_for_tasks, 2, WEAK_NO_SEQ_CST},
    {"narrow loops", run_loops, 3, WEAK_ALL_RELAXED},
    {"wide loops", run_loops, 5, WEAK_ALL_RELAXED},
    {"a scope", run_a_scope, 3, WEAK_ALL_RELAXED},
    {"inline forks", fork_a_tree, 3, WEAK_ALL_RELAXED},
};

static bool passes(const struct program *program, weak_orders orders, int seed) {
    fflush(NULL);
    pid_t child = fork();
    SIM_CHECK(child >= 0);
    if (child == 0) {
        alarm(REAL_SECONDS);
        if (orders != WEAK_AS_WRITTEN)
            close(STDERR_FILENO);
        sim = (sim_machine){.costs = {.clock = 100}, .cores = program->threads};
        weave_private_pretend(sim.cores, 0);
        atomic_store(&weave_config.threads, sim.cores); /* whatever the environment says */
        weak_run(program->run, orders, (unsigned)seed);
    }
    int status;
    SIM_CHECK(waitpid(child, &status, 0) == child);
    return status == 0;
}

/* The first of `count` seeds that fails, or -1. */
static int find_failure(const struct program *program, weak_orders orders, int first, int count) {
    for (int seed = first; seed < first + count; seed++)
        if (!passes(program, orders, seed))
            return seed;
    return -1;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: weak FIRST COUNT\n", stderr);
        return EXIT_FAILURE;
    }
    bool failed = false;
    for (const struct program *p = programs; p < programs + LENGTH(programs); p++) {
        int seed = find_failure(p, WEAK_AS_WRITTEN, atoi(argv[1]), atoi(argv[2]));
        int weakened = find_failure(p, p->too_weak, 0, MOST_SEEDS_TO_FAIL);
        if (seed >= 0)
            printf("%s: FAILED at seed %d\n", p->name, seed);
        else if (weakened < 0)
            printf("%s: FAILED to notice weaker orders\n", p->name);
        else
            printf("%s: holds, and with weaker orders fails at seed %d\n", p->name, weakened);
        failed |= seed >= 0 || weakened < 0;
    }
    return failed;
}
