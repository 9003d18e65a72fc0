#include "openmp/display.h"

#include <stdio.h>

#include "openmp/settings.h"

static const char *truth(bool value) {
    return value ? "TRUE" : "FALSE";
}

static void display_places(void) {
    static const char *const policies[] = {"FALSE", "TRUE", "PRIMARY", "CLOSE", "SPREAD"};
    fprintf(stderr, "  OMP_PROC_BIND = '%s'\n  OMP_PLACES = '", policies[policy_at(0)]);
    for (int place = 0; place < places()->count; place++) {
        const char *separator = place ? ",{" : "{";
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET(cpu, &places()->cpus[place])) {
                fprintf(stderr, "%s%d", separator, cpu);
                separator = ",";
            }
        fputc('}', stderr);
    }
    fputs("'\n", stderr);
}

#define SHOW(name, format, ...) fprintf(stderr, "  " name " = '" format "'\n", __VA_ARGS__)

void display_environment(void) {
    static const char *const schedules[] = {"", "STATIC", "DYNAMIC", "GUIDED", "AUTO"};
    static const char *const policies[] = {"ADAPTIVE", "ACTIVE", "PASSIVE"};
    const task_controls *initial = &settings.initial;
    flockfile(stderr);
    fputs("\nOPENMP DISPLAY ENVIRONMENT BEGIN\n", stderr);
    SHOW("_OPENMP", "%d", 201511);
    SHOW("OMP_DYNAMIC", "%s", truth(initial->dynamic));
    SHOW("OMP_NESTED", "%s", truth(initial->max_active_levels > 1));
    fprintf(stderr, "  OMP_NUM_THREADS = '%d", initial->threads);
    for (int level = 1; level < LISTED_LEVELS && settings.threads_at_level[level]; level++)
        fprintf(stderr, ",%d", settings.threads_at_level[level]);
    fputs("'\n", stderr);
    SHOW("OMP_SCHEDULE", "%s%s,%d", initial->schedule & SCHEDULE_MONOTONIC ? "MONOTONIC:" : "",
         schedules[schedule_kind(initial->schedule)], initial->chunk);
    display_places();
    SHOW("OMP_STACKSIZE", "%zuK", settings_stack_bytes() >> 10);
    SHOW("OMP_WAIT_POLICY", "%s", policies[settings.waiting]);
    SHOW("OMP_THREAD_LIMIT", "%d", settings.thread_limit);
    SHOW("OMP_MAX_ACTIVE_LEVELS", "%d", initial->max_active_levels);
    SHOW("OMP_NUM_TEAMS", "%d", settings.team_count);
    SHOW("OMP_TEAMS_THREAD_LIMIT", "%d", settings.teams_thread_limit);
    SHOW("OMP_CANCELLATION", "%s", truth(settings.cancellation));
    SHOW("OMP_DEFAULT_DEVICE", "%d", initial->default_device);
    SHOW("OMP_MAX_TASK_PRIORITY", "%d", settings.max_task_priority);
    SHOW("OMP_DISPLAY_AFFINITY", "%s", truth(settings.display_affinity));
    SHOW("OMP_AFFINITY_FORMAT", "%s", settings.affinity_format);
    SHOW("OMP_ALLOCATOR", "%s", allocator_names[settings.allocator - DEFAULT_ALLOCATOR]);
    SHOW("OMP_TARGET_OFFLOAD", "%s", settings.must_offload ? "MANDATORY" : "DEFAULT");
    SHOW("KMP_BLOCKTIME", "%dus",
         (int)(atomic_load_explicit(&settings.spin_ns, memory_order_relaxed) / 1000));
    SHOW("WEAVEPY_OPENMP_MODE", "%s", mode_names[settings.mode]);
    fputs("OPENMP DISPLAY ENVIRONMENT END\n", stderr);
    funlockfile(stderr);
}
