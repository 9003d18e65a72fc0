/* Making tasks, running them, and passing their results on to those that depend on them. */
#include "scheduler/task.h"

#include <limits.h>

#include "scheduler/profile.h"

/* Ends the list of dependents of a finished task. */
static weave_edge no_more_dependents;

/* ---- Memory ---- */

/* Sets the fields that are the same in every task from weave_spawn. */
static weave_task *blank_task(weave_task *task) {
    atomic_init(&task->state, TASK_QUEUED);
    atomic_init(&task->references, 2);
    atomic_init(&task->dependents, NULL);
    atomic_init(&task->runner, NULL);
    atomic_init(&task->path_ns, 0);
    task->needs = NULL;
    return task;
}

static bool stock_a_task(weave_thread *self) {
    weave_task *task = self->spare_tasks ? NULL : malloc(sizeof *task);
    if (task)
        weave_task_recycle(self, blank_task(task));
    return self->spare_tasks;
}

/* Takes a task from this thread's stock, which must have one. */
static inline weave_task *new_task(weave_thread *self, weave_task_fn function, void *context) {
    weave_task *task = self->spare_tasks;
    self->spare_tasks = task->next;
    self->spare_count--;
    task->function = function;
    task->context = context;
    task->float_mode = weave_mode_for_tasks(self);
    task->cap = self->context.cap;
    task->fork_generation = (uint16_t)weave_config.fork_generation;
    task->scope = self->context.scope;
    return task;
}

static void start_path(weave_task *task) {
    if (weave_profiling())
        atomic_init(&task->path_ns, weave_private_path());
}

static weave_task *new_blocked_task(weave_task_fn function, void *context) {
    weave_thread *self = weave_self();
    if (!self || !stock_a_task(self))
        return NULL;
    weave_task *task = new_task(self, function, context);
    atomic_init(&task->state, TASK_BLOCKED);
    task->spawner = NULL;
    start_path(task);
    return task;
}

static void discard(weave_task *task) {
    free(task->needs);
    weave_task_recycle(weave_current, blank_task(task));
}

static void retain(weave_task *task) {
    atomic_fetch_add_explicit(&task->references, 1, memory_order_relaxed);
}

void weave_task_drop(weave_task *task) {
    /* Pairs with itself: all other uses come before the last holder's free. */
    if (atomic_fetch_sub_explicit(&task->references, 1, memory_order_acq_rel) == 1)
        discard(task);
}

void weave_release(weave_task *task) {
    if (!task)
        return;
    if (!task->function)
        weave_event_set(task, WEAVE_CANCELLED); /* nobody can set it now */
    weave_pool_expect_no_guest();
    weave_task_drop(task);
}

/* ---- Finishing ---- */

/* Moves a task on from `from`, keeping the flag. */
static bool advance(weave_task *task, uint32_t from, uint32_t to) {
    uint32_t state = atomic_load_explicit(&task->state, memory_order_relaxed);
    while ((state & TASK_PHASE) == from)
        /* Pairs with itself: whoever claims a released task sees what its dependencies wrote. */
        if (atomic_compare_exchange_weak_explicit(&task->state, &state, state - from + to,
                                                  memory_order_acq_rel, memory_order_relaxed))
            return true;
    return false;
}

bool weave_task_claim(weave_task *task, uint32_t phase) {
    return advance(task, phase, TASK_RUNNING);
}

static void fail_later(weave_task *task, int status, weave_task **failed) {
    if (!weave_task_claim(task, TASK_BLOCKED))
        return;
    retain(task);
    task->status = status;
    task->next = *failed;
    *failed = task;
}

/* Counts one dependency of `task` as finished. The last one queues it. */
static void satisfy(weave_task *task, int status, int64_t path_ns, weave_task **failed) {
    weave_raise(&task->path_ns, path_ns);
    if (status != 0)
        fail_later(task, status, failed);
    /* Pairs with itself: the last to arrive sees what all the dependencies wrote. */
    if (atomic_fetch_sub_explicit(&task->needs->unfinished, 1, memory_order_acq_rel) != 1)
        return;
    weave_thread *self = weave_self();
    if (!self || !weave_deque_reserve(&self->released))
        fail_later(task, WEAVE_NO_MEMORY, failed);
    if (!advance(task, TASK_BLOCKED, TASK_QUEUED))
        weave_task_drop(task);
    else if (weave_deque_push(&self->released, task))
        weave_pool_announce_task();
}

