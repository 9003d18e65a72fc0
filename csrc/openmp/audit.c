/* All of this runs inside a callback of dl_iterate_phdr, whose lock keeps other auditors out and
 * libraries loaded. The lock is recursive. */
#include "openmp/audit.h"

#include <stdlib.h>
#include <string.h>

#include "openmp/elf_object.h"
#include "openmp/failure.h"

typedef struct survey {
    elf_object *objects; /* in the order of loading, the program first */
    bool *is_rival;
    size_t count, own;
    bool any_rival, at_exit;
} survey;

/* Where one object's calls go: for each kind, the name of one such call, or NULL. */
typedef struct calls {
    const survey *survey;
    const elf_object *caller, *rival;
    const char *ours, *theirs;
    const char *contested; /* not bound yet, and we are ahead of a rival that has it too */
    bool outranked;        /* the loader gave the rival a call that we have too */
} calls;

static unsigned long long objects_seen;
static foreign_user *foreign_users;

static int list_object(elf_object *object, size_t size, void *context) {
    (void)size;
    survey *all = context;
    size_t at = all->count++;
    all->objects = reallocate(all->objects, all->count, sizeof *all->objects);
    all->is_rival = reallocate(all->is_rival, all->count, sizeof *all->is_rival);
    all->objects[at] = *object;
    bool own = elf_holds(object, (uintptr_t)&objects_seen);
    if (own)
        all->own = at;
    /* A tool that wraps the forks, or a serial stand-in for the routines, has only one half. */
    all->is_rival[at] = !own && elf_defines(object, "omp_get_thread_num", NULL) &&
                        (elf_defines(object, "GOMP_parallel", NULL) ||
                         elf_defines(object, "GOMP_parallel_start", NULL) ||
                         elf_defines(object, "__kmpc_fork_call", NULL));
    all->any_rival |= all->is_rival[at];
    return 0;
}

static bool is_entry(const char *name) {
    static const char *const prefixes[] = {"GOMP_", "omp_", "ompc_", "__kmpc_", "kmp_", "kmpc_"};
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
        if (*name == *prefixes[i] && strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static uintptr_t target_of(const elf_reference *reference) {
    uintptr_t target;
    memcpy(&target, reference->place, sizeof target);
    return target;
}

/* A runtime calls its own entries through the loader, which may have given it ours. */
static bool find_captured_call(const elf_reference *reference, void *context) {
    calls *calls = context;
    if (is_entry(reference->name) &&
        elf_holds(&calls->survey->objects[calls->survey->own], target_of(reference)))
        calls->ours = reference->name;
    return calls->ours;
}

static bool sort_call(const elf_reference *reference, void *context) {
    if (reference->also_defined || !is_entry(reference->name))
        return false;
    calls *calls = context;
    const survey *all = calls->survey;
    const elf_object *own = &all->objects[all->own], *candidate = NULL;
    const char *name = reference->name, *version = elf_version(calls->caller, reference->index);
    bool we_have_it = elf_defines(own, name, version);
    uintptr_t target = target_of(reference);
    if (elf_holds(own, target)) {
        calls->ours = name;
        return false;
    }
    for (const elf_object *each = all->objects; each < all->objects + all->count; each++) {
        if (!all->is_rival[each - all->objects] || !elf_defines(each, name, version))
            continue;
        if (elf_holds(each, target)) {
            calls->theirs = name;
            calls->rival = each;
            calls->outranked |= we_have_it;
            return false;
        }
        candidate = candidate ? candidate : each;
    }
    /* It will be bound at its first call. A library that was loaded before us may or may not be in
     * the caller's scope, so nothing is assumed of that. */
    if (candidate && (!we_have_it || candidate == all->objects)) {
        calls->theirs = name;
        calls->rival = candidate;
    } else if (we_have_it && !candidate) {
        calls->ours = name;
    } else if (we_have_it && candidate > own) {
        calls->contested = name;
    }
    return false;
}

/* Returns whether this is news. */
static bool note_foreign(const elf_object *library, const char *runtime) {
    const char *name = basename(elf_path(library));
    for (foreign_user *each = foreign_users; each; each = each->next)
        if (strcmp(each->library, name) == 0)
            return false;
    foreign_user *added = allocate(1, sizeof *added);
    *added = (foreign_user){foreign_users, checked(strdup(name)), checked(strdup(runtime))};
    foreign_users = added;
    return true;
}

static void check_calls(const survey *all, const elf_object *caller) {
    calls calls = {.survey = all, .caller = caller};
    elf_find_reference(caller, sort_call, &calls);
    if (!calls.theirs)
        return;
    elf_find_reference(calls.rival, find_captured_call, &calls);
    const char *ours = calls.ours ? calls.ours : calls.outranked ? NULL : calls.contested;
    const char *runtime = elf_path(calls.rival);
    if (ours)
        (all->at_exit ? warn
                      : fail)("%s has two OpenMP runtimes, and would give wrong results: it takes "
                              "%s from %s and %s from weavepy. Run it without weavepy's OpenMP",
                              elf_path(caller), calls.theirs, runtime, ours);
    else if (note_foreign(caller, runtime))
        warn("%s runs on another OpenMP runtime, not on weavepy: %s", elf_path(caller), runtime);
}

/* Every runtime sizes its stacks. Most other programs do not, which spares them the search. */
static bool sizes_stacks(const elf_reference *reference, void *context) {
    (void)context;
    return strcmp(reference->name, "pthread_attr_setstacksize") == 0;
}

/* A runtime that was linked statically may show no symbols, but has its messages. */
static void check_for_static_runtime(const elf_object *object) {
    if (elf_find_reference(object, sizes_stacks, NULL) &&
        (elf_contains(object, "\nlibgomp: ") || elf_contains(object, " OMP version: ")) &&
        note_foreign(object, "one linked into it"))
        warn("%s runs on another OpenMP runtime, not on weavepy: one linked into it",
             elf_path(object));
}

static int audit_all(elf_object *program, size_t size, void *at_exit) {
    (void)size;
    if (program->dlpi_adds == objects_seen)
        return 1;
    survey all = {.at_exit = at_exit};
    dl_iterate_phdr(list_object, &all);
    if (!objects_seen && all.own != 0)
        check_for_static_runtime(program);
    objects_seen = program->dlpi_adds;
    for (size_t i = 0; all.any_rival && i < all.count; i++)
        if (i != all.own && !all.is_rival[i])
            check_calls(&all, &all.objects[i]);
    free(all.objects);
    free(all.is_rival);
    return 1;
}

void audit_libraries(void) {
    dl_iterate_phdr(audit_all, NULL);
}

__attribute__((constructor)) static void audit_at_start(void) {
    audit_libraries();
}

const foreign_user *audit_finish(void) {
    dl_iterate_phdr(audit_all, &(bool){true});
    return foreign_users;
}
