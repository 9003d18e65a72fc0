/* LLVM's entries for taskgroups and task reductions. The runtime makes a member's copy of a
 * variable when one of its tasks first asks, and combines the copies at the end of the group. */
#include <stdlib.h>
#include <string.h>

#include "openmp/kmpc.h"
#include "openmp/taskgroup.h"

/* A variable, as the compiler describes it. */
typedef struct reduction_item {
    void *shared, *original;
    size_t size;
    void (*initialise)(void *copy, void *original); /* NULL for zeros */
    void (*finalise)(void *copy);                   /* may be NULL */
    void (*combine)(void *shared, void *copy);
    uint32_t flags;
} reduction_item;

struct kmpc_reductions {
    int count;
    /* For each item, one for each member. Relaxed: others only compare them, until the group ends.
     */
    _Atomic(void *) *copies;
    reduction_item items[];
};

ENTRY void __kmpc_taskgroup(void) {
    taskgroup_open(current_member());
}

static void combine_copies(struct kmpc_reductions *all, int size) {
    for (int i = 0; i < all->count * size; i++) {
        const reduction_item *item = &all->items[i / size];
        void *copy = atomic_load_explicit(&all->copies[i], memory_order_relaxed);
        if (!copy)
            continue;
        item->combine(item->shared, copy);
        if (item->finalise)
            item->finalise(copy);
        free(copy);
    }
    free(all->copies);
    free(all);
}

ENTRY void __kmpc_end_taskgroup(void) {
    member *self = running_member;
    struct kmpc_reductions *reductions = self->task->group->kmpc_reductions;
    taskgroup_close(self);
    if (reductions)
        combine_copies(reductions, self->size);
}

ENTRY taskgroup *__kmpc_taskred_init(GLOBAL_NUMBER, int count, const reduction_item *items) {
    member *self = running_member;
    struct kmpc_reductions *all = allocate(1, sizeof *all + (size_t)count * sizeof *items);
    all->count = count;
    all->copies = allocate((size_t)count * (size_t)self->size, sizeof *all->copies);
    memcpy(all->items, items, (size_t)count * sizeof *items);
    self->task->group->kmpc_reductions = all;
    return self->task->group;
}

/* reduction(task, ...): each member has a group that reduces into its own private variable. */
ENTRY taskgroup *__kmpc_taskred_modifier_init(CALLER, int is_workshare, int count,
                                              const reduction_item *items) {
    (void)is_workshare;
    taskgroup_open(current_member())->hidden = true;
    return __kmpc_taskred_init(global_number, count, items);
}

ALIAS(__kmpc_task_reduction_modifier_fini, __kmpc_end_taskgroup);

static bool names_item(const void *address, const reduction_item *item, _Atomic(void *) *copies,
                       int size) {
    bool named = address == item->shared || address == item->original;
    for (int number = 0; !named && number < size; number++)
        named = address == atomic_load_explicit(&copies[number], memory_order_relaxed);
    return named;
}

static void *own_copy(const reduction_item *item, _Atomic(void *) *place) {
    void *copy = atomic_load_explicit(place, memory_order_relaxed);
    if (copy)
        return copy;
    copy = memset(allocate_aligned(WEAVE_LINE, item->size), 0, item->size);
    if (item->initialise)
        item->initialise(copy, item->original ? item->original : item->shared);
    atomic_store_explicit(place, copy, memory_order_relaxed);
    return copy;
}

/* `address` is a variable or some member's copy of it. A null `group` means the task's own. */
ENTRY void *__kmpc_task_reduction_get_th_data(GLOBAL_NUMBER, taskgroup *group, void *address) {
    member *self = current_member();
    for (group = group ? group : self->task->group; group; group = group->outer) {
        struct kmpc_reductions *all = group->kmpc_reductions;
        for (int i = 0; all && i < all->count; i++) {
            _Atomic(void *) *copies = &all->copies[i * self->size];
            if (names_item(address, &all->items[i], copies, self->size))
                return own_copy(&all->items[i], &copies[self->number]);
        }
    }
    /* A team of one can do without copies, and code from clang counts on that. */
    if (self->size > 1)
        fail("an in_reduction clause names %p, which no enclosing construct reduces", address);
    return address;
}