static void finish_one(weave_task *task, weave_task **failed) {
    int status = task->status;
    weave_scope_state *scope = weave_task_left_behind(task) ? NULL : task->scope;
    if (scope && status != WEAVE_CANCELLED)
        weave_scope_fail(scope, status);
    /* Pairs with weave_task_phase. */
    if (atomic_exchange_explicit(&task->state, TASK_DONE, memory_order_release) & TASK_SLEEPERS)
        weave_private_futex_wake(&task->state, INT_MAX);
    /* Pairs with the accesses in add_edge, in both directions. */
    weave_edge *edge =
        atomic_exchange_explicit(&task->dependents, &no_more_dependents, memory_order_acq_rel);
    int64_t path_ns = atomic_load_explicit(&task->path_ns, memory_order_relaxed);
    while (edge) {
        weave_edge *next = edge->next; /* the edge goes when its task does */
        if (!weave_task_left_behind(edge->dependent))
            satisfy(edge->dependent, status, path_ns, failed);
        edge = next;
    }
    if (scope)
        weave_scope_finish_task(scope, path_ns);
}

/* A failure can run down a chain of any length, so it is passed on without recursion. */
static void finish_all(weave_task *failed) {
    while (failed) {
        weave_task *task = failed;
        failed = task->next;
        finish_one(task, &failed);
        weave_task_drop(task);
    }
}

static void finish(weave_task *task, int status) {
    weave_task *failed = NULL;
    task->status = status;
    finish_one(task, &failed);
    finish_all(failed);
}

/* Finishes a task without running it. A waiter may give up the handle as soon as it is DONE. */
static int settle(weave_task *task, int status) {
    if (weave_task_left_behind(task) && task->function)
        return 0;
    if (!weave_task_claim(task, TASK_BLOCKED) && !weave_task_claim(task, TASK_QUEUED))
        return 0;
    retain(task);
    finish(task, status);
    weave_task_drop(task);
    return 1;
}

int weave_cancel(weave_task *task) {
    return task ? settle(task, WEAVE_CANCELLED) : WEAVE_INVALID;
}

int weave_event_set(weave_task *event, int status) {
    if (!event || event->function)
        return WEAVE_INVALID;
    if (weave_profiling())
        weave_raise(&event->path_ns, weave_private_path());
    return settle(event, status);
}

/* ---- Running ---- */

static int call_profiled(weave_task *task, bool stolen) {
    int64_t own_path =
        weave_profile_swap_path(atomic_load_explicit(&task->path_ns, memory_order_relaxed));
    bool iteration = task->needs && task->needs->body;
    weave_span span;
    weave_span_begin(&span, stolen ? WEAVE_SPAN_STOLEN_TASK : WEAVE_SPAN_TASK, NULL,
                     iteration ? (void *)task->needs->body : (void *)task->function);
    int status = task->function(task->context);
    weave_span_end(&span);
    weave_raise(&task->path_ns, weave_profile_swap_path(own_path));
    return status;
}

int weave_task_call(weave_thread *self, weave_task *task, bool stolen) {
    if (task->scope && atomic_load_explicit(&task->scope->status, memory_order_relaxed))
        return WEAVE_CANCELLED;
    weave_context own_context = self->context;
    self->context = (weave_context){.scope = task->scope, .cap = task->cap};
    uint32_t own_mode = weave_adopt_float_mode(task->float_mode);
    int status = weave_profiling() ? call_profiled(task, stolen) : task->function(task->context);
    weave_adopt_float_mode(own_mode);
    self->context = own_context;
    return status;
}

