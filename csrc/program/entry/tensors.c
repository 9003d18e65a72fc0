/* Tensors to arrays and back, through DLPack's table of C functions. In Python, each of the two
 * takes longer than one of PyTorch's own ops on a small tensor.
 *
 * An Exchange handles the plain cases, and hands all others to a Python function. */
#include "program/entry/entry.h"

#include <string.h>

/* ---- The layouts of DLPack 1 ---- */

enum { DEVICE_CPU = 1 };
enum { CODE_INT = 0, CODE_UINT = 1, CODE_FLOAT = 2, CODE_BFLOAT = 4, CODE_BOOL = 6 };

typedef struct tensor {
    char *data;
    int32_t device, device_number, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* in elements */
    uint64_t byte_offset;
} tensor;

typedef struct owned_tensor {
    uint32_t major, minor;
    void *owner;
    void (*release)(struct owned_tensor *self);
    uint64_t flags;
    tensor tensor;
} owned_tensor;

typedef struct table {
    uint32_t major, minor;
    void *older, *allocate, *export;
    int (*import)(owned_tensor *source, PyObject **result); /* takes over the source */
    int (*describe)(PyObject *source, tensor *result);      /* may be NULL */
} table;

/* Another package gives bfloat16 its number, so we learn that from the first such array. */
static struct element {
    uint8_t code, bits;
    _Atomic int type;
} elements[] = {
    {CODE_FLOAT, 32, NPY_FLOAT32}, {CODE_FLOAT, 64, NPY_FLOAT64}, {CODE_INT, 64, NPY_INT64},
    {CODE_BOOL, 8, NPY_BOOL},      {CODE_FLOAT, 16, NPY_FLOAT16}, {CODE_INT, 32, NPY_INT32},
    {CODE_INT, 16, NPY_INT16},     {CODE_INT, 8, NPY_INT8},       {CODE_UINT, 8, NPY_UINT8},
    {CODE_BFLOAT, 16, NPY_NOTYPE},
};
static struct element *const elements_end = elements + sizeof elements / sizeof *elements;

static void learn_type(PyObject *array) {
    if (array && PyArray_Check(array) &&
        strcmp(PyArray_DESCR((PyArrayObject *)array)->typeobj->tp_name, "ml_dtypes.bfloat16") == 0)
        elements_end[-1].type = PyArray_TYPE((PyArrayObject *)array);
}

/* A tensor without memory has its offset for an address, and no offset is this large. */
#define LEAST_SURE_ADDRESS ((uint64_t)1 << 44)

typedef struct Exchange {
    PyObject ob_base;
    PyObject *description; /* the constructor's arguments, which own what is borrowed below */
    const table *table;    /* NULL if the library has none that we know */
    PyObject *fallback;
    PyObject *settings; /* of (dict, key, value): the dict must hold that very value */
    PyObject *modes;    /* functions of nothing, which must return False */
    PyObject *flags;    /* questions about the tensor, which must give False */
    PyObject *offset;   /* a function of the tensor, in elements; None if all have memory */
} Exchange;

/* ---- To an array ---- */

static bool is_false(PyObject *answer) {
    Py_XDECREF(answer);
    return answer == Py_False;
}

/* A flag is a function of the tensor, a descriptor, or (flag, mode) if it counts in a mode alone.
 */
static bool is_harmless(PyObject *flag, PyObject *object) {
    if (PyTuple_CheckExact(flag) && PyTuple_GET_SIZE(flag) == 2)
        return is_harmless(PyTuple_GET_ITEM(flag, 0), object) ||
               (!PyErr_Occurred() && is_false(PyObject_CallNoArgs(PyTuple_GET_ITEM(flag, 1))));
    return is_false(Py_IS_TYPE(flag, &PyGetSetDescr_Type)
                        ? Py_TYPE(flag)->tp_descr_get(flag, object, NULL)
                        : PyObject_CallOneArg(flag, object));
}

static bool is_plain(const Exchange *self, PyObject *object) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(self->settings); at++) {
        PyObject **setting = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(self->settings, at));
        if (PyDict_GetItemWithError(setting[0], setting[1]) != setting[2])
            return false;
    }
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(self->modes); at++)
        if (!is_false(PyObject_CallNoArgs(PyTuple_GET_ITEM(self->modes, at))))
            return false;
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(self->flags); at++)
        if (!is_harmless(PyTuple_GET_ITEM(self->flags, at), object))
            return false;
    return true;
}

static bool has_memory(const Exchange *self, PyObject *object, const tensor *found) {
    uintptr_t address = (uintptr_t)found->data;
    if (address >= LEAST_SURE_ADDRESS || self->offset == Py_None)
        return address != 0;
    PyObject *offset = PyObject_CallOneArg(self->offset, object);
    size_t count = offset ? PyLong_AsSize_t(offset) : SIZE_MAX;
    Py_XDECREF(offset);
    return address / (found->bits / 8) > count;
}

