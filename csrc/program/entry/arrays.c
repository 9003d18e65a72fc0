/* Layouts, and the arrays that fused functions return. */
#include "program/entry/entry.h"

#include "program/blocks.h"

/* NumPy keeps its own cache of smaller buffers, which is quicker than any malloc. */
#define SMALLEST_BLOCK 1024
/* numpy.lib.tracemalloc_domain */
#define NUMPY_TRACE_DOMAIN 389047

static void *handler_malloc(void *Py_UNUSED(context), size_t size) {
    return block_take(size);
}

static void *handler_calloc(void *Py_UNUSED(context), size_t count, size_t size) {
    size_t bytes;
    void *block = __builtin_mul_overflow(count, size, &bytes) ? NULL : block_take(bytes);
    return block ? memset(block, 0, bytes) : NULL;
}

static void *handler_realloc(void *Py_UNUSED(context), void *old, size_t size) {
    void *block = block_take(size);
    if (block && old) {
        memcpy(block, old, block_capacity(old) < size ? block_capacity(old) : size);
        block_give(old);
    }
    return block;
}

static void handler_free(void *Py_UNUSED(context), void *block, size_t Py_UNUSED(size)) {
    block_give(block);
}

static PyDataMem_Handler handler = {
    .name = "weavepy",
    .version = 1,
    .allocator = {NULL, handler_malloc, handler_calloc, handler_realloc, handler_free},
};
static PyObject *handler_capsule;

int arrays_initialise(void) {
    handler_capsule = PyCapsule_New(&handler, "mem_handler", NULL);
    return handler_capsule ? 0 : -1;
}

int layout_parse(array_layout *self, PyObject *description) {
    PyObject *shape, *strides, *dtype;
    if (!PyArg_ParseTuple(description, "O!O!O!", &PyTuple_Type, &shape, &PyTuple_Type, &strides,
                          &PyArrayDescr_Type, &dtype))
        return -1;
    self->dtype = (PyArray_Descr *)Py_NewRef(dtype);
    self->rank = (int)PyTuple_GET_SIZE(shape);
    self->shape = PyMem_Calloc(2 * (size_t)self->rank + 1, sizeof(npy_intp));
    if (!self->shape) {
        PyErr_NoMemory();
        return -1;
    }
    self->strides = self->shape + self->rank;
    self->high = PyDataType_ELSIZE(self->dtype);
    bool empty = false;
    for (int axis = 0; axis < self->rank; axis++) {
        PyObject *stride = PyTuple_GetItem(strides, axis);
        if (!stride)
            return -1;
        self->shape[axis] = PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, axis));
        self->strides[axis] = PyLong_AsSsize_t(stride);
        npy_intp reach, *end = self->strides[axis] < 0 ? &self->low : &self->high;
        if (PyErr_Occurred() ||
            __builtin_mul_overflow(self->shape[axis] - 1, self->strides[axis], &reach) ||
            __builtin_add_overflow(*end, reach, end)) {
            PyErr_Format(PyExc_MemoryError, "an array of shape %R is too large", shape);
            return -1;
        }
        empty = empty || self->shape[axis] == 0;
    }
    if (empty)
        self->low = self->high = 0;
    return 0;
}

void layout_clear(array_layout *self) {
    Py_CLEAR(self->dtype);
    PyMem_Free(self->shape);
    self->shape = NULL;
}

static PyObject *new_array(const array_layout *self, void *data) {
    Py_INCREF(self->dtype);
    return PyArray_NewFromDescr(&PyArray_Type, self->dtype, self->rank, self->shape,
                                self->high > 0 ? self->strides : NULL, data,
                                data ? NPY_ARRAY_WRITEABLE : 0, NULL);
}

PyObject *layout_allocate(const array_layout *self) {
    if (self->high < SMALLEST_BLOCK)
        return new_array(self, NULL);
    void *block = block_take((size_t)self->high);
    if (!block)
        return PyErr_Format(PyExc_MemoryError, "cannot allocate a result of %zd bytes", self->high);
    PyObject *array = new_array(self, block);
    if (!array) {
        block_give(block);
        return NULL;
    }
    /* What NumPy would do under PyDataMem_SetHandler, without two writes to a context variable. */
    ((PyArrayObject_fields *)array)->mem_handler = Py_NewRef(handler_capsule);
    PyArray_ENABLEFLAGS((PyArrayObject *)array, NPY_ARRAY_OWNDATA);
    PyTraceMalloc_Track(NUMPY_TRACE_DOMAIN, (uintptr_t)block, (size_t)self->high);
    return array;
}
