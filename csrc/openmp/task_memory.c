#include "openmp/task_memory.h"

void task_init_implicit(task *implicit) {
    atomic_init(&implicit->counts, REFERENCE);
    implicit->root = implicit;
}

void record_release(member *self, task *held, uint64_t amount) {
    while (atomic_fetch_sub_explicit(&held->counts, amount, memory_order_seq_cst) == amount) {
        task *next = record_referent(held);
        record_recycle(self, held);
        held = next;
        amount = REFERENCE;
    }
}

task *task_new(member *self, bool final, size_t size, size_t alignment) {
    task *created = record_create(self, final);
    created->constructed = false;
    created->priority = 0;
    if (size <= sizeof created->small_data && alignment <= _Alignof(task))
        created->data = created->small_data;
    else
        created->data = created->large_data = allocate_aligned(alignment, size);
    return created;
}
