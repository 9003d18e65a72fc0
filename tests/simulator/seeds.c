/* seeds COSTS FIRST COUNT: runs a random program on a random machine for each of COUNT seeds.
 *
 * Threads are held up at random accesses, for up to a millisecond. Half of the pools never spin,
 * which would hide a lost wake-up: here it ends with every thread asleep. */
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "machine.h"
#include "scheduler/config.h"

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define FAILURE 7
#define STEPS 6
#define MOST_INDICES 3000
#define MOST_TASKS 200
#define MOST_FORKS 1500

typedef _Atomic int counter;

static int threads;

static void work_a_while(void) {
    sim_work((double)((int64_t)20 << sim_draw(10)));
}

/* ---- Threads that wait for one another ---- */

typedef struct meeting {
    _Atomic uint32_t missing;
} meeting;

static void arrive(meeting *m) {
    if (--m->missing == 0)
        weave_private_futex_wake(&m->missing, INT_MAX);
}

static void await_all(meeting *m) {
    for (uint32_t missing; (missing = m->missing);)
        weave_private_futex_wait(&m->missing, missing, WEAVE_FOREVER);
}

static int meet(void *m) {
    arrive(m);
    await_all(m);
    return 0;
}

static int meet_in_chunk(int64_t start, int64_t stop, void *m) {
    return meet(m);
}

static void every_thread_joins_a_loop(void) {
    meeting m = {(uint32_t)threads};
    SIM_CHECK(weave_for(0, threads, meet_in_chunk, &m, &(weave_options){.grain = 1}) == 0);
}

static int spawn_meeting(void *m) {
    for (int i = 0; i < threads; i++)
        weave_release(weave_spawn(meet, m));
    return 0;
}

static void every_thread_takes_a_task(void) {
    SIM_CHECK(weave_scope(spawn_meeting, &(meeting){(uint32_t)threads}) == 0);
}

/* ---- Loops ---- */

typedef struct loop {
    int64_t count, failing; /* the index that fails, if it is below `count` */
    double index_ns;
    int depth, cap;
    counter inside, prepared, stages_run;
    bool returned;
    unsigned char runs[MOST_INDICES];
} loop;

static void run_loop(int depth);
static void join_a_tree(void);
static void fork_a_tree(void);

static int visit(int64_t start, int64_t stop, void *context) {
    loop *l = context;
    SIM_CHECK(!l->returned && 0 <= start && start < stop && stop <= l->count);
    SIM_CHECK(++l->inside <= l->cap);
    for (int64_t i = start; i < stop; i++)
        SIM_CHECK(l->runs[i]++ == 0);
    sim_work(l->index_ns * (double)(stop - start) * (start < l->count / 16 ? 8 : 1));
    if (l->depth > 0 && sim_draw(l->count) < 2 * (stop - start))
        sim_draw(4) ? run_loop(l->depth - 1) : sim_draw(4) ? join_a_tree() : fork_a_tree();
    l->inside--;
    SIM_CHECK(!l->returned);
    return start <= l->failing && l->failing < stop ? FAILURE : 0;
}

static int before(void **state, void *context) {
    loop *l = *state = context;
    SIM_CHECK(!l->returned);
    l->prepared++;
    return 0;
}

static int visit_staged(int64_t start, int64_t stop, void *state, void *context) {
    SIM_CHECK(state == context);
    return visit(start, stop, context);
}

static int after(void *state, void *context) {
    loop *l = context;
    work_a_while();
    SIM_CHECK(!l->returned);
    l->prepared--;
    l->stages_run++;
    return 0;
}

static void run_loop(int depth) {
    loop *l = calloc(1, sizeof *l); /* never freed, so that a late call finds `returned` */
    l->count = 1 + sim_draw(sim_draw(2) ? MOST_INDICES : 2 * threads);
    l->failing = sim_draw(6 * l->count);
    l->index_ns = (double)((int64_t)4 << sim_draw(9));
    l->depth = depth;
    int cap = depth == 2 && sim_draw(4) == 0 ? 1 + (int)sim_draw(threads) : 0;
    int outer_cap = cap ? weave_set_thread_cap(cap) : 0;
    l->cap = cap && cap < threads ? cap : INT_MAX;
    weave_options options = {.grain = sim_draw(3) ? 0 : 1 + l->count / (1 + sim_draw(300)),
                             .cost_ns = sim_draw(2) ? 0 : l->index_ns};
    static const weave_stages stages = {before, visit_staged, after};
    int status = sim_draw(4) ? weave_for(0, l->count, visit, l, &options)
                             : weave_for_staged(0, l->count, &stages, l, &options);
    l->returned = true;
    SIM_CHECK(status == (l->failing < l->count ? FAILURE : 0) && !l->inside && !l->prepared);
    for (int64_t i = 0; i < l->count && status == 0; i++)
        SIM_CHECK(l->runs[i] == 1);
    if (cap)
        weave_set_thread_cap(outer_cap);
}

