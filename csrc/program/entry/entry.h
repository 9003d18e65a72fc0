/* The call of a fused function, on Python's and NumPy's C APIs.
 *
 * A Dispatcher holds Specializations. The first whose tests the arguments pass runs its Executable,
 * and then builds the result. Anything else is left to the dispatcher's `_miss` method. */
#ifndef WEAVE_ENTRY_H
#define WEAVE_ENTRY_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL weavepy_array_api
#ifndef ENTRY_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "platform/platform.h"
#include "program/program.h"

/* Before Python 3.13 there is always a GIL. */
#ifndef Py_BEGIN_CRITICAL_SECTION
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

/* PyVarObject_HEAD_INIT ends in a comma, which this takes up so that clang-format can follow. */
#define TYPE_NAMED(name)                                                                           \
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "weavepy.compiler.call._entry." name

/* ---- arrays.c ---- */

typedef struct array_layout {
    PyArray_Descr *dtype;
    int rank;
    npy_intp *shape, *strides;
    npy_intp low, high; /* its bytes lie in [low, high) from its first element; equal if empty */
} array_layout;

int arrays_initialise(void);
/* Fills a zeroed layout from (shape, strides, dtype). Clear it afterwards, even on failure. */
int layout_parse(array_layout *self, PyObject *description);
void layout_clear(array_layout *self);
/* A new array. The layout is dense. */
PyObject *layout_allocate(const array_layout *self);

static inline bool layout_matches(const array_layout *self, PyArrayObject *array) {
    if (PyArray_NDIM(array) != self->rank)
        return false;
    const npy_intp *shape = PyArray_DIMS(array), *strides = PyArray_STRIDES(array);
    for (int axis = 0; axis < self->rank; axis++) {
        if (shape[axis] != self->shape[axis])
            return false;
        if (strides[axis] != self->strides[axis] && shape[axis] > 1)
            return false;
    }
    PyArray_Descr *dtype = PyArray_DESCR(array);
    return dtype == self->dtype ||
           (dtype->type_num == self->dtype->type_num && PyArray_ISNBO(dtype->byteorder));
}

/* ---- executable.c ---- */

typedef struct Executable {
    PyObject ob_base;
    program *program;
    PyObject *errors; /* for each guard's step number, (type, message) */
    PyObject *owners; /* whatever the program's addresses point into */
    Py_ssize_t parameter_count, output_count;
    array_layout *outputs;
} Executable;

extern PyTypeObject ExecutableType;

int executable_initialise(void);
/* Returns 0, or -1 with an exception set. */
int executable_run(Executable *self, int64_t *addresses);

/* ---- specialization.c, match.c and build.c ---- */

/* The instructions are described in weavepy/compiler/capture/script.py, in this order. */
typedef enum opcode {
    OP_ARRAY,
    OP_TWIN,
    OP_FLOAT,
    OP_INT,
    OP_SCALAR,
    OP_EQUAL,
    OP_SAME,
    OP_DISTINCT,
    OP_TYPE,
    OP_SEQUENCE,
    OP_MAPPING,
    OP_ITEM,
    OP_CELL,
    OP_ATTRIBUTE,
    OP_FUNCTION,
    OP_CLASS,
    OP_CALL,
    OP_NEW_TUPLE,
    OP_NEW_LIST,
    OP_NEW_DICT,
} opcode;

typedef struct instruction {
    opcode op;
    int number; /* a parameter slot, a length or an index */
    int source; /* a register, or ~index of a constant */
    int count;
    int *operands;   /* `count` more sources */
    PyObject *value; /* borrowed from the specialization's `description` */
    array_layout layout;
    bool written;
    _Atomic unsigned version; /* of the class, when OP_CLASS last passed */
} instruction;

typedef struct script {
    instruction *start, *end;
} script;

typedef struct Specialization {
    PyObject ob_base;
    PyObject *description; /* the constructor's arguments, which own what is borrowed below */
    PyObject *keywords, *constants, *runner, *on_overlap;
    Py_ssize_t positional_count, register_count, operand_count;
    script tests, builders;
    int result;
    const instruction **arrays; /* the OP_ARRAY tests, written ones first */
    int array_count, written_count;
    _Atomic uint64_t last_use;
} Specialization;

/* The state of one call. Registers are filled in order, and own their objects. */
typedef struct frame {
    PyObject **registers;
    Py_ssize_t filled;
    PyObject *const *constants;
    int64_t *addresses; /* as `program_run` wants them */
    int64_t *scalars;   /* the value of each 0-d parameter or output that has no array */
} frame;

static inline PyObject *frame_read(const frame *self, int source) {
    return source >= 0 ? self->registers[source] : self->constants[~source];
}

/* Takes over a new reference. Returns false if it is NULL. */
static inline bool frame_push(frame *self, PyObject *object) {
    if (object)
        self->registers[self->filled++] = object;
    return object != NULL;
}

extern PyTypeObject SpecializationType;
/* What a register holds for a key, an attribute or a cell's content that is not there. */
extern PyObject *entry_absent;

typedef enum outcome { OUTCOME_ERROR = -1, OUTCOME_MISMATCH, OUTCOME_OK } outcome;

outcome match(const Specialization *self, frame *state);
/* Carries out OP_CALL or one of OP_NEW_*. Returns a new reference. */
PyObject *build(const instruction *self, const frame *state);
/* Sets `*result` if the outcome is OUTCOME_OK. */
outcome specialization_call(Specialization *self, PyObject *const *arguments, Py_ssize_t positional,
                            PyObject *keywords, PyObject **result);

/* ---- dispatcher.c ---- */

extern PyTypeObject DispatcherType;

#endif
