/* The simulated kernel. The thread whose clock is earliest runs next. */
#undef _FORTIFY_SOURCE /* its longjmp refuses to change stacks */
#include "machine.h"

#include <malloc.h>
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define MOST_THREADS 4096
#define TIME_SLICE_NS 3e6
#define WORK_STEP_NS 5e4
#define LONGEST_RUN_NS 2e11 /* hiccups on 256 cores can stretch a sound program past 20 s */
#define REAL_SECONDS 300

typedef struct fiber {
    sim_thread thread;
    int place; /* in the agenda, or 0 */
    bool started, pinned;
    const void *awaited;
    struct fiber *next_in_queue;
    void *(*function)(void *);
    void *argument;
    jmp_buf registers;
} fiber;

typedef struct core {
    fiber *running, *queue;
    double since; /* when `running` got it */
} core;

sim_machine sim;
sim_thread *sim_self;

static fiber fibers[MOST_THREADS];
static int fiber_count;
static core cores[SIM_MOST_CORES];
static double cpu_time;

static fiber *self(void) {
    return (fiber *)sim_self;
}

void sim_fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: at %.0f ns: %s\n", file, line, sim_self ? sim_now() : 0, what);
    _exit(EXIT_FAILURE);
}

int64_t sim_draw(int64_t bound) {
    sim.seed = sim.seed * 6364136223846793005u + 1442695040888963407u;
    return (int64_t)((unsigned __int128)sim.seed * (uint64_t)bound >> 64);
}

double sim_now(void) {
    return sim_self->now;
}

/* ---- The agenda: a heap, from index 1, of the other fibers that have a time to go on at ---- */

static struct entry {
    double at;
    fiber *fiber;
} agenda[MOST_THREADS + 1];
static int agenda_size;

static void put(int place, struct entry entry) {
    agenda[place] = entry;
    entry.fiber->place = place;
}

/* Adds a fiber, or brings it forward. */
static void schedule(fiber *f, double at) {
    int place = f->place ? f->place : ++agenda_size;
    for (; place > 1 && agenda[place / 2].at > at; place /= 2)
        put(place, agenda[place / 2]);
    put(place, (struct entry){f->thread.now = at, f});
}

static fiber *replace_earliest(struct entry entry) {
    fiber *earliest = agenda[1].fiber;
    int place = 1;
    for (int child; (child = 2 * place) <= agenda_size; place = child) {
        child += child < agenda_size && agenda[child + 1].at < agenda[child].at;
        if (agenda[child].at >= entry.at)
            break;
        put(place, agenda[child]);
    }
    put(place, entry);
    earliest->place = 0;
    return earliest;
}

/* ---- Switching ---- */

static void run_fiber(void);

static _Noreturn void resume(fiber *next) {
    if (next->thread.now > LONGEST_RUN_NS)
        sim_fail(__FILE__, __LINE__, "the program does not end");
    sim_become(&next->thread);
    if (next->started)
        _longjmp(next->registers, 1);
    next->started = true;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = sim_self->stack, .ss_size = SIM_STACK_BYTES};
    makecontext(&context, run_fiber, 0);
    setcontext(&context);
    abort();
}

static void switch_to(fiber *next) {
    sim_save_locals();
    if (!_setjmp(self()->registers))
        resume(next);
}

/* Returns when this fiber's turn in the agenda comes. */
static void suspend(void) {
    if (!agenda_size)
        sim_fail(__FILE__, __LINE__, "every thread sleeps");
    switch_to(replace_earliest(agenda[agenda_size--]));
}

/* ---- Cores ---- */

static int load_of(const core *c) {
    int load = 0;
    for (const fiber *f = c->queue; f; f = f->next_in_queue)
        load += f->pinned ? 1 : 2;
    return load + (!c->running ? 0 : c->running->pinned ? 1 : 2);
}

/* A thread goes back to its last core, unless another has less to do. The rival counts for half, so
 * that it is the rival's core that two threads share. */
static void take_core(void) {
    fiber *f = self();
    core *c = &cores[f->thread.core];
    for (int i = 0; i < sim.cores && c->running && !f->pinned; i++)
        if (load_of(&cores[i]) < load_of(c))
            c = &cores[i];
    f->thread.core = (int)(c - cores);
    if (!c->running) {
        *c = (core){.running = f, .since = sim_now()};
        return;
    }
    fiber **end = &c->queue;
    while (*end)
        end = &(*end)->next_in_queue;
    f->next_in_queue = NULL;
    *end = f;
    suspend();
}

static void leave_core(void) {
    core *c = &cores[sim_self->core];
    cpu_time += self()->pinned ? 0 : sim_now() - c->since;
    c->since = sim_now();
    if ((c->running = c->queue)) {
        c->queue = c->queue->next_in_queue;
        schedule(c->running, fmax(sim_now(), c->running->thread.now));
    }
}

