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

static void read_numbers(npy_intp *numbers, PyObject *tuple, int count) {
    for (int index = 0; index < count && !PyErr_Occurred(); index++) {
        PyObject *item = PyTuple_GetItem(tuple, index);
        numbers[index] = item ? PyLong_AsSsize_t(item) : 0;
    }
}

int layout_parse(array_layout *self, PyObject *description) {
    PyObject *shape, *strides, *dtype, *registers;
    if (!PyArg_ParseTuple(description, "O!O!O!O!", &PyTuple_Type, &shape, &PyTuple_Type, &strides,
                          &PyArrayDescr_Type, &dtype, &PyTuple_Type, &registers))
        return -1;
    self->dtype = (PyArray_Descr *)Py_NewRef(dtype);
    self->rank = (int)PyTuple_GET_SIZE(shape);
    if (self->rank > NPY_MAXDIMS) {
        PyErr_Format(PyExc_ValueError, "an array can have at most %d dimensions", NPY_MAXDIMS);
        return -1;
    }
    self->shape = PyMem_Calloc(4 * (size_t)self->rank + 1, sizeof(npy_intp));
    if (!self->shape) {
        PyErr_NoMemory();
        return -1;
    }
    self->strides = self->shape + self->rank;
    read_numbers(self->shape, shape, self->rank);
    read_numbers(self->strides, strides, self->rank);
    if (PyTuple_GET_SIZE(registers) > 0)
        read_numbers(self->registers = self->strides + self->rank, registers, 2 * self->rank);
    if (PyErr_Occurred())
        PyErr_Format(PyExc_MemoryError, "an array of shape %R is too large", shape);
    return PyErr_Occurred() ? -1 : 0;
}

void layout_clear(array_layout *self) {
    Py_CLEAR(self->dtype);
    PyMem_Free(self->shape);
    self->shape = NULL;
}

bool layout_read(const array_layout *self, PyArrayObject *array, int64_t *registers) {
    const npy_intp *shape = PyArray_DIMS(array), *strides = PyArray_STRIDES(array);
    for (int axis = 0; axis < self->rank; axis++) {
        npy_intp extent = self->registers[axis], stride = self->registers[self->rank + axis];
        if (extent >= 0)
            registers[extent] = shape[axis];
        else if (shape[axis] != self->shape[axis])
            return false;
        if (stride >= 0)
            registers[stride] = strides[axis];
        else if (strides[axis] != self->strides[axis] && shape[axis] > 1)
            return false;
    }
    return true;
}

static PyObject *new_array(const array_layout *self, const npy_intp *numbers, bool empty,
                           void *data) {
    Py_INCREF(self->dtype);
    return PyArray_NewFromDescr(&PyArray_Type, self->dtype, self->rank, numbers,
                                empty ? NULL : numbers + self->rank, data,
                                data ? NPY_ARRAY_WRITEABLE : 0, NULL);
}

PyObject *layout_allocate(const array_layout *self, const int64_t *registers) {
    npy_intp filled[2 * NPY_MAXDIMS], *numbers = self->registers ? filled : self->shape;
    for (int at = 0; self->registers && at < 2 * self->rank; at++)
        filled[at] = self->registers[at] < 0 ? self->shape[at] : registers[self->registers[at]];
    npy_intp bytes = PyDataType_ELSIZE(self->dtype);
    for (int axis = 0; axis < self->rank; axis++)
        if (__builtin_mul_overflow(bytes, numbers[axis], &bytes))
            return PyErr_Format(PyExc_MemoryError, "a result would have more than 2**63 bytes");
    if (bytes < SMALLEST_BLOCK)
        return new_array(self, numbers, bytes == 0, NULL);
    void *block = block_take((size_t)bytes);
    if (!block)
        return PyErr_Format(PyExc_MemoryError, "cannot allocate a result of %zd bytes", bytes);
    PyObject *array = new_array(self, numbers, false, block);
    if (!array) {
        block_give(block);
        return NULL;
    }
    /* What NumPy would do under PyDataMem_SetHandler, without two writes to a context variable. */
    ((PyArrayObject_fields *)array)->mem_handler = Py_NewRef(handler_capsule);
    PyArray_ENABLEFLAGS((PyArrayObject *)array, NPY_ARRAY_OWNDATA);
    PyTraceMalloc_Track(NUMPY_TRACE_DOMAIN, (uintptr_t)block, (size_t)bytes);
    return array;
}
