/* Counts what the caller of one loop does, on pools larger than the machine.
 *
 * Each loop finds every worker asleep, and has one chunk for each thread. The chunks wait for one
 * another, so all threads take part, as they would with a core each. */
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "scheduler/config.h"

#define LOOPS 20
#define NAP_US 200
#define FALLING_ASLEEP_US 5000

_Thread_local tally counted;

/* The linker sends the scheduler's system calls here (--wrap). Once its threads have started it
 * makes no others. */
long __real_syscall(long number, ...);
int __real_sched_getaffinity(pid_t thread, size_t size, cpu_set_t *cpus);
int __real_sched_setaffinity(pid_t thread, size_t size, const cpu_set_t *cpus);

long __wrap_syscall(long number, long first, long second, long third, long fourth) {
    counted.system_calls++;
    return __real_syscall(number, first, second, third, fourth);
}

int __wrap_sched_getaffinity(pid_t thread, size_t size, cpu_set_t *cpus) {
    counted.system_calls++;
    return __real_sched_getaffinity(thread, size, cpus);
}

int __wrap_sched_setaffinity(pid_t thread, size_t size, const cpu_set_t *cpus) {
    counted.system_calls++;
    return __real_sched_setaffinity(thread, size, cpus);
}

static int wait_for_all(int64_t start, int64_t stop, void *missing) {
    (void)start, (void)stop;
    __atomic_fetch_sub((int *)missing, 1, __ATOMIC_RELAXED);
    while (__atomic_load_n((int *)missing, __ATOMIC_RELAXED) > 0)
        usleep(NAP_US);
    return 0;
}

static void run_loop(int threads) {
    weave_for(0, threads, wait_for_all, &(int){threads}, &(weave_options){.grain = 1});
    usleep(FALLING_ASLEEP_US);
}

int main(void) {
    static const int pools[] = {2, 16, 256};
    puts("| threads | atomic writes | atomic reads | system calls |\n|---|---|---|---|");
    for (size_t i = 0; i < sizeof pools / sizeof *pools; i++) {
        weave_private_pretend(pools[i], 0);
        weave_set_num_threads(pools[i]);
        run_loop(pools[i]);
        counted = (tally){0};
        for (int loop = 0; loop < LOOPS; loop++)
            run_loop(pools[i]);
        printf("| %d | %.1f | %.1f | %.1f |\n", pools[i], (double)counted.writes / LOOPS,
               (double)counted.reads / LOOPS, (double)counted.system_calls / LOOPS);
    }
    return 0;
}
