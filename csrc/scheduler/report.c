#include "scheduler/report.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "scheduler/trace.h"
#include "scheduler/warning.h"

#define EXTENSION ".json"
#define PID_BYTES 32

static char exit_path[PATH_MAX + PID_BYTES];
static pid_t exit_process;
static struct timespec process_began;

void weave_private_describe_profile(const weave_summary *summary, char text[WEAVE_SUMMARY_BYTES]) {
    snprintf(text, WEAVE_SUMMARY_BYTES,
             "wall %.3f ms, work %.3f ms, critical path %.3f ms\n"
             "utilisation %.0f%% of %d thread%s\n"
             "upper bound on the speed-up over one core: %.1fx at 16 cores, %.1fx at 64",
             (double)summary->wall_ns / 1e6, (double)summary->work_ns / 1e6,
             (double)summary->path_ns / 1e6, 100 * summary->utilisation, summary->threads,
             summary->threads == 1 ? "" : "s", summary->bound_16, summary->bound_64);
}

static int write_to(const char *path, const weave_lane_log *logs, const weave_summary *summary) {
    FILE *file = fopen(path, "we");
    return file ? weave_write_trace(file, logs, summary) : errno;
}

int weave_private_profile_stop(const char *path, weave_summary *summary) {
    if (!weave_profiling())
        return EINVAL;
    weave_lane_log *logs = weave_profile_collect(summary);
    int error = write_to(path, logs, summary);
    weave_free_logs(logs);
    return error;
}

/* ---- WEAVEPY_PROFILE, which every process of a tree inherits ---- */

static bool written_in_our_time(int file) {
    struct stat status;
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
        return false;
#ifdef __APPLE__
    struct timespec written = status.st_mtimespec;
#else
    struct timespec written = status.st_mtim;
#endif
    return written.tv_sec != process_began.tv_sec ? written.tv_sec > process_began.tv_sec
                                                  : written.tv_nsec > process_began.tv_nsec;
}

/* run.json becomes run.<pid>.json. */
static void add_pid_to_path(void) {
    char *end = exit_path + strlen(exit_path), *extension = strrchr(exit_path, '.');
    bool has_extension = extension && strcmp(extension, EXTENSION) == 0;
    snprintf(has_extension ? extension : end, PID_BYTES, ".%ld%s", (long)exit_process,
             has_extension ? EXTENSION : "");
}

static int write_beside_others(const weave_lane_log *logs, const weave_summary *summary) {
    FILE *turn = fopen(exit_path, "ae");
    if (!turn)
        return errno;
    flock(fileno(turn), LOCK_EX);
    if (written_in_our_time(fileno(turn)))
        add_pid_to_path();
    int error = write_to(exit_path, logs, summary);
    fclose(turn);
    return error;
}

static void write_at_exit(void) {
    if (getpid() != exit_process || !weave_profiling())
        return;
    weave_summary summary;
    weave_lane_log *logs = weave_profile_collect(&summary);
    if (summary.events) { /* a shell or a helper around the real program has none */
        int error = write_beside_others(logs, &summary);
        char text[WEAVE_SUMMARY_BYTES];
        weave_private_describe_profile(&summary, text);
        if (error)
            fprintf(stderr, "weavepy: cannot write the profile %s: %s\n%s\n", exit_path,
                    strerror(error), text);
        else
            fprintf(stderr, "weavepy: profile written to %s\n%s\n", exit_path, text);
    }
    weave_free_logs(logs);
}

__attribute__((constructor)) static void set_up(void) {
    const char *path = getenv("WEAVEPY_PROFILE");
    if (!path || !*path)
        return;
    /* The path is fixed now, since the program may change its directory. */
    char folder[PATH_MAX] = "";
    if (*path != '/' && getcwd(folder, sizeof folder - 1))
        strcat(folder, "/");
    if (snprintf(exit_path, PATH_MAX, "%s%s", folder, path) >= PATH_MAX) {
        weave_warn("ignoring WEAVEPY_PROFILE: the path is too long");
        return;
    }
    exit_process = getpid();
    clock_gettime(CLOCK_REALTIME, &process_began);
    if (weave_private_profile_start() == WEAVE_OK)
        atexit(write_at_exit);
}