void weave_task_run(weave_thread *self, weave_task *task, bool stolen) {
    task->first_child = weave_deque_bottom(&self->spawned);
    /* Pairs with the load in help_runner. */
    atomic_store_explicit(&task->runner, self, memory_order_release);
    finish(task, weave_task_call(self, task, stolen));
}

void weave_task_run_entry(weave_thread *self, weave_task *task, bool stolen) {
    if (weave_task_claim(task, TASK_QUEUED))
        weave_task_run(self, task, stolen);
    weave_task_drop(task);
}

bool weave_tasks_waiting(void) {
    for (weave_thread *thread = weave_first_thread(); thread; thread = thread->next)
        if (!weave_deque_empty(&thread->spawned) || !weave_deque_empty(&thread->released))
            return true;
    return false;
}

/* Tries every thread once, starting after the last victim so that none is starved. */
static weave_task *steal(weave_thread *self) {
    weave_thread *first = weave_first_thread();
    weave_thread *last = self->last_victim ? self->last_victim : self, *victim = last;
    do {
        victim = victim->next ? victim->next : first;
        weave_task *task = weave_deque_steal(&victim->released);
        if (task || (task = weave_deque_steal(&victim->spawned))) {
            self->last_victim = victim;
            return task;
        }
    } while (victim != last);
    return NULL;
}

bool weave_run_any_task(weave_thread *self) {
    weave_task *task = weave_deque_pop(&self->released);
    bool stolen = !task && !(task = weave_deque_pop(&self->spawned));
    if (stolen) {
        /* Pairs with weave_pool_announce_task: clear the flag first, then look. */
        if (!atomic_load_explicit(&weave_offered.tasks, memory_order_relaxed) ||
            !atomic_exchange_explicit(&weave_offered.tasks, false, memory_order_seq_cst) ||
            !(task = steal(self)))
            return false;
    }
    /* Each task that is taken brings in one more thread, for as long as there are others. */
    if (!stolen)
        weave_pool_offer_tasks();
    else if (weave_tasks_waiting())
        weave_pool_announce_task();
    weave_task_run_entry(self, task, stolen);
    return true;
}

/* ---- Spawning ---- */

static void count_in_scope(weave_task *task) {
    /* The spawner is itself waited for by the scope, so the count cannot be seen at zero. */
    if (task->scope)
        atomic_fetch_add_explicit(&task->scope->state, SCOPE_TASK, memory_order_relaxed);
}

static inline weave_task *queue(weave_thread *self, weave_task *task) {
    task->spawner = self;
    task->position = weave_deque_bottom(&self->spawned);
    if (WEAVE_UNLIKELY(weave_deque_push(&self->spawned, task)))
        weave_pool_announce_task();
    return task;
}

__attribute__((noinline)) static weave_task *spawn_slowly(weave_task_fn function, void *context) {
    weave_thread *self = weave_self();
    if (!function || !self || !weave_deque_reserve(&self->spawned) || !stock_a_task(self))
        return NULL;
    weave_task *task = new_task(self, function, context);
    start_path(task);
    count_in_scope(task);
    return queue(self, task);
}

weave_task *weave_spawn(weave_task_fn function, void *context) {
    weave_thread *self = weave_current;
    if (WEAVE_UNLIKELY(!function || !self || !self->spare_tasks || self->context.scope ||
                       !weave_deque_has_room(&self->spawned) || weave_profiling()))
        return spawn_slowly(function, context);
    return queue(self, new_task(self, function, context));
}

weave_task *weave_event(void) {
    weave_task *event = new_blocked_task(NULL, NULL);
    if (event) {
        atomic_init(&event->references, 1); /* it is never queued */
        event->scope = NULL;
    }
    return event;
}

/* A task that nobody else knows of yet, with room for `count` dependencies. */
static weave_task *new_dependent(weave_task_fn function, void *context, size_t count) {
    weave_needs *needs = malloc(sizeof *needs + count * sizeof needs->edges[0]);
    weave_task *task = needs ? new_blocked_task(function, context) : NULL;
    if (!task) {
        free(needs);
        return NULL;
    }
    atomic_init(&needs->unfinished, count + 1); /* one more until every edge is in place */
    needs->body = NULL;
    task->needs = needs;
    return task;
}

