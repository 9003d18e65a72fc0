#include "openmp/gomp_reduction.h"

#include <stdlib.h>
#include <string.h>

#include "openmp/abi.h"
#include "openmp/barrier.h"
#include "openmp/region.h"
#include "openmp/taskgroup.h"
#include "openmp/thread.h"
#include "openmp/workshare.h"

/* The words of the array in which the compiler describes a construct's reductions. */
enum {
    VARIABLES,
    BLOCK_BYTES,
    COPIES,         /* comes in as their alignment */
    COPIES_END = 6, /* left to the runtime */
    FIRST_VARIABLE,
};
enum { ORIGINAL, OFFSET, WORDS_PER_VARIABLE = 3 };

static void *reduction_allocate(const uintptr_t *reductions, int size) {
    size_t bytes = reductions[BLOCK_BYTES] * (size_t)size;
    return memset(allocate_aligned(reductions[COPIES], bytes), 0, bytes);
}

static void reduction_attach(uintptr_t *reductions, void *copies, int size) {
    reductions[COPIES] = (uintptr_t)copies;
    reductions[COPIES_END] = (uintptr_t)copies + reductions[BLOCK_BYTES] * (size_t)size;
}

void reduction_register(member *self, uintptr_t *reductions) {
    reduction_attach(reductions, reduction_allocate(reductions, self->size), self->size);
    self->task->group->gomp_reductions = reductions;
}

void reduction_enter_workshare(loop_spec *spec, uintptr_t *reductions, void **memory) {
    member *self = current_member();
    if (memory)
        spec->shared_bytes = (uintptr_t)*memory;
    if (reductions) {
        spec->block_bytes_each = reductions[BLOCK_BYTES];
        spec->block_alignment = reductions[COPIES];
    }
    workshare_enter(self, spec);
    if (memory)
        *memory = self->share->memory;
    if (reductions) {

        taskgroup *group = taskgroup_open(self);
        group->gomp_reductions = reductions;
        group->hidden = true;
        group->workshare_copies = workshare_retain_block(self);
        reduction_attach(reductions, group->workshare_copies->memory, self->size);
    }
}

ENTRY void GOMP_taskgroup_reduction_register(uintptr_t *reductions) {
    reduction_register(current_member(), reductions);
}

ENTRY void GOMP_taskgroup_reduction_unregister(uintptr_t *reductions) {
    free((void *)reductions[COPIES]);
}

/* The description is the first field of `data`. Returns the number of blocks to combine. */
ENTRY unsigned GOMP_parallel_reductions(outlined_fn function, void *data, unsigned threads,
                                        unsigned flags) {

    uintptr_t *reductions = *(uintptr_t **)data;
    team *team = region_prepare(threads, GOMP_BINDING(flags));
    int size = team->members[0]->size;
    reduction_attach(reductions, reduction_allocate(reductions, size), size);
    region_run(team, function, data, reductions);
    return (unsigned)size;
}

ENTRY void GOMP_scope_start(uintptr_t *reductions) {
    reduction_enter_workshare(&(loop_spec){.schedule = SCHEDULE_STATIC}, reductions, NULL);
}

/* The barrier holds the team until member 0 has combined them. */
ENTRY void GOMP_workshare_task_reduction_unregister(bool cancelled) {
    member *self = current_member();
    team_block *copies = self->task->group->workshare_copies;
    taskgroup_close(self);
    if (!cancelled)
        barrier_wait(self);
    workshare_release_block(copies);
}

/* `*address` is a variable or some member's copy of it. If these reductions have it, points it at
 * this member's copy, and gives the variable's own address to `original` unless that is NULL. */
static bool remap(member *self, const uintptr_t *reductions, void **address, void **original) {
    if (!reductions)
        return false;
    uintptr_t given = (uintptr_t)*address, copies = reductions[COPIES];
    bool is_copy = given >= copies && given < reductions[COPIES_END];
    uintptr_t own_block = copies + (uintptr_t)self->number * reductions[BLOCK_BYTES];
    uintptr_t offset = is_copy ? (given - copies) % reductions[BLOCK_BYTES] : 0;
    for (size_t i = 0; i < reductions[VARIABLES]; i++) {
        const uintptr_t *variable = &reductions[FIRST_VARIABLE + i * WORDS_PER_VARIABLE];
        if (is_copy ? variable[OFFSET] == offset : variable[ORIGINAL] == given) {
            *address = (void *)(own_block + variable[OFFSET]);
            if (original)
                *original = (void *)variable[ORIGINAL];
            return true;
        }
    }
    return false;
}

/* The first `with_originals` variables also want their own addresses, after the `count` copies. */
ENTRY void GOMP_task_reduction_remap(size_t count, size_t with_originals, void **addresses) {
    member *self = current_member();
    for (size_t i = 0; i < count; i++) {
        void **original = i < with_originals ? &addresses[count + i] : NULL;
        taskgroup *group = self->task->group;
        while (group && !remap(self, group->gomp_reductions, &addresses[i], original))
            group = group->outer;
        if (!group && !remap(self, self->team->setting.reductions, &addresses[i], original))
            fail("an in_reduction clause names %p, which no enclosing construct reduces",
                 addresses[i]);
    }
}
