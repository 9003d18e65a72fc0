#include "scheduler/execute.h"

#include "scheduler/completion.h"
#include "scheduler/frames.h"
#include "scheduler/profile.h"

static int call_profiled(weave_task *task, bool stolen) {
    int64_t own_path =
        weave_private_swap_path(atomic_load_explicit(&task->path_ns, memory_order_relaxed));
    bool iteration = task->needs && task->needs->body;
    weave_span span;
    weave_span_begin(&span, stolen ? WEAVE_SPAN_STOLEN_TASK : WEAVE_SPAN_TASK, NULL,
                     iteration ? (void *)task->needs->body : (void *)task->function);
    int status = task->function(task->context);
    weave_span_end(&span);
    weave_raise(&task->path_ns, weave_private_swap_path(own_path));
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
    weave_offer_frames();
    int64_t outer_first_child = self->first_child;
    task->first_child = self->first_child = weave_deque_bottom(&self->spawned);
    /* Pairs with the load in help_runner. */
    atomic_store_explicit(&task->runner, self, memory_order_release);
    weave_task_finish(task, weave_task_call(self, task, stolen));
    self->first_child = outer_first_child;
}

void weave_task_run_entry(weave_thread *self, weave_task *task, bool stolen) {
    if (weave_task_claim(task, TASK_QUEUED))
        weave_task_run(self, task, stolen);
    weave_task_drop(task);
}
