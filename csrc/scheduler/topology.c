#include "scheduler/topology.h"

#include "scheduler/config.h"

#define MOST_CPUS 8192
#define FEWEST_CORES 4 /* with fewer there is hardly a choice of victim */

/* For each CPU, how far its cache lies above WEAVE_ANY_CACHE, plus one; 0 until it is looked up. */
static _Atomic int caches[MOST_CPUS];

int weave_own_cache(void) {
    int cpu = weave_cores() < FEWEST_CORES ? WEAVE_NO_CPU : weave_os_cpu();
    if (cpu < 0 || cpu >= MOST_CPUS)
        return WEAVE_ANY_CACHE;
    int entry = atomic_load_explicit(&caches[cpu], memory_order_relaxed);
    if (!entry) {
        entry = weave_os_cache_of("", cpu) - WEAVE_ANY_CACHE + 1;
        atomic_store_explicit(&caches[cpu], entry, memory_order_relaxed);
    }
    return entry - 1 + WEAVE_ANY_CACHE;
}
