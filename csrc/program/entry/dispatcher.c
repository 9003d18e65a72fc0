/* The base class of fused functions: finds the specialization that fits a call. */
#include "program/entry/entry.h"

#include <stddef.h>

#define HINT_BITS 12
#define MOST_HASHED 16 /* arguments, or items of a tuple */

/* The hints only guide the search, so a lost update does no harm. */
typedef struct Dispatcher {
    PyObject ob_base;
    vectorcallfunc vectorcall;
    PyObject *specializations; /* a tuple, replaced whole so that calls in flight are not upset */
    _Atomic uint8_t last;      /* where the latest search ended */
    _Atomic uint8_t hints[1 << HINT_BITS]; /* where it ended for arguments like these */
} Dispatcher;

static PyObject *snapshot(PyObject *object, void *Py_UNUSED(closure)) {
    PyObject *specializations;
    Py_BEGIN_CRITICAL_SECTION(object);
    specializations = Py_XNewRef(((Dispatcher *)object)->specializations);
    Py_END_CRITICAL_SECTION();
    return specializations ? specializations : PyTuple_New(0);
}

static int replace(PyObject *object, PyObject *specializations, void *Py_UNUSED(closure)) {
    bool valid = specializations && PyTuple_CheckExact(specializations);
    for (Py_ssize_t index = 0; valid && index < PyTuple_GET_SIZE(specializations); index++)
        valid = Py_IS_TYPE(PyTuple_GET_ITEM(specializations, index), &SpecializationType);
    if (!valid) {
        PyErr_SetString(PyExc_TypeError, "expected a tuple of specializations");
        return -1;
    }
    Py_BEGIN_CRITICAL_SECTION(object);
    Py_XSETREF(((Dispatcher *)object)->specializations, Py_NewRef(specializations));
    Py_END_CRITICAL_SECTION();
    return 0;
}

/* Of all that commonly tells one trace from another. Floats never do. */
static uint64_t hash_arguments(PyObject *const *arguments, Py_ssize_t count, int depth) {
    uint64_t hash = 0;
    for (Py_ssize_t index = 0; index < Py_MIN(count, MOST_HASHED); index++) {
        PyObject *each = arguments[index];
        uint64_t own = (uintptr_t)each;
        int overflow;
        if (PyArray_CheckExact(each)) {
            PyArrayObject *array = (PyArrayObject *)each;
            own = (uint64_t)PyArray_TYPE(array);
            for (int axis = 0; axis < PyArray_NDIM(array); axis++)
                own = mix_hash(own, ((uint64_t)PyArray_DIM(array, axis) << 24) +
                                        (uint64_t)PyArray_STRIDE(array, axis));
        } else if (PyLong_CheckExact(each)) {
            own = (uint64_t)PyLong_AsLongLongAndOverflow(each, &overflow);
        } else if (PyUnicode_CheckExact(each)) {
            own = (uint64_t)PyObject_Hash(each);
        } else if (PyTuple_CheckExact(each) && depth > 0) {
            own = hash_arguments(PySequence_Fast_ITEMS(each), PyTuple_GET_SIZE(each), depth - 1);
        } else if (!PyBool_Check(each) && !PyFunction_Check(each)) {
            own = (uintptr_t)Py_TYPE(each);
        }
        hash = mix_hash(hash, own);
    }
    return hash;
}

/* Tries the trace that such arguments had last time, then the last one used, then the rest.
 * A call is forwarded only if no program takes it. */
