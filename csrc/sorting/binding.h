/* What the files that face Python share. */
#ifndef WEAVE_SORTING_BINDING_H
#define WEAVE_SORTING_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL weavepy_sorting_array_api
#ifndef SORTING_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "platform/platform.h"
#include "sorting/passes.h"

extern PyTypeObject GateType;

PyObject *compaction_select(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *compaction_coordinates(PyObject *module, PyObject *mask);
PyObject *ordering_deal(PyObject *module, PyObject *args);
PyObject *ordering_divide(PyObject *module, PyObject *args);
PyObject *ordering_pack(PyObject *module, PyObject *args);
PyObject *ordering_unpack(PyObject *module, PyObject *args);

/* Whether this is an ndarray itself, of `least` numbers, dates or durations or more. */
static inline bool is_large_and_plain(PyObject *object, npy_intp least) {
    if (!PyArray_CheckExact(object))
        return false;
    PyArrayObject *array = (PyArrayObject *)object;
    npy_intp size = 1;
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        size *= PyArray_DIM(array, axis);
    return size >= least && PyArray_ISBEHAVED_RO(array) &&
           (PyArray_ISNUMBER(array) || PyArray_ISDATETIME(array));
}

static inline int check_signals(void *context) {
    /* Only the first thread handles them, and another that took the GIL at exit would be ended. */
    if (!weave_private_is_main_thread())
        return 0;
    PyThreadState **saved = context;
    PyEval_RestoreThread(*saved);
    int failed = PyErr_CheckSignals();
    *saved = PyEval_SaveThread();
    return failed;
}

/* Sets `status` to `call`, made without the GIL and with `options`. Non-zero leaves an error. */
#define RUN_RELEASED(status, call)                                                                 \
    do {                                                                                           \
        PyThreadState *saved = PyEval_SaveThread();                                                \
        weave_options options = {.poll = check_signals, .poll_context = &saved};                   \
        status = call;                                                                             \
        PyEval_RestoreThread(saved);                                                               \
        if (status == WEAVE_NO_MEMORY)                                                             \
            PyErr_NoMemory();                                                                      \
        else if (status && !PyErr_Occurred())                                                      \
            PyErr_Format(PyExc_RuntimeError, "the thread pool failed with status %d", status);     \
    } while (0)

#endif
