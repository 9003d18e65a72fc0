/* Dependences between sibling tasks.
 *
 * The parent keeps a table, which only its own thread touches: for each address, the last child
 * that writes it and the children that have read it since. A mutexinoutset counts as a write, which
 * picks one of the orders that it allows. */
#include <stdlib.h>

#include "openmp/team.h"

#define FIRST_SLOTS 16
/* In an omp_depend_t, the kind that only reads. */
#define DEPEND_IN 1

typedef struct node_list {
    dependence_node **nodes;
    size_t count, capacity;
} node_list;

/* The part of a task that its siblings see. It lives for as long as the table names it. */
struct dependence_node {
    _Atomic int references;
    /* Unfinished predecessors, and one until all are counted. Its accesses are seq_cst (see
     * `bell`), and hand their writes on. */
    _Atomic int blockers;
    _Atomic bool finished;
    mutex lock; /* orders additions to `successors` and the setting of `finished` */
    node_list successors;
    task *task; /* NULL if it stands for a wait */
};

typedef struct slot {
    void *address;
    bool used;
    dependence_node *writer;
    node_list readers;
} slot;

struct dependence_table {
    size_t used, capacity;
    slot slots[];
};

/* ---- Nodes ---- */

static dependence_node *retain(dependence_node *node) {
    atomic_fetch_add_explicit(&node->references, 1, memory_order_relaxed);
    return node;
}

static void release(dependence_node *node) {
    /* Pairs with itself: the last one sees all that the others did. */
    if (node && atomic_fetch_sub_explicit(&node->references, 1, memory_order_acq_rel) == 1)
        free(node);
}

static bool has_finished(dependence_node *node) {
    /* Pairs with depend_finish. */
    return !node || atomic_load_explicit(&node->finished, memory_order_acquire);
}

static void grow(node_list *list) {
    list->capacity = list->capacity ? 2 * list->capacity : 4;
    list->nodes = reallocate(list->nodes, list->capacity, sizeof *list->nodes);
}

static void append(node_list *list, dependence_node *node) {
    if (list->count == list->capacity)
        grow(list);
    list->nodes[list->count++] = node;
}

static void order_after(dependence_node *earlier, dependence_node *node) {
    if (earlier == node || has_finished(earlier))
        return;
    mutex_lock(&earlier->lock);
    if (!has_finished(earlier)) {
        atomic_fetch_add_explicit(&node->blockers, 1, memory_order_relaxed);
        append(&earlier->successors, node);
    }
    mutex_unlock(&earlier->lock);
}

static void unblock(member *self, dependence_node *node) {
    task *task = node->task; /* a wait's node is gone as soon as it has no blockers */
    if (atomic_fetch_sub_explicit(&node->blockers, 1, memory_order_seq_cst) == 1 && task)
        task_enqueue(self, task);
}

void depend_finish(member *self, dependence_node *node) {
    mutex_lock(&node->lock);
    /* Pairs with has_finished. */
    atomic_store_explicit(&node->finished, true, memory_order_release);
    mutex_unlock(&node->lock);
    for (size_t i = 0; i < node->successors.count; i++)
        unblock(self, node->successors.nodes[i]);
    free(node->successors.nodes);
    release(node);
}

/* ---- The table ---- */

static void drop_readers(node_list *readers, bool all) {
    size_t kept = 0;
    for (size_t i = 0; i < readers->count; i++)
        if (all || has_finished(readers->nodes[i]))
            release(readers->nodes[i]);
        else
            readers->nodes[kept++] = readers->nodes[i];
    readers->count = kept;
}

static void empty_slot(slot *slot) {
    drop_readers(&slot->readers, true);
    free(slot->readers.nodes);
    release(slot->writer);
    *slot = (struct slot){0};
}