static outcome search(Dispatcher *self, PyObject *const *arguments, Py_ssize_t positional,
                      PyObject *keywords, PyObject **result) {
    PyObject *all = snapshot((PyObject *)self, NULL);
    if (!all)
        return OUTCOME_ERROR;
    Py_ssize_t count = PyTuple_GET_SIZE(all);
    Py_ssize_t given = positional + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    uint64_t hash = count > 1 ? hash_arguments(arguments, given, 2) : 0;
    _Atomic uint8_t *hint = &self->hints[hash >> (64 - HINT_BITS)];
    Py_ssize_t hinted = atomic_load_explicit(hint, memory_order_relaxed);
    Py_ssize_t last = atomic_load_explicit(&self->last, memory_order_relaxed);
    outcome status = OUTCOME_MISMATCH;
    PyObject *fallback = NULL;
    for (Py_ssize_t turn = -2; turn < count && status == OUTCOME_MISMATCH; turn++) {
        Py_ssize_t index = turn == -2 ? hinted : turn == -1 ? last : count - 1 - turn;
        if (index >= count || (turn > -2 && index == hinted) || (turn > -1 && index == last))
            continue;
        Specialization *candidate = (Specialization *)PyTuple_GET_ITEM(all, index);
        status = specialization_call(candidate, arguments, positional, keywords, result);
        if (status == OUTCOME_FORWARD) {
            Py_XSETREF(fallback, *result);
            *result = NULL;
            status = OUTCOME_MISMATCH;
        }
        if (status == OUTCOME_OK && turn > -2)
            atomic_store_explicit(hint, (uint8_t)index, memory_order_relaxed);
        if (status == OUTCOME_OK && index != last)
            atomic_store_explicit(&self->last, (uint8_t)index, memory_order_relaxed);
    }
    Py_DECREF(all);
    if (fallback && status == OUTCOME_MISMATCH) {
        *result = fallback;
        return OUTCOME_FORWARD;
    }
    Py_XDECREF(fallback);
    return status;
}

PyObject *forward(PyObject *function, PyObject *const *arguments, size_t count,
                  PyObject *keywords) {
    PyObject *result = PyObject_Vectorcall(function, arguments, count, keywords);
    Py_DECREF(function);
    return result;
}

PyObject *outline(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    uint64_t hash = 0;
    for (Py_ssize_t index = 0; index < count; index++) {
        PyObject *each = arguments[index];
        hash = mix_hash(hash, PyBool_Check(each) ? (uintptr_t)each : (uintptr_t)Py_TYPE(each));
        if (PyArray_Check(each))
            hash = mix_hash(hash, (uint64_t)(PyArray_TYPE((PyArrayObject *)each) << 8 |
                                             PyArray_NDIM((PyArrayObject *)each)));
        else if (PyFunction_Check(each))
            hash = mix_hash(hash, (uintptr_t)PyFunction_GET_CODE(each));
    }
    return PyLong_FromUnsignedLongLong(hash);
}

static PyObject *vectorcall(PyObject *self, PyObject *const *arguments, size_t count_and_flag,
                            PyObject *keywords) {
    Py_ssize_t positional = PyVectorcall_NARGS(count_and_flag);
    PyObject *result = NULL;
    outcome status = search((Dispatcher *)self, arguments, positional, keywords, &result);
    if (status == OUTCOME_OK ||
        (status == OUTCOME_ERROR && !PyErr_ExceptionMatches(entry_declined)))
        return result;
    PyErr_Clear();
    const char *method = status == OUTCOME_ERROR ? "_declined" : "_miss";
    PyObject *function = result ? result : PyObject_GetAttrString(self, method);
    return function ? forward(function, arguments, count_and_flag, keywords) : NULL;
}

static PyObject *create(PyTypeObject *type, PyObject *Py_UNUSED(args),
                        PyObject *Py_UNUSED(kwargs)) {
#if PY_VERSION_HEX < 0x030C0000
    /* Classes written in Python only inherit this flag from 3.12 on. */
    if (type->tp_call == PyVectorcall_Call)
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
#endif
    /* Its __get__ only binds the first argument, so `instance.method(x)` may skip that. */
    if (!(type->tp_flags & Py_TPFLAGS_METHOD_DESCRIPTOR))
        type->tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR;
    Dispatcher *self = (Dispatcher *)type->tp_alloc(type, 0);
    if (self)
        self->vectorcall = vectorcall;
    return (PyObject *)self;
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Dispatcher *)self)->specializations);
    return 0;
}

static int clear(PyObject *self) {
    Py_CLEAR(((Dispatcher *)self)->specializations);
    return 0;
}

static void dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    clear(self);
    Py_TYPE(self)->tp_free(self);
}

static PyGetSetDef properties[] = {
    {.name = "_specializations", .get = snapshot, .set = replace},
    {0},
};

PyTypeObject DispatcherType = {
    TYPE_NAMED("Dispatcher"),
    .tp_basicsize = sizeof(Dispatcher),
    .tp_flags =
        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Dispatcher, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_new = create,
    .tp_dealloc = dealloc,
    .tp_traverse = traverse,
    .tp_clear = clear,
    .tp_getset = properties,
};
