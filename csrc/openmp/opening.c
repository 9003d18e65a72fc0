/* Comes before the C library's dlopen and dlclose, when this library is preloaded. */
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "openmp/abi.h"
#include "openmp/module.h"

/* The next library may get the same addresses, and must not inherit this one's mode. */
ENTRY int dlclose(void *handle) {
    int outcome = ((int (*)(void *))dlsym(RTLD_NEXT, "dlclose"))(handle);
    mark_unloaded_modules();
    return outcome;
}

/* Gives this runtime to whoever opens another by its path, as MKL does and users of ctypes do.
 * A stub answers only to a name. The other's routines, reached through its handle, would know
 * nothing of our teams.
 *
 * The loader takes the search path and the namespace from the return address, so the real dlopen
 * must be jumped to rather than called. Where the compiler might not do that, this is left out. */
#if defined(__OPTIMIZE__) && (defined(__x86_64__) || defined(__aarch64__))

typedef void *opener(const char *path, int flags);

/* The same names as in weavepy/openmp/stubs.py. */
static bool names_a_runtime(const char *name) {
    static const char *const stems[] = {"libgomp", "libomp", "libiomp5"};
    for (size_t i = 0; i < sizeof stems / sizeof *stems; i++) {
        if (strncmp(name, stems[i], strlen(stems[i])) != 0)
            continue;
        const char *rest = name + strlen(stems[i]);
        rest += *rest == '-' ? strspn(rest, "-0123456789abcdef") : 0;
        return strncmp(rest, ".so", 3) == 0 && !rest[3 + strspn(rest + 3, ".0123456789")];
    }
    return false;
}

static __attribute__((noinline)) opener *next_dlopen(void) {
    static _Atomic(opener *) known;
    opener *next = atomic_load_explicit(&known, memory_order_relaxed);
    if (!next)
        atomic_store_explicit(&known, next = (opener *)dlsym(RTLD_NEXT, "dlopen"),
                              memory_order_relaxed);
    return next;
}

ENTRY void *dlopen(const char *path, int flags) {
    const char *slash = path ? strrchr(path, '/') : NULL;
    /* Whoever asks about a copy that is already loaded gets that copy. */
    if (slash && !(flags & RTLD_NOLOAD) && names_a_runtime(slash + 1) && access(path, R_OK) == 0)
        path = "libgomp.so.1";
    return next_dlopen()(path, flags);
}

#endif
