#include "python/nesting.h"

#include <pthread.h>

static _Thread_local running_chunk *innermost;

/* Of the chunks whose sites are `for_task`. */
static _Atomic int running;

call_site this_call_site(void) {
    bool for_task = innermost ? innermost->site->for_task : is_pool_thread();
    bool for_main =
        on_main_thread() || (innermost && !innermost->tasks && innermost->site->for_main);
    return (call_site){PyThread_get_thread_ident(), innermost, for_task, for_main, false};
}

static void count(const running_chunk *chunk, int change) {
    if (chunk->site->for_task)
        atomic_fetch_add_explicit(&running, change, memory_order_relaxed);
}

void chunk_begin(running_chunk *chunk, const call_site *site) {
    *chunk = (running_chunk){.site = site, .before = innermost};
    innermost = chunk;
    count(chunk, 1);
}

void chunk_end(const running_chunk *chunk) {
    innermost = chunk->before;
    count(chunk, -1);
}

void count_task_in_chunk(int change) {
    if (innermost)
        innermost->tasks += change;
}

bool take_outer_interrupt(const call_site *site) {
    for (running_chunk *chunk = site->inside; chunk; chunk = chunk->site->inside)
        if (atomic_load_explicit(&chunk->site->interrupted, memory_order_relaxed))
            return !atomic_exchange_explicit(&chunk->told, true, memory_order_relaxed);
    return false;
}

/* A site may lie on another thread's stack, which the child will give to a new thread. */
static void after_fork_in_child(void) {
    static const call_site left_behind;
    atomic_store_explicit(&running, 0, memory_order_relaxed);
    for (running_chunk *chunk = innermost; chunk; chunk = chunk->before)
        chunk->site = &left_behind;
}

__attribute__((constructor)) static void set_up(void) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static PyObject *enclosing_chunks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    PyObject *found = PyList_New(0);
    for (const running_chunk *chunk = innermost; found && chunk && chunk->site->for_task;
         chunk = chunk->site->inside) {
        PyObject *pair =
            Py_BuildValue("Kk", (unsigned long long)(uintptr_t)chunk, chunk->site->thread);
        if (!pair || PyList_Append(found, pair) < 0)
            Py_CLEAR(found);
        Py_XDECREF(pair);
    }
    return found;
}

static PyObject *running_chunks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyLong_FromLong(atomic_load_explicit(&running, memory_order_relaxed));
}

static PyObject *holds_place(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyBool_FromLong(innermost || is_pool_thread());
}

PyMethodDef nesting_functions[] = {
    {"enclosing_chunks", enclosing_chunks, METH_NOARGS, NULL},
    {"running_chunks", running_chunks, METH_NOARGS, NULL},
    {"holds_place", holds_place, METH_NOARGS, NULL},
    {0},
};
