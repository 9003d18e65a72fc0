/* A loop of the user's that has been compiled to one kernel, and what that kernel calls. */
#include "program/entry/boxes.h"

#include <stddef.h>

#include "program/blocks.h"

#define STACK_WORDS 512
#define HOLDER_WORDS ((Py_ssize_t)(sizeof(holder) / sizeof(int64_t)))
#define MOST_WASTE 4 /* A small array that Python keeps must not hold a large block. */
#define POLL_PERIOD_NS 20000000

/* The first words of a kernel's. The operands' records follow. */
enum { AT_RUN, AT_OUT, AT_NOBODY, AT_POLL, AT_TAKE, AT_LOOK, AT_CALL, AT_RECORDS };

typedef struct Loop {
    PyObject ob_base;
    vectorcallfunc vectorcall;
    PyObject *description; /* the constructor's arguments, which own what is borrowed below */
    const int64_t *codes, *places; /* for each operand */
    const int64_t *costs;
    Py_ssize_t count, cost_words, in_words, out_words;
    PyObject *templates, *compile;
    int keeps_gil;
    _Atomic intptr_t address;
} Loop;

typedef struct run {
    const Loop *loop;
    boxing boxing;
    holder *blocks;
    PyObject *latest;     /* what the last call gave, which the kernel may be reading */
    PyThreadState *saved; /* while the GIL is released */
    uint64_t polled_ns;
} run;

/* ---- What the kernel calls ---- */

