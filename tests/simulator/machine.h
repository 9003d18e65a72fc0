/* A simulated machine: threads are fibers, time is virtual, and a seed fixes the interleaving.
 * docs/simulator.md describes the model. */
#ifndef MACHINE_H
#define MACHINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SIM_MOST_CORES 256

/* In nanoseconds. calibrate.c measures them, and says what each is. */
typedef struct sim_costs {
    double access, atomic, transfer, pause, clock, wake_call, wake_delay, thread_start;
} sim_costs;

typedef struct sim_machine {
    sim_costs costs;
    int cores;
    int cores_per_cache; /* 0: all cores are equally near */
    bool rival;          /* another process wants the whole of the last core */
    int hiccup_odds;     /* one shared access in so many is held up for a random time; 0: none */
    uint64_t seed;
} sim_machine;

extern sim_machine sim;

/* Runs `program` as the main thread of a new process on `machine`. Returns what it returns, or NaN
 * if it failed, crashed or could not finish. */
double sim_run(const sim_machine *machine, double (*program)(void));
sim_costs sim_read_costs(const char *path);

/* ---- For simulated threads ---- */

#define SIM_CHECK(condition) ((condition) ? (void)0 : sim_fail(__FILE__, __LINE__, #condition))
__attribute__((noreturn)) void sim_fail(const char *file, int line, const char *what);

/* From 0 to bound - 1. */
int64_t sim_draw(int64_t bound);
double sim_now(void);
/* Keeps this thread's core busy. */
void sim_work(double ns);
/* Leaves the core until sim_wake names `word`, or for `ns` if that is not negative. */
void sim_sleep(const void *word, double ns);
void sim_wake(const void *word, int count);
void sim_start(void *(*function)(void *), void *argument);

/* ---- For memory.c and platform.c ---- */

#define SIM_STACK_BYTES ((size_t)4 << 20)
#define SIM_LOCAL_BYTES 256

typedef struct sim_thread {
    double now;
    double stores_done; /* when the stores that it has issued will all have landed */
    int core, number;
    int64_t preemptions;
    char *stack;
    char locals[SIM_LOCAL_BYTES];
} sim_thread;

extern sim_thread *sim_self;

/* Lets every thread whose clock is more than `slack` behind this one's catch up. */
void sim_yield(double slack);
double sim_cpu_time(void);

/* ---- locals.c ---- */

void sim_init_locals(sim_thread *thread);
/* A fiber saves its variables before another runs, and whichever goes on becomes itself again. */
void sim_save_locals(void);
void sim_become(sim_thread *thread);
bool sim_is_thread_local(const void *address);
/* All fibers have a thread-local variable at one address, and a copy of it while others run. These
 * give the address of this fiber's copy, and where the value of what may be a copy now lies. */
void *sim_saved_local(void *local);
void *sim_live_address(void *address);

#endif
