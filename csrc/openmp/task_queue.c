/* The queues are locked lists rather than lock-free deques, because a waiter has to look at a
 * task's ancestry before it takes it. Most tasks of a fine-grained program run at once and never
 * come here.
 *
 * A waiter looks only at the ends of a queue, so its cost does not grow with the queue. That is
 * enough, since only descendants run on top of a task: whatever its member has queued since it
 * began descends from it, and is at the newest end. What it needs from the middle of another's
 * queue, that member will come back to. Priorities and events upset this order, and then the whole
 * queue is searched until it has been empty. */
#include "openmp/task_queue.h"

#include "scheduler/spin.h"

/* How many of another member's oldest tasks a waiter examines. */
#define MOST_LOOKS 4

static void change_length(task_queue *queue, int change) {
    uint32_t length = atomic_load_explicit(&queue->length, memory_order_relaxed);
    atomic_store_explicit(&queue->length, length + change, memory_order_relaxed);
}

void task_enqueue(member *self, task *task) {
    task_queue *queue = &self->queue;
    mutex_lock(&queue->lock);
    /* Tasks of a higher priority stay at the newest end. */
    task->newer = NULL;
    for (task->older = queue->newest; task->older && task->older->priority > task->priority;) {
        task->newer = task->older;
        task->older = task->older->older;
    }
    *(task->older ? &task->older->newer : &queue->oldest) = task;
    *(task->newer ? &task->newer->older : &queue->newest) = task;
    task->ticket = next_ticket(self);
    queue->unordered |=
        task->newer || atomic_load_explicit(&self->team->detaching, memory_order_relaxed);
    change_length(queue, 1);
    mutex_unlock(&queue->lock);
    /* Pairs with count_pushes. */
    atomic_fetch_add_explicit(&queue->pushes, 1, memory_order_seq_cst);
    eventcount_notify(&self->team->events);
}

static bool may_run(const task *candidate, const task_search *search) {
    const task *ancestor = search->ancestor;
    if (!ancestor || !candidate->function || (search->group && candidate->group == search->group))
        return true;
    /* A descendant in a later segment is left to others. What a waiter needs is always nearer. */
    const task *each = candidate->parent;
    while (each->depth > ancestor->depth && !starts_segment(each))
        each = each->parent;
    return each == ancestor;
}

void task_keep_or_enqueue(member *self, task *task, task_search *search) {
    if (search && !search->kept && !settings.max_task_priority && may_run(task, search))
        search->kept = task;
    else
        task_enqueue(self, task);
}

static task *choose_by_search(const task_queue *queue, const task_search *search,
                              bool newest_first) {
    task *each = newest_first ? queue->newest : queue->oldest;
    while (each && !may_run(each, search))
        each = newest_first ? each->older : each->newer;
    return each;
}

static task *choose_own(member *self, const task_search *search) {
    const task_queue *queue = &self->queue;
    /* Old tasks in an overfull queue would otherwise pile up for as long as new ones come. */
    bool oldest_first = atomic_load_explicit(&queue->length, memory_order_relaxed) >
                            QUEUED_NEAR_ROOT * (uint32_t)self->size &&
                        queue->newest->priority == queue->oldest->priority;
    if (WEAVE_UNLIKELY(queue->unordered))
        return choose_by_search(queue, search, !oldest_first);
    if (oldest_first && queue->oldest->ticket >= search->first_ticket)
        return queue->oldest;
    return queue->newest->ticket >= search->first_ticket || may_run(queue->newest, search)
               ? queue->newest
               : NULL;
}

static task *choose_to_steal(const task_queue *queue, const task_search *search) {
    bool newest_first = queue->newest->priority > queue->oldest->priority;
    if (WEAVE_UNLIKELY(queue->unordered || newest_first))
        return choose_by_search(queue, search, newest_first);
    task *each = queue->oldest;
    for (int looks = 0; each && looks < MOST_LOOKS; looks++, each = each->newer)
        if (may_run(each, search))
            return each;
    return each && may_run(queue->newest, search) ? queue->newest : NULL;
}

static task *take(member *self, task_queue *queue, const task_search *search) {
    if (!atomic_load_explicit(&queue->length, memory_order_relaxed))
        return NULL;
    mutex_lock(&queue->lock);
    task *found = NULL;
    /* Whoever queued a task beyond the barrier saw it open, and through the lock so do we. */
    if (queue->newest && !(search->at_barrier && barrier_is_open(search->at_barrier)))
        found = queue == &self->queue ? choose_own(self, search) : choose_to_steal(queue, search);
    if (found) {
        *(found->newer ? &found->newer->older : &queue->newest) = found->older;
        *(found->older ? &found->older->newer : &queue->oldest) = found->newer;
        change_length(queue, -1);
        queue->unordered &= queue->newest != NULL;
    }
    mutex_unlock(&queue->lock);
    return found;
}

static uint64_t count_pushes(member *self) {
    uint64_t total = 0;
    for (int number = 0; number < self->size; number++)
        /* Pairs with task_enqueue. */
        total +=
            atomic_load_explicit(&self->team->members[number]->queue.pushes, memory_order_seq_cst);
    return total;
}

/* A thief that abstains spins. */
static bool has_core_to_spare(team *team) {
    return !team_is_crowded(team) &&
           atomic_load_explicit(&settings.spin_ns, memory_order_relaxed) &&
           !weave_private_contended();
}

task *task_find(member *self, task_search *search) {
    task *found = search->kept;
    search->kept = NULL;
    /* Only a fulfilled event adds to another's queue, so as a rule one look is enough. */
    if (!found && !search->pushes_seen)
        found = take(self, &self->queue, search);
    if (found)
        return found;
    thrift *thrift = &self->thrift;
    if (thrift_may_abstain(thrift) && thrift_abstains(thrift, weave_private_now_ns()))
        return NULL;
    uint64_t pushes = count_pushes(self) + 1;
    if (pushes == search->pushes_seen)
        return NULL;
    uint64_t began_ns = thrift_wants_timing(thrift) ? weave_private_now_ns() : 0;
    search->pushes_seen = pushes;
    for (int step = !atomic_load_explicit(&self->team->detaching, memory_order_relaxed);
         !found && step < self->size; step++) {
        member *victim = self->team->members[(self->number + step) % self->size];
        found = take(self, &victim->queue, search);
    }
    thrift->thefts += found != NULL;
    if (found && began_ns && has_core_to_spare(self->team))
        thrift_note_theft(thrift, began_ns, weave_private_now_ns(), pushes);
    return found;
}
