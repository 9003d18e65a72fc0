/* Calls Python from the pool. This is C and not a cffi callback so that no exception is lost: a
 * KeyboardInterrupt can arrive before a callback has entered its `try`. */
#include <Python.h>
#include <pthread.h>

#include "scheduler/private.h"

#include "python/bridge_api.h"

/* Handing over the GIL costs tens of microseconds, so Python chunks are long. */
#define PYTHON_CHUNK_NS 250000

#if PY_VERSION_HEX < 0x030d0000
#define Py_IsFinalizing _Py_IsFinalizing
#endif

static PyObject *run_task_function, *warn_function;
static pthread_key_t state_key;

/* ---- Entering Python ---- */

static void drop_thread_state(void *state) {
    if (Py_IsFinalizing())
        return;
    PyEval_RestoreThread(state);
    PyThreadState_Clear(state);
    PyThreadState_DeleteCurrent();
}

__attribute__((constructor)) static void set_up(void) {
    pthread_key_create(&state_key, drop_thread_state);
}

static void keep(PyObject **place, PyObject *function) {
    PyGILState_STATE gil = PyGILState_Ensure();
    *place = Py_NewRef(function);
    PyGILState_Release(gil);
}

/* Takes the GIL. Fails on a worker once the interpreter is shutting down. */
static bool enter_python(PyGILState_STATE *gil) {
    if (Py_IsFinalizing() && weave_private_is_worker())
        return false;
    if (!PyGILState_GetThisThreadState()) {
        /* A worker keeps its thread state, and so its threading.local values, until it ends. */
        PyGILState_Ensure();
        pthread_setspecific(state_key, PyEval_SaveThread());
    }
    *gil = PyGILState_Ensure();
    return true;
}

/* Moves the exception that is being raised to the loop's list. */
static int keep_error(const weavepy_loop *loop) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    if (PyList_Append(loop->errors, error) != 0)
        PyErr_Clear();
    Py_DECREF(type);
    Py_DECREF(error);
    Py_XDECREF(traceback);
    return WEAVEPY_RAISED;
}

static int call(const weavepy_loop *loop, PyObject *function, const char *format, long long first,
                long long second) {
    PyGILState_STATE gil;
    if (!enter_python(&gil))
        return WEAVE_CANCELLED;
    PyObject *result = PyObject_CallFunction(function, format, first, second);
    int status = result ? 0 : keep_error(loop);
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return status;
}

/* ---- Loops ---- */

typedef struct running_loop {
    const weavepy_loop *loop;
    _Atomic int64_t done;
} running_loop;

static int run_chunk(int64_t start, int64_t stop, void *context) {
    running_loop *running = context;
    const weavepy_loop *loop = running->loop;
    int status = loop->chunk ? call(loop, loop->chunk, "LL", start, stop)
                             : loop->native(start, stop, loop->native_context);
    if (loop->report && status == 0)
        atomic_fetch_add_explicit(&running->done, stop - start, memory_order_relaxed);
    return status;
}

static int join_stage(void **state, void *context) {
    (void)state, (void)context;
    return 0;
}

static int chunk_stage(int64_t start, int64_t stop, void *state, void *context) {
    (void)state;
    return run_chunk(start, stop, context);
}

static int leave_stage(void *state, void *context) {
    (void)state;
    const weavepy_loop *loop = ((running_loop *)context)->loop;
    return call(loop, loop->leave, NULL, 0, 0);
}

static int poll_python(void *context) {
    running_loop *running = context;
    const weavepy_loop *loop = running->loop;
    PyGILState_STATE gil;
    if (!enter_python(&gil))
        return WEAVE_CANCELLED;
    int status = PyErr_CheckSignals() == 0 ? 0 : keep_error(loop);
    if (status == 0 && loop->report)
        status = call(loop, loop->report, "L",
                      atomic_load_explicit(&running->done, memory_order_relaxed), 0);
    PyGILState_Release(gil);
    return status;
}

int weavepy_run_loop(const weavepy_loop *loop) {
    static const weave_stages stages = {join_stage, chunk_stage, leave_stage};
    running_loop running = {.loop = loop};
    weave_options options = {
        .grain = loop->grain,
        .name = loop->name,
        .poll = loop->check_signals || loop->report ? poll_python : NULL,
        .poll_context = &running,
    };
    bool direct = !loop->chunk && !loop->report;
    /* While the interpreter shuts down, only this thread may still run Python. */
    int cap = Py_IsFinalizing() ? weave_set_thread_cap(1) : -1;
    int status = weave_private_run(&(weave_job){
        .stop = loop->count,
        .body = direct ? loop->native : run_chunk,
        .stages = loop->leave ? &stages : NULL,
        .context = direct ? loop->native_context : &running,
        .options = &options,
        .identity = loop->identity,
        .weight = loop->weight,
        .min_chunk_ns = loop->chunk ? PYTHON_CHUNK_NS : 0,
    });
    if (cap >= 0)
        weave_set_thread_cap(cap);
    return status;
}

/* ---- Tasks ---- */

static int run_task(void *ticket) {
    PyGILState_STATE gil;
    if (!enter_python(&gil))
        return 0;
    PyObject *result = PyObject_CallFunction(run_task_function, "n", (Py_ssize_t)ticket);
    if (!result)
        PyErr_WriteUnraisable(run_task_function);
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return 0;
}

void weavepy_on_task(void *function) {
    keep(&run_task_function, function);
}

bool weavepy_submit(uintptr_t ticket) {
    weave_task *task = weave_spawn(run_task, (void *)ticket);
    weave_release(task);
    return task != NULL;
}

uint32_t weavepy_float_mode(void) {
    return weave_float_mode();
}

void weavepy_set_float_mode(uint32_t mode) {
    if (weave_float_mode() != mode)
        weave_set_float_mode(mode);
}

/* ---- Warnings ---- */

static int warn_in_main_thread(void *message) {
    PyObject *result = PyObject_CallFunction(warn_function, "y", (const char *)message);
    if (!result)
        PyErr_WriteUnraisable(warn_function); /* the code that we interrupted is not to blame */
    Py_XDECREF(result);
    return 0;
}

/* The pool may warn from any thread and in any state, so it must not wait for the GIL. */
static void queue_warning(const char *message) {
    if (Py_IsFinalizing() || Py_AddPendingCall(warn_in_main_thread, (void *)message) != 0)
        fprintf(stderr, "weavepy: %s\n", message);
}

void weavepy_on_warning(void *function) {
    keep(&warn_function, function);
    weave_private_on_warning(queue_warning);
}
