/* Decides, for each program or library, whether its members may run on any thread.
 *
 * `threadprivate` needs member i on the same thread in every region, and calls nothing that would
 * give it away. So a module is strict if it, or a library that it needs, shows any sign of caring
 * which thread it is on. */
#include "openmp/module.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#include "openmp/audit.h"
#include "openmp/elf_object.h"

/* Libraries with no thread-local data that belongs to a member. tests/openmp runs each. Nearly all
 * of scikit-learn's regions hold a barrier, and none waits in any way of its own. */
static const struct {
    const char *pattern;
    team_mode mode;
} tested_libraries[] = {
    {"*/libtorch_cpu.so", MODE_CLAIMING},     {"*/lib_lightgbm.so", MODE_CLAIMING},
    {"*/libxgboost.so", MODE_CLAIMING},       {"*/libfaiss*.so", MODE_CLAIMING},
    {"*/_swigfaiss*.so", MODE_CLAIMING},      {"*/numba/*/omppool.*", MODE_CLAIMING},
    {"*/sklearn/*.cpython-*.so", MODE_TURNS},
};

static const char *const thread_bound_calls[] = {
    "pthread_getspecific",
    "pthread_setspecific",
    "pthread_setaffinity_np",
    "sched_setaffinity",
    "pthread_self",
    "gettid",
    "tss_get",
    "__kmpc_threadprivate",
    "__kmpc_threadprivate_cached",
    "kmp_set_affinity",
};

/* Their thread-local data, such as errno, carries nothing from one region to the next. */
static const char *const language_runtimes[] = {
    "ld*.so*",     "libc.*",         "libm.so*",         "libmvec.so*",      "libdl.so*",
    "librt.so*",   "libpthread.so*", "libgcc_s[.-]*",    "libatomic[.-]*",   "libstdc++[.-]*",
    "libc++*",     "libunwind.so*",  "libgfortran[.-]*", "libquadmath[.-]*", "libgomp[.-]*",
    "libomp[.-]*", "libiomp5[.-]*",  "libweave.so*",
};

#define MOST_LIBRARIES_EXAMINED 32
#define COUNT(array) (sizeof(array) / sizeof *(array))

static _Atomic(module *) modules;

module *newest_module(void) {
    /* Pairs with the release in module_of. */
    return atomic_load_explicit(&modules, memory_order_acquire);
}

static bool is_thread_state(const elf_reference *reference, void *context) {
    (void)context;
    for (size_t call = 0; call < COUNT(thread_bound_calls); call++)
        if (strcmp(reference->name, thread_bound_calls[call]) == 0)
            return true;
    return reference->thread_local_data;
}

static bool has_thread_state(const elf_object *object) {
    return elf_segment(object, PT_TLS) || elf_find_reference(object, is_thread_state, NULL);
}

static bool is_language_runtime(const char *name) {
    for (size_t i = 0; i < COUNT(language_runtimes); i++)
        if (fnmatch(language_runtimes[i], name, 0) == 0)
            return true;
    return false;
}

/* A module, and the libraries that it needs, directly or not. */
typedef struct family {
    elf_object objects[MOST_LIBRARIES_EXAMINED];
    int count;
    const char *sought;
} family;

/* Returns 1 if the object is the one sought, and -1 if there is also no room for it. */
static int adopt(elf_object *object, size_t size, void *context) {
    (void)size;
    family *all = context;
    const char *soname = elf_dynamic_name(object, DT_SONAME, 0);
    if (strcmp(soname ? soname : basename(object->dlpi_name),
               soname ? all->sought : basename(all->sought)) != 0)
        return 0;
    for (int i = 0; i < all->count; i++)
        if (all->objects[i].dlpi_phdr == object->dlpi_phdr)
            return 1;
    if (all->count == MOST_LIBRARIES_EXAMINED)
        return -1;
    all->objects[all->count++] = *object;
    return 1;
}

/* A library that cannot be examined may have some. */
static bool needs_thread_state(const elf_object *object) {
    family all = {{*object}, .count = 1};
    for (const elf_object *each = all.objects; each < all.objects + all.count; each++) {
        if (has_thread_state(each))
            return true;
        for (int i = 0; (all.sought = elf_dynamic_name(each, DT_NEEDED, i)); i++)
            if (!is_language_runtime(basename(all.sought)) && dl_iterate_phdr(adopt, &all) != 1)
                return true;
    }
    return false;
}

static team_mode tested_mode(const char *path) {
    for (size_t i = 0; i < COUNT(tested_libraries); i++)
        if (fnmatch(tested_libraries[i].pattern, path, 0) == 0)
            return tested_libraries[i].mode;
    return MODE_AUTO;
}

/* Returns the reason. `object` is NULL for code that is in no file. */
static const char *choose_mode(team_mode *mode, const elf_object *object) {
    *mode = MODE_STRICT;
    if (settings.bound)
        return "threads are bound";
    if ((*mode = settings.mode) != MODE_AUTO)
        return "as asked";
    if (object && (*mode = tested_mode(object->dlpi_name)) != MODE_AUTO)
        return "a tested library";
    *mode = MODE_STRICT;
    if (!object || needs_thread_state(object))
        return "may have per-thread state";
    *mode = MODE_CLAIMING;
    return "no per-thread state";
}

typedef struct search {
    uintptr_t address;
    elf_object found;
} search;

static int holds_address(elf_object *object, size_t size, void *context) {
    (void)size;
    search *search = context;
    if (!elf_holds(object, search->address))
        return 0;
    search->found = *object;
    return 1;
}

module *module_of(const void *code) {
    search search = {.address = (uintptr_t)code};
    bool found = dl_iterate_phdr(holds_address, &search);
    const char *path = found ? search.found.dlpi_name : "(generated code)";
    const char *name = *path ? basename(path) : program_invocation_short_name;
    for (module *each = newest_module(); each; each = each->next)
        if (each->base == search.found.dlpi_addr && strcmp(each->name, name) == 0 &&
            module_is_loaded(each))
            return each;

    audit_libraries();
    module *added = allocate(1, sizeof *added);
    added->base = search.found.dlpi_addr;
    added->name = checked(strdup(name));
    added->reason = choose_mode(&added->mode, found ? &search.found : NULL);
    /* Pairs with newest_module. */
    while (!atomic_compare_exchange_weak_explicit(&modules, &added->next, added,
                                                  memory_order_release, memory_order_relaxed)) {
    }
    return added;
}

static int is_module(elf_object *object, size_t size, void *sought) {
    (void)size;
    return object->dlpi_addr == ((module *)sought)->base;
}

void mark_unloaded_modules(void) {
    for (module *each = newest_module(); each; each = each->next)
        if (each->base && module_is_loaded(each) && !dl_iterate_phdr(is_module, each))
            atomic_store_explicit(&each->unloaded, true, memory_order_relaxed);
}
