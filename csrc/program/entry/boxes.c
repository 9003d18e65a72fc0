#include "program/entry/boxes.h"

#include <numpy/arrayscalars.h>

#define MOST_FIXED_EXTENT 4
#define STACK_ARGUMENTS 8
#define BIT_GENERATOR "BitGenerator"

typedef enum form {
    FORM_CONSTANT,
    FORM_OPERAND,
    FORM_NUMBER,
    FORM_ARRAY,
    FORM_COPY,
    FORM_OBJECT,
    FORM_CHOICE,
    FORM_TUPLE,
    FORM_CALL,
    FORM_INTERRUPT,
} form;

/* ---- In ---- */

static bool is_number(int type) {
    return PyTypeNum_ISNUMBER(type) && !PyTypeNum_ISEXTENDED(type) && type != NPY_LONGDOUBLE &&
           type != NPY_CLONGDOUBLE;
}

static int64_t code_of_array(PyArrayObject *array) {
    int64_t rank = PyArray_NDIM(array), type = PyArray_TYPE(array);
    if (rank < 1 || rank > MOST_AXES || !is_number((int)type) || !PyArray_ISNOTSWAPPED(array))
        return KIND_OTHER;
    int64_t is_dense = PyArray_STRIDE(array, (int)rank - 1) == PyArray_ITEMSIZE(array);
    int64_t code = KIND_ARRAY | type << 8 | rank << 16 | is_dense << 20 |
                   (int64_t)PyArray_ISWRITEABLE(array) << 21;
    for (int axis = 0; axis < rank; axis++)
        if (PyArray_DIM(array, axis) <= MOST_FIXED_EXTENT)
            code |= (int64_t)PyArray_DIM(array, axis) << (24 + 4 * axis);
    return code;
}

static int64_t code_of_scalar(PyObject *object) {
    PyArray_Descr *dtype = PyArray_DescrFromScalar(object);
    if (!dtype) {
        PyErr_Clear();
        return KIND_OTHER;
    }
    bool is_plain = is_number(dtype->type_num) && dtype->typeobj == Py_TYPE(object);
    int64_t code = is_plain ? KIND_SCALAR | dtype->type_num << 8 : KIND_OTHER;
    Py_DECREF(dtype);
    return code;
}

int64_t code_of(PyObject *object) {
    if (PyFloat_CheckExact(object))
        return KIND_FLOAT;
    if (PyLong_CheckExact(object)) {
        int overflow;
        long long value = PyLong_AsLongLongAndOverflow(object, &overflow);
        return overflow ? KIND_OTHER : value >= 0 && value <= INT32_MAX ? KIND_SMALL_INT : KIND_INT;
    }
    if (PyArray_CheckExact(object))
        return code_of_array((PyArrayObject *)object);
    if (Py_IS_TYPE(object, &PyDoubleArrType_Type))
        return KIND_SCALAR | NPY_DOUBLE << 8;
    if (PyBool_Check(object))
        return object == Py_True ? KIND_TRUE : KIND_FALSE;
#ifndef Py_GIL_DISABLED /* Only the GIL keeps a list's items where they are. */
    if (PyList_CheckExact(object))
        return KIND_LIST;
#endif
    if (PyTuple_CheckExact(object))
        return KIND_TUPLE;
    if (PyComplex_CheckExact(object))
        return KIND_COMPLEX;
    if (PyUnicode_CheckExact(object))
        return KIND_TEXT | PyUnicode_KIND(object) << 8;
    if (PyCapsule_CheckExact(object))
        return PyCapsule_IsValid(object, BIT_GENERATOR) ? KIND_GENERATOR : KIND_OTHER;
    return PyArray_IsScalar(object, Generic) ? code_of_scalar(object) : KIND_OTHER;
}

static void unbox_array(PyArrayObject *array, int64_t *record, holder *owner) {
    int rank = PyArray_NDIM(array);
    if (owner)
        *owner = (holder){.array = (PyObject *)array};
    record[0] = (intptr_t)PyArray_DATA(array);
    record[1] = (intptr_t)owner;
    for (int axis = 0; axis < rank; axis++) {
        record[2 + axis] = PyArray_DIM(array, axis);
        record[2 + rank + axis] = PyArray_STRIDE(array, axis);
    }
}

void unbox(PyObject *object, int64_t code, int64_t *record, holder *owner) {
    switch ((kind)(code & 0xff)) {
    case KIND_OTHER:
        break;
    case KIND_FALSE:
    case KIND_TRUE:
        record[0] = object == Py_True;
        break;
    case KIND_SMALL_INT:
    case KIND_INT:
        record[0] = PyLong_AsLongLong(object);
        break;
    case KIND_FLOAT:
        memcpy(record, &((PyFloatObject *)object)->ob_fval, sizeof(double));
        break;
    case KIND_COMPLEX:
        memcpy(record, &((PyComplexObject *)object)->cval, 2 * sizeof(double));
        break;
    case KIND_SCALAR:
        PyArray_ScalarAsCtype(object, record);
        break;
    case KIND_ARRAY:
        unbox_array((PyArrayObject *)object, record, owner);
        break;
    case KIND_TEXT:
        record[0] = (intptr_t)PyUnicode_DATA(object);
        record[1] = PyUnicode_GET_LENGTH(object);
        record[2] = (intptr_t)object;
        break;
    case KIND_LIST:
    case KIND_TUPLE:
        record[0] = (intptr_t)object;
        break;
    case KIND_GENERATOR:
        record[0] = (intptr_t)PyCapsule_GetPointer(object, BIT_GENERATOR);
        break;
    }
}

