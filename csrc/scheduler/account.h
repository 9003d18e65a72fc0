/* Counting a scope's unfinished tasks without a write to the scope for each.
 *
 * The scope's count is that of its tasks, plus the credit in its threads' accounts. A task that
 * finishes adds to the credit of its thread, and a spawn spends it. The scope cannot end before
 * every account is settled. So an account may stay open only under one of the scope's tasks or its
 * owner, which it waits for in any case, or on the short way from one task to the next. */
#ifndef WEAVE_ACCOUNT_H
#define WEAVE_ACCOUNT_H

#include "scheduler/task.h"

#define WEAVE_CREDIT_BATCH 64

/* After this the scope may be gone. */
static inline void weave_scope_count_down(weave_scope_state *scope, uint32_t tasks) {
    /* Pairs with the load in wait_for_scope. */
    if (atomic_fetch_sub_explicit(&scope->state, tasks * SCOPE_TASK, memory_order_release) ==
        (tasks * SCOPE_TASK | SCOPE_SLEEPER))
        weave_private_futex_wake(&scope->state, 1);
}

/* Settles this thread's account, and opens one with `scope`, unless that is NULL. */
static inline void weave_switch_account(weave_thread *self, weave_scope_state *scope) {
    if (self->account.scope == scope)
        return;
    if (self->account.credit)
        weave_scope_count_down(self->account.scope, self->account.credit);
    self->account = (weave_account){.scope = scope};
}

/* The spawner is itself waited for by the scope, so the count cannot be seen at zero. */
static inline void weave_count_spawn(weave_thread *self, weave_scope_state *scope) {
    if (self->account.scope != scope) {
        atomic_fetch_add_explicit(&scope->state, SCOPE_TASK, memory_order_relaxed);
    } else if (self->account.credit) {
        self->account.credit--;
    } else {
        atomic_fetch_add_explicit(&scope->state, WEAVE_CREDIT_BATCH * SCOPE_TASK,
                                  memory_order_relaxed);
        self->account.credit = WEAVE_CREDIT_BATCH - 1;
    }
}

/* Whoever spends the credit on a task hands on, with that task, what this one wrote. */
static inline void weave_count_finish(weave_thread *self, weave_scope_state *scope) {
    if (!self || self->account.scope != scope) {
        weave_scope_count_down(scope, 1);
    } else if (++self->account.credit == 2 * WEAVE_CREDIT_BATCH) {
        weave_scope_count_down(scope, WEAVE_CREDIT_BATCH);
        self->account.credit = WEAVE_CREDIT_BATCH;
    }
}

#endif
