/* The passes before and after NumPy's sorts of pieces. _native.pyi describes each. */
#include "sorting/binding.h"

#include "sorting/keys.h"
#include "sorting/sieve.h"

/* A converter for PyArg_ParseTuple. */
static int to_line(PyObject *object, void *result) {
    PyArrayObject *array = (PyArrayObject *)object;
    int number = PyArray_Check(object) ? PyArray_TYPE(array) : NPY_OBJECT;
    bool known = PyTypeNum_ISINTEGER(number) || number == NPY_FLOAT || number == NPY_DOUBLE;
    if (!known || PyArray_NDIM(array) != 1 || !PyArray_ISCARRAY_RO(array)) {
        PyErr_SetString(PyExc_TypeError, "expected a contiguous line of integers or floats");
        return 0;
    }
    element type = number == NPY_FLOAT ? F32 : F64;
    if (PyTypeNum_ISINTEGER(number))
        type = (PyTypeNum_ISSIGNED(number) ? I8 : U8) + __builtin_ctzll(PyArray_ITEMSIZE(array));
    *(line *)result = (line){PyArray_DATA(array), PyArray_DIM(array, 0), type};
    return 1;
}

static bool matches(line given, element type, int64_t length) {
    if (given.type != type || given.length != length)
        PyErr_SetString(PyExc_ValueError, "the arrays do not match");
    return !PyErr_Occurred();
}

static unsigned buckets_holding(const sieve *dealt, line ranks) {
    const int64_t *rank = (const int64_t *)ranks.data;
    unsigned wanted = 0;
    for (int64_t at = 0; at < ranks.length; at++)
        for (int bucket = 0; bucket < dealt->buckets; bucket++)
            if (dealt->bounds[bucket] <= rank[at] && rank[at] < dealt->bounds[bucket + 1])
                wanted |= 1u << bucket;
    return wanted;
}

static PyObject *list_buckets(const sieve *dealt) {
    PyObject *list = PyList_New(dealt->buckets);
    for (int bucket = 0; list && bucket < dealt->buckets; bucket++) {
        long long start = dealt->bounds[bucket], stop = dealt->bounds[bucket + 1];
        PyObject *span = Py_BuildValue("LL", start, stop);
        if (span)
            PyList_SET_ITEM(list, bucket, span);
        else
            Py_CLEAR(list);
    }
    return list;
}

PyObject *ordering_deal(PyObject *Py_UNUSED(module), PyObject *args) {
    line values, pivots, out, ranks = {.type = I64};
    int shy, status;
    unsigned skipped = 0;
    if (!PyArg_ParseTuple(args, "O&O&O&p|O&I", to_line, &values, to_line, &pivots, to_line, &out,
                          &shy, to_line, &ranks, &skipped) ||
        !matches(pivots, values.type, least(pivots.length, MOST_BUCKETS - 1)) ||
        !matches(out, values.type, values.length) || !matches(ranks, I64, ranks.length))
        return NULL;
    sieve dealt;
    PyObject *result = NULL;
    RUN_RELEASED(status, sieve_by_pivots(&dealt, values, pivots, options));
    if (!status && shy && dealt.negative_zero) {
        result = Py_NewRef(Py_None);
    } else if (!status) {
        unsigned wanted = ranks.data ? buckets_holding(&dealt, ranks) & ~skipped : ~0u;
        int64_t width = width_of(values.type);
        RUN_RELEASED(status, sieve_copy(&dealt, (char *)out.data, values.data, width, width, wanted,
                                        options));
        result = status ? NULL : list_buckets(&dealt);
    }
    sieve_free(&dealt);
    return result;
}

PyObject *ordering_divide(PyObject *Py_UNUSED(module), PyObject *args) {
    line values, pivot;
    if (!PyArg_ParseTuple(args, "O&O&", to_line, &values, to_line, &pivot) ||
        !matches(pivot, values.type, 1))
        return NULL;
    sieve dealt;
    int status;
    RUN_RELEASED(status, sieve_by_pivots(&dealt, values, pivot, options));
    if (!status && !dealt.negative_zero)
        RUN_RELEASED(status,
                     sieve_swap(&dealt, (char *)values.data, width_of(values.type), options));
    sieve_free(&dealt);
    return status ? NULL : PyLong_FromLongLong(dealt.negative_zero ? 0 : dealt.bounds[1]);
}

PyObject *ordering_pack(PyObject *Py_UNUSED(module), PyObject *args) {
    line values, keys;
    if (!PyArg_ParseTuple(args, "O&O&", to_line, &values, to_line, &keys) ||
        !matches(keys, U64, least(values.length, MOST_KEYS)) ||
        !matches(values, values.type, keys.length ? keys.length : 1))
        return NULL;
    packing how;
    int status;
    RUN_RELEASED(status, keys_pack(values, (uint64_t *)keys.data, &how, options));
    if (status)
        return NULL;
    if (how.rises || how.falls)
        Py_RETURN_NONE;
    return Py_BuildValue("Kii", (unsigned long long)how.lowest, how.index_bits, how.dropped_bits);
}

PyObject *ordering_unpack(PyObject *Py_UNUSED(module), PyObject *args) {
    line values, sorted, order;
    packing how = {0};
    unsigned long long lowest;
    if (!PyArg_ParseTuple(args, "O&O&O&(Kii)", to_line, &values, to_line, &sorted, to_line, &order,
                          &lowest, &how.index_bits, &how.dropped_bits) ||
        !matches(sorted, U64, values.length) || !matches(order, U64, values.length))
        return NULL;
    how.lowest = lowest;
    PyObject *runs = PyArray_ZEROS(2, ((npy_intp[]){values.length / SHORT_RUN, 2}), NPY_INT64, 0);
    int status = 0;
    if (runs)
        RUN_RELEASED(status,
                     keys_unpack(values, (const uint64_t *)sorted.data, (uint64_t *)order.data, how,
                                 PyArray_DATA((PyArrayObject *)runs), options));
    if (status)
        Py_CLEAR(runs);
    return runs;
}
