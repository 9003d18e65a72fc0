/* Measures the simulator's costs on two real cores, and prints them as costs.txt holds them.
 *
 * Other processes only add time, so each figure is the least of many samples. Those for waking and
 * starting threads vary by themselves, and are the least of several medians. */
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "platform/platform.h"

#define SAMPLES 200
#define REPEATS 1000
#define LINES 256
#define BATCH 15
#define FALLING_ASLEEP_US 500

static int cpus[2];

static double now(void) {
    return (double)weave_private_now_ns();
}

static void pin(int cpu) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    if (sched_setaffinity(0, sizeof only, &only) != 0) {
        perror("sched_setaffinity");
        exit(EXIT_FAILURE);
    }
}

#define PRINT_LEAST(name, statement)                                                               \
    do {                                                                                           \
        double least = INFINITY;                                                                   \
        for (int sample = 0; sample < SAMPLES; sample++) {                                         \
            double began = now();                                                                  \
            for (int i = 0; i < REPEATS; i++)                                                      \
                statement;                                                                         \
            least = fmin(least, (now() - began) / REPEATS);                                        \
        }                                                                                          \
        printf(name " %.1f\n", least);                                                             \
    } while (0)

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double least_median(double samples[SAMPLES]) {
    double least = INFINITY;
    for (double *batch = samples; batch + BATCH <= samples + SAMPLES; batch += BATCH) {
        qsort(batch, BATCH, sizeof *batch, compare);
        least = fmin(least, batch[BATCH / 2]);
    }
    return least;
}

/* The lines form one cycle in a random order, so that no prefetcher can follow it. */
static struct {
    _Alignas(WEAVE_LINE) _Atomic uint64_t next;
} chain[LINES];

static void link_chain(void) {
    for (int i = 0; i < LINES; i++)
        chain[i].next = (uint64_t)i;
    for (int i = LINES - 1; i > 0; i--) {
        int other = rand() % i;
        chain[i].next = atomic_exchange(&chain[other].next, chain[i].next);
    }
}

static double write_chain(void) {
    double began = now();
    for (uint64_t i = 0, at = 0; i < LINES; i++)
        at = atomic_fetch_add(&chain[at].next, LINES) % LINES;
    return (now() - began) / LINES;
}

static _Atomic uint32_t asked, answered;
static double woke_at;

static void *answer(void *unused) {
    pin(cpus[1]);
    for (uint32_t turn = 0; turn < SAMPLES; turn++) {
        while (asked == turn)
            weave_private_futex_wait(&asked, turn, WEAVE_FOREVER);
        woke_at = now();
        write_chain();
        answered++;
    }
    return unused;
}

static void *do_nothing(void *unused) {
    return unused;
}

static double start_thread(void *(*function)(void *)) {
    double began = now();
    if (weave_private_thread_start(function, NULL, 0) != 0) {
        fputs("cannot start a thread\n", stderr);
        exit(EXIT_FAILURE);
    }
    return now() - began;
}

int main(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2) {
        fputs("calibration needs two cores\n", stderr);
        return EXIT_FAILURE;
    }
    for (int cpu = 0, found = 0; found < 2; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            cpus[found++] = cpu;

    double starts[SAMPLES], calls[SAMPLES], delays[SAMPLES], transfers[SAMPLES];
    for (int sample = 0; sample < SAMPLES; sample++) {
        starts[sample] = start_thread(do_nothing);
        usleep(FALLING_ASLEEP_US);
    }
    link_chain();
    start_thread(answer);
    pin(cpus[0]);
    for (uint32_t turn = 0; turn < SAMPLES; turn++) {
        usleep(FALLING_ASLEEP_US);
        double began = now();
        asked++;
        weave_private_futex_wake(&asked, 1);
        calls[turn] = now() - began;
        while (answered == turn)
            weave_cpu_relax();
        delays[turn] = woke_at - began;
        transfers[turn] = write_chain();
    }

    static volatile int cached[REPEATS];
    /* An access that hits the cache, with the few instructions that go with it. */
    PRINT_LEAST("access", (void)cached[i]);
    /* A locked instruction on a line that this core owns, and on one that the other wrote last. */
    PRINT_LEAST("atomic", asked++);
    printf("transfer %.1f\n", least_median(transfers));
    PRINT_LEAST("pause", weave_cpu_relax());
    PRINT_LEAST("clock", cached[0] = (int)weave_ticks());
    /* From the start of a futex's wake until it returns, and until the sleeper runs. */
    printf("wake_call %.0f\nwake_delay %.0f\n", least_median(calls), least_median(delays));
    printf("thread_start %.0f\n", least_median(starts));
    return EXIT_SUCCESS;
}
