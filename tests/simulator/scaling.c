/* scaling COSTS [WORD [CORES...]]: prints simulated speed-ups over one core, as a table, for the
 * workloads whose names contain WORD.
 * scaling COSTS --check: fails if any has regressed. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"
#include "platform/platform.h"

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define INDICES (1 << 17)
#define TASKS 4096
#define TASK_NS 10e3
#define TREE_DEPTH 14
#define NODE_NS 1e3
#define FALLING_ASLEEP_NS 2e6

/* The mean time of a step, over at least `rounds` and `least_ns`, once the pool is warm. */
static double mean_ns(void (*step)(void), int rounds, double least_ns, double pause_ns) {
    double total = 0;
    int round = -rounds / 2;
    for (; round < rounds || total < least_ns; round++) {
        if (pause_ns > 0)
            sim_sleep(NULL, pause_ns);
        double began = sim_now();
        step();
        total += round >= 0 ? sim_now() - began : 0;
    }
    return total / round;
}

static int work_on(int64_t start, int64_t stop, void *total_ns) {
    sim_work(*(const double *)total_ns * (double)(stop - start) / INDICES);
    return 0;
}

static int nap(int64_t start, int64_t stop, void *unused) {
    sim_sleep(NULL, FALLING_ASLEEP_NS);
    return 0;
}

static void start_workers(void) {
    weave_for(0, sim.cores, nap, NULL, &(weave_options){.grain = 1});
    sim_sleep(NULL, FALLING_ASLEEP_NS);
}

/* ---- Loops ---- */

static const double short_ns = 200e3, long_ns = 1e6;

static void short_loop(void) {
    SIM_CHECK(weave_for(0, INDICES, work_on, (void *)&short_ns, NULL) == 0);
}

static void long_loop(void) {
    SIM_CHECK(weave_for(0, INDICES, work_on, (void *)&long_ns, NULL) == 0);
}

static double short_loops(void) {
    start_workers();
    return short_ns / mean_ns(short_loop, 120, 0, 0);
}

static double short_loops_beside_a_rival(void) {
    start_workers();
    return short_ns / mean_ns(short_loop, 100, 150e6, 0);
}

static double loops_from_sleep(void) {
    start_workers();
    return long_ns / mean_ns(long_loop, 6, 0, FALLING_ASLEEP_NS);
}

/* Nine tenths of the work lie in the first twentieth of the indices. */
static double skewed_part(int64_t index) {
    double x = (double)index / INDICES;
    return x < 0.05 ? x * 18 : 0.9 + (x - 0.05) / 9.5;
}

static int work_skewed(int64_t start, int64_t stop, void *unused) {
    sim_work(long_ns * (skewed_part(stop) - skewed_part(start)));
    return 0;
}

static void skewed_loop(void) {
    SIM_CHECK(weave_for(0, INDICES, work_skewed, NULL, NULL) == 0);
}

static double skewed_loops(void) {
    start_workers();
    return long_ns / mean_ns(skewed_loop, 20, 0, 0);
}

/* ---- The reference: equal parts, threads that never sleep, and a barrier on one counter ---- */

static _Alignas(WEAVE_LINE) _Atomic int64_t rounds_begun;
static _Alignas(WEAVE_LINE) _Atomic int64_t parts_done;

static void *run_static_parts(void *unused) {
    for (int64_t round = 0;; round++) {
        while (rounds_begun == round)
            weave_cpu_relax();
        sim_work(short_ns / sim.cores);
        parts_done++;
    }
    return unused;
}

static void static_loop(void) {
    int64_t parts = ++rounds_begun * (sim.cores - 1);
    sim_work(short_ns / sim.cores);
    while (parts_done < parts)
        weave_cpu_relax();
}

static double static_loops(void) {
    for (int i = 1; i < sim.cores; i++)
        sim_start(run_static_parts, NULL);
    return short_ns / mean_ns(static_loop, 20, 0, 0);
}

/* ---- Tasks ---- */

static int run_task(void *unused) {
    sim_work(TASK_NS);
    return 0;
}

static void spawn_then_join(void) {
    static weave_task *tasks[TASKS];
    for (int i = 0; i < TASKS; i++)
        tasks[i] = weave_spawn(run_task, NULL);
    for (int i = 0; i < TASKS; i++)
        SIM_CHECK(weave_join(tasks[i]) == 0);
}

static double joined_tasks(void) {
    start_workers();
    return TASKS * TASK_NS / mean_ns(spawn_then_join, 6, 0, 0);
}

static double between_spawns_ns;

