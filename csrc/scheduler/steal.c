#include "scheduler/steal.h"

#include "scheduler/account.h"
#include "scheduler/arithmetic.h"
#include "scheduler/execute.h"
#include "scheduler/offers.h"
#include "scheduler/pool.h"
#include "scheduler/victims.h"

/* From a deque of at least so many tasks a thief takes half, up to a limit. */
#define RAID_FROM_TASKS 4
#define MOST_RAIDED_TASKS 32
_Static_assert(MOST_RAIDED_TASKS <= WEAVE_FIRST_CAPACITY, "an empty deque holds a whole raid");

bool weave_tasks_waiting(void) {
    for (weave_thread *thread = weave_first_thread(); thread; thread = thread->next)
        if (weave_has_tasks(thread))
            return true;
    return false;
}

static bool tasks_offered(void) {
    return atomic_load_explicit(&weave_offered.tasks, memory_order_relaxed);
}

/* Lowers the flag for tasks, unless there are some after all. */
static void lower_flag(void) {
    /* Pairs with weave_pool_announce_task: clear the flag first, then look. */
    if (tasks_offered() &&
        atomic_exchange_explicit(&weave_offered.tasks, false, memory_order_seq_cst) &&
        weave_tasks_waiting())
        weave_pool_announce_task();
}

/* Returns the oldest task. The others go to our own empty deque, where thieves can find them in
 * turn, and in such a way that we run them oldest first. */
static weave_task *raid(weave_thread *self, weave_thread *victim, weave_deque *deque,
                        int64_t most) {
    if (!weave_begin_raid(victim))
        return NULL;
    weave_task *tasks[MOST_RAIDED_TASKS];
    int count = 0;
    while (count < most && (tasks[count] = weave_deque_steal(deque)))
        count++;
    weave_end_raid(victim);
    for (; count > 1; count--) {
        weave_deque_reserve(&self->released); /* it has a ring, so this allocates nothing */
        if (weave_deque_push(&self->released, tasks[count - 1]))
            weave_pool_announce_task();
    }
    return count ? tasks[0] : NULL;
}

static weave_task *steal_from(weave_thread *self, weave_thread *victim, weave_deque *deque) {
    int64_t position;
    weave_task *task = weave_deque_peek(deque, &position);
    if (!task)
        return NULL;
    int64_t length = atomic_load_explicit(&deque->bottom, memory_order_relaxed) - position;
    if (length >= RAID_FROM_TASKS && weave_deque_reserve(&self->released))
        return raid(self, victim, deque, weave_min(length / 2, MOST_RAIDED_TASKS));
    return weave_deque_take(deque, position) ? task : NULL;
}

/* One attempt. While there are tasks, thieves only read the flag. */
static weave_task *steal(weave_thread *self) {
    bool passed_over = false;
    weave_thread *victim = weave_choose_victim(self, &passed_over);
    weave_task *task = victim ? steal_from(self, victim, &victim->released) : NULL;
    if (victim && !task)
        task = steal_from(self, victim, &victim->spawned);
    weave_note_search(self, task);
    /* Each theft brings in one more thread, for as long as there are tasks for it. */
    if (task &&
        (passed_over || weave_has_tasks(self) || weave_has_tasks(victim) || weave_tasks_waiting()))
        weave_pool_offer_tasks();
    else if (task || !(victim || passed_over))
        lower_flag();
    return task;
}

static inline weave_task *take_own(weave_thread *self) {
    weave_task *task = weave_deque_pop(&self->released);
    if (task || (task = weave_deque_pop(&self->spawned)))
        weave_pool_offer_tasks();
    return task;
}

bool weave_run_any_task(weave_thread *self) {
    weave_task *task = take_own(self);
    bool stolen = !task;
    while (!task && tasks_offered())
        task = steal(self);
    if (task)
        weave_task_run_entry(self, task, stolen);
    return task;
}

bool weave_run_tasks(weave_thread *self) {
    weave_task *task = take_own(self);
    bool stolen = !task;
    if (stolen && !tasks_offered())
        return false;
    for (task = stolen ? steal(self) : task; task; task = take_own(self), stolen = false) {
        weave_switch_account(self, task->scope);
        weave_task_run_entry(self, task, stolen);
        if (!self->account.scope || weave_pool_over_limit() ||
            atomic_load_explicit(&weave_offered.loops, memory_order_relaxed))
            break;
    }
    weave_switch_account(self, NULL);
    return true;
}
