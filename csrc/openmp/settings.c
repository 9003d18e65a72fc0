#include "openmp/settings.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "scheduler/config.h"

/* Thread-local storage comes out of the stack too, so glibc's own minimum is not enough. */
#define SMALLEST_STACK ((size_t)128 << 10)

process_settings settings;
const char *const mode_names[] = {"auto", "strict", "claiming", "turns", NULL};

/* ---- Scanning. Each `take` moves past what it matched and any spaces that follow. ---- */

static void skip_spaces(const char **text) {
    while (isspace((unsigned char)**text))
        ++*text;
}

static bool take_word(const char **text, const char *word) {
    if (strncasecmp(*text, word, strlen(word)) != 0)
        return false;
    *text += strlen(word);
    skip_spaces(text);
    return true;
}

/* The position of the word in `choices`, which ends with NULL, or -1. */
static int take_choice(const char **text, const char *const *choices) {
    for (int i = 0; choices[i]; i++)
        if (take_word(text, choices[i]))
            return i;
    return -1;
}

/* A number that is not negative, or -1. */
static long take_number(const char **text) {
    char *end;
    errno = 0;
    long number = strtol(*text, &end, 10);
    if (end == *text || errno || number < 0)
        return -1;
    *text = end;
    skip_spaces(text);
    return number;
}

/* ---- Variables. One that is unset, blank or bad leaves the default in place. ---- */

static const char *variable(const char *name) {
    const char *text = getenv(name);
    if (text)
        skip_spaces(&text);
    return text && *text ? text : NULL;
}

static void reject(const char *name, const char *expected) {
    warn("ignoring %s='%.40s': expected %s", name, getenv(name), expected);
}

static int read_choice(const char *name, const char *const *choices, const char *expected) {
    const char *text = variable(name);
    if (!text)
        return -1;
    int choice = take_choice(&text, choices);
    if (choice >= 0 && !*text)
        return choice;
    reject(name, expected);
    return -1;
}

static bool read_flag(const char *name, bool otherwise) {
    int choice = read_choice(name, (const char *[]){"false", "true", NULL}, "true or false");
    return choice < 0 ? otherwise : choice;
}

static int read_number(const char *name, int least, int most, int otherwise) {
    const char *text = variable(name);
    if (!text)
        return otherwise;
    long number = take_number(&text);
    if (number >= least && !*text)
        return (int)smaller(number, most);
    reject(name, least ? "a positive integer" : "an integer that is not negative");
    return otherwise;
}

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
    /* The scheduler reads the first count too, and has warned if that is bad. */
    if (level > 0 && (count < 1 || *text))
        warn("using only the first %d of OMP_NUM_THREADS='%.40s'", level,
             getenv("OMP_NUM_THREADS"));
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

static void read_stack_size(const char *name) {
    const char *text = variable(name);
    if (!text)
        return;
    long size = take_number(&text);
    int unit = take_choice(&text, (const char *[]){"b", "k", "m", "g", NULL});
    int shift = unit < 0 ? 10 : 10 * unit;
    if (size < 1 || size > LONG_MAX >> shift || *text) {
        reject(name, "a size such as 512K or 16M");
        return;
    }
    size_t bytes = (size_t)size << shift;
    settings.stack_bytes = bytes < SMALLEST_STACK ? SMALLEST_STACK : bytes;
}

static void read_all(void) {
    int saved_errno = errno;
    settings.cores = weave_private_cores();
    read_thread_counts();
    int listed = settings.threads_at_level[0];
    bool nested = read_flag("OMP_NESTED", settings.threads_at_level[1] != 0);
    settings.initial = (task_controls){
        .threads = listed ? listed : weave_private_process_threads(),
        .schedule = SCHEDULE_DYNAMIC,
        .chunk = 1,
        .default_device = read_number("OMP_DEFAULT_DEVICE", 0, INT_MAX, 0),
        .max_active_levels = (uint16_t)read_number("OMP_MAX_ACTIVE_LEVELS", 0, SUPPORTED_LEVELS,
                                                   nested ? SUPPORTED_LEVELS : 1),
        .dynamic = read_flag("OMP_DYNAMIC", false),
    };
    read_schedule();
    read_stack_size("GOMP_STACKSIZE");
    read_stack_size("OMP_STACKSIZE");
    settings.thread_limit = read_number("OMP_THREAD_LIMIT", 1, INT_MAX, INT_MAX);
    settings.max_task_priority = read_number("OMP_MAX_TASK_PRIORITY", 0, INT_MAX, 0);
    settings.cancellation = read_flag("OMP_CANCELLATION", false);
    settings.waiting =
        1 + read_choice("OMP_WAIT_POLICY", (const char *[]){"active", "passive", NULL},
                        "active or passive");
    int mode = read_choice("WEAVEPY_OPENMP_MODE", mode_names, "auto, strict, claiming or turns");
    settings.mode = mode < 0 ? MODE_AUTO : (team_mode)mode;
    settings.statistics = variable("WEAVEPY_OPENMP_STATS") != NULL;
    errno = saved_errno;
}

void settings_read(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_all);
}
