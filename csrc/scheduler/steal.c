#include "scheduler/steal.h"

#include "scheduler/execute.h"
#include "scheduler/offers.h"
#include "scheduler/pool.h"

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