static void keep_interrupt(run *self) {
    PyObject *type, *traceback;
    PyErr_Fetch(&type, &self->boxing.interrupt, &traceback);
    PyErr_NormalizeException(&type, &self->boxing.interrupt, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
}

/* Lets other threads run, and signals' handlers. Returns whether the loop must stop. */
static int64_t poll_signals(run *self) {
    uint64_t now = weave_private_now_ns();
    if (!self->polled_ns) {
        self->polled_ns = now;
        self->saved = self->loop->keeps_gil ? NULL : PyEval_SaveThread();
    }
    if (now - self->polled_ns < POLL_PERIOD_NS || (self->saved && !is_main_thread()))
        return 0;
    PyEval_RestoreThread(self->saved ? self->saved : PyEval_SaveThread());
    if (PyErr_CheckSignals() < 0)
        keep_interrupt(self);
    if (self->saved)
        self->saved = PyEval_SaveThread();
    self->polled_ns = weave_private_now_ns();
    return self->boxing.interrupt != NULL;
}

/* A block with one reference, or NULL. */
static holder *take(run *self, int64_t bytes) {
    for (holder **link = &self->blocks, *block; (block = *link);) {
        if (block->array) {
            *link = block->next;
        } else if (block->references == 0 && block->capacity >= bytes &&
                   block->capacity / MOST_WASTE <= bytes + BLOCK_ALIGNMENT) {
            block->references = 1;
            return block;
        } else {
            link = &block->next;
        }
    }
    /* With room to spare, since the next trip may need a little more. */
    int64_t capacity = bytes + bytes / 4;
    holder *block = malloc(sizeof(holder) + BLOCK_ALIGNMENT + (size_t)capacity);
    if (!block)
        return NULL;
    uintptr_t data = ((uintptr_t)(block + 1) + BLOCK_ALIGNMENT - 1) & -(uintptr_t)BLOCK_ALIGNMENT;
    *block = (holder){1, capacity, (char *)data, NULL, self->blocks};
    return self->blocks = block;
}

/* The code of an item of a list or a tuple, whose record it writes. The index is in range. */
static int64_t look(PyObject *sequence, int64_t index, int64_t *record) {
    PyObject *item = PySequence_Fast_ITEMS(sequence)[index];
    int64_t code = code_of(item);
    unbox(item, code, record, NULL);
    return code;
}

/* The same for what a template makes, or -1. After an error, Python makes the call again. */
static int64_t call(run *self, int64_t template, int64_t *record) {
    PyObject *result = box(PyTuple_GET_ITEM(self->loop->templates, template), &self->boxing);
    if (!result) {
        PyErr_ExceptionMatches(PyExc_Exception) ? PyErr_Clear() : keep_interrupt(self);
        return -1;
    }
    int64_t code = code_of(result);
    unbox(result, code, record, NULL);
    Py_XSETREF(self->latest, result);
    return code;
}

/* ---- Running ---- */

/* Each cost is a limit and a count of factors. A factor is the largest of a number and of some
 * words, which are counted too. */
static bool is_too_large(const Loop *self, const int64_t *words) {
    for (const int64_t *at = self->costs; at < self->costs + self->cost_words;) {
        double limit = (double)*at++, product = 1;
        for (int64_t factors = *at++; factors--;) {
            int64_t largest = *at++;
            for (int64_t count = *at++; count--; at++)
                largest = Py_MAX(largest, words[*at]);
            product *= (double)largest;
        }
        if (product > limit)
            return true;
    }
    return false;
}

static intptr_t address_of(Loop *self) {
    intptr_t address = atomic_load_explicit(&self->address, memory_order_acquire);
    PyObject *answer = address ? NULL : PyObject_CallNoArgs(self->compile);
    if (answer) {
        address = (intptr_t)PyLong_AsVoidPtr(answer);
        atomic_store_explicit(&self->address, address, memory_order_release);
        Py_DECREF(answer);
    }
    return address;
}

static PyObject *run_on(Loop *self, PyObject *const *operands, int64_t *words) {
    int64_t *out = words + self->in_words;
    holder *owners = (holder *)(out + self->out_words), nobody = {.capacity = -1};
    for (Py_ssize_t index = 0; index < self->count; index++)
        unbox(operands[index], self->codes[index], words + self->places[index], &owners[index]);
    if (is_too_large(self, words))
        Py_RETURN_NONE;
    intptr_t address = address_of(self);
    if (!address)
        return NULL;
    run state = {.loop = self, .boxing = {.operands = operands, .words = out}};
    words[AT_RUN] = (intptr_t)&state;
    words[AT_OUT] = (intptr_t)out;
    words[AT_NOBODY] = (intptr_t)&nobody;
    words[AT_POLL] = (intptr_t)poll_signals;
    words[AT_TAKE] = (intptr_t)take;
    words[AT_LOOK] = (intptr_t)look;
    words[AT_CALL] = (intptr_t)call;
    ((void (*)(const int64_t *))address)(words);
    if (state.saved)
        PyEval_RestoreThread(state.saved);
    PyObject *result = box(PyTuple_GET_ITEM(self->templates, out[0]), &state.boxing);
    for (holder *block = state.blocks, *next; block; block = next) {
        next = block->next;
        if (!block->array)
            free(block);
    }
    Py_XDECREF(state.latest);
    Py_XDECREF(state.boxing.escaped);
    Py_XDECREF(state.boxing.interrupt);
    return result;
}

static bool fits(const Loop *self, PyObject *const *operands, Py_ssize_t count) {
    bool same = count == self->count;
    for (Py_ssize_t index = 0; same && index < count; index++)
        same = code_of(operands[index]) == self->codes[index];
    return same;
}

/* Returns None if the arrays are too large for one kernel, and else what its exit makes. */
static PyObject *vectorcall(PyObject *object, PyObject *const *operands, size_t count_and_flag,
                            PyObject *Py_UNUSED(keywords)) {
    Loop *self = (Loop *)object;
    if (!fits(self, operands, PyVectorcall_NARGS(count_and_flag)))
        Py_RETURN_NONE;
    Py_ssize_t needed = self->in_words + self->out_words + HOLDER_WORDS * self->count;
    int64_t stack[STACK_WORDS], *words = needed > STACK_WORDS ? PyMem_New(int64_t, needed) : stack;
    if (!words)
        return PyErr_NoMemory();
    PyObject *result = run_on(self, operands, words);
    if (words != stack)
        PyMem_Free(words);
    return result;
}

static PyObject *accepts(PyObject *self, PyObject *const *operands, Py_ssize_t count) {
    return PyBool_FromLong(fits((Loop *)self, operands, count));
}

/* ---- The type ---- */

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    Loop *self = (Loop *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->vectorcall = vectorcall;
    self->description = Py_NewRef(args);
    Py_ssize_t code_bytes, place_bytes, cost_bytes;
    if (!PyArg_ParseTuple(args, "y#y#y#nnO!pO", &self->codes, &code_bytes, &self->places,
                          &place_bytes, &self->costs, &cost_bytes, &self->in_words,
                          &self->out_words, &PyTuple_Type, &self->templates, &self->keeps_gil,
                          &self->compile)) {
        Py_DECREF(self);
        return NULL;
    }
    self->count = code_bytes / (Py_ssize_t)sizeof(int64_t);
    self->cost_words = cost_bytes / (Py_ssize_t)sizeof(int64_t);
    return (PyObject *)self;
}

static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Loop *)self)->description);
    return 0;
}

static void dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((Loop *)self)->description);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *describe(PyObject *Py_UNUSED(nothing), PyObject *object) {
    return PyLong_FromLongLong(code_of(object));
}

static PyMethodDef methods[] = {
    {"accepts", (PyCFunction)(void (*)(void))accepts, METH_FASTCALL,
     "Whether these operands have the codes that it was compiled for."},
    {"code_of", describe, METH_O | METH_STATIC, "What a kernel may assume of an object."},
    {0},
};

PyTypeObject LoopType = {
    TYPE_NAMED("Loop"),
    .tp_basicsize = sizeof(Loop),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Loop, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_new = create,
    .tp_dealloc = dealloc,
    .tp_traverse = traverse,
    .tp_methods = methods,
};
