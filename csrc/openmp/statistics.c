#include "openmp/statistics.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "openmp/audit.h"

static uint64_t read_count(_Atomic uint64_t *count) {
    return atomic_load_explicit(count, memory_order_relaxed);
}

void statistics_count(site *site, int size, int run_by_caller) {
    module *module = site->module;
    atomic_fetch_add_explicit(&module->regions, 1, memory_order_relaxed);
    if (run_by_caller == size)
        atomic_fetch_add_explicit(size == 1 ? &module->serial : &module->alone, 1,
                                  memory_order_relaxed);
}

void statistics_after_fork(void) {
    for (module *each = newest_module(); each; each = each->next) {
        atomic_store_explicit(&each->regions, 0, memory_order_relaxed);
        atomic_store_explicit(&each->serial, 0, memory_order_relaxed);
        atomic_store_explicit(&each->alone, 0, memory_order_relaxed);
    }
}

__attribute__((destructor)) static void print_statistics(void) {
    const foreign_user *foreign = audit_finish();
    /* The variable holds the number of the process that was launched. That one always reports,
     * and its descendants only if they have something to say. */
    const char *launched = getenv("WEAVEPY_OPENMP_STATS");
    uint64_t total = 0;
    for (module *each = newest_module(); each; each = each->next)
        total += read_count(&each->regions);
    if (!total && (!launched || (!foreign && atol(launched) != getpid())))
        return;
    warn("%" PRIu64 " OpenMP region%s ran in %s (process %ld)", total, total == 1 ? "" : "s",
         program_invocation_short_name, (long)getpid());
    if (total || foreign)
        fprintf(stderr, "%10s %10s %12s  %s\n", "regions", "one member", "caller alone",
                "library: mode");
    for (module *each = newest_module(); each; each = each->next)
        if (read_count(&each->regions))
            fprintf(stderr, "%10" PRIu64 " %10" PRIu64 " %12" PRIu64 "  %s: %s (%s)\n",
                    read_count(&each->regions), read_count(&each->serial), read_count(&each->alone),
                    each->name, mode_names[each->mode], each->reason);
    for (; foreign; foreign = foreign->next)
        fprintf(stderr, "%10s %10s %12s  %s: another runtime (%s)\n", "-", "-", "-",
                foreign->library, foreign->runtime);
}