static int spawn_all(void *unused) {
    for (int i = 0; i < TASKS; i++) {
        sim_work(between_spawns_ns);
        weave_release(weave_spawn(run_task, NULL));
    }
    return 0;
}

static void flat_scope(void) {
    SIM_CHECK(weave_scope(spawn_all, NULL) == 0);
}

static double scoped_tasks(void) {
    start_workers();
    return TASKS * TASK_NS / mean_ns(flat_scope, 6, 0, 0);
}

/* Thieves outnumber the tasks, so they must not get in the spawner's way. */
static double trickling_tasks(void) {
    between_spawns_ns = TASK_NS / 32;
    return scoped_tasks();
}

static int grow_tree(void *depth) {
    sim_work(NODE_NS);
    for (int child = 0; child < 2 && (intptr_t)depth > 1; child++)
        weave_release(weave_spawn(grow_tree, (void *)((intptr_t)depth - 1)));
    return 0;
}

static void tree_scope(void) {
    SIM_CHECK(weave_scope(grow_tree, (void *)TREE_DEPTH) == 0);
}

static double tree_of_tasks(void) {
    start_workers();
    return ((1 << TREE_DEPTH) - 1) * NODE_NS / mean_ns(tree_scope, 6, 0, 0);
}

static int fork_halves(void *depth) {
    sim_work(NODE_NS);
    if ((intptr_t)depth == 1)
        return 0;
    weave_frame frame;
    weave_fork(&frame, fork_halves, (void *)((intptr_t)depth - 1));
    SIM_CHECK(fork_halves((void *)((intptr_t)depth - 1)) == 0);
    return weave_fork_join(&frame);
}

static void fork_tree(void) {
    SIM_CHECK(fork_halves((void *)TREE_DEPTH) == 0);
}

static double tree_of_forks(void) {
    start_workers();
    return ((1 << TREE_DEPTH) - 1) * NODE_NS / mean_ns(fork_tree, 6, 0, 0);
}

/* With the costs of costs.txt, a speed-up on CHECKED_CORES below `least` is a regression. */
#define CHECKED_CORES 64

static const struct workload {
    const char *name;
    double (*speed_up)(void);
    double least;
    int cores_per_cache;
    bool rival;
} workloads[] = {
    {"200 us loop", short_loops, 21},
    {"200 us loop, static partition", static_loops},
    {"200 us loop, one core half taken", short_loops_beside_a_rival, 18, .rival = true},
    {"1 ms loop, workers asleep", loops_from_sleep, 7.5},
    {"1 ms loop, skewed", skewed_loops, 28},
    {"4096 tasks of 10 us, joined", joined_tasks, 30},
    {"4096 tasks of 10 us, in a scope", scoped_tasks, 30},
    {"4096 tasks of 10 us, spawned 0.3 us apart", trickling_tasks, 14},
    {"tree of 1 us tasks", tree_of_tasks, 18},
    {"tree of 1 us tasks, 8 cores to a cache", tree_of_tasks, 10, 8},
    {"tree of 1 us inline forks", tree_of_forks, 20},
};

int main(int argc, char **argv) {
    if (argc < 2) {
        fputs("usage: scaling COSTS [--check | WORD [CORES...]]\n", stderr);
        return EXIT_FAILURE;
    }
    sim_machine machine = {.costs = sim_read_costs(argv[1])};
    int counts[16] = {2, 4, 8, 16, 32, 64, 128, 256}, columns = argc > 3 ? 0 : 8;
    for (; 3 + columns < argc && columns < LENGTH(counts); columns++)
        counts[columns] = atoi(argv[3 + columns]);
    bool checking = argc == 3 && strcmp(argv[2], "--check") == 0;
    if (checking) {
        counts[0] = CHECKED_CORES;
        columns = 1;
    }

    printf("| simulated cores |");
    for (int i = 0; i < columns; i++)
        printf(" %d |", counts[i]);
    printf("\n|---|");
    for (int i = 0; i < columns; i++)
        printf("---|");
    bool failed = false;
    for (const struct workload *w = workloads; w < workloads + LENGTH(workloads); w++) {
        if (argc > 2 && !checking && !strstr(w->name, argv[2]))
            continue;
        printf("\n| %s |", w->name);
        machine.cores_per_cache = w->cores_per_cache;
        machine.rival = w->rival;
        for (int i = 0; i < columns; i++) {
            machine.cores = counts[i];
            double speed_up = sim_run(&machine, w->speed_up);
            bool regressed = checking && speed_up < w->least;
            failed |= isnan(speed_up) || regressed;
            printf(regressed ? " %.1f, too low |" : " %.1f |", speed_up);
        }
    }
    printf("\n");
    return failed;
}
