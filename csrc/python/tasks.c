/* What weavepy/runtime/tasks needs from the pool: workers, spares, and a task's surroundings. */
#include "python/grad_mode.h"
#include "python/nesting.h"
#include "scheduler/blocking.h"
#include "scheduler/config.h"
#include "scheduler/profile.h"
#include "scheduler/spin.h"
#include "scheduler/thread.h"
#include "scheduler/worker.h"

#include <pthread.h>

static PyObject *serve_function;
/* Whether a request for a worker is in the pool, and not yet taken. */
static _Atomic bool requested;

/* A thread that asks for a held GIL sleeps, and waking it takes longer than a short task. So when a
 * task is awaited at once, each side spins for a moment until the other has let go. Both counts are
 * only hints. */
static _Atomic int waiters, servers;
#define SPIN_FOR_WAITER_NS 15000

static bool may_spin(void) {
    return weave_private_cores() > 1 && !weave_private_contended();
}

static void spin_for_waiter(void) {
#ifndef Py_GIL_DISABLED
    uint64_t until = may_spin() ? weave_private_now_ns() + SPIN_FOR_WAITER_NS : 0;
    while (!atomic_load_explicit(&waiters, memory_order_relaxed) && weave_private_now_ns() < until)
        weave_cpu_relax();
#endif
}

static PyObject *spin_for_server(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    if (is_pool_thread() || !may_spin())
        Py_RETURN_NONE;
    weave_span span;
    weave_span_begin(&span, WEAVE_SPAN_WAIT, "wait", NULL);
    PyThreadState *saved = PyEval_SaveThread();
    atomic_fetch_add_explicit(&waiters, 1, memory_order_relaxed);
    for (weave_spin spin = {0}; atomic_load_explicit(&requested, memory_order_relaxed) ||
                                atomic_load_explicit(&servers, memory_order_relaxed);)
        if (!weave_private_spin(&spin))
            break;
    atomic_fetch_sub_explicit(&waiters, 1, memory_order_relaxed);
    PyEval_RestoreThread(saved);
    weave_span_end(&span);
    Py_RETURN_NONE;
}

/* Both sides hold the GIL, if there is one. */
static void full_fence(void) {
#ifdef Py_GIL_DISABLED
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

static int python_tasks(void *unused) {
    (void)unused;
    spin_for_waiter();
    PyGILState_STATE gil;
    if (!enter_python(&gil))
        return 0;
    atomic_fetch_add_explicit(&servers, 1, memory_order_relaxed);
    /* Pairs with request_worker: who finds the flag set has queued a task that this worker will
     * see. */
    atomic_store_explicit(&requested, false, memory_order_relaxed);
    full_fence();
    PyObject *result = PyObject_CallNoArgs(serve_function);
    if (!result)
        PyErr_WriteUnraisable(serve_function);
    Py_XDECREF(result);
    PyGILState_Release(gil);
    atomic_fetch_sub_explicit(&servers, 1, memory_order_relaxed);
    return 0;
}

static PyObject *request_worker(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    /* Pairs with python_tasks. While every worker is busy the flag stays set, and is only read. */
    full_fence();
    if (atomic_load_explicit(&requested, memory_order_relaxed) ||
        atomic_exchange_explicit(&requested, true, memory_order_acq_rel))
        Py_RETURN_NONE;
    weave_task *task = weave_spawn(python_tasks, NULL);
    if (!task) {
        atomic_store_explicit(&requested, false, memory_order_relaxed);
        return PyErr_NoMemory();
    }
    weave_release(task);
    Py_RETURN_NONE;
}

static void after_fork_in_child(void) {
    atomic_store_explicit(&waiters, 0, memory_order_relaxed);
    atomic_store_explicit(&servers, 0, memory_order_relaxed);
    atomic_store_explicit(&requested, false, memory_order_relaxed);
}

static PyObject *connect_tasks(PyObject *Py_UNUSED(module), PyObject *serve) {
    serve_function = Py_NewRef(serve);
    pthread_atfork(NULL, NULL, after_fork_in_child);
    Py_RETURN_NONE;
}

/* ---- Waiting ---- */

static PyObject *block(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (count < 1)
        return PyErr_Format(PyExc_TypeError, "block needs a function");
    weave_span span;
    weave_span_begin(&span, WEAVE_SPAN_WAIT, "wait", NULL);
    weave_private_block_begin();
    PyObject *result = PyObject_Vectorcall(arguments[0], arguments + 1, (size_t)count - 1, NULL);
    weave_private_block_end();
    weave_span_end(&span);
    return result;
}

static PyObject *may_run_tasks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyBool_FromLong((is_pool_thread() || weave_private_short_of_threads()) &&
                           !weave_private_stack_is_low());
}

