/* CPU quotas and caches, read from made-up /proc and /sys trees. */
#include <ftw.h>
#include <limits.h>
#include <sys/stat.h>

#include "harness.h"
#include "scheduler/config.h"

#define GROUPS "proc/self/cgroup"
#define MOUNTS "proc/self/mountinfo"
#define V2 GROUPS, "0::/a/b\n", MOUNTS, "30 20 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n"
#define V1                                                                                         \
    GROUPS, "5:cpuset:/c\n4:cpu,cpuacct:/a/b\n0::/\n", MOUNTS,                                     \
        "30 20 0:26 / /set rw - cgroup cgroup rw,cpuset\n"                                         \
        "31 20 0:27 / /cg rw - cgroup cgroup rw,cpu,cpuacct\n"
#define V1_QUOTA(folder, quota)                                                                    \
    folder "/cpu.cfs_quota_us", quota, folder "/cpu.cfs_period_us", "100000\n"

/* The arguments are the paths and the texts of the files. */
#define CHECK_QUOTA(cpus, ...)                                                                     \
    CHECK_EQUAL(read_tree(weave_os_quota, (const char *[]){__VA_ARGS__, NULL}) * 100, (cpus) * 100)

static void write_file(const char *root, const char *name, const char *text) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    return remove(path);
}