double sim_cpu_time(void) {
    double total = cpu_time;
    for (const core *c = cores; c < cores + sim.cores; c++)
        if (c->running && !c->running->pinned)
            total += sim_now() - c->since;
    return total;
}

void sim_yield(double slack) {
    if (agenda_size && agenda[1].at < sim_now() - slack)
        switch_to(replace_earliest((struct entry){sim_now(), self()}));
    const core *c = &cores[sim_self->core];
    if (c->queue && sim_now() - c->since >= TIME_SLICE_NS) {
        sim_self->preemptions++;
        leave_core();
        take_core();
    }
}

void sim_work(double ns) {
    for (; ns > 0; ns -= WORK_STEP_NS) {
        sim_self->now += fmin(ns, WORK_STEP_NS);
        sim_yield(0);
    }
}

/* ---- Threads ---- */

void sim_sleep(const void *word, double ns) {
    leave_core();
    self()->awaited = word;
    if (ns >= 0)
        schedule(self(), sim_now() + ns + sim.costs.wake_delay);
    suspend();
    self()->awaited = NULL;
    take_core();
}

void sim_wake(const void *word, int count) {
    sim_yield(0);
    double cost = 0;
    for (fiber *f = fibers; f < fibers + fiber_count && count > 0; f++) {
        if (f->awaited != word)
            continue;
        double at = sim_now() + cost + sim.costs.wake_delay;
        f->awaited = NULL;
        schedule(f, f->place ? fmin(at, f->thread.now) : at);
        cost += sim.costs.wake_call;
        count--;
    }
    sim_work(cost);
}

static void run_fiber(void) {
    take_core();
    self()->function(self()->argument);
    leave_core();
    suspend();
}

static fiber *add_fiber(void *(*function)(void *), void *argument, double at) {
    SIM_CHECK(fiber_count < MOST_THREADS);
    fiber *f = &fibers[fiber_count];
    f->thread.number = fiber_count++;
    f->thread.stack = mmap(NULL, SIM_STACK_BYTES, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    SIM_CHECK(f->thread.stack != MAP_FAILED);
    f->function = function;
    f->argument = argument;
    sim_init_locals(&f->thread);
    schedule(f, at);
    return f;
}

void sim_start(void *(*function)(void *), void *argument) {
    sim_work(sim.costs.thread_start);
    add_fiber(function, argument, sim_now() + sim.costs.wake_delay);
}

/* ---- Processes ---- */

static double (*main_program)(void);

static void *run_main(void *result) {
    *(double *)result = main_program();
    _exit(EXIT_SUCCESS);
}

static void *run_rival(void *unused) {
    sim_work(INFINITY);
    return unused;
}

static _Noreturn void boot(double *result) {
    alarm(REAL_SECONDS);
    mallopt(M_PERTURB, 0x5a); /* so that a use after free shows */
    SIM_CHECK(sim.cores > 0 && sim.cores <= SIM_MOST_CORES);
    double start = 1e9; /* the scheduler takes a time of 0 for long ago */
    add_fiber(run_main, result, start);
    if (sim.rival) {
        fiber *rival = add_fiber(run_rival, NULL, start);
        rival->pinned = true;
        rival->thread.core = sim.cores - 1;
    }
    resume(replace_earliest(agenda[agenda_size--]));
}

double sim_run(const sim_machine *machine, double (*program)(void)) {
    double *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    SIM_CHECK(shared != MAP_FAILED);
    *shared = NAN;
    fflush(NULL);
    pid_t child = fork();
    SIM_CHECK(child >= 0);
    if (child == 0) {
        sim = *machine;
        main_program = program;
        boot(shared);
    }
    int status;
    SIM_CHECK(waitpid(child, &status, 0) == child);
    if (WIFSIGNALED(status))
        fprintf(stderr, "%s\n", strsignal(WTERMSIG(status)));
    double result = *shared;
    munmap(shared, sizeof *shared);
    return result;
}

sim_costs sim_read_costs(const char *path) {
    sim_costs c;
    FILE *file = fopen(path, "r");
    if (!file || fscanf(file,
                        " access %lf atomic %lf transfer %lf pause %lf clock %lf wake_call %lf"
                        " wake_delay %lf thread_start %lf",
                        &c.access, &c.atomic, &c.transfer, &c.pause, &c.clock, &c.wake_call,
                        &c.wake_delay, &c.thread_start) != 8) {
        fprintf(stderr, "%s does not hold the output of calibrate\n", path);
        exit(EXIT_FAILURE);
    }
    fclose(file);
    return c;
}
