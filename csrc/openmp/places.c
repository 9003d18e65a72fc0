#include "openmp/places.h"

#include <errno.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "openmp/environment.h"
#include "openmp/failure.h"

#define MOST_PLACES (4 * CPU_SETSIZE)

static place_list list;
static cpu_set_t allowed;

/* CPUs that the process may not use are left out, and so is a place with no others. */
static bool add_place(cpu_set_t cpus) {
    if (list.count == MOST_PLACES)
        return false;
    if (!list.cpus)
        list.cpus = allocate(MOST_PLACES, sizeof *list.cpus);
    CPU_AND(&list.cpus[list.count], &cpus, &allowed);
    list.count += CPU_COUNT(&list.cpus[list.count]) > 0;
    return true;
}

static bool is_cpu(long number) {
    return number >= 0 && number < CPU_SETSIZE;
}

static cpu_set_t only(long cpu) {
    cpu_set_t cpus = {0};
    CPU_SET(cpu, &cpus);
    return cpus;
}

/* ---- Lists such as "0 3-9:2,12", in which each CPU is a place, as is each set in braces ---- */

static bool take_range(const char **text, long *first, long *last, long *step) {
    *first = take_number(text);
    *last = take_word(text, "-") ? take_number(text) : *first;
    *step = take_word(text, ":") ? take_number(text) : 1;
    take_word(text, ",");
    return is_cpu(*first) && is_cpu(*last) && *first <= *last && *step > 0 && is_cpu(*step);
}

/* Adds to `cpus` for as long as there are ranges. */
static void take_ranges(const char **text, cpu_set_t *cpus) {
    for (long cpu, last, step; take_range(text, &cpu, &last, &step);)
        for (; cpu <= last; cpu += step)
            CPU_SET(cpu, cpus);
}

static bool take_list_item(const char **text) {
    if (take_word(text, "{")) {
        cpu_set_t cpus = {0};
        take_ranges(text, &cpus);
        bool closed = take_word(text, "}");
        take_word(text, ",");
        return closed && add_place(cpus);
    }
    long cpu, last, step;
    bool valid = take_range(text, &cpu, &last, &step);
    for (; valid && cpu <= last; cpu += step)
        valid = add_place(only(cpu));
    return valid;
}

static bool take_cpu_list(const char **text) {
    do
        if (!take_list_item(text))
            return false;
    while (**text && **text != ']');
    return true;
}

/* ---- Places named after the hardware ---- */

enum { THREADS, CORES, SOCKETS, CACHES, NODES };
static const char *const unit_names[] = {"threads",   "cores",        "sockets",
                                         "ll_caches", "numa_domains", NULL};

/* The CPUs that share a unit with this one. If Linux does not say, it is alone. */
static cpu_set_t siblings(int cpu, int unit) {
    static const char *const files[] = {
        [CORES] = "topology/thread_siblings_list",
        [SOCKETS] = "topology/core_siblings_list",
        [CACHES] = "cache/index*/shared_cpu_list",
        [NODES] = "node*/cpulist",
    };
    cpu_set_t cpus = only(cpu);
    char line[4096];
    glob_t found;
    snprintf(line, sizeof line, "/sys/devices/system/cpu/cpu%d/%s", cpu, files[unit]);
    if (glob(line, 0, NULL, &found) != 0)
        return cpus;
    FILE *file = fopen(found.gl_pathv[found.gl_pathc - 1], "re");
    globfree(&found);
    if (!file)
        return cpus;
    const char *text = fgets(line, sizeof line, file);
    if (text)
        take_ranges(&text, &cpus);
    fclose(file);
    return cpus;
}

/* Hardware threads come core by core, so that neighbours in the list are close. */
static void add_units(int unit, long most) {
    cpu_set_t listed = {0};
    for (int cpu = 0; cpu < CPU_SETSIZE && list.count < most; cpu++) {
        if (!CPU_ISSET(cpu, &allowed) || CPU_ISSET(cpu, &listed))
            continue;
        cpu_set_t cpus = siblings(cpu, unit == THREADS ? CORES : unit);
        CPU_OR(&listed, &listed, &cpus);
        if (unit != THREADS)
            add_place(cpus);
        for (int each = cpu; unit == THREADS && each < CPU_SETSIZE && list.count < most; each++)
            if (CPU_ISSET(each, &cpus))
                add_place(only(each));
    }
}