static void run_nested_loops(void) {
    run_loop(2);
}

static void run_a_stream_of_loops(void) {
    for (int i = 0; i < 4; i++)
        run_loop(0);
}

/* ---- Tasks ---- */

static int fibonacci(void *number) {
    int64_t *n = number, first = *n - 1, second = *n - 2;
    if (*n < 2)
        return 0;
    weave_task *task = weave_spawn(fibonacci, &first);
    work_a_while();
    fibonacci(&second);
    SIM_CHECK(weave_join(task) == 0);
    *n = first + second;
    return 0;
}

static void join_a_tree(void) {
    int64_t n = 9;
    fibonacci(&n);
    SIM_CHECK(n == 34);
}

/* Replaces a size by minus the number of nodes that were visited in a random tree of that size. */
static int fork_children(void *size) {
    int64_t *nodes = size, children[4];
    weave_frame frames[LENGTH(children)];
    int count = 0;
    for (int64_t left = *nodes - 1; left > 0; count++) {
        children[count] = count == LENGTH(children) - 1 ? left : 1 + sim_draw(left);
        left -= children[count];
        SIM_CHECK(weave_fork(&frames[count], fork_children, &children[count]) == 0);
    }
    /* Mostly too short for the allowance, so that forks stay listed until a thief asks. */
    if (sim_draw(64) == 0)
        work_a_while();
    if (sim_draw(512) == 0)
        sim_draw(2) ? run_loop(0) : join_a_tree();
    bool oldest_first = sim_draw(16) == 0;
    *nodes = -1; /* negative, so that a call that is lost or made twice spoils the sum */
    for (int k = 0; k < count; k++) {
        int i = oldest_first ? k : count - 1 - k;
        SIM_CHECK(weave_fork_join(&frames[i]) == 0);
        *nodes += children[i];
    }
    return 0;
}

static void fork_a_tree(void) {
    int64_t size = 1 + sim_draw(MOST_FORKS), nodes = size;
    fork_children(&nodes);
    SIM_CHECK(nodes == -size);
}

typedef struct scope {
    counter to_spawn, spawned, finished, running;
    int failing, depth;
    bool returned;
} scope;

static void run_scope(int depth);
static int branch(void *context);

static int spawn_branch(int64_t start, int64_t stop, void *context) {
    scope *s = context;
    for (int64_t i = start; i < stop && s->to_spawn-- > 0; i++) {
        s->spawned++;
        weave_task *task = weave_spawn(branch, s);
        if (sim_draw(8) == 0 && s->to_spawn-- > 0) {
            s->spawned++;
            weave_release(weave_spawn_after(branch, s, &task, 1));
        }
        sim_draw(8) ? weave_release(task) : (void)weave_join(task);
    }
    return 0;
}

static int branch(void *context) {
    scope *s = context;
    SIM_CHECK(!s->returned);
    s->running++;
    work_a_while();
    int64_t children = sim_draw(16) ? 1 + sim_draw(2) : MOST_TASKS / 2;
    if (sim_draw(16))
        spawn_branch(0, children, s);
    else
        weave_for(0, children, spawn_branch, s, &(weave_options){.grain = 8});
    if (s->depth > 0 && sim_draw(MOST_TASKS / 2) == 0)
        run_scope(s->depth - 1);
    s->running--;
    return ++s->finished == s->failing ? FAILURE : 0;
}

static void run_scope(int depth) {
    scope *s = calloc(1, sizeof *s); /* never freed, as for a loop */
    s->to_spawn = (int)sim_draw(MOST_TASKS);
    s->failing = (int)sim_draw(3 * MOST_TASKS);
    s->depth = depth;
    int status = weave_scope(branch, s);
    s->returned = true;
    bool failed = 0 < s->failing && s->failing <= s->finished;
    SIM_CHECK(status == (failed ? FAILURE : 0) && !s->running);
    SIM_CHECK(failed || s->finished == s->spawned + 1);
}

