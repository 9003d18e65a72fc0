#include "openmp/settings.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include <sys/mman.h>
#include <sys/resource.h>

#include "openmp/environment.h"
#include "scheduler/config.h"

/* glibc's own minimum is not enough for the runtime. */
#define SMALLEST_STACK ((size_t)128 << 10)

/* Serial code between two regions often takes this long, and a sleeper is slow to come back. Such
 * a spin is harmless only because it keeps offering its core to others. */
#define SPIN_NS 2000000
#define ACTIVE_SPIN_NS 200000000

process_settings settings;
const char *const mode_names[] = {"auto", "strict", "claiming", "turns", NULL};

const char *const allocator_names[] = {
    "omp_default_mem_alloc", "omp_large_cap_mem_alloc", "omp_const_mem_alloc",
    "omp_high_bw_mem_alloc", "omp_low_lat_mem_alloc",   "omp_cgroup_mem_alloc",
    "omp_pteam_mem_alloc",   "omp_thread_mem_alloc",    NULL};

static void read_thread_counts(void) {
    const char *text = variable("OMP_NUM_THREADS");
    if (!text)
        return;
    int level = 0;
    long count;
    do {
        count = take_number(&text);
        if (count < 1 || (*text && *text != ','))
            break;
        settings.threads_at_level[level++] = (int)smaller(count, WEAVE_MAX_THREADS);
    } while (level < LISTED_LEVELS && take_word(&text, ","));
    const char *value = getenv("OMP_NUM_THREADS");
    if (level > 0 && (count < 1 || *text))
        warn("using only the first %d of OMP_NUM_THREADS='%.40s'", level, value);
    else if (level == 0 && !weave_private_has_read_omp_threads(value))
        reject("OMP_NUM_THREADS", "a positive integer, or a list of them");
}

static void read_schedule(void) {
    const char *text = variable("OMP_SCHEDULE");
    if (!text)
        return;
    int modifier = take_choice(&text, (const char *[]){"nonmonotonic", "monotonic", NULL});
    bool separated = modifier < 0 || take_word(&text, ":");
    int kind =
        1 + take_choice(&text, (const char *[]){"static", "dynamic", "guided", "auto", NULL});
    long chunk = take_word(&text, ",") ? take_number(&text) : 0;
    if (!separated || !kind || chunk < 0 || chunk > INT_MAX || *text) {
        reject("OMP_SCHEDULE", "static, dynamic, guided or auto, and perhaps a chunk size");
        return;
    }
    bool monotonic = modifier == 1 || (modifier < 0 && kind == SCHEDULE_STATIC);
    settings.initial.schedule = (unsigned)kind | (monotonic ? SCHEDULE_MONOTONIC : 0);
    settings.initial.chunk = chunk ? (int)chunk : kind != SCHEDULE_STATIC;
}

void settings_set_stack(size_t bytes) {
    atomic_store_explicit(&settings.chosen_stack_bytes,
                          larger(smaller(bytes, LONG_MAX), SMALLEST_STACK), memory_order_relaxed);
}

size_t settings_stack_bytes(void) {
    size_t chosen = atomic_load_explicit(&settings.chosen_stack_bytes, memory_order_relaxed);
    return chosen ? chosen : settings.default_stack_bytes;
}