/* ---- OMP_PLACES ---- */

/* An optional ":length" or ":length:stride". */
static bool take_repeat(const char **text, long *length, long *stride) {
    *length = *stride = 1;
    if (!take_word(text, ":"))
        return true;
    *length = take_number(text);
    if (take_word(text, ":")) {
        bool down = take_word(text, "-");
        if (!is_cpu(*stride = take_number(text)))
            return false;
        *stride = down ? -*stride : *stride;
    }
    return *length > 0 && *length <= MOST_PLACES;
}

static bool take_place(const char **text, cpu_set_t *cpus) {
    bool braced = take_word(text, "{");
    cpu_set_t excluded = {0};
    CPU_ZERO(cpus);
    do {
        bool exclude = braced && take_word(text, "!");
        long cpu = take_number(text), length = 1, stride = 1;
        if (braced && !exclude && !take_repeat(text, &length, &stride))
            return false;
        for (; length--; cpu += stride) {
            if (!is_cpu(cpu))
                return false;
            CPU_SET(cpu, exclude ? &excluded : cpus);
        }
    } while (braced && take_word(text, ","));
    CPU_AND(&excluded, &excluded, cpus);
    CPU_XOR(cpus, cpus, &excluded);
    return !braced || take_word(text, "}");
}

static bool add_shifted(const cpu_set_t *cpus, long shift) {
    cpu_set_t shifted = {0};
    for (long cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, cpus) && is_cpu(cpu + shift))
            CPU_SET(cpu + shift, &shifted);
    return add_place(shifted);
}

static void remove_place(cpu_set_t cpus) {
    CPU_AND(&cpus, &cpus, &allowed);
    int kept = 0;
    for (int place = 0; place < list.count; place++)
        if (!CPU_EQUAL(&list.cpus[place], &cpus))
            list.cpus[kept++] = list.cpus[place];
    list.count = kept;
}

static bool parse_places(const char *text) {
    int unit = take_choice(&text, unit_names);
    if (unit >= 0) {
        bool counted = take_word(&text, "(");
        add_units(unit, counted ? take_number(&text) : MOST_PLACES);
        return (!counted || take_word(&text, ")")) && !*text;
    }
    do {
        bool exclude = take_word(&text, "!");
        cpu_set_t cpus;
        long length = 0, stride;
        if (!take_place(&text, &cpus) || (!exclude && !take_repeat(&text, &length, &stride)))
            return false;
        if (exclude)
            remove_place(cpus);
        for (long i = 0; i < length; i++)
            if (!add_shifted(&cpus, i * stride))
                return false;
    } while (take_word(&text, ","));
    return !*text;
}

static bool parse_cpu_affinity(const char *text) {
    return take_cpu_list(&text) && !*text;
}

/* ---- Policies ---- */

static void set_policy_from(int level, bind_policy policy) {
    for (; level < LISTED_LEVELS; level++)
        list.policy_at_level[level] = policy;
}

/* Returns whether OMP_PROC_BIND gives a policy. */
static bool read_policies(void) {
    const char *text = variable("OMP_PROC_BIND");
    if (!text)
        return false;
    int level = 0, truth = truth_of(text), policy;
    if (truth >= 0) {
        set_policy_from(0, truth ? BIND_TRUE : BIND_FALSE);
        return true;
    }
    do {
        policy = take_word(&text, "master")
                     ? 0
                     : take_choice(&text, (const char *[]){"primary", "close", "spread", NULL});
        set_policy_from(level++, (bind_policy)(BIND_PRIMARY + policy));
    } while (policy >= 0 && take_word(&text, ","));
    if (!*text && policy >= 0) {
        list.levels_listed = level;
        return true;
    }
    reject("OMP_PROC_BIND", "true, false, or a list of primary, close and spread");
    set_policy_from(0, BIND_FALSE);
    return false;
}

static bool read_list(const char *name, bool (*parse)(const char *), const char *expected) {
    const char *text = variable(name);
    if (text && !(parse(text) && list.count)) {
        reject(name, expected);
        list.count = 0;
    }
    return list.count;
}

