/* Waiting for a scope's tasks. As in join.c, the waiter runs nothing but what it waits for. */
#include "scheduler/account.h"
#include "scheduler/blocking.h"
#include "scheduler/completion.h"
#include "scheduler/execute.h"
#include "scheduler/frames.h"
#include "scheduler/pool.h"
#include "scheduler/profile.h"
#include "scheduler/spin.h"

static bool run_newest_in_scope(weave_thread *self, weave_deque *deque, weave_scope_state *scope) {
    weave_task *task = weave_pop_to_inspect(self, deque);
    if (!task)
        return false;
    if (task->scope == scope || weave_task_phase(task) != TASK_QUEUED) {
        weave_task_run_entry(self, task, false);
        return true;
    }
    if (weave_deque_push(deque, task))
        weave_pool_announce_task();
    return false;
}

static void wait_for_scope(weave_thread *self, weave_scope_state *scope, uint32_t generation) {
    bool external = !self->has_permit, own_tasks = weave_has_headroom(self);
    if (external)
        weave_pool_external_enter(self);
    /* The count is only a hint here: this thread's credit is in it. */
    while (own_tasks && generation == weave_config.fork_generation &&
           atomic_load_explicit(&scope->state, memory_order_relaxed) / SCOPE_TASK >
               self->account.credit)
        own_tasks = run_newest_in_scope(self, &self->released, scope) ||
                    run_newest_in_scope(self, &self->spawned, scope);
    weave_switch_account(self, NULL);
    weave_spin spin = {0};
    /* Pairs with weave_scope_count_down. */
    while (atomic_load_explicit(&scope->state, memory_order_acquire) >= SCOPE_TASK &&
           generation == weave_config.fork_generation) {
        if (!weave_pool_over_limit() && weave_private_spin(&spin))
            continue;
        uint32_t state =
            atomic_fetch_or_explicit(&scope->state, SCOPE_SLEEPER, memory_order_relaxed);
        if (state >= SCOPE_TASK)
            weave_block(&scope->state, state | SCOPE_SLEEPER, WEAVE_FOREVER);
    }
    if (external)
        weave_pool_external_leave(self);
}

int weave_scope(weave_task_fn function, void *context) {
    if (!function)
        return WEAVE_INVALID;
    weave_thread *self = weave_self();
    if (!self)
        return WEAVE_NO_MEMORY;
    if (weave_stack_is_spent(self))
        return WEAVE_TOO_DEEP;
    weave_offer_frames();
    uint32_t generation = weave_config.fork_generation;
    weave_scope_state scope = {0}, *outer = self->context.scope;
    weave_account outer_account = self->account;
    self->context.scope = &scope;
    self->account = (weave_account){.scope = &scope};
    int status = function(context);
    if (generation == weave_config.fork_generation) {
        weave_scope_fail(&scope, status);
        weave_span span;
        weave_span_begin(&span, WEAVE_SPAN_WAIT, "scope", NULL);
        wait_for_scope(self, &scope, generation);
        weave_span_end(&span);
    }
    if (generation != weave_config.fork_generation) {
        self->context.scope = NULL;
        return WEAVE_FORKED;
    }
    self->context.scope = outer;
    self->account = outer_account;
    weave_scope_drop_blocked(&scope, false);
    if (weave_profiling())
        weave_private_follow_path(atomic_load_explicit(&scope.path_ns, memory_order_relaxed));
    return atomic_load_explicit(&scope.status, memory_order_relaxed);
}
