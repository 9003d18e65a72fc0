/* Threads and clocks. */
#include <pthread.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "platform/platform.h"

#define SMALLEST_STACK ((size_t)8 << 20)
#define LARGEST_STACK ((size_t)1 << 30)

/* What fits the main thread's stack should fit a worker's. */
static size_t default_stack_bytes(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_STACK, &limit) != 0 || limit.rlim_cur < SMALLEST_STACK ||
        limit.rlim_cur > LARGEST_STACK)
        return SMALLEST_STACK;
    return (size_t)limit.rlim_cur;
}

/* macOS takes no other size of stack. */
static size_t whole_pages(size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), rounded = (bytes + page - 1) / page * page;
    return rounded < bytes ? bytes : rounded;
}

int weave_thread_start_apart(void *(*function)(void *), void *argument, size_t stack_bytes, int cpu,
                             bool *excluded) {
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error)
        return error;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    *excluded = weave_os_exclude_cpu_from_start(&attributes, cpu);
    error = pthread_attr_setstacksize(
        &attributes, whole_pages(stack_bytes ? stack_bytes : default_stack_bytes()));
    pthread_t thread;
    if (!error)
        error = pthread_create(&thread, &attributes, function, argument);
    pthread_attr_destroy(&attributes);
    if (error && *excluded) /* a sandbox may forbid setting an affinity */
        return weave_thread_start_apart(function, argument, stack_bytes, WEAVE_NO_CPU, excluded);
    return error;
}

int weave_private_thread_start(void *(*function)(void *), void *argument, size_t stack_bytes) {
    bool excluded;
    return weave_thread_start_apart(function, argument, stack_bytes, WEAVE_NO_CPU, &excluded);
}

static int64_t read_clock(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

uint64_t weave_private_now_ns(void) {
#ifdef __APPLE__ /* whose CLOCK_MONOTONIC counts whole microseconds */
    return clock_gettime_nsec_np(CLOCK_UPTIME_RAW);
#else
    return (uint64_t)read_clock(CLOCK_MONOTONIC);
#endif
}

int64_t weave_process_cpu_ns(void) {
    return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

uint64_t weave_tick_scale = 1 << 24;

/* Reads both clocks at one instant: the tightest of a few tries, in case one is interrupted. */
static void read_clocks(uint64_t *ticks, uint64_t *ns) {
    uint64_t tightest = UINT64_MAX;
    for (int attempt = 0; attempt < 5; attempt++) {
        uint64_t before = weave_private_now_ns(), reading = weave_ticks();
        uint64_t width = weave_private_now_ns() - before;
        if (width < tightest) {
            tightest = width;
            *ticks = reading;
            *ns = before + width / 2;
        }
    }
}

void weave_calibrate_ticks(void) {
    uint64_t first_ticks = 0, first_ns = 0, ticks = 0, ns = 0;
    read_clocks(&first_ticks, &first_ns);
    do
        read_clocks(&ticks, &ns);
    while (ns - first_ns < 20000);
    if (ticks > first_ticks)
        weave_tick_scale = ((ns - first_ns) << 24) / (ticks - first_ticks);
}
