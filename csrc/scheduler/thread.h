/* What the scheduler keeps for each thread that uses it, worker or not. */
#ifndef WEAVE_THREAD_H
#define WEAVE_THREAD_H

#include "scheduler/config.h"
#include "scheduler/deque.h"
#include "scheduler/history.h"

/* The workers that a nest of loops may use: the slots from `first` on. */
typedef struct weave_team {
    uint16_t threads; /* the thread count that it was chosen for; 0 if none was chosen yet */
    uint16_t first, size;
    uint16_t fitting; /* how many of them the cores have room for */
} weave_team;

/* What work inherits from the code that started it. */
typedef struct weave_context {
    uint64_t loops; /* a bit for each published loop that this code is nested in */
    struct weave_scope_state *scope;
    weave_team team;
    uint16_t cap;
    /* Reading the floating-point mode costs as much as the rest of a spawn and a join. So a task
     * that weave_join calls directly is taken to keep the mode that it started in. */
    bool mode_known;
    uint32_t known_mode;
} weave_context;

/* See account.h. */
typedef struct weave_account {
    struct weave_scope_state *scope;
    uint32_t credit;
} weave_account;

/* See victims.h. */
typedef struct weave_thief {
    struct weave_thread *last_victim;
    int64_t wait_ns; /* the longest that it waits before a search */
    uint32_t searches;
} weave_thief;

/* See frames.h. Thieves reach it through offered frames, which their owner must join to exit. */
typedef struct weave_forker {
    uintptr_t *limit;        /* that of the thread's weave_forks; NULL until it needs the rest */
    _Atomic int64_t waiting; /* offered calls that have not started */
    int64_t unjoined;        /* offered frames */
    bool took_permit;        /* for as long as it has any */
    int64_t allowance, allowed_at_ns;
    size_t stack_bytes;
    uintptr_t floor; /* forks are refused below this */
    /* A nest is an outermost fork and all that it leads to, on any thread. Once it has gone too
     * deep it forks no more, or a runaway recursion would fail at each of 2^depth leaves. */
    _Atomic bool *nest_too_deep, own_nest_too_deep;
} weave_forker;

/* Records are never freed. That of a thread that has exited goes to the next new thread, and
 * meanwhile its deques are still stolen from. Only the owner touches the plain fields. */
typedef struct weave_thread {
    weave_deque spawned;
    /* Tasks whose last dependency finished here. They are no descendants of what this thread is
     * running, so they must stay out of reach of those who help it. */
    weave_deque released;

    _Alignas(WEAVE_LINE) struct weave_thread *next; /* fixed once listed */
    int ordinal;                                    /* likewise */
    _Atomic bool taken;
    _Atomic int cache; /* that it was last seen to run in: see topology.h */

    _Alignas(WEAVE_LINE) _Atomic int64_t raided_until_ns; /* see victims.h */

    _Alignas(WEAVE_LINE) weave_context context;
    int slot;        /* in the pool, or -1 */
    bool has_permit; /* whether it holds one of the pool's permits */
    bool gave_up_permit;
    uint64_t entered_loops; /* unlike context.loops, this does not start afresh in a task */
    bool runs_stranded;
    uint32_t stack_reserve; /* bytes above stack_floor in which no loop should start */
    int64_t first_child;    /* that of the innermost task that others may be helping */
    int spare_count;
    weave_task *spare_tasks;
    uintptr_t stack_floor;
    weave_account account;
    weave_thief thief;
    int last_woken; /* the slot that it last woke for a task of its own, or -1 */
    int64_t last_loop_end_ns, unshared_ns; /* see worth_waking in loop.c */
    weave_history history;

    _Alignas(WEAVE_LINE) weave_forker forker;
} weave_thread;

extern _Thread_local weave_thread *weave_current WEAVE_QUICK_TLS;

/* Tells this thread from all others that are alive, even if it has no record. */
static inline const void *weave_thread_key(void) {
    return &weave_current;
}

weave_thread *weave_register_thread(void);
weave_thread *weave_first_thread(void);
/* Empties every deque, and releases the records of all threads but this one. */
void weave_threads_after_fork(void);

/* Whether so little stack is left that a further loop should be refused. */
WEAVE_API bool weave_private_stack_is_low(void);

/* Returns NULL only if memory has run out. */
static inline weave_thread *weave_self(void) {
    weave_thread *self = weave_current;
    return WEAVE_LIKELY(self) ? self : weave_register_thread();
}

static inline int weave_allowed_threads(const weave_thread *self) {
    int threads = weave_threads(), cap = self->context.cap;
    return cap && cap < threads ? cap : threads;
}

/* Whether a loop or a scope must be refused. This is well beyond weave_private_stack_is_low, so
 * that the body of Python's deepest loop can still call native code that loops. */
static inline bool weave_stack_is_spent(const weave_thread *self) {
    return (uintptr_t)__builtin_frame_address(0) - self->stack_floor < self->stack_reserve / 4;
}

/* Whether there is enough stack left to run other work on top of a wait. */
static inline bool weave_has_headroom(const weave_thread *self) {
    return (uintptr_t)__builtin_frame_address(0) - self->stack_floor > ((uintptr_t)1 << 20);
}

/* Pops a task that may be pushed back. That can move it up by one place, so a task that is older
 * than the running one is left alone: help_runner would take it for a child. */
static inline weave_task *weave_pop_to_inspect(weave_thread *self, weave_deque *deque) {
    bool older = deque == &self->spawned && weave_deque_bottom(deque) <= self->first_child;
    return older ? NULL : weave_deque_pop(deque);
}

static inline uint32_t weave_mode_for_tasks(const weave_thread *self) {
    return WEAVE_LIKELY(self->context.mode_known) ? self->context.known_mode : weave_float_mode();
}

/* Switches to `mode`, and returns the mode to switch back to. */
static inline uint32_t weave_adopt_float_mode(uint32_t mode) {
    uint32_t own = weave_float_mode();
    if (WEAVE_UNLIKELY(own != mode))
        weave_set_float_mode(mode);
    return own;
}

#endif
