/* The call of a fused function, on Python's and NumPy's C APIs.
 *
 * A Dispatcher holds Specializations. The first whose tests the arguments pass runs its Executable,
 * or that of its Plans which suits their sizes, and then builds the result.
 * Anything else is left to the dispatcher's `_miss` method. */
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
#include "program/formula.h"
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
    /* NULL, or for each extent and then each stride the register that holds it, or else -1. */
    npy_intp *registers;
} array_layout;

int arrays_initialise(void);
/* Fills a zeroed layout from (shape, strides, dtype, registers). Clear it even on failure. */
int layout_parse(array_layout *self, PyObject *description);
void layout_clear(array_layout *self);
/* A new array. The layout is dense. */
PyObject *layout_allocate(const array_layout *self, const int64_t *registers);
/* Whether the numbers that are fixed match. The others go into their registers. */
bool layout_read(const array_layout *self, PyArrayObject *array, int64_t *registers);

static inline bool layout_matches(const array_layout *self, PyArrayObject *array,
                                  int64_t *registers) {
    PyArray_Descr *dtype = PyArray_DESCR(array);
    if (PyArray_NDIM(array) != self->rank ||
        (dtype != self->dtype &&
         (dtype->type_num != self->dtype->type_num || !PyArray_ISNBO(dtype->byteorder))))
        return false;
    if (self->registers)
        return layout_read(self, array, registers);
    const npy_intp *shape = PyArray_DIMS(array), *strides = PyArray_STRIDES(array);
    for (int axis = 0; axis < self->rank; axis++) {
        if (shape[axis] != self->shape[axis])
            return false;
        if (strides[axis] != self->strides[axis] && shape[axis] > 1)
            return false;
    }
    return true;
}

/* ---- executable.c ---- */

typedef struct Executable {
    PyObject ob_base;
    PyObject *description; /* the constructor's arguments, which own what is borrowed below */
    program *program;
    const formula *formula;
    PyObject *errors; /* for each guard's step number, a type, a message and a register */
    int64_t literals; /* their address */
    Py_ssize_t parameter_count, output_count;
    array_layout *outputs;
    size_t call_words; /* of memory for one call: the registers, and then the filled program */
} Executable;

extern PyTypeObject ExecutableType;

int executable_initialise(void);
/* Whether this thread is the one that runs the handlers of signals. */
bool is_main_thread(void);
/* `memory` has `call_words`, and begins with the formula's registers.
 * Returns 0, or -1 with an exception set. */
int executable_run(Executable *self, int64_t *addresses, int64_t *memory);

/* ---- plans.c ---- */

/* Memory for one call: on the stack if that is enough. */
typedef struct workspace {
    int64_t *words;
    size_t capacity;
    int64_t stack[768];
} workspace;

static inline void workspace_begin(workspace *self) {
    self->words = self->stack;
    self->capacity = sizeof self->stack / sizeof(int64_t);
}

static inline void workspace_end(workspace *self) {
    if (self->words != self->stack)
        PyMem_Free(self->words);
}

extern PyTypeObject PlansType;
typedef struct habit habit;

/* A new reference to the plan for these inputs, which is made if need be. `memory` is then ready
 * for `executable_run`. If `timed` is set, tell `habit_took` how long that takes. */
Executable *plans_choose(PyObject *plans, const int64_t *inputs, int64_t count, workspace *memory,
                         habit **timed);
void habit_took(habit *self, uint64_t ns);

static inline uint64_t mix_hash(uint64_t hash, uint64_t value) {
    hash = (hash + value) * 0x9e3779b97f4a7c15;
    return hash ^ (hash >> 32);
}

/* ---- specialization.c, match.c and build.c ---- */

/* The instructions are described in weavepy/compiler/capture/script.py, in this order. */
typedef enum opcode {
    OP_ARRAY,
    OP_TWIN,
    OP_FLOAT,
    OP_SCALAR,
    OP_NUMBER,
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
    OP_NEW_INT,
    OP_NEW_FLOAT,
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
    const formula *formula; /* the last test, on the numbers that the others have read */
    int result;
    const instruction **arrays; /* the OP_ARRAY tests, written ones first */
    int array_count, written_count;
    _Atomic uint64_t last_use;
} Specialization;

/* Room for the widest element, a complex128. */
typedef int64_t scalar_slot[2];

/* The state of one call. Registers are filled in order, and own their objects. */
typedef struct frame {
    PyObject **registers;
    Py_ssize_t filled;
    PyObject *const *constants;
    int64_t *addresses;   /* as `program_run` wants them */
    scalar_slot *scalars; /* for each 0-d parameter or output that has no array */
    int64_t *numbers;     /* the registers of the specialization's formula */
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
/* What a program raises, having written nothing, to leave its call to Python. */
extern PyObject *entry_declined;

/* A specialization whose runner is a Python function forwards the call to that. */
typedef enum outcome { OUTCOME_ERROR = -1, OUTCOME_MISMATCH, OUTCOME_OK, OUTCOME_FORWARD } outcome;

outcome match(const Specialization *self, frame *state);
/* Carries out OP_CALL or one of OP_NEW_*. Returns a new reference. */
PyObject *build(const instruction *self, const frame *state);
/* Sets `*result` to the result for OUTCOME_OK, and to the function for OUTCOME_FORWARD. */
outcome specialization_call(Specialization *self, PyObject *const *arguments, Py_ssize_t positional,
                            PyObject *keywords, PyObject **result);

/* ---- dispatcher.c ---- */

extern PyTypeObject DispatcherType;

/* Makes the call that was forwarded, and lets go of the function. */
PyObject *forward(PyObject *function, PyObject *const *arguments, size_t count, PyObject *keywords);
/* A hash of the types, dtypes, ranks and truth values among some arguments. */
PyObject *outline(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* ---- loop.c ---- */

extern PyTypeObject LoopType;

/* ---- tensors.c ---- */

extern PyTypeObject ExchangeType;

#endif
