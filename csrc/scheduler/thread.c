#include "scheduler/thread.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "scheduler/arithmetic.h"

/* Enough for one more body, and for raising an error in it. A small stack keeps a quarter. */
#define STACK_RESERVE_BYTES (256 << 10)

_Thread_local weave_thread *weave_current;

static _Atomic(weave_thread *) newest;
static pthread_key_t exit_key;

weave_thread *weave_first_thread(void) {
    /* Pairs with the exchange in add_record. It is seq_cst so that whoever looks for tasks after
     * one was announced also finds the record that holds it. */
    return atomic_load_explicit(&newest, memory_order_seq_cst);
}

static weave_thread *reuse_record(void) {
    for (weave_thread *record = weave_first_thread(); record; record = record->next)
        /* Pairs with the release in leave_record. */
        if (!atomic_load_explicit(&record->taken, memory_order_relaxed) &&
            !atomic_exchange_explicit(&record->taken, true, memory_order_acquire))
            return record;
    return NULL;
}

static weave_thread *add_record(void) {
    weave_thread *record = aligned_alloc(WEAVE_LINE, sizeof *record);
    if (!record)
        return NULL;
    memset(record, 0, sizeof *record);
    atomic_init(&record->taken, true);
    atomic_init(&record->cache, WEAVE_ANY_CACHE);
    weave_thread *head = weave_first_thread();
    do {
        record->next = head;
        record->ordinal = head ? head->ordinal + 1 : 0;
        /* Pairs with weave_first_thread. */
    } while (!atomic_compare_exchange_weak_explicit(&newest, &head, record, memory_order_seq_cst,
                                                    memory_order_seq_cst));
    return record;
}

static void leave_record(void *pointer) {
    weave_thread *record = pointer;
    weave_current = NULL;
    /* Pairs with the acquire in reuse_record. */
    atomic_store_explicit(&record->taken, false, memory_order_release);
}

weave_thread *weave_register_thread(void) {
    weave_configure();
    weave_thread *self = reuse_record();
    if (!self && !(self = add_record()))
        return NULL;
    self->context = (weave_context){0};
    self->account = (weave_account){0};
    self->entered_loops = 0;
    self->first_child = 0;
    self->slot = self->last_woken = -1;
    self->forker = (weave_forker){0};
    self->has_permit = self->gave_up_permit = self->runs_stranded = false;
    size_t stack_bytes;
    self->stack_floor = weave_os_stack_floor(&stack_bytes);
    self->stack_reserve = (uint32_t)weave_min((int64_t)(stack_bytes / 4), STACK_RESERVE_BYTES);
    pthread_setspecific(exit_key, self);
    return weave_current = self;
}

bool weave_private_stack_is_low(void) {
    weave_thread *self = weave_self();
    /* On a coroutine's stack the difference is huge, or wraps round. */
    return self && (uintptr_t)__builtin_frame_address(0) - self->stack_floor < self->stack_reserve;
}

static void forget_tasks(weave_deque *deque) {
    int64_t top = atomic_load_explicit(&deque->top, memory_order_relaxed);
    atomic_store_explicit(&deque->bottom, top, memory_order_relaxed);
    deque->full_at = 0;
}

void weave_threads_after_fork(void) {
    for (weave_thread *record = weave_first_thread(); record; record = record->next) {
        forget_tasks(&record->spawned);
        forget_tasks(&record->released);
        record->slot = -1;
        record->has_permit = record->gave_up_permit = false;
        record->context.scope = NULL;
        record->account = (weave_account){0};
        if (record != weave_current) {
            record->spare_tasks = NULL; /* the list may have been half updated */
            record->spare_count = 0;
            atomic_store_explicit(&record->taken, false, memory_order_relaxed);
        }
    }
}

__attribute__((constructor)) static void set_up(void) {
    pthread_key_create(&exit_key, leave_record);
}
