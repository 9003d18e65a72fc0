#include "openmp/spares.h"

#include <stdlib.h>

/* Room for as many tasks as a creator may have unfinished: see task.c. */
#define BATCHES_PER_MEMBER 16

static int count_of(depot *depot) {
    return atomic_load_explicit(&depot->count, memory_order_relaxed);
}

static void free_list(spare *first) {
    for (spare *next; first; first = next) {
        next = first->next;
        free(first);
    }
}

bool spares_refill(spares *own, depot *depot) {
    if (!own->batch && count_of(depot)) {
        mutex_lock(&depot->lock);
        if ((own->batch = depot->batches)) {
            depot->batches = own->batch->next_batch;
            atomic_store_explicit(&depot->count, count_of(depot) - 1, memory_order_relaxed);
        }
        mutex_unlock(&depot->lock);
    }
    *own = (spares){.loose = own->batch, .count = own->batch ? SPARES_PER_BATCH : 0};
    return own->loose;
}

void spares_set_aside(spares *own, depot *depot, int members) {
    spare *surplus = own->batch;
    *own = (spares){.batch = own->loose};
    if (!surplus || count_of(depot) >= BATCHES_PER_MEMBER * members) {
        free_list(surplus);
        return;
    }
    mutex_lock(&depot->lock);
    surplus->next_batch = depot->batches;
    depot->batches = surplus;
    atomic_store_explicit(&depot->count, count_of(depot) + 1, memory_order_relaxed);
    mutex_unlock(&depot->lock);
}

void spares_free(spares *own) {
    free_list(own->loose);
    free_list(own->batch);
}

void depot_free(depot *depot) {
    for (spare *batch; (batch = depot->batches);) {
        depot->batches = batch->next_batch;
        free_list(batch);
    }
}