/* Returns false if `needed` has finished. */
static bool add_edge(weave_task *needed, weave_edge *edge) {
    /* These pair with the exchange in finish_one. */
    edge->next = atomic_load_explicit(&needed->dependents, memory_order_acquire);
    while (edge->next != &no_more_dependents)
        if (atomic_compare_exchange_weak_explicit(&needed->dependents, &edge->next, edge,
                                                  memory_order_acq_rel, memory_order_acquire))
            return true;
    return false;
}

static void list_in_scope(weave_task *task, weave_task **failed) {
    weave_scope_state *scope = task->scope;
    retain(task);
    weave_task **next = &task->needs->next_in_scope;
    *next = atomic_load_explicit(&scope->blocked, memory_order_relaxed);
    /* Pairs with cancel_blocked: it finds the task, or we see the failure that it acts on. */
    while (!atomic_compare_exchange_weak_explicit(&scope->blocked, next, task, memory_order_seq_cst,
                                                  memory_order_relaxed)) {
    }
    if (atomic_load_explicit(&scope->status, memory_order_seq_cst))
        fail_later(task, WEAVE_CANCELLED, failed);
}

static void link_dependent(weave_task *task, weave_task *const *after, size_t count) {
    weave_task *failed = NULL;
    count_in_scope(task);
    if (task->scope && count)
        list_in_scope(task, &failed);
    for (size_t i = 0; i < count; i++) {
        weave_task *needed = after[i];
        weave_edge *edge = &task->needs->edges[i];
        edge->dependent = task;
        bool lost = needed->function && weave_task_left_behind(needed);
        if (lost && weave_task_phase(needed) != TASK_DONE)
            satisfy(task, WEAVE_FORKED, 0, &failed);
        else if (lost || !add_edge(needed, edge))
            satisfy(task, needed->status,
                    atomic_load_explicit(&needed->path_ns, memory_order_relaxed), &failed);
    }
    satisfy(task, 0, 0, &failed);
    finish_all(failed);
}

static bool all_present(weave_task *const *tasks, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!tasks || !tasks[i])
            return false;
    return true;
}

weave_task *weave_spawn_after(weave_task_fn function, void *context, weave_task *const *after,
                              size_t count) {
    if (!function || !all_present(after, count))
        return NULL;
    weave_task *task = new_dependent(function, context, count);
    if (task)
        link_dependent(task, after, count);
    return task;
}

static int run_iteration(void *context) {
    weave_needs *needs = context;
    return needs->body(needs->index, needs->index + 1, needs->context);
}

/* The part of `window` that iteration i needs. */
static size_t window_part(const weave_window *window, int64_t i, weave_task *const **part) {
    int64_t first = weave_max(i - window->behind, 0);
    int64_t last = window->ahead < window->count - i ? i + window->ahead : window->count - 1;
    *part = first <= last ? window->tasks + first : NULL;
    return first <= last ? (size_t)(last - first + 1) : 0;
}

int weave_spawn_each(int64_t count, weave_body_fn body, void *context, const weave_window *after,
                     weave_task **tasks) {
    const weave_window window = after ? *after : (weave_window){0};
    if (count < 0 || !body || (count && !tasks) || window.count < 0 || window.behind < 0 ||
        window.ahead < 0 || !all_present(window.tasks, (size_t)window.count))
        return WEAVE_INVALID;
    weave_task *const *part;
    for (int64_t i = 0; i < count; i++) {
        tasks[i] = new_dependent(run_iteration, NULL, window_part(&window, i, &part));
        if (!tasks[i]) {
            while (i--)
                discard(tasks[i]);
            return WEAVE_NO_MEMORY;
        }
        weave_needs *needs = tasks[i]->context = tasks[i]->needs;
        needs->body = body;
        needs->context = context;
        needs->index = i;
    }
    for (int64_t i = 0; i < count; i++) {
        size_t needed = window_part(&window, i, &part);
        link_dependent(tasks[i], part, needed);
    }
    return WEAVE_OK;
}
