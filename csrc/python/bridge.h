/* weavepy.runtime._bridge: the part of the binding that calls Python from the pool.
 *
 * It uses Python's C API where the rest uses cffi, for two reasons. A KeyboardInterrupt can arrive
 * before a cffi callback has entered its `try`, and would be lost. And every cffi call gives up the
 * GIL, which would cost a thread switch for each task. */
#ifndef WEAVEPY_BRIDGE_H
#define WEAVEPY_BRIDGE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "platform/platform.h"

#if PY_VERSION_HEX < 0x030d0000
#define Py_IsFinalizing _Py_IsFinalizing
#endif

#define FAST_FUNCTION(name) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, NULL}

/* The functions that each file adds to the module. _bridge.pyi describes them. */
extern PyMethodDef interpreter_functions[], grad_mode_functions[], loop_functions[],
    nesting_functions[], task_functions[], work_queue_functions[];

/* Gives this thread a Python thread state for the rest of its life, without taking the GIL. Fails
 * on all but the main thread once Python is shutting down. */
bool adopt_thread(void);
/* Takes the GIL, or fails as adopt_thread does. */
bool enter_python(PyGILState_STATE *gil);
/* Whether this is one of the pool's workers, or a thread that start_thread made. */
bool is_pool_thread(void);
/* Only the main thread runs Python's signal handlers. */
bool on_main_thread(void);
/* A copy of the context variables, which also says whether this is a daemon thread. */
PyObject *context_for_workers(void);

/* Takes over the exception that is being raised, with its traceback. */
PyObject *fetch_error(void);
/* Raises `error`, and takes over the reference. Returns NULL. */
PyObject *restore_error(PyObject *error);

/* What a profile calls `function`, or NULL. The caller releases `*owner`, which holds the text. */
const char *profile_name(PyObject *function, PyObject **owner);

#endif
