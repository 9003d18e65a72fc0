/* The CPU quota of this process's control group, v1 or v2, and of the groups above it. */
#include "platform/platform.h"

#ifdef __linux__
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return NULL;
    return fopen(path, "re");
}

/* Reads up to two integers from the start of a file, and leaves the rest as they are. */
static void read_numbers(const char *folder, const char *name, long long *first,
                         long long *second) {
    FILE *file = open_in(folder, name);
    if (!file)
        return;
    if (fscanf(file, "%18lld", first) == 1 && second && fscanf(file, "%18lld", second) != 1)
        *second = 0;
    fclose(file);
}

static double tighter(double a, double b) {
    return a > 0 && (b <= 0 || a < b) ? a : b;
}

static double quota_of_group(const char *folder, bool v2) {
    long long quota = 0, period = 0; /* no limit reads "max" in v2 and -1 in v1 */
    if (v2) {
        read_numbers(folder, "cpu.max", &quota, &period);
    } else {
        read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
        read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
    }
    return quota > 0 && period > 0 ? (double)quota / (double)period : 0;
}

/* What follows `top` in `path`, or NULL if `path` does not begin with those folders. */
static const char *after(const char *top, const char *path) {
    size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
    bool begins = strncmp(path, top, length) == 0 && (path[length] == '/' || !path[length]);
    return begins ? path + length : NULL;
}

/* Where `group` is in a mount that shows the tree below `shown`, or NULL if it is not there. Both
 * are relative to the cgroup namespace, and begin with a "/.." for each level above it. */
static const char *place_in_mount(const char *shown, const char *group) {
    const char *place = after(shown, group);
    if (place)
        return after("/..", place) ? NULL : place;
    /* From an ancestor of the namespace the way down is unknown, but its own quota binds. */
    int levels_above = 0;
    for (const char *rest; (rest = after("/..", shown)); shown = rest)
        levels_above++;
    for (const char *rest; (rest = after("/..", group)); group = rest)
        levels_above--;
    return !*shown && levels_above > 0 ? "" : NULL;
}

/* Walks from `group` up to the mount point. */
static double quota_in_mount(const char *root, const char *mount, const char *shown,
                             const char *group, bool v2) {
    const char *place = place_in_mount(shown, group);
    char folder[PATH_MAX];
    if (!place ||
        snprintf(folder, sizeof folder, "%s%s%s", root, mount, place) >= (int)sizeof folder)
        return 0;
    char *below_mount = folder + strlen(root) + strlen(mount);
    double quota = 0;
    for (;;) {
        quota = tighter(quota, quota_of_group(folder, v2));
        char *slash = strrchr(below_mount, '/');
        if (!slash)
            return quota;
        *slash = '\0';
    }
}

static bool lists_cpu(char *names) {
    for (char *name; (name = strsep(&names, ",\n"));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

/* Cuts `text` at spaces, and says whether there were `count` fields. */
static bool split(char *text, char **fields, int count) {
    for (int i = 0; i < count; i++)
        if (!(fields[i] = strsep(&text, " ")))
            return false;
    return true;
}

/* In mountinfo, white space and backslashes in a path are a backslash and three octal digits. */
static char *unescape(char *path) {
    char *out = path;
    for (const char *in = path; *in; out++) {
        if (*in == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out = (char)((in[1] - '0') * 64 + (in[2] - '0') * 8 + (in[3] - '0'));
            in += 4;
        } else {
            *out = *in++;
        }
    }
    *out = '\0';
    return path;
}

/* Lines of mountinfo read: id parent device shown mount options... - type source options */
static double quota_in_hierarchy(const char *root, const char *group, bool v2) {
    FILE *mounts = open_in(root, "proc/self/mountinfo");
    if (!mounts)
        return 0;
    double quota = 0;
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, mounts) > 0;) {
        char *dash = strstr(line, " - "), *head[5], *tail[3];
        if (!dash || !split(dash + 3, tail, 3) || !split(line, head, 5))
            continue;
        if (strcmp(tail[0], v2 ? "cgroup2" : "cgroup") == 0 && (v2 || lists_cpu(tail[2])))
            quota = tighter(quota,
                            quota_in_mount(root, unescape(head[4]), unescape(head[3]), group, v2));
    }
    free(line);
    fclose(mounts);
    return quota;
}

/* Lines of /proc/self/cgroup read id:controllers:group, and v2 lists no controllers. */
double weave_os_quota(const char *root) {
    FILE *groups = open_in(root, "proc/self/cgroup");
    if (!groups)
        return 0;
    double quota = 0;
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, groups) > 0;) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (!group)
            continue;
        bool v2 = !*controllers;
        if (v2 || lists_cpu(controllers))
            quota = tighter(quota, quota_in_hierarchy(root, group, v2));
    }
    free(line);
    fclose(groups);
    return quota;
}
#endif
