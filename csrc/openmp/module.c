/* Decides, for each program or library, whether its members may run on any thread.
 *
 * `threadprivate` needs member i on the same thread in every region, and calls nothing that would
 * give it away. So a module is strict if it shows any sign of caring which thread it is on. */
#include <errno.h>
#include <fnmatch.h>
#include <link.h>
#include <string.h>

#include "openmp/module.h"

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
};

#define COUNT(array) (sizeof(array) / sizeof *(array))

static _Atomic(module *) modules;

module *newest_module(void) {
    /* Pairs with the release in module_of. */
    return atomic_load_explicit(&modules, memory_order_acquire);
}

static const ElfW(Phdr) * segment(const struct dl_phdr_info *object, ElfW(Word) type) {
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == type)
            return &object->dlpi_phdr[i];
    return NULL;
}

static uintptr_t dynamic_value(const struct dl_phdr_info *object, ElfW(Sxword) tag) {
    const ElfW(Phdr) *dynamic = segment(object, PT_DYNAMIC);
    if (dynamic)
        for (const ElfW(Dyn) *entry = (const void *)(object->dlpi_addr + dynamic->p_vaddr);
             entry->d_tag != DT_NULL; entry++)
            if (entry->d_tag == tag)
                return entry->d_un.d_val;
    return 0;
}

static const void *dynamic_table(const struct dl_phdr_info *object, ElfW(Sxword) tag) {
    uintptr_t address = dynamic_value(object, tag);
    /* Some loaders relocate these entries in place, and some do not. */
    return (const void *)(address < object->dlpi_addr ? object->dlpi_addr + address : address);
}

static bool imports_thread_state(const struct dl_phdr_info *object, ElfW(Sxword) table,
                                 ElfW(Sxword) table_bytes) {
    const ElfW(Rela) *relocations = dynamic_table(object, table);
    const ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
    const char *names = dynamic_table(object, DT_STRTAB);
    for (size_t i = dynamic_value(object, table_bytes) / sizeof *relocations; i-- > 0;) {
        const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
        if (ELF64_ST_TYPE(symbol->st_info) == STT_TLS)
            return true;
        for (size_t call = 0; symbol->st_name && call < COUNT(thread_bound_calls); call++)
            if (strcmp(names + symbol->st_name, thread_bound_calls[call]) == 0)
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
static const char *choose_mode(team_mode *mode, const struct dl_phdr_info *object) {
    if ((*mode = settings.mode) != MODE_AUTO)
        return "as asked";
    if (object && (*mode = tested_mode(object->dlpi_name)) != MODE_AUTO)
        return "a tested library";
    *mode = MODE_STRICT;
    if (!object || segment(object, PT_TLS) || imports_thread_state(object, DT_RELA, DT_RELASZ) ||
        imports_thread_state(object, DT_JMPREL, DT_PLTRELSZ))
        return "may have per-thread state";
    *mode = MODE_CLAIMING;
    return "no per-thread state";
}

typedef struct search {
    uintptr_t address;
    struct dl_phdr_info found;
} search;

static int holds_address(struct dl_phdr_info *object, size_t size, void *context) {
    (void)size;
    search *search = context;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *part = &object->dlpi_phdr[i];
        if (part->p_type == PT_LOAD &&
            search->address - (object->dlpi_addr + part->p_vaddr) < part->p_memsz) {
            search->found = *object;
            return 1;
        }
    }
    return 0;
}

module *module_of(outlined_fn function) {
    search search = {.address = (uintptr_t)function};
    bool found = dl_iterate_phdr(holds_address, &search);
    const char *path = found ? search.found.dlpi_name : "(generated code)";
    const char *name = *path ? basename(path) : program_invocation_short_name;
    for (module *each = newest_module(); each; each = each->next)
        if (each->base == search.found.dlpi_addr && strcmp(each->name, name) == 0)
            return each;

    module *added = allocate(1, sizeof *added);
    added->base = search.found.dlpi_addr;
    added->name = strcpy(allocate(strlen(name) + 1, 1), name);
    added->reason = choose_mode(&added->mode, found ? &search.found : NULL);
    /* Pairs with newest_module. */
    while (!atomic_compare_exchange_weak_explicit(&modules, &added->next, added,
                                                  memory_order_release, memory_order_relaxed)) {
    }
    return added;
}
