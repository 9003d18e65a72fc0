#include "openmp/gomp_depend.h"

/* In an omp_depend_t, the kind that only reads. */
#define DEPEND_IN 1

/* omp_all_memory is a write to the null address. */
static void declare(dependence_node *node, void *address, bool writes) {
    if (writes && !address)
        depend_on_everything(node);
    else
        depend_on(node, address, writes);
}

/* `depend` is either {total, writes, addresses...} or, with a first word of 0, {0, total, writes,
 * mutexinoutsets, reads, addresses..., depend objects...}. Addresses come in that order. */
void gomp_declare_dependences(dependence_node *node, const void *list) {
    void *const *depend = list;
    const uintptr_t *counts = (const uintptr_t *)depend;
    bool extended = counts[0] == 0;
    size_t total = counts[extended];
    if (!total)
        return;
    size_t writes = extended ? counts[2] + counts[3] : counts[1];
    size_t addresses = extended ? writes + counts[4] : total;
    void *const *items = depend + (extended ? 5 : 2);
    for (size_t i = 0; i < addresses; i++)
        declare(node, items[i], i < writes);
    for (size_t i = addresses; i < total; i++) {
        void **object = items[i];
        declare(node, object[0], (uintptr_t)object[1] != DEPEND_IN);
    }
}