static PyObject *short_of_threads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyBool_FromLong(weave_private_short_of_threads());
}

/* ---- Surroundings: from the top, the grad mode, the thread cap and the floating-point mode ----
 */

#define GRAD_MODE_SHIFT 48

/* All but the grad mode. */
static uint64_t swap_surroundings(uint64_t wanted) {
    uint32_t mode = weave_float_mode();
    if (mode != (uint32_t)wanted)
        weave_set_float_mode((uint32_t)wanted);
    int cap = weave_set_thread_cap((uint16_t)(wanted >> 32));
    return (uint64_t)(cap > 0 ? cap : 0) << 32 | mode;
}

static PyObject *surroundings(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    int grad_mode = grad_mode_read();
    if (grad_mode < 0)
        return NULL;
    uint64_t own = swap_surroundings(weave_float_mode());
    swap_surroundings(own);
    return PyLong_FromUnsignedLongLong((uint64_t)grad_mode << GRAD_MODE_SHIFT | own);
}

static PyObject *path(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyLong_FromLongLong(weave_profiling() ? weave_private_path() : 0);
}

static PyObject *call_task(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *function, *positional, *context, *name = NULL;
    unsigned long long wanted;
    long long path_ns;
    if (!PyArg_ParseTuple(arguments, "OO!OKL", &function, &PyTuple_Type, &positional, &context,
                          &wanted, &path_ns) ||
        PyContext_Enter(context) < 0)
        return NULL;
    uint64_t own = swap_surroundings(wanted);
    weave_span span = {0};
    int64_t own_path_ns = 0;
    if (weave_profiling()) {
        own_path_ns = weave_private_swap_path(path_ns);
        weave_span_begin(&span, WEAVE_SPAN_TASK, profile_name(function, &name), NULL);
    }
    PyObject *undo = grad_mode_enter((int)(wanted >> GRAD_MODE_SHIFT));
    count_task_in_chunk(1);
    PyObject *result = undo ? PyObject_Call(function, positional, NULL) : NULL;
    count_task_in_chunk(-1);
    bool failed = !result;
    if (failed)
        result = fetch_error();
    if (!grad_mode_leave(undo)) {
        failed = true;
        Py_XSETREF(result, fetch_error());
    }
    if (span.session) {
        weave_span_end(&span);
        path_ns = weave_private_swap_path(own_path_ns);
    }
    Py_XDECREF(name);
    swap_surroundings(own);
    if (PyContext_Exit(context) < 0)
        Py_CLEAR(result);
    return result ? Py_BuildValue("ONL", failed ? Py_True : Py_False, result, path_ns) : NULL;
}

PyMethodDef task_functions[] = {
    {"connect_tasks", connect_tasks, METH_O, NULL},
    {"request_worker", request_worker, METH_NOARGS, NULL},
    {"spin_for_server", spin_for_server, METH_NOARGS, NULL},
    FAST_FUNCTION(block),
    {"may_run_tasks", may_run_tasks, METH_NOARGS, NULL},
    {"short_of_threads", short_of_threads, METH_NOARGS, NULL},
    {"surroundings", surroundings, METH_NOARGS, NULL},
    {"path", path, METH_NOARGS, NULL},
    {"call_task", call_task, METH_VARARGS, NULL},
    {0},
};
