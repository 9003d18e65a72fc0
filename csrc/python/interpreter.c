/* How the pool's threads get into Python, and how exceptions and warnings get out. */
#include "python/bridge.h"
#include "scheduler/warning.h"
#include "scheduler/worker.h"

#include <pthread.h>

static pthread_key_t state_key;
static unsigned long main_thread;
static _Thread_local bool started_here;
static PyObject *warn_function, *name_function, *pass_on_function;

/* ---- Thread states ---- */

static void drop_thread_state(void *state) {
    if (Py_IsFinalizing())
        return;
    /* Python's own key may be cleared by now. Then this makes a second state, under which the
     * finalisers of threading.local values can still take the GIL. */
    PyGILState_Ensure();
    PyThreadState *current = PyThreadState_Get();
    PyThreadState_Clear(state);
    if (current != state) {
        PyThreadState_Clear(current);
        PyThreadState_Delete(state);
    }
    PyThreadState_DeleteCurrent();
}

bool adopt_thread(void) {
    if (Py_IsFinalizing())
        return on_main_thread();
    if (PyGILState_GetThisThreadState())
        return true;
    PyThreadState *state = PyThreadState_New(PyInterpreterState_Main());
    pthread_setspecific(state_key, state);
    return state != NULL;
}

bool enter_python(PyGILState_STATE *gil) {
    if (!adopt_thread())
        return false;
    *gil = PyGILState_Ensure();
    return true;
}

bool is_pool_thread(void) {
    return started_here || weave_private_is_worker();
}

bool on_main_thread(void) {
    return PyThread_get_thread_ident() == main_thread;
}

PyObject *context_for_workers(void) {
    PyObject *context = PyContext_CopyCurrent();
    if (!context || on_main_thread() || is_pool_thread())
        return context;
    PyObject *result = PyObject_CallOneArg(pass_on_function, context);
    if (!result)
        Py_CLEAR(context);
    Py_XDECREF(result);
    return context;
}

static void after_fork_in_child(void) {
    main_thread = PyThread_get_thread_ident();
    started_here = false;
}

__attribute__((constructor)) static void set_up(void) {
    pthread_key_create(&state_key, drop_thread_state);
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

/* ---- Threads beside the workers ---- */

static void run_thread(void *function) {
    started_here = true;
    PyGILState_STATE gil;
    if (!enter_python(&gil))
        return;
    PyObject *result = PyObject_CallNoArgs(function);
    if (!result)
        PyErr_WriteUnraisable(function);
    Py_XDECREF(result);
    Py_DECREF(function);
    PyGILState_Release(gil);
}

/* Python's own way refuses once exit has begun, when tasks still run. */
static PyObject *start_thread(PyObject *Py_UNUSED(module), PyObject *function) {
    if (PyThread_start_new_thread(run_thread, Py_NewRef(function)) != PYTHREAD_INVALID_THREAD_ID)
        Py_RETURN_TRUE;
    Py_DECREF(function);
    Py_RETURN_FALSE;
}

/* ---- Exceptions ---- */

PyObject *fetch_error(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

PyObject *restore_error(PyObject *error) {
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
    return NULL;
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

/* ---- Names ---- */

const char *profile_name(PyObject *function, PyObject **owner) {
    *owner = PyObject_CallOneArg(name_function, function);
    if (*owner && PyBytes_Check(*owner))
        return PyBytes_AS_STRING(*owner);
    if (!*owner && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
        PyErr_SetInterrupt(); /* it comes again where it can be raised */
    PyErr_Clear();
    return NULL;
}

/* ---- The module's functions ---- */

static PyObject *connect_interpreter(PyObject *Py_UNUSED(module), PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "kOOO", &main_thread, &warn_function, &name_function,
                          &pass_on_function))
        return NULL;
    Py_INCREF(pass_on_function);
    Py_INCREF(name_function);
    Py_INCREF(warn_function);
    weave_private_on_warning(queue_warning);
    Py_RETURN_NONE;
}

static PyObject *is_worker(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyBool_FromLong(is_pool_thread());
}

static PyObject *is_extra_thread(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyBool_FromLong(started_here);
}

static PyObject *is_main_thread(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyBool_FromLong(on_main_thread());
}

PyMethodDef interpreter_functions[] = {
    {"connect_interpreter", connect_interpreter, METH_VARARGS, NULL},
    {"start_thread", start_thread, METH_O, NULL},
    {"is_worker", is_worker, METH_NOARGS, NULL},
    {"is_extra_thread", is_extra_thread, METH_NOARGS, NULL},
    {"on_main_thread", is_main_thread, METH_NOARGS, NULL},
    {0},
};
