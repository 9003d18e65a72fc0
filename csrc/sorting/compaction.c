/* `x[mask]` and `nonzero`. */
#include "sorting/binding.h"

#include "sorting/sieve.h"

#define LEAST_SELECTED_FROM 16384
/* Threads share a mask by whole words. */
#define SHORTEST_MASK 256

static bool is_mask(PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_CheckExact(object) && PyArray_TYPE(array) == NPY_BOOL &&
           PyArray_NDIM(array) > 0 && PyArray_IS_C_CONTIGUOUS(array);
}

static bool is_colon(PyObject *object) {
    PySliceObject *slice = (PySliceObject *)object;
    return PySlice_Check(object) && slice->start == Py_None && slice->stop == Py_None &&
           slice->step == Py_None;
}

/* The mask of `x[mask]` or `x[mask, :]`, if it fits the first axes of `x`. Otherwise NULL. */
static PyArrayObject *leading_mask(PyArrayObject *x, PyObject *key) {
    Py_ssize_t colons = 0;
    if (PyTuple_CheckExact(key) && PyTuple_GET_SIZE(key) > 0) {
        while (colons + 1 < PyTuple_GET_SIZE(key))
            if (!is_colon(PyTuple_GET_ITEM(key, ++colons)))
                return NULL;
        key = PyTuple_GET_ITEM(key, 0);
    }
    PyArrayObject *mask = (PyArrayObject *)key;
    bool fits = is_mask(key) && PyArray_NDIM(mask) + colons <= PyArray_NDIM(x) &&
                PyArray_CompareLists(PyArray_DIMS(mask), PyArray_DIMS(x), PyArray_NDIM(mask));
    return fits && PyArray_SIZE(mask) >= SHORTEST_MASK ? mask : NULL;
}

/* Whether axes [first, stop) of `x` walk memory in steps of `stride`, as one axis would. */
static bool is_even(PyArrayObject *x, int first, int stop, npy_intp stride) {
    for (int axis = stop - 1; axis >= first; stride *= PyArray_DIM(x, axis--))
        if (PyArray_DIM(x, axis) > 1 && PyArray_STRIDE(x, axis) != stride)
            return false;
    return true;
}

PyObject *compaction_select(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "select takes an object and a key");
    PyArrayObject *x = (PyArrayObject *)args[0];
    PyArrayObject *mask =
        is_large_and_plain(args[0], LEAST_SELECTED_FROM) ? leading_mask(x, args[1]) : NULL;
    if (!mask)
        return PyObject_GetItem(args[0], args[1]);
    int masked = PyArray_NDIM(mask), rank = PyArray_NDIM(x) - masked + 1, status;
    npy_intp stride = PyArray_STRIDE(x, masked - 1), length = PyArray_SIZE(mask);
    npy_intp width = PyArray_NBYTES(x) / length, shape[NPY_MAXDIMS];
    if (!is_even(x, 0, masked, stride) || !is_even(x, masked, PyArray_NDIM(x), PyArray_ITEMSIZE(x)))
        return PyObject_GetItem(args[0], args[1]);
    memcpy(shape, PyArray_DIMS(x) + masked - 1, rank * sizeof *shape);
    PyArray_Descr *dtype = (PyArray_Descr *)Py_NewRef(PyArray_DESCR(x));

    sieve chosen;
    PyObject *result = NULL;
    RUN_RELEASED(status, sieve_by_mask(&chosen, PyArray_DATA(mask), length, width, options));
    shape[0] = chosen.bounds[1];
    if (!status)
        result = PyArray_Empty(rank, shape, (PyArray_Descr *)Py_NewRef(dtype), 0);
    if (result)
        RUN_RELEASED(status, sieve_copy(&chosen, PyArray_DATA((PyArrayObject *)result),
                                        PyArray_DATA(x), width, stride, 1, options));
    if (status)
        Py_CLEAR(result);
    sieve_free(&chosen);
    Py_DECREF(dtype);
    return result;
}

PyObject *compaction_coordinates(PyObject *Py_UNUSED(module), PyObject *object) {
    if (!is_mask(object))
        return PyErr_Format(PyExc_TypeError, "expected a contiguous array of bools");
    PyArrayObject *mask = (PyArrayObject *)object;
    int rank = PyArray_NDIM(mask), status;
    int64_t shape[NPY_MAXDIMS], length = PyArray_SIZE(mask);
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = PyArray_DIM(mask, axis);

    sieve chosen;
    PyObject *result = NULL;
    RUN_RELEASED(status, sieve_by_mask(&chosen, PyArray_DATA(mask), length, 8 * rank, options));
    if (!status)
        result = PyArray_SimpleNew(2, ((npy_intp[]){chosen.bounds[1], rank}), NPY_INT64);
    if (result)
        RUN_RELEASED(status, sieve_locate(&chosen, PyArray_DATA((PyArrayObject *)result), rank,
                                          shape, options));
    if (status)
        Py_CLEAR(result);
    sieve_free(&chosen);
    return result;
}
