/* How many threads to use, and why. */
#include "scheduler/config.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "scheduler/arithmetic.h"
#include "scheduler/warning.h"

weave_settings weave_config = {.fixed_spin_ns = -1};

static int default_threads;
static char default_reason[WEAVE_TEXT_BYTES], omp_threads_read[WEAVE_TEXT_BYTES];

static const char *skip_spaces(const char *text) {
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

/* Takes the count from a variable if it holds one. OpenMP allows a list, one entry per level. */
static bool read_variable(const char *name, char warning[WEAVE_TEXT_BYTES]) {
    const char *text = getenv(name);
    if (!text || !*skip_spaces(text))
        return false;
    char *end;
    long count = strtol(text, &end, 10);
    char next = *skip_spaces(end);
    if (count < 1 || (next != '\0' && next != ',')) {
        snprintf(warning, WEAVE_TEXT_BYTES, "ignoring %s='%.40s': it is not a positive integer",
                 name, text);
        weave_warn(warning);
        return false;
    }
    default_threads = (int)weave_min(count, WEAVE_MAX_THREADS);
    if (count > WEAVE_MAX_THREADS) {
        snprintf(warning, WEAVE_TEXT_BYTES, "%s=%ld is over the limit: using %d threads", name,
                 count, WEAVE_MAX_THREADS);
        weave_warn(warning);
    }
    snprintf(default_reason, WEAVE_TEXT_BYTES, "%s=%ld", name, count);
    return true;
}

int weave_count_cores(int affinity, double quota, char reason[WEAVE_TEXT_BYTES]) {
    int cores = (int)weave_min(weave_max(affinity, 1), WEAVE_MAX_THREADS);
    if (quota > 0 && quota <= cores - 1) {
        snprintf(reason, WEAVE_TEXT_BYTES, "a cgroup quota of %g CPUs, of %d in the affinity mask",
                 quota, cores);
        return (int)quota + ((int)quota < quota);
    }
    snprintf(reason, WEAVE_TEXT_BYTES, "%d CPU%s " WEAVE_WHICH_CPUS, cores, cores == 1 ? "" : "s");
    return cores;
}

static void configure(void) {
    static char warnings[2][WEAVE_TEXT_BYTES];
    weave_calibrate_ticks();
    default_threads = weave_count_cores(weave_os_affinity(), weave_os_quota(""), default_reason);
    atomic_store_explicit(&weave_config.cores, default_threads, memory_order_relaxed);
    const char *omp_threads = getenv("OMP_NUM_THREADS");
    if (!read_variable("WEAVEPY_NUM_THREADS", warnings[0]) && omp_threads) {
        read_variable("OMP_NUM_THREADS", warnings[1]);
        snprintf(omp_threads_read, WEAVE_TEXT_BYTES, "%s", omp_threads);
    }
    atomic_store_explicit(&weave_config.threads, default_threads, memory_order_relaxed);
}

void weave_configure(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, configure);
}

int weave_private_default_threads(void) {
    weave_configure();
    return default_threads;
}

bool weave_private_has_read_omp_threads(const char *value) {
    weave_configure();
    return strncmp(value, omp_threads_read, WEAVE_TEXT_BYTES - 1) == 0;
}

int weave_private_process_threads(void) {
    weave_configure();
    return weave_threads();
}

const char *weave_private_threads_reason(void) {
    weave_configure();
    return weave_threads() == default_threads ? default_reason : "set by set_num_threads";
}

int weave_private_cores(void) {
    weave_configure();
    return weave_cores();
}

void weave_private_pretend(int cores, int64_t spin_ns) {
    weave_configure();
    atomic_store_explicit(&weave_config.cores, cores, memory_order_relaxed);
    atomic_store_explicit(&weave_config.fixed_spin_ns, spin_ns, memory_order_relaxed);
}
