/* Times a call, and prints the line that weavepy/bench/program.py describes. */
#ifndef SAMPLING_H
#define SAMPLING_H

#include <stdint.h>
#include <stdio.h>
#include <time.h>

#define MOST_SAMPLES 100000
/* Shorter calls are timed in batches, so that reading the clock is a small part of a sample. */
#define SHORTEST_SAMPLE 20e-6
#define WARM_UP_SHARE 0.5

typedef struct timed_call {
    int64_t (*run)(void);
    double pause; /* seconds of serial work before each call */
} timed_call;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double time_batch(const timed_call *chosen, long calls) {
    double began = now();
    for (double until = began + chosen->pause; began < until;)
        began = now();
    for (long call = 0; call < calls; call++)
        chosen->run();
    return (now() - began) / (double)calls;
}

static int measure(const timed_call *chosen, double seconds, double *samples) {
    double quickest = 1;
    for (double until = now() + seconds * WARM_UP_SHARE; now() < until;) {
        double one = time_batch(chosen, 1);
        quickest = one < quickest ? one : quickest;
    }
    long calls = chosen->pause > 0 ? 1 : (long)(SHORTEST_SAMPLE / (quickest + 1e-9)) + 1;
    int count = 0;
    double until = now() + seconds;
    do
        samples[count++] = time_batch(chosen, calls);
    while (count < MOST_SAMPLES && now() < until);
    return count;
}

static void print_samples(const timed_call *chosen, double seconds, int64_t check) {
    static double samples[MOST_SAMPLES];
    int taken = measure(chosen, seconds, samples);
    printf("{\"check\": %lld, \"seconds\": [", (long long)check);
    for (int i = 0; i < taken; i++)
        printf("%s%.4e", i ? ", " : "", samples[i]);
    puts("]}");
}

#endif