static void run_nested_scopes(void) {
    run_scope(1);
}

static int set_event(void *event) {
    work_a_while();
    weave_event_set(event, 0);
    return 0;
}

static int wait_for_event(void *event) {
    return weave_wait(event, WEAVE_FOREVER);
}

static int spawn_waiters_and_a_setter(void *event) {
    for (int64_t i = sim_draw(12); i > 0; i--)
        weave_release(weave_spawn(wait_for_event, event));
    weave_release(weave_spawn(set_event, event));
    return 0;
}

static void block_tasks_on_an_event(void) {
    weave_task *event = weave_event();
    SIM_CHECK(weave_scope(spawn_waiters_and_a_setter, event) == 0);
    weave_release(event);
}

static int arrive_later(void *m) {
    work_a_while();
    arrive(m);
    return 0;
}

static void leave_tasks_to_the_workers(void) {
    meeting *m = calloc(1, sizeof *m);
    int count = 1 + (int)sim_draw(sim_draw(2) ? 3 : MOST_TASKS);
    m->missing = (uint32_t)count;
    for (int i = 0; i < count; i++) {
        weave_release(weave_spawn(arrive_later, m));
        if (sim_draw(2))
            work_a_while();
    }
    await_all(m);
}

/* ---- Programs ---- */

/* The last two need the pool to themselves. */
static void (*const steps[])(void) = {
    run_nested_loops,  run_a_stream_of_loops,     join_a_tree,
    run_nested_scopes, block_tasks_on_an_event,   leave_tasks_to_the_workers,
    fork_a_tree,       every_thread_joins_a_loop, every_thread_takes_a_task,
};

static void run_steps(int choices) {
    for (int step = 0; step < STEPS; step++) {
        steps[sim_draw(choices)]();
        if (sim_draw(2)) /* so that the next step meets the workers at any point of parking */
            sim_work((double)sim_draw((int64_t)100 << sim_draw(12)));
    }
}

static void *run_caller(void *callers) {
    run_steps(LENGTH(steps) - 2);
    arrive(callers);
    return NULL;
}

static double run_program(void) {
    weave_private_pretend(sim.cores, sim_draw(2) ? 0 : -1);
    threads = sim_draw(4) ? sim.cores : 1 + (int)sim_draw(sim.cores + 8);
    SIM_CHECK(weave_set_num_threads(threads) == 0);
    int others = sim_draw(3) ? 0 : 1 + (int)sim_draw(3);
    meeting callers = {(uint32_t)others};
    for (int i = 0; i < others; i++)
        sim_start(run_caller, &callers);
    run_steps(LENGTH(steps) - (others ? 2 : 0));
    await_all(&callers);
    return sim_now();
}

static sim_machine choose_machine(sim_costs costs, uint64_t seed) {
    static const int cores[] = {2, 2, 3, 3, 4, 5, 6, 8, 9, 10, 12, 16, 17, 33, 70, 256};
    sim.seed = seed * 0x9e3779b97f4a7c15u;
    sim_machine machine = {.costs = costs, .cores = cores[sim_draw(LENGTH(cores))]};
    machine.cores_per_cache = sim_draw(2) ? 0 : 4;
    machine.rival = sim_draw(4) == 0;
    machine.hiccup_odds = 8 << sim_draw(9);
    /* Quick wake-ups make more races, and slow pauses make spinning cheap to simulate. */
    machine.costs.wake_call /= (double)(1 << sim_draw(8));
    machine.costs.wake_delay /= (double)(1 << sim_draw(8));
    machine.costs.pause *= machine.cores * 4;
    machine.seed = sim.seed;
    return machine;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fputs("usage: seeds COSTS FIRST COUNT\n", stderr);
        return EXIT_FAILURE;
    }
    sim_costs costs = sim_read_costs(argv[1]);
    long first = atol(argv[2]), count = atol(argv[3]), failures = 0;
    for (long seed = first; seed < first + count; seed++) {
        sim_machine machine = choose_machine(costs, (uint64_t)seed);
        double ended = sim_run(&machine, run_program);
        bool repeats = seed % 50 || isnan(ended) || sim_run(&machine, run_program) == ended;
        if (isnan(ended) || !repeats) {
            printf("seed %ld, on %d cores, %s\n", seed, machine.cores,
                   repeats ? "failed" : "ran differently the second time");
            failures++;
        }
    }
    printf("%ld seeds, %ld failed\n", count, failures);
    return failures > 0;
}
