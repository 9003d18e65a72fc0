/* The parent keeps a table, which only its own thread touches: for each address, the last child
 * that writes it and the children that have read it since. A mutexinoutset counts as a write, which
 * picks one of the orders that it allows. */
#include "openmp/depend.h"

#include <stdlib.h>

#define FIRST_ENTRIES 16

typedef struct entry {
    void *address;
    bool used;
    dependence_node *writer;
    node_list readers;
} entry;

struct dependence_table {
    size_t used, capacity;
    dependence_node
        *writer_of_all; /* the latest to name omp_all_memory; the entries came after it */
    entry entries[];
};

/* ---- Nodes ---- */

static dependence_node *retain(dependence_node *node) {
    atomic_fetch_add_explicit(&node->references, 1, memory_order_relaxed);
    return node;
}

static void release(dependence_node *node) {
    member *self = running_member;
    /* Pairs with itself: the last one sees all that the others did. */
    if (node && atomic_fetch_sub_explicit(&node->references, 1, memory_order_acq_rel) == 1)
        spares_give(&self->spare_nodes, &self->team->node_depot, self->size, node);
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
        if (earlier->first_successor)
            append(&earlier->successors, node);
        else
            earlier->first_successor = node;
    }
    mutex_unlock(&earlier->lock);
}

static bool unblock(dependence_node *node) {
    return atomic_fetch_sub_explicit(&node->blockers, 1, memory_order_seq_cst) == 1;
}

static void pass_on(member *self, dependence_node *successor, task_search *search) {
    task *task = successor->task; /* a wait's node is gone as soon as it has no blockers */
    if (unblock(successor) && task)
        task_keep_or_enqueue(self, task, search);
}

void depend_finish(member *self, dependence_node *node, task_search *search) {
    mutex_lock(&node->lock);
    /* Pairs with has_finished. */
    atomic_store_explicit(&node->finished, true, memory_order_release);
    mutex_unlock(&node->lock);
    if (node->first_successor)
        pass_on(self, node->first_successor, search);
    for (size_t i = 0; i < node->successors.count; i++)
        pass_on(self, node->successors.nodes[i], search);
    if (node->successors.nodes)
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

static void empty_entry(entry *entry) {
    drop_readers(&entry->readers, true);
    free(entry->readers.nodes);
    release(entry->writer);
    *entry = (struct entry){0};
}

static entry *find_entry(dependence_table *table, void *address) {
    size_t index = (size_t)(scramble((uintptr_t)address) >> 32);
    for (;; index++) {
        entry *entry = &table->entries[index & (table->capacity - 1)];
        if (!entry->used || entry->address == address)
            return entry;
    }
}

/* Leaves out the addresses whose tasks have all finished, so an endless stream of tasks needs only
 * a bounded table. */
static dependence_table *rebuild(dependence_table *old) {
    size_t old_capacity = old ? old->capacity : 0, live = 0, capacity = FIRST_ENTRIES;
    for (size_t i = 0; i < old_capacity; i++) {
        entry *entry = &old->entries[i];
        drop_readers(&entry->readers, false);
        if (entry->readers.count || !has_finished(entry->writer))
            live++;
        else
            empty_entry(entry);
    }
    while (capacity < 4 * live)
        capacity *= 2;
    dependence_table *table = allocate(1, sizeof *table + capacity * sizeof(entry));
    table->writer_of_all = old ? old->writer_of_all : NULL;
    table->used = live;
    table->capacity = capacity;
    for (size_t i = 0; i < old_capacity; i++)
        if (old->entries[i].used)
            *find_entry(table, old->entries[i].address) = old->entries[i];
    free(old);
    return table;
}

void depend_forget_children(task *parent) {
    for (size_t i = 0; i < parent->children->capacity; i++)
        empty_entry(&parent->children->entries[i]);
    release(parent->children->writer_of_all);
    free(parent->children);
    parent->children = NULL;
}

static void record_access(entry *entry, dependence_node *node, bool writes) {
    node_list *readers = &entry->readers;
    if (writes) {
        drop_readers(readers, true);
        retain(node);
        release(entry->writer);
        entry->writer = node;
        return;
    }
    if (readers->count == readers->capacity) {
        drop_readers(readers, false);
        if (2 * readers->count > readers->capacity)
            grow(readers);
    }
    append(readers, retain(node));
}

static void order_after_entry(const entry *entry, dependence_node *node, bool writes) {
    order_after(entry->writer, node);
    for (size_t i = 0; writes && i < entry->readers.count; i++)
        order_after(entry->readers.nodes[i], node);
}

void depend_on_everything(dependence_node *node) {
    dependence_table *table = node->parent->children;
    for (size_t i = 0; table && i < table->capacity; i++)
        order_after_entry(&table->entries[i], node, true);
    if (table)
        order_after(table->writer_of_all, node);
    if (!node->task)
        return;
    if (table)
        depend_forget_children(node->parent);
    node->parent->children = rebuild(NULL);
    node->parent->children->writer_of_all = retain(node);
}

void depend_on(dependence_node *node, void *address, bool writes) {
    task *parent = node->parent;
    if (!parent->children || 2 * parent->children->used >= parent->children->capacity)
        parent->children = rebuild(parent->children);
    entry *entry = find_entry(parent->children, address);
    order_after(parent->children->writer_of_all, node);
    order_after_entry(entry, node, writes);
    /* A wait is over before the next sibling is created, so it need not be recorded. */
    if (!node->task)
        return;
    parent->children->used += !entry->used;
    entry->used = true;
    entry->address = address;
    record_access(entry, node, writes);
}

bool depend_submit(member *self, task *task, const dependences *depend) {
    dependence_node *node = task->node =
        spares_take(&self->spare_nodes, &self->team->node_depot, sizeof *node);
    *node = (dependence_node){.references = 1, .blockers = 1, .parent = task->parent, .task = task};
    depend->declare(node, depend->list);
    return unblock(node);
}