/* ---- Out ---- */

static PyObject *box_number(PyArray_Descr *dtype, int64_t *record) {
    if (!record[2])
        return PyArray_Scalar(record, dtype, NULL);
    double parts[2];
    memcpy(parts, record, sizeof parts);
    switch (dtype->kind) {
    case 'b':
        return PyBool_FromLong(*(npy_bool *)record);
    case 'f':
        return PyFloat_FromDouble(parts[0]);
    case 'c':
        return PyComplex_FromDoubles(parts[0], parts[1]);
    default:
        return PyLong_FromLongLong(record[0]);
    }
}

static void free_block(PyObject *capsule) {
    free(PyCapsule_GetPointer(capsule, NULL));
}

/* From now on Python owns the block, and the loop never uses it for another array. */
static bool give_block(holder *block, PyObject *array, boxing *state) {
    if ((!state->escaped && !(state->escaped = PyList_New(0))) ||
        PyList_Append(state->escaped, array) < 0)
        return false;
    PyObject *capsule = PyCapsule_New(block, NULL, NULL);
    if (!capsule || PyArray_SetBaseObject((PyArrayObject *)array, capsule) < 0)
        return false;
    PyCapsule_SetDestructor(capsule, free_block);
    block->array = array;
    block->references = INT64_MAX / 2;
    return true;
}

static PyObject *box_array(PyArray_Descr *dtype, const int64_t *record, boxing *state) {
    int rank = (int)record[0], flags = record[1] ? NPY_ARRAY_WRITEABLE : 0;
    char *data = (char *)(intptr_t)record[2];
    holder *owner = (holder *)(intptr_t)record[3];
    const npy_intp *shape = (const npy_intp *)record + 4, *strides = shape + rank;
    PyArrayObject *known = (PyArrayObject *)owner->array;
    if (known && PyArray_DATA(known) == data && PyArray_NDIM(known) == rank &&
        PyArray_TYPE(known) == dtype->type_num &&
        PyArray_CompareLists(PyArray_DIMS(known), shape, rank) &&
        PyArray_CompareLists(PyArray_STRIDES(known), strides, rank))
        return Py_NewRef(known);
    Py_INCREF(dtype);
    PyObject *array =
        PyArray_NewFromDescr(&PyArray_Type, dtype, rank, shape, strides, data, flags, NULL);
    if (array && (known ? PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(known)) < 0
                        : !give_block(owner, array, state)))
        Py_CLEAR(array);
    return array;
}

static PyObject *box_copy(PyArray_Descr *dtype, const int64_t *record) {
    const npy_intp *shape = (const npy_intp *)record + 4;
    Py_INCREF(dtype);
    PyObject *view = PyArray_NewFromDescr(&PyArray_Type, dtype, (int)record[0], shape,
                                          shape + record[0], (char *)(intptr_t)record[2], 0, NULL);
    PyObject *copy = view ? PyArray_NewCopy((PyArrayObject *)view, NPY_CORDER) : NULL;
    Py_XDECREF(view);
    return copy;
}

static bool box_each(PyObject *templates, PyObject **objects, boxing *state) {
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(templates); index++)
        if (!(objects[index] = box(PyTuple_GET_ITEM(templates, index), state)))
            return false;
    return true;
}

static PyObject *box_tuple(PyObject *templates, boxing *state) {
    PyObject *tuple = PyTuple_New(PyTuple_GET_SIZE(templates));
    if (tuple && !box_each(templates, PySequence_Fast_ITEMS(tuple), state))
        Py_CLEAR(tuple);
    return tuple;
}

/* The function is the first of the templates. */
static PyObject *box_call(PyObject *templates, boxing *state) {
    PyObject *objects[STACK_ARGUMENTS] = {0}, *result = NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(templates);
    if (count > STACK_ARGUMENTS)
        return PyErr_Format(PyExc_SystemError, "a template has too many arguments");
    if (box_each(templates, objects, state))
        result = PyObject_Vectorcall(objects[0], objects + 1, (size_t)count - 1, NULL);
    for (Py_ssize_t index = 0; index < count; index++)
        Py_XDECREF(objects[index]);
    return result;
}

PyObject *box(PyObject *template, boxing *state) {
    Py_ssize_t place = PyLong_AsSsize_t(PyTuple_GET_ITEM(template, 1));
    PyObject *detail = PyTuple_GET_ITEM(template, 2);
    switch ((form)PyLong_AsLong(PyTuple_GET_ITEM(template, 0))) {
    case FORM_CONSTANT:
        return Py_NewRef(detail);
    case FORM_OPERAND:
        return Py_NewRef(state->operands[place]);
    case FORM_NUMBER:
        return box_number((PyArray_Descr *)detail, state->words + place);
    case FORM_ARRAY:
        return box_array((PyArray_Descr *)detail, state->words + place, state);
    case FORM_COPY:
        return box_copy((PyArray_Descr *)detail, state->words + place);
    case FORM_OBJECT:
        return Py_NewRef((PyObject *)(intptr_t)state->words[place]);
    case FORM_CHOICE:
        return box(PyTuple_GET_ITEM(detail, state->words[place]), state);
    case FORM_TUPLE:
        return box_tuple(detail, state);
    case FORM_CALL:
        return box_call(detail, state);
    default:
        return Py_NewRef(state->interrupt ? state->interrupt : Py_None);
    }
}