static void read_standard_variables(void) {
    bool has_policy = read_policies();
    if (has_policy && list.policy_at_level[0] == BIND_FALSE)
        return;
    if (!read_list("OMP_PLACES", parse_places,
                   "threads, cores, sockets, ll_caches, numa_domains, or places such as "
                   "{0,1},{2:2} that hold a usable CPU") &&
        !read_list("GOMP_CPU_AFFINITY", parse_cpu_affinity, "usable CPUs, such as 0 2-6:2") &&
        has_policy)
        add_units(THREADS, MOST_PLACES);
    if (!has_policy || !list.count)
        set_policy_from(0, list.count ? BIND_TRUE : BIND_FALSE);
}

/* ---- KMP_AFFINITY: modifiers, a type, a permutation and an offset ---- */

enum { UNSTATED = -1, NONE, DISABLED, COMPACT, SCATTER, BALANCED, EXPLICIT };

typedef struct kmp_affinity {
    int type, unit;
    int numbers_given;
    long numbers[2];
} kmp_affinity;

static bool take_kmp_item(const char **text, kmp_affinity *asked) {
    static const struct {
        const char *word;
        int unit;
    } granularities[] = {{"fine", THREADS},   {"thread", THREADS},  {"core", CORES},
                         {"tile", CORES},     {"ll_cache", CACHES}, {"numa_domain", NODES},
                         {"node", NODES},     {"die", SOCKETS},     {"socket", SOCKETS},
                         {"package", SOCKETS}};
    if (take_word(text, "granularity") || take_word(text, "gran")) {
        bool assigned = take_word(text, "=");
        for (size_t i = 0; assigned && i < sizeof granularities / sizeof *granularities; i++)
            if (take_word(text, granularities[i].word)) {
                asked->unit = granularities[i].unit;
                return true;
            }
        return false;
    }
    if (take_word(text, "proclist"))
        return take_word(text, "=") && take_word(text, "[") && take_cpu_list(text) &&
               take_word(text, "]");
    int type = take_choice(text, (const char *[]){"none", "disabled", "compact", "scatter",
                                                  "balanced", "explicit", NULL});
    if (type >= 0) {
        asked->type = type;
        return true;
    }
    long number = take_number(text);
    if (number >= 0 && asked->numbers_given < 2) {
        asked->numbers[asked->numbers_given++] = number;
        return true;
    }
    take_word(text, "no");
    return number < 0 && take_choice(text, (const char *[]){"verbose", "warnings", "respect",
                                                            "reset", "duplicates", NULL}) >= 0;
}

static void rotate_places(long offset) {
    for (long left = offset % list.count; left > 0; left--) {
        cpu_set_t first = list.cpus[0];
        memmove(list.cpus, list.cpus + 1, (size_t)(list.count - 1) * sizeof first);
        list.cpus[list.count - 1] = first;
    }
}

/* Returns whether the variable settles the matter. */
static bool read_kmp_affinity(void) {
    const char *text = variable("KMP_AFFINITY");
    if (!text)
        return false;
    kmp_affinity asked = {.type = UNSTATED, .unit = CORES};
    bool valid;
    do
        valid = take_kmp_item(&text, &asked);
    while (valid && take_word(&text, ","));
    if (!valid || *text || (asked.type == EXPLICIT) != (list.count > 0)) {
        reject("KMP_AFFINITY", "none, compact, scatter, balanced or proclist=[0,2-4],explicit");
        list.count = 0;
        return false;
    }
    if (asked.type >= COMPACT && asked.type != EXPLICIT)
        /* A permutation is there to give each core one thread before any gets two. */
        add_units(asked.numbers[0] && asked.unit == THREADS ? CORES : asked.unit, MOST_PLACES);
    if (list.count)
        rotate_places(asked.numbers[1]);
    set_policy_from(0, !list.count                                       ? BIND_FALSE
                       : asked.type == SCATTER || asked.type == BALANCED ? BIND_SPREAD
                                                                         : BIND_CLOSE);
    return asked.type != UNSTATED;
}

static void read_all(void) {
    int saved_errno = errno;
    sched_getaffinity(0, sizeof allowed, &allowed);
    if (!read_kmp_affinity())
        read_standard_variables();
    errno = saved_errno;
}

const place_list *places(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_all);
    return &list;
}
