/* Making tasks and events, and giving them up. */
#include "scheduler/account.h"
#include "scheduler/arithmetic.h"
#include "scheduler/completion.h"
#include "scheduler/pool.h"
#include "scheduler/profile.h"

/* ---- Memory ---- */

/* It aligns by hand, since glibc's aligned_alloc bypasses the thread's cache of blocks. */
static bool stock_a_task(weave_thread *self) {
    size_t mask = _Alignof(weave_task) - 1;
    char *block = self->spare_tasks ? NULL : malloc(sizeof(weave_task) + mask);
    if (block) {
        weave_task *task = (weave_task *)(block + (-(uintptr_t)block & mask));
        task->block = block;
        weave_task_recycle(self, weave_task_reset(task));
    }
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

void weave_release(weave_task *task) {
    if (!task)
        return;
    if (!task->function)
        weave_event_set(task, WEAVE_CANCELLED); /* nobody can set it now */
    weave_pool_expect_no_external();
    weave_task_drop(task);
}

/* ---- Spawning ---- */

static void count_in_scope(weave_task *task) {
    if (task->scope)
        weave_count_spawn(weave_current, task->scope);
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

static void link_dependent(weave_task *task, weave_task *const *after, size_t count) {
    count_in_scope(task);
    weave_task_link(task, after, count);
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
                weave_task_discard(tasks[i]);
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
