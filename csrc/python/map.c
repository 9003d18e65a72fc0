#include "python/map.h"

#ifndef Py_BEGIN_CRITICAL_SECTION
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

static bool read_field(PyObject *range, const char *name, int64_t *result) {
    PyObject *value = PyObject_GetAttrString(range, name);
    *result = value ? PyLong_AsLongLong(value) : -1;
    Py_XDECREF(value);
    return !PyErr_Occurred();
}

bool mapping_begin(mapping *self, PyObject *function, PyObject *sequences, int64_t count) {
    *self = (mapping){.function = function, .end = count, .width = PyTuple_GET_SIZE(sequences)};
    if (!(self->columns = PyMem_New(column, (size_t)self->width)))
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < self->width; i++) {
        PyObject *sequence = PyTuple_GET_ITEM(sequences, i);
        column *values = &self->columns[i];
        values->sequence = PyRange_Check(sequence) ? NULL : sequence;
        if (!values->sequence && !(read_field(sequence, "start", &values->start) &&
                                   read_field(sequence, "step", &values->step)))
            return false;
    }
    if (!(self->results = PyList_New(count)))
        return false;
    PyObject_GC_UnTrack(self->results);
    return true;
}

static inline PyObject *value_at(const column *values, int64_t index) {
    PyObject *sequence = values->sequence;
    if (!sequence)
        return PyLong_FromLongLong(values->start + index * values->step);
#ifndef Py_GIL_DISABLED
    if (PyList_CheckExact(sequence) && index < PyList_GET_SIZE(sequence))
        return Py_NewRef(PyList_GET_ITEM(sequence, index));
#endif
    return PySequence_GetItem(sequence, index);
}

static void keep_if_earliest(mapping *self, int64_t index) {
    PyObject *error = fetch_error();
    Py_BEGIN_CRITICAL_SECTION(self->results);
    if (index < atomic_load_explicit(&self->end, memory_order_relaxed)) {
        atomic_store_explicit(&self->end, index, memory_order_relaxed);
        PyObject *later = self->error;
        self->error = error;
        error = later;
    }
    Py_END_CRITICAL_SECTION();
    Py_XDECREF(error);
}

void mapping_stop(mapping *self) {
    Py_BEGIN_CRITICAL_SECTION(self->results);
    atomic_store_explicit(&self->end, 0, memory_order_relaxed);
    Py_END_CRITICAL_SECTION();
}

/* `values` has room for `width` of them, and one before them that the callee may borrow. */
static inline bool call_each(mapping *self, int64_t first, int64_t end, PyObject **values,
                             Py_ssize_t width) {
    PyObject *function = self->function;
    vectorcallfunc call = PyVectorcall_Function(function);
    call = call ? call : PyObject_Vectorcall;
    for (int64_t index = first;
         index < end && index < atomic_load_explicit(&self->end, memory_order_relaxed); index++) {
        Py_ssize_t read = 0;
        while (read < width && (values[read] = value_at(&self->columns[read], index)))
            read++;
        size_t count = (size_t)width | PY_VECTORCALL_ARGUMENTS_OFFSET;
        PyObject *result = read == width ? call(function, values, count, NULL) : NULL;
        while (read > 0)
            Py_DECREF(values[--read]);
        if (WEAVE_LIKELY(result != NULL))
            PyList_SET_ITEM(self->results, index, result);
        else if (PyErr_ExceptionMatches(PyExc_Exception))
            keep_if_earliest(self, index);
        else
            return false;
    }
    return true;
}

bool mapping_call(mapping *self, int64_t first, int64_t end) {
    if (self->width == 1)
        return call_each(self, first, end, (PyObject *[2]){0} + 1, 1);
    PyObject **values = PyMem_New(PyObject *, (size_t)self->width + 1);
    bool fine = values ? call_each(self, first, end, values + 1, self->width) : !!PyErr_NoMemory();
    PyMem_Free(values);
    return fine;
}

PyObject *mapping_end(mapping *self, bool whole) {
    PyMem_Free(self->columns);
    if (self->results)
        PyObject_GC_Track(self->results);
    if (whole && !self->error)
        return self->results;
    Py_XDECREF(self->results);
    if (whole)
        return restore_error(self->error);
    Py_XDECREF(self->error);
    return NULL;
}
