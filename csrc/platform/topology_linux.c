/* Which CPUs share their last cache, from sysfs. */
#include "platform/platform.h"

#ifdef __linux__
#include <limits.h>
#include <stdio.h>

int weave_os_cache_of(const char *root, int cpu) {
    int first = WEAVE_ANY_CACHE;
    for (int index = 0;; index++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/sys/devices/system/cpu/cpu%d/cache/index%d/shared_cpu_list",
                 root, cpu, index);
        FILE *file = fopen(path, "re");
        if (!file)
            return first;
        if (fscanf(file, "%d", &first) != 1 || first < 0)
            first = WEAVE_ANY_CACHE;
        fclose(file);
    }
}
#endif
