/* Waiting for a task. A waiter runs only what it waits for, or that work's descendants:
 * anything else might in turn wait for the code beneath it on the stack. */
#include "scheduler/blocking.h"
#include "scheduler/completion.h"
#include "scheduler/execute.h"
#include "scheduler/pool.h"
#include "scheduler/profile.h"
#include "scheduler/spin.h"

/* Runs the oldest task that `task` has spawned on its own thread, if that can be stolen. */
static bool help_runner(weave_thread *self, weave_task *task) {
    /* Pairs with the store in weave_task_run. */
    weave_thread *runner = atomic_load_explicit(&task->runner, memory_order_acquire);
    if (!runner || runner == self)
        return false;
    int64_t position;
    weave_task *child = weave_deque_peek(&runner->spawned, &position);
    /* What the runner pushes after finishing `task` is no descendant; but if we had seen such a
     * push, we would see DONE too. */
    if (!child || position < task->first_child || weave_task_phase(task) == TASK_DONE ||
        !weave_deque_take(&runner->spawned, position))
        return false;
    weave_task_run_entry(self, child, true);
    return true;
}

/* Tasks that were claimed out of turn leave their entries behind. */
static void drop_spent_entries(weave_thread *self) {
    weave_deque *deque = &self->spawned;
    for (weave_task *task; (task = weave_pop_to_inspect(self, deque)); weave_task_drop(task)) {
        if (weave_task_phase(task) == TASK_QUEUED) {
            if (weave_deque_push(deque, task))
                weave_pool_announce_task();
            return;
        }
    }
}

static bool help(weave_thread *self, weave_task *task, bool descendants) {
    if (!weave_has_headroom(self))
        return false;
    if (weave_task_claim(task, TASK_QUEUED)) {
        weave_task_run(self, task, false);
        drop_spent_entries(self);
        return true;
    }
    return descendants && !weave_pool_over_limit() && help_runner(self, task);
}

static void sleep_on_task(weave_task *task, int64_t timeout_ns) {
    /* The finisher sees the flag, or we see DONE: both change the one word. */
    uint32_t state = atomic_fetch_or_explicit(&task->state, TASK_SLEEPERS, memory_order_relaxed);
    if ((state & TASK_PHASE) != TASK_DONE)
        weave_block(&task->state, state | TASK_SLEEPERS, timeout_ns);
}

static bool lost(const weave_task *task) {
    return task->function && weave_task_left_behind(task);
}

static int outcome(weave_task *task) {
    if (weave_task_phase(task) != TASK_DONE)
        return lost(task) ? WEAVE_FORKED : WEAVE_TIMEOUT;
    if (weave_profiling())
        weave_private_follow_path(atomic_load_explicit(&task->path_ns, memory_order_relaxed));
    return task->status;
}

static bool pending(weave_task *task) {
    return weave_task_phase(task) != TASK_DONE && !lost(task);
}

static void wait_and_help(weave_thread *self, weave_task *task, bool descendants) {
    bool external = !self->has_permit;
    if (external)
        weave_pool_external_enter(self);
    weave_spin spin = {0};
    while (pending(task)) {
        if (help(self, task, descendants))
            spin = (weave_spin){0};
        else if (weave_pool_over_limit() || !weave_private_spin(&spin))
            sleep_on_task(task, WEAVE_FOREVER);
    }
    if (external)
        weave_pool_external_leave(self);
}

static int wait_for(weave_task *task, int64_t timeout_ns, bool descendants) {
    if (timeout_ns == 0 || !pending(task))
        return outcome(task);
    weave_thread *self = weave_self();
    weave_span span;
    weave_span_begin(&span, WEAVE_SPAN_WAIT, "join", NULL);
    if (timeout_ns < 0 && self) {
        wait_and_help(self, task, descendants);
    } else {
        weave_pool_expect_no_external();
        uint64_t began = weave_private_now_ns();
        for (int64_t spent = 0; pending(task) && (timeout_ns < 0 || spent < timeout_ns);) {
            sleep_on_task(task, timeout_ns < 0 ? WEAVE_FOREVER : timeout_ns - spent);
            spent = (int64_t)(weave_private_now_ns() - began);
        }
    }
    weave_span_end(&span);
    return outcome(task);
}

int weave_wait(weave_task *task, int64_t timeout_ns) {
    return task ? wait_for(task, timeout_ns, false) : WEAVE_INVALID;
}

__attribute__((noinline)) static int join_slowly(weave_task *task) {
    if (!task)
        return WEAVE_INVALID;
    int status = wait_for(task, WEAVE_FOREVER, true);
    weave_task_drop(task);
    return status;
}

/* Whether a task may be called like a function: it is our newest, nothing depends on it, and our
 * surroundings are still those that it was spawned in. */
static inline bool can_call_directly(weave_thread *self, weave_task *task) {
    return task->spawner == self && task->position == weave_deque_bottom(&self->spawned) - 1 &&
           !weave_task_left_behind(task) && self->has_permit && !weave_profiling() &&
           weave_has_headroom(self) &&
           atomic_load_explicit(&task->state, memory_order_relaxed) == TASK_QUEUED &&
           !atomic_load_explicit(&task->dependents, memory_order_relaxed) &&
           task->scope == self->context.scope && task->cap == self->context.cap &&
           task->float_mode == weave_mode_for_tasks(self);
}

__attribute__((noinline)) static int call_in_scope(weave_thread *self, weave_task *task) {
    int status = weave_task_call(self, task, false);
    if (!weave_task_left_behind(task)) {
        if (status != WEAVE_CANCELLED)
            weave_scope_fail(task->scope, status);
        weave_scope_finish_task(task->scope, 0);
    }
    return status;
}

int weave_join(weave_task *task) {
    weave_thread *self = weave_current;
    if (WEAVE_UNLIKELY(!self || !task || !can_call_directly(self, task) ||
                       !weave_deque_retract(&self->spawned, task->position)))
        return join_slowly(task);
    /* We now hold both its entry and its handle. Nobody else can see it, so its state is not kept.
     */
    bool mode_known = self->context.mode_known;
    self->context.mode_known = true;
    self->context.known_mode = task->float_mode;
    int status = task->scope ? call_in_scope(self, task) : task->function(task->context);
    self->context.mode_known = mode_known;
    self->context.cap = task->cap;
    weave_task_recycle(self, task);
    return status;
}
