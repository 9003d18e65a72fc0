/* Keeping a worker off the CPU of the thread that wakes it.
 *
 * Linux may queue a woken thread behind its waker although another CPU is idle, and then tends to
 * do so again at every wake-up. The worker sleeps too often for the load balancer to move it, so
 * it never helps. Workers are not pinned: one CPU leaves their affinity while they wake up. */
#ifndef WEAVE_PLACEMENT_H
#define WEAVE_PLACEMENT_H

#include "scheduler/config.h"

/* One for each worker. It belongs to the waker until the wake-up, and then to the worker. */
typedef struct weave_placement {
    int thread;
    int waker_cpu; /* WEAVE_NO_CPU if the worker may as well run there */
    bool excluded; /* whether waker_cpu is out of the worker's affinity */
    bool pinned;   /* whether it may still have the narrow affinity of the thread that started it */
    uint8_t wakes_to_steer;
} weave_placement;

/* Steering costs system calls, so it is done only for a while after a wake-up that needed it. */
#define WEAVE_STEERED_WAKES 200

/* The waker's part. `apart` says that it will go on running. */
static inline void weave_place_before_wake(weave_placement *placement, bool apart) {
    placement->waker_cpu = apart ? weave_os_cpu() : WEAVE_NO_CPU;
    placement->excluded = false;
    if (apart && placement->wakes_to_steer > 0) {
        placement->wakes_to_steer--;
        placement->excluded = weave_os_exclude_cpu(placement->thread, placement->waker_cpu);
    }
}

/* The worker's part. */
static inline void weave_place_after_wake(weave_placement *placement) {
    int cpu = placement->waker_cpu;
    if (!placement->excluded && cpu != WEAVE_NO_CPU && cpu == weave_os_cpu()) {
        placement->excluded = weave_os_exclude_cpu(placement->thread, cpu);
        placement->wakes_to_steer = placement->excluded ? WEAVE_STEERED_WAKES : 0;
    }
    if (placement->excluded)
        weave_os_allow_cpu(cpu);
    if (placement->pinned) /* the main thread too may be pinned, and only for a while */
        placement->pinned = weave_os_unpin() < weave_cores();
}

/* A new thread is always steered, which costs little beside starting it. */
static inline int weave_place_and_start(weave_placement *placement, bool apart,
                                        void *(*function)(void *), void *argument) {
    *placement = (weave_placement){.waker_cpu = apart ? weave_os_cpu() : WEAVE_NO_CPU};
    return weave_thread_start_apart(function, argument, 0, placement->waker_cpu,
                                    &placement->excluded);
}

static inline void weave_place_after_start(weave_placement *placement) {
    placement->thread = weave_os_thread();
    placement->pinned = true;
    weave_place_after_wake(placement);
}

#endif