/* NULL, with or without an exception, if this is no plain case. */
static PyObject *plain_array(const Exchange *self, PyObject *object) {
    tensor found;
    if (!self->table || !is_plain(self, object) || self->table->describe(object, &found) != 0)
        return NULL;
    const struct element *element = elements;
    while (element < elements_end && (element->code != found.code || element->bits != found.bits))
        element++;
    if (element == elements_end || element->type == NPY_NOTYPE || found.device != DEVICE_CPU ||
        found.lanes != 1 || found.rank > NPY_MAXDIMS || (found.rank && !found.strides))
        return NULL;
    npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS];
    for (int axis = 0; axis < found.rank; axis++) {
        shape[axis] = found.shape[axis];
        strides[axis] = found.strides[axis] * (found.bits / 8);
    }
    if (!has_memory(self, object, &found))
        return NULL;
    PyObject *array =
        PyArray_NewFromDescr(&PyArray_Type, PyArray_DescrFromType(element->type), found.rank, shape,
                             strides, found.data + found.byte_offset, NPY_ARRAY_WRITEABLE, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(object)) < 0)
        Py_CLEAR(array);
    return array;
}

static PyObject *to_array(PyObject *self, PyObject *object) {
    PyObject *array = plain_array((Exchange *)self, object);
    if (array || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)))
        return array;
    PyErr_Clear();
    array = PyObject_CallOneArg(((Exchange *)self)->fallback, object);
    learn_type(array);
    return array;
}

/* ---- To a tensor ---- */

/* Any thread may let go of a tensor. */
static void release(owned_tensor *self) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF((PyObject *)self->owner);
        PyGILState_Release(state);
    }
    free(self);
}

static PyObject *to_tensor(PyObject *object, PyObject *source) {
    const Exchange *self = (Exchange *)object;
    PyArrayObject *array = (PyArrayObject *)source;
    const struct element *element = elements;
    bool plain = self->table && PyArray_CheckExact(source) && PyArray_ISBEHAVED(array);
    while (plain && element < elements_end && element->type != PyArray_TYPE(array))
        element++;
    int rank = plain ? PyArray_NDIM(array) : 0;
    for (int axis = 0; axis < rank; axis++)
        plain &= PyArray_DIM(array, axis) > 0 && PyArray_STRIDE(array, axis) >= 0;
    if (!plain || element == elements_end) {
        learn_type(source);
        return PyObject_CallOneArg(self->fallback, source);
    }
    owned_tensor *owned = malloc(sizeof *owned + 2 * (size_t)rank * sizeof(int64_t));
    if (!owned)
        return PyErr_NoMemory();
    int64_t *shape = (int64_t *)(owned + 1), *strides = shape + rank;
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = PyArray_DIM(array, axis);
        strides[axis] = PyArray_STRIDE(array, axis) / (element->bits / 8);
    }
    *owned = (owned_tensor){
        .major = 1,
        .owner = Py_NewRef(source),
        .release = release,
        .tensor = {PyArray_DATA(array), DEVICE_CPU, 0, rank, element->code, element->bits, 1, shape,
                   strides, 0},
    };
    PyObject *result;
    return self->table->import(owned, &result) == 0 ? result : NULL;
}

/* ---- The type ---- */

static bool are_settings(PyObject *settings) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(settings); at++) {
        PyObject *dict, *key, *value, *setting = PyTuple_GET_ITEM(settings, at);
        if (!PyArg_ParseTuple(setting, "O!UO", &PyDict_Type, &dict, &key, &value))
            return false;
    }
    return true;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    Exchange *self = (Exchange *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->description = Py_NewRef(args);
    PyObject *capsule;
    if (!PyArg_ParseTuple(args, "OOO!O!O!O", &capsule, &self->fallback, &PyTuple_Type,
                          &self->settings, &PyTuple_Type, &self->modes, &PyTuple_Type, &self->flags,
                          &self->offset) ||
        !are_settings(self->settings)) {
        Py_DECREF(self);
        return NULL;
    }
    if (PyCapsule_IsValid(capsule, "dlpack_exchange_api")) {
        const table *offered = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
        self->table = offered->major == 1 && offered->describe ? offered : NULL;
    }
    return (PyObject *)self;
}

static void dealloc(PyObject *self) {
    Py_XDECREF(((Exchange *)self)->description);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"to_array", to_array, METH_O, "A view of a tensor's memory."},
    {"to_tensor", to_tensor, METH_O, "A view of an array's memory."},
    {0},
};

PyTypeObject ExchangeType = {
    TYPE_NAMED("Exchange"),         .tp_basicsize = sizeof(Exchange),
    .tp_flags = Py_TPFLAGS_DEFAULT, .tp_new = create,
    .tp_dealloc = dealloc,          .tp_methods = methods,
};
