/* A guard before numba's `workqueue` threading layer, which aborts the process if two threads enter
 * it. A region that finds it busy runs on its own thread. */
#include "python/bridge.h"

#include <pthread.h>

/* Given the whole region's arguments, it does all of the work. */
typedef void (*kernel_fn)(char **arguments, size_t *dimensions, size_t *steps, void *data);
typedef void (*region_fn)(kernel_fn kernel, char **arguments, size_t *dimensions, size_t *steps,
                          void *data, size_t inner_rank, size_t arrays, int threads);

static region_fn numbas_region;
static int (*numbas_thread_id)(void);
static _Atomic bool busy;

static void guarded_region(kernel_fn kernel, char **arguments, size_t *dimensions, size_t *steps,
                           void *data, size_t inner_rank, size_t arrays, int threads) {
    bool taken = !atomic_exchange_explicit(&busy, true, memory_order_acquire);
    /* A reduction has `threads` partials, and indexes them by the id, which is 0 except on numba's
     * own threads. One of those that has lowered its count is left to numba's error. */
    if (taken || numbas_thread_id() >= threads)
        numbas_region(kernel, arguments, dimensions, steps, data, inner_rank, arrays, threads);
    else
        kernel(arguments, dimensions, steps, data);
    if (taken)
        atomic_store_explicit(&busy, false, memory_order_release);
}

static void after_fork_in_child(void) {
    atomic_store_explicit(&busy, false, memory_order_relaxed);
}

static PyObject *guard_work_queue(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long long region, thread_id;
    if (!PyArg_ParseTuple(arguments, "KK", &region, &thread_id))
        return NULL;
    if (!numbas_region) {
        numbas_region = (region_fn)(uintptr_t)region;
        numbas_thread_id = (int (*)(void))(uintptr_t)thread_id;
        pthread_atfork(NULL, NULL, after_fork_in_child);
    }
    return PyLong_FromUnsignedLongLong((uintptr_t)guarded_region);
}

PyMethodDef work_queue_functions[] = {
    {"guard_work_queue", guard_work_queue, METH_VARARGS, NULL},
    {0},
};