static slot *find_slot(dependence_table *table, void *address) {
    size_t index = (size_t)((uint64_t)(uintptr_t)address * 0x9e3779b97f4a7c15u >> 32);
    for (;; index++) {
        slot *slot = &table->slots[index & (table->capacity - 1)];
        if (!slot->used || slot->address == address)
            return slot;
    }
}

/* Leaves out the addresses whose tasks have all finished, so an endless stream of tasks needs only
 * a bounded table. */
static dependence_table *rebuild(dependence_table *old) {
    size_t old_capacity = old ? old->capacity : 0, live = 0, capacity = FIRST_SLOTS;
    for (size_t i = 0; i < old_capacity; i++) {
        slot *slot = &old->slots[i];
        drop_readers(&slot->readers, false);
        if (slot->readers.count || !has_finished(slot->writer))
            live++;
        else
            empty_slot(slot);
    }
    while (capacity < 4 * live)
        capacity *= 2;
    dependence_table *table = allocate(1, sizeof *table + capacity * sizeof(slot));
    table->used = live;
    table->capacity = capacity;
    for (size_t i = 0; i < old_capacity; i++)
        if (old->slots[i].used)
            *find_slot(table, old->slots[i].address) = old->slots[i];
    free(old);
    return table;
}

void depend_forget_children(task *parent) {
    for (size_t i = 0; i < parent->children->capacity; i++)
        empty_slot(&parent->children->slots[i]);
    free(parent->children);
    parent->children = NULL;
}

static void record_access(slot *slot, dependence_node *node, bool writes) {
    node_list *readers = &slot->readers;
    if (writes) {
        drop_readers(readers, true);
        retain(node);
        release(slot->writer);
        slot->writer = node;
        return;
    }
    if (readers->count == readers->capacity) {
        drop_readers(readers, false);
        if (2 * readers->count > readers->capacity)
            grow(readers);
    }
    append(readers, retain(node));
}

static void add_access(task *parent, dependence_node *node, void *address, bool writes) {
    if (!parent->children || 2 * parent->children->used >= parent->children->capacity)
        parent->children = rebuild(parent->children);
    slot *slot = find_slot(parent->children, address);
    order_after(slot->writer, node);
    for (size_t i = 0; writes && i < slot->readers.count; i++)
        order_after(slot->readers.nodes[i], node);
    /* A wait is over before the next sibling is created, so it need not be recorded. */
    if (!node->task)
        return;
    parent->children->used += !slot->used;
    slot->used = true;
    slot->address = address;
    record_access(slot, node, writes);
}

/* `depend` is either {total, writes, addresses...} or, with a first word of 0, {0, total, writes,
 * mutexinoutsets, reads, addresses..., depend objects...}. Addresses come in that order. */
static void add_accesses(task *parent, dependence_node *node, void **depend) {
    const uintptr_t *counts = (const uintptr_t *)depend;
    bool extended = counts[0] == 0;
    size_t total = counts[extended];
    if (!total)
        return;
    size_t writes = extended ? counts[2] + counts[3] : counts[1];
    size_t addresses = extended ? writes + counts[4] : total;
    void **items = depend + (extended ? 5 : 2);
    for (size_t i = 0; i < addresses; i++)
        add_access(parent, node, items[i], i < writes);
    for (size_t i = addresses; i < total; i++) {
        void **object = items[i];
        add_access(parent, node, object[0], (uintptr_t)object[1] != DEPEND_IN);
    }
}

void depend_submit(member *self, task *task, void **depend) {
    dependence_node *node = task->node = allocate(1, sizeof *node);
    atomic_init(&node->references, 1);
    atomic_init(&node->blockers, 1);
    node->task = task;
    add_accesses(task->parent, node, depend);
    unblock(self, node);
}

void depend_await(member *self, void **depend) {
    if (!self->task->children)
        return;
    dependence_node node = {0};
    add_accesses(self->task, &node, depend);
    task_search search = {.ancestor = self->task};
    while (atomic_load_explicit(&node.blockers, memory_order_seq_cst))
        task_help_or_wait(self, &search);
}