static bool can_map(size_t bytes) {
    void *trial = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

/* A bare number is in units of 2^`shift` bytes. */
static void read_stack_size(const char *name, int shift) {
    const char *text = variable(name);
    if (!text)
        return;
    long size = take_number(&text);
    int unit = take_choice(&text, (const char *[]){"b", "k", "m", "g", NULL});
    shift = unit < 0 ? shift : 10 * unit;
    if (unit > 0)
        take_word(&text, "b");
    if (size < 1 || size > LONG_MAX >> shift || *text)
        reject(name, "a size such as 512K or 16M");
    else if (!can_map((size_t)size << shift))
        reject(name, shift == 10 && unit < 0 ? "a size in KiB that fits in memory"
                                             : "a size that fits in memory");
    else
        settings_set_stack((size_t)size << shift);
}

void settings_set_spin(uint64_t ns) {
    atomic_store_explicit(&settings.spin_ns, smaller(ns, ACTIVE_SPIN_NS), memory_order_relaxed);
}

static void read_block_time(void) {
    static const uint64_t unit_ns[] = {1000000, 1000, 1000000, 1000000000};
    const char *text = variable("KMP_BLOCKTIME");
    if (!text)
        return;
    bool endless = take_choice(&text, (const char *[]){"infinite", "infinity", NULL}) >= 0;
    long time = endless ? LONG_MAX : take_number(&text);
    int unit = 1 + take_choice(&text, (const char *[]){"us", "ms", "s", NULL});
    if (time < 0 || *text)
        reject("KMP_BLOCKTIME", "a time such as 0, 200ms or 50us, or infinite");
    else
        settings_set_spin(smaller(time, ACTIVE_SPIN_NS) * unit_ns[unit]);
}

static void read_waiting(void) {
    int library =
        1 + read_choice("KMP_LIBRARY", (const char *[]){"serial", "turnaround", "throughput", NULL},
                        "serial, turnaround or throughput");
    atomic_init(&settings.library, library ? library : LIBRARY_THROUGHPUT);
    settings.default_threads = settings.initial.threads;
    if (library == LIBRARY_SERIAL)
        settings.initial.threads = 1;
    settings.waiting =
        1 + read_choice("OMP_WAIT_POLICY", (const char *[]){"active", "passive", NULL},
                        "active or passive");
    if (settings.waiting == WAIT_ADAPTIVE && library == LIBRARY_TURNAROUND)
        settings.waiting = WAIT_ACTIVE;
    settings_set_spin(settings.waiting == WAIT_ACTIVE    ? ACTIVE_SPIN_NS
                      : settings.waiting == WAIT_PASSIVE ? 0
                                                         : SPIN_NS);
    read_block_time();
}

/* What fits the main thread's stack should fit a worker's. */
static size_t default_stack_bytes(void) {
    struct rlimit limit;
    bool limited = getrlimit(RLIMIT_STACK, &limit) == 0 && limit.rlim_cur <= LONG_MAX;
    return limited ? larger(limit.rlim_cur, USUAL_STACK) : USUAL_STACK;
}

static void read_affinity(void) {
    cpu_set_t allowed = {0};
    sched_getaffinity(0, sizeof allowed, &allowed);
    settings.allowed_cpus = CPU_COUNT(&allowed);
    settings.bound = places()->count > 0;
    settings.display_affinity = read_flag("OMP_DISPLAY_AFFINITY", false);
    settings.minds_places = settings.bound || settings.display_affinity;
    const char *format = getenv("OMP_AFFINITY_FORMAT");
    settings.affinity_format = format ? checked(strdup(format)) : "level %L thread %i affinity %A";
}

static void read_devices(void) {
    settings.team_count = read_number("OMP_NUM_TEAMS", 1, INT_MAX, 0);
    settings.teams_thread_limit = read_number("OMP_TEAMS_THREAD_LIMIT", 1, INT_MAX, 0);
    settings.must_offload = read_choice("OMP_TARGET_OFFLOAD",
                                        (const char *[]){"mandatory", "disabled", "default", NULL},
                                        "mandatory, disabled or default") == 0;
    int allocator = read_choice("OMP_ALLOCATOR", allocator_names,
                                "a predefined allocator, such as omp_default_mem_alloc");
    settings.allocator = DEFAULT_ALLOCATOR + (allocator < 0 ? 0 : (uintptr_t)allocator);
}

static bool is_verbose(const char *name) {
    const char *text = variable(name);
    return text && take_word(&text, "verbose") && !*text;
}

static void read_all(void) {
    int saved_errno = errno;
    settings.cores = weave_private_cores();
    read_thread_counts();
    int listed = settings.threads_at_level[0];
    bool nested =
        read_flag("OMP_NESTED", settings.threads_at_level[1] != 0 || places()->levels_listed > 1);
    settings.initial = (task_controls){
        .threads = listed ? listed : weave_private_process_threads(),
        .schedule = SCHEDULE_DYNAMIC | SCHEDULE_UNCHOSEN,
        .chunk = 1,
        .default_device = read_number("OMP_DEFAULT_DEVICE", 0, INT_MAX, 0),
        .max_active_levels = (uint8_t)read_number("OMP_MAX_ACTIVE_LEVELS", 0, SUPPORTED_LEVELS,
                                                  nested ? SUPPORTED_LEVELS : 1),
        .dynamic = read_flag("OMP_DYNAMIC", false),
    };
    read_schedule();
    read_affinity();
    read_devices();
    settings.display_environment =
        is_verbose("OMP_DISPLAY_ENV") || read_flag("OMP_DISPLAY_ENV", false);
    settings.display_environment |= read_flag("KMP_SETTINGS", false);
    settings.ordered_reductions = read_flag("KMP_DETERMINISTIC_REDUCTION", false);
    settings.default_stack_bytes = default_stack_bytes();
    read_stack_size("GOMP_STACKSIZE", 10);
    read_stack_size("OMP_STACKSIZE", 10);
    read_stack_size("KMP_STACKSIZE", 0);
    settings.thread_limit = read_number("OMP_THREAD_LIMIT", 1, INT_MAX, INT_MAX);
    settings.thread_limit =
        read_number("KMP_ALL_THREADS", 1, settings.thread_limit, settings.thread_limit);
    settings.thread_limit =
        read_number("KMP_DEVICE_THREAD_LIMIT", 1, settings.thread_limit, settings.thread_limit);
    settings.max_task_priority = read_number("OMP_MAX_TASK_PRIORITY", 0, INT_MAX, 0);
    settings.cancellation = read_flag("OMP_CANCELLATION", false);
    read_waiting();
    int mode = read_choice("WEAVEPY_OPENMP_MODE", mode_names, "auto, strict, claiming or turns");
    settings.mode = mode < 0 ? MODE_AUTO : (team_mode)mode;
    settings.statistics = variable("WEAVEPY_OPENMP_STATS") != NULL;
    errno = saved_errno;
}

void settings_read(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_all);
}
