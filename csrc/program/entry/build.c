/* The instructions that make objects: results, and the calls that update containers. */
#include "program/entry/entry.h"

#define STACK_ARGUMENTS 24

static PyObject *gather(const instruction *self, const frame *state, PyObject *sequence) {
    if (!sequence)
        return NULL;
    PyObject **items = PySequence_Fast_ITEMS(sequence);
    for (int index = 0; index < self->count; index++)
        items[index] = Py_NewRef(frame_read(state, self->operands[index]));
    return sequence;
}

static PyObject *new_dict(const instruction *self, const frame *state) {
    PyObject *dict = PyDict_New();
    for (int index = 0; dict && index < self->count; index++) {
        PyObject *value = frame_read(state, self->operands[index]);
        if (PyDict_SetItem(dict, PyTuple_GET_ITEM(self->value, index), value) < 0)
            Py_CLEAR(dict);
    }
    return dict;
}

static PyObject *new_float(const int64_t *bits) {
    double value;
    memcpy(&value, bits, sizeof value);
    return PyFloat_FromDouble(value);
}

static PyObject *call(const instruction *self, const frame *state) {
    if (self->count > STACK_ARGUMENTS) {
        PyObject *arguments = gather(self, state, PyTuple_New(self->count));
        PyObject *result = arguments ? PyObject_Call(self->value, arguments, NULL) : NULL;
        Py_XDECREF(arguments);
        return result;
    }
    PyObject *arguments[STACK_ARGUMENTS];
    for (int index = 0; index < self->count; index++)
        arguments[index] = frame_read(state, self->operands[index]);
    return PyObject_Vectorcall(self->value, arguments, (size_t)self->count, NULL);
}

PyObject *build(const instruction *self, const frame *state) {
    switch (self->op) {
    case OP_NEW_INT:
        return PyLong_FromLongLong(state->numbers[self->number]);
    case OP_NEW_FLOAT:
        return new_float(&state->numbers[self->number]);
    case OP_NEW_TUPLE:
        return gather(self, state, PyTuple_New(self->count));
    case OP_NEW_LIST:
        return gather(self, state, PyList_New(self->count));
    case OP_NEW_DICT:
        return new_dict(self, state);
    default:
        return call(self, state);
    }
}
