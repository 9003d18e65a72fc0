#include "openmp/affinity.h"

partition partition_of(const member *self) {
    const region_setting *region = &self->team->setting;
    const member *parent = region->parent ? region->parent : self->team->outer;
    if (!parent)
        return (partition){0, 0, places()->count};
    partition outer = partition_of(parent);
    if (self->size == 1 || region->binding == BIND_PRIMARY)
        return outer;
    uint64_t count = (uint64_t)outer.count, size = (uint64_t)self->size,
             number = (uint64_t)self->number;
    uint64_t start = (uint64_t)(outer.place - outer.first);
    if (region->binding == BIND_SPREAD && size <= count) {
        uint64_t part = (even_split_part(count, size, start) + number) % size;
        int first = outer.first + (int)even_split(count, size, part);
        int stop = outer.first + (int)even_split(count, size, part + 1);
        return (partition){number ? first : outer.place, first, stop - first};
    }
    /* With more members than places, neighbours share one. */
    int place = outer.first + (int)((start + even_split_part(size, count, number)) % count);
    return region->binding == BIND_SPREAD ? (partition){place, place, 1}
                                          : (partition){place, outer.first, outer.count};
}

void affinity_bind(const member *self) {
    static _Thread_local const cpu_set_t *bound __attribute__((tls_model("initial-exec")));
    const cpu_set_t *wanted = &places()->cpus[partition_of(self).place];
    if (wanted == bound)
        return;
    bound = wanted;
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (sched_setaffinity(0, sizeof *wanted, wanted) != 0 &&
        !atomic_flag_test_and_set_explicit(&warned, memory_order_relaxed))
        warn("cannot bind an OpenMP thread to its place (%m): going on without");
}

int affinity_count_processors(void) {
    cpu_set_t allowed;
    /* A bound thread's own mask says nothing about the process. */
    if (settings.bound || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return settings.cores;
    int now = CPU_COUNT(&allowed);
    if (now == settings.allowed_cpus)
        return settings.cores;
    bool has_quota = settings.cores < settings.allowed_cpus;
    return has_quota ? (int)smaller(now, settings.cores) : now;
}
