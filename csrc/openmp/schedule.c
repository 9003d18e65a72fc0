#include "openmp/schedule.h"

#include "openmp/batches.h"
#include "openmp/ordered.h"

void schedule_plan(workshare *share, const loop_spec *spec, const task_controls *controls,
                   int size) {
    unsigned schedule = schedule_kind(spec->schedule);
    bool any_order = spec->schedule & SCHEDULE_ANY_ORDER;
    uint64_t chunk = spec->chunk, count = spec->space.count;
    if (schedule == SCHEDULE_RUNTIME || schedule == SCHEDULE_AUTO) {
        schedule = schedule_kind(controls->schedule);
        any_order &= !(controls->schedule & SCHEDULE_MONOTONIC);
        chunk = (uint64_t)controls->chunk;
    }
    if (schedule == SCHEDULE_AUTO || (size == 1 && !spec->sections)) {
        schedule = SCHEDULE_STATIC;
        chunk = 0;
    }
    /* A doacross loop must be able to tell which chunk an iteration is in. */
    if (schedule == SCHEDULE_GUIDED && spec->doacross_rank)
        schedule = SCHEDULE_DYNAMIC;
    chunk = smaller(chunk, count);
    share->space = spec->space;
    share->schedule = (uint8_t)schedule;
    share->chunk = chunk || schedule == SCHEDULE_STATIC ? chunk : 1;
    share->ordered = spec->ordered && size > 1;
    /* Each member overshoots the end once, by a chunk. */
    share->just_add = schedule == SCHEDULE_DYNAMIC && !share->ordered &&
                      count < UINT64_MAX / (WEAVE_MAX_THREADS + 2);
    share->batches = share->just_add && any_order ? batches_create(share, size) : NULL;
}

static bool take_static(member *self, const workshare *share, uint64_t *start, uint64_t *stop) {
    uint64_t count = share->space.count, size = (uint64_t)self->size;
    uint64_t number = self->static_chunks++ * size + (uint64_t)self->number;
    if (number >= (share->chunk ? divide_up(count, share->chunk) : smaller(size, count)))
        return false;
    *start = share->chunk ? number * share->chunk : even_split(count, size, number);
    *stop = share->chunk ? *start + smaller(share->chunk, count - *start)
                         : even_split(count, size, number + 1);
    return true;
}

static bool take_shared(member *self, workshare *share, uint64_t *start, uint64_t *stop) {
    *start = atomic_load_explicit(&share->taken, memory_order_relaxed);
    do {
        uint64_t left = share->space.count - *start;
        if (!left)
            return false;
        uint64_t fair = share->schedule == SCHEDULE_GUIDED ? divide_up(left, self->size) : 0;
        *stop = *start + smaller(fair > share->chunk ? fair : share->chunk, left);
    } while (!atomic_compare_exchange_weak_explicit(&share->taken, start, *stop,
                                                    memory_order_relaxed, memory_order_relaxed));
    return true;
}

static __attribute__((noinline)) bool next_in_general(member *self, ull *start, ull *end) {
    workshare *share = self->share;
    if (share->ordered)
        ordered_leave_chunk(self);
    uint64_t first = 0, stop = 0;
    if (!(share->schedule == SCHEDULE_STATIC ? take_static(self, share, &first, &stop)
                                             : take_shared(self, share, &first, &stop)))
        return false;
    if (share->ordered) {
        self->chunk_start = first;
        self->chunk_stop = stop;
        self->ordered_left = stop - first;
    }
    *start = iteration_value(&share->space, first);
    *end = iteration_value(&share->space, stop);
    return true;
}

bool schedule_next(ull *start, ull *end) {
    member *self = running_member;
    workshare *share = self->share;
    if (!share->just_add)
        return next_in_general(self, start, end);
    uint64_t first;
    if (!share->batches)
        first = atomic_fetch_add_explicit(&share->taken, share->chunk, memory_order_relaxed);
    else if (!batches_take(self, &first))
        return false;
    const iterations *space = &share->space;
    if (first >= space->count)
        return false;
    *start = space->first + first * space->step;
    *end = iteration_value(space, smaller(first + share->chunk, space->count));
    return true;
}
