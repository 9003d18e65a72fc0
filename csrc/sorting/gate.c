/* Gate(original, ours, least): a callable that offers `ours` the calls on large, plain arrays.
 *
 * `original`, a function or the name of a method, gets all other calls, those that do not fit the
 * signature of `ours`, and those for which `ours` returns NotImplemented. It gets them with no
 * Python frame between, so its warnings and tracebacks name the caller's line. */
#include "sorting/binding.h"

#include <stddef.h>

typedef struct {
    PyObject ob_base;
    vectorcallfunc call;
    PyObject *original, *ours;
    Py_ssize_t least;
} Gate;

/* Clears a TypeError that has passed through no frame, and so comes from binding arguments. */
static bool clear_misfit(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    bool misfit = type == PyExc_TypeError && !traceback;
    PyErr_Restore(type, value, traceback);
    if (misfit)
        PyErr_Clear();
    return misfit;
}

static PyObject *gate_call(PyObject *object, PyObject *const *args, size_t flags, PyObject *names) {
    Gate *self = (Gate *)object;
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    if (count > 0 && is_large_and_plain(args[0], self->least)) {
        PyObject *result = PyObject_Vectorcall(self->ours, args, flags, names);
        if (result ? result != Py_NotImplemented : !clear_misfit())
            return result;
        Py_XDECREF(result);
    }
    if (!PyUnicode_CheckExact(self->original))
        return PyObject_Vectorcall(self->original, args, flags, names);
    if (count == 0)
        return PyErr_Format(PyExc_TypeError, "the method %U needs an object", self->original);
    return PyObject_VectorcallMethod(self->original, args, count, names);
}

static PyObject *gate_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *original, *ours;
    Py_ssize_t least;
    if (!PyArg_ParseTuple(args, "OOn", &original, &ours, &least))
        return NULL;
    Gate *self = (Gate *)type->tp_alloc(type, 0);
    if (self) {
        self->call = gate_call;
        self->original = Py_NewRef(original);
        self->ours = Py_NewRef(ours);
        self->least = least;
    }
    return (PyObject *)self;
}

static void gate_dealloc(PyObject *self) {
    Py_DECREF(((Gate *)self)->original);
    Py_DECREF(((Gate *)self)->ours);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject GateType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "weavepy.compiler.sorting._native.Gate",
    .tp_basicsize = sizeof(Gate),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Gate, call),
    .tp_call = PyVectorcall_Call,
    .tp_new = gate_new,
    .tp_dealloc = gate_dealloc,
};