/* Calls `read` on a tree that holds the files. */
static double read_tree(double (*read)(const char *root), const char **files) {
    char root[] = "/tmp/weave-cgroup-XXXXXX";
    CHECK(mkdtemp(root));
    for (; *files; files += 2)
        write_file(root, files[0], files[1]);
    double value = read(root);
    CHECK_EQUAL(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    return value;
}

TEST_ON_LINUX(cgroup_v2_gives_the_tightest_quota_up_to_the_root) {
    CHECK_QUOTA(0.5, V2, "cg/a/b/cpu.max", "50000 100000\n");
    CHECK_QUOTA(1.5, V2, "cg/a/b/cpu.max", "150000 100000\n", "cg/a/cpu.max", "400000 100000\n");
    CHECK_QUOTA(0, V2, "cg/a/b/cpu.max", "max 100000\n");
    CHECK_QUOTA(2, V2, "cg/a/b/cpu.max", "800000 100000\n", "cg/a/cpu.max", "100000 50000\n");
    CHECK_QUOTA(3, V2, "cg/a/b/cpu.max", "max 100000\n", "cg/cpu.max", "300000 100000\n");
    CHECK_QUOTA(0, V2, "cg/a/sibling/cpu.max", "50000 100000\n", "cpu.max", "50000 100000\n");
}

TEST_ON_LINUX(cgroup_v1_gives_the_tightest_quota_of_the_cpu_controller) {
    CHECK_QUOTA(0.5, V1, V1_QUOTA("cg/a/b", "50000\n"));
    CHECK_QUOTA(1.5, V1, V1_QUOTA("cg/a/b", "150000\n"));
    CHECK_QUOTA(0, V1, V1_QUOTA("cg/a/b", "-1\n"));
    CHECK_QUOTA(2, V1, V1_QUOTA("cg/a/b", "800000\n"), V1_QUOTA("cg/a", "200000\n"));
    CHECK_QUOTA(0, V1, V1_QUOTA("set/a/b", "50000\n"), V1_QUOTA("cg/c", "50000\n"));
}

TEST_ON_LINUX(a_cgroup_mount_may_show_a_subtree) {
    const char *mount = "30 20 0:26 /docker/x /cg rw - cgroup cgroup rw,cpu\n";
    CHECK_QUOTA(1.5, GROUPS, "4:cpu:/docker/x\n", MOUNTS, mount, V1_QUOTA("cg", "150000\n"));
    CHECK_QUOTA(0.5, GROUPS, "4:cpu:/docker/x/y\n", MOUNTS, mount, V1_QUOTA("cg/y", "50000\n"));
}

#define SEEN_FROM(group, shown)                                                                    \
    GROUPS, "0::" group "\n", MOUNTS, "30 20 0:26 " shown " /cg rw - cgroup2 cgroup2 rw\n"
#define ONE_CPU(folder) folder "/cpu.max", "100000 100000\n"

TEST_ON_LINUX(a_mount_of_another_cgroup_sets_no_quota) {
    CHECK_QUOTA(0, SEEN_FROM("/ours", "/theirs"), ONE_CPU("cg"));
    CHECK_QUOTA(0, SEEN_FROM("/job2", "/job"), ONE_CPU("cg"));
    CHECK_QUOTA(0, SEEN_FROM("/job", "/job/child"), ONE_CPU("cg"));
    CHECK_QUOTA(0, SEEN_FROM("/", "/../theirs"), ONE_CPU("cg"));
    CHECK_QUOTA(0, SEEN_FROM("/../ours", "/"), ONE_CPU("cg"), ONE_CPU("ours"));
    CHECK_QUOTA(0, SEEN_FROM("/../../ours", "/.."), ONE_CPU("cg"));
}

TEST_ON_LINUX(a_mount_from_above_the_cgroup_namespace_sets_its_quota) {
    CHECK_QUOTA(1, SEEN_FROM("/", "/../.."), ONE_CPU("cg"));
    CHECK_QUOTA(1, SEEN_FROM("/../ours", "/.."), ONE_CPU("cg/ours"));
    CHECK_QUOTA(0, SEEN_FROM("/job", "/.."), ONE_CPU("cg/job"));
}

TEST_ON_LINUX(the_paths_of_a_cgroup_mount_are_unescaped) {
    CHECK_QUOTA(1, SEEN_FROM("/a\\x2d1 2/job", "/a\\134x2d1\\0402"), ONE_CPU("cg/job"));
    CHECK_QUOTA(1, GROUPS, "0::/job\n", MOUNTS, "30 20 0:26 / /c\\040g rw - cgroup2 none rw\n",
                ONE_CPU("c g/job"));
}

TEST_ON_LINUX(garbage_in_cgroup_files_means_no_quota) {
    static const char *const texts[] = {"",        "\n",       "junk",  "50000",
                                        "50000 0", "-5 -1000", "- - -", ":::\n: - :"};
    for (int i = 0; i < LENGTH(texts); i++) {
        CHECK_QUOTA(0, V2, "cg/a/b/cpu.max", texts[i]);
        CHECK_QUOTA(0, V2, "cg/a/b/cpu.max", "50000 100000\n", GROUPS, texts[i]);
        CHECK_QUOTA(0, V2, "cg/a/b/cpu.max", "50000 100000\n", MOUNTS, texts[i]);
    }
    CHECK_QUOTA(0, "unrelated", "");
}

static void check_cores(int affinity, double quota, int expected, const char *cause) {
    char reason[WEAVE_TEXT_BYTES];
    CHECK_EQUAL(weave_count_cores(affinity, quota, reason), expected);
    CHECK(strstr(reason, cause));
}

TEST_ONCE(the_cores_are_the_lesser_of_affinity_and_the_cgroup_quota_rounded_up) {
    check_cores(8, 0.5, 1, "quota of 0.5 CPUs");
    check_cores(8, 1.5, 2, "quota of 1.5 CPUs");
    check_cores(8, 7, 7, "quota of 7 CPUs");
    check_cores(8, 7.5, 8, "8 CPUs in the affinity");
    check_cores(2, 1e12, 2, "2 CPUs in the affinity");
    check_cores(8, 0, 8, "8 CPUs in the affinity");
    check_cores(0, 0, 1, "1 CPU in the affinity");
    check_cores(5000, 0, WEAVE_MAX_THREADS, "affinity");
}

#define CACHE(index) "sys/devices/system/cpu/cpu9/cache/index" #index "/shared_cpu_list"
#define CHECK_CACHE(cache, ...)                                                                    \
    CHECK_EQUAL(read_tree(cache_of_cpu_9, (const char *[]){__VA_ARGS__, NULL}), cache)

static double cache_of_cpu_9(const char *root) {
    return weave_os_cache_of(root, 9);
}

TEST_ON_LINUX(a_cpus_last_cache_is_named_by_its_first_cpu) {
    CHECK_CACHE(8, CACHE(0), "9,41\n", CACHE(1), "9,41\n", CACHE(2), "8-15,40-47\n");
    CHECK_CACHE(WEAVE_ANY_CACHE, CACHE(0), "9\n", CACHE(1), "\n");
    CHECK_CACHE(WEAVE_ANY_CACHE, "sys/devices/system/cpu/cpu9/online", "1\n");
}
