/* One trace of a function: its tests, what it runs, and how its result is built. */
#include "program/entry/entry.h"

#include "platform/platform.h"

/* Calls that need more words of state than this take them from the heap. */
#define STACK_WORDS 384

_Static_assert(sizeof(PyObject *) <= sizeof(int64_t), "registers are carved out of 64-bit words");

PyObject *entry_absent, *entry_declined;

/* Ticks whenever a specialization is made. It only guides eviction, so lost updates do no harm. */
static _Atomic uint64_t epoch;

/* ---- Calling ---- */

typedef struct extent {
    const char *low, *high;
} extent;

/* The bytes that an array which is not empty reaches. */
static extent reach(const instruction *test, const frame *state) {
    PyArrayObject *array = (PyArrayObject *)frame_read(state, test->source);
    extent bytes = {PyArray_BYTES(array), PyArray_BYTES(array) + PyArray_ITEMSIZE(array)};
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
        npy_intp distance = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
        *(distance < 0 ? &bytes.low : &bytes.high) += distance;
    }
    return bytes;
}

/* `reaches` has room for all the arrays. */
static bool any_overlap(const Specialization *self, const frame *state, extent *reaches) {
    for (int index = 0; index < self->array_count; index++)
        reaches[index] = reach(self->arrays[index], state);
    for (int first = 0; first < self->written_count; first++)
        for (int second = first + 1; second < self->array_count; second++)
            if (reaches[second].low < reaches[first].high &&
                reaches[first].low < reaches[second].high)
                return true;
    return false;
}

/* `on_overlap` gets a dict of the arrays by slot. It may replace some by copies of the same
 * layout, and returns whether the call can go on. The dict keeps the copies alive. */
static outcome resolve_overlap(const Specialization *self, frame *state, PyObject *arrays) {
    for (int index = 0; index < self->array_count; index++) {
        const instruction *test = self->arrays[index];
        PyObject *slot = PyLong_FromLong(test->number);
        int failed = !slot || PyDict_SetItem(arrays, slot, frame_read(state, test->source)) < 0;
        Py_XDECREF(slot);
        if (failed)
            return OUTCOME_ERROR;
    }
    PyObject *answer = PyObject_CallOneArg(self->on_overlap, arrays);
    if (!answer)
        return OUTCOME_ERROR;
    bool goes_on = answer == Py_True;
    Py_DECREF(answer);
    PyObject *slot, *array;
    for (Py_ssize_t cursor = 0; PyDict_Next(arrays, &cursor, &slot, &array);)
        state->addresses[BASE_OPERANDS + PyLong_AsLong(slot)] =
            (intptr_t)PyArray_DATA((PyArrayObject *)array);
    return goes_on ? OUTCOME_OK : OUTCOME_MISMATCH;
}

/* Fills one register for each output. Those of rank 0 become NumPy scalars. */
static bool run_program(Executable *executable, frame *state, int64_t *memory) {
    int64_t *addresses = state->addresses + BASE_OPERANDS + executable->parameter_count;
    scalar_slot *scalars = state->scalars + executable->parameter_count;
    PyObject **outputs = state->registers + state->filled;
    for (Py_ssize_t index = 0; index < executable->output_count; index++) {
        const array_layout *layout = &executable->outputs[index];
        if (!frame_push(state, layout->rank ? layout_allocate(layout, memory) : Py_NewRef(Py_None)))
            return false;
        addresses[index] = (intptr_t)(layout->rank ? PyArray_DATA((PyArrayObject *)outputs[index])
                                                   : (void *)&scalars[index]);
    }
    if (executable_run(executable, state->addresses, memory) < 0)
        return false;
    for (Py_ssize_t index = 0; index < executable->output_count; index++) {
        if (executable->outputs[index].rank > 0)
            continue;
        PyObject *scalar = PyArray_Scalar(&scalars[index], executable->outputs[index].dtype, NULL);
        if (!scalar)
            return false;
        Py_SETREF(outputs[index], scalar);
    }
    return true;
}

static bool run_plan(const Specialization *self, frame *state) {
    workspace memory;
    workspace_begin(&memory);
    habit *timed;
    Executable *plan =
        plans_choose(self->runner, state->numbers, self->formula->inputs, &memory, &timed);
    uint64_t began = timed ? weave_private_now_ns() : 0;
    bool ran = plan && run_program(plan, state, memory.words);
    if (ran && timed)
        habit_took(timed, weave_private_now_ns() - began);
    Py_XDECREF(plan);
    workspace_end(&memory);
    return ran;
}

static bool run_runner(const Specialization *self, frame *state) {
    if (Py_IS_TYPE(self->runner, &ExecutableType))
        return run_program((Executable *)self->runner, state, NULL);
    return !Py_IS_TYPE(self->runner, &PlansType) || run_plan(self, state);
}

static outcome run(const Specialization *self, frame *state, PyObject **result) {
    outcome status = match(self, state);
    if (status == OUTCOME_OK && PyFunction_Check(self->runner)) {
        *result = Py_NewRef(self->runner);
        return OUTCOME_FORWARD;
    }
    PyObject *copies = NULL;
    extent *reaches = (extent *)(state->registers + self->register_count);
    if (status == OUTCOME_OK && self->written_count > 0 && any_overlap(self, state, reaches))
        status = (copies = PyDict_New()) ? resolve_overlap(self, state, copies) : OUTCOME_ERROR;
    if (status == OUTCOME_OK && !run_runner(self, state))
        status = OUTCOME_ERROR;
    Py_XDECREF(copies);
    if (status != OUTCOME_OK)
        return status;
    for (const instruction *builder = self->builders.start; builder < self->builders.end; builder++)
        if (!frame_push(state, build(builder, state)))
            return OUTCOME_ERROR;
    *result = Py_NewRef(frame_read(state, self->result));
    return OUTCOME_OK;
}

static bool same_keywords(PyObject *given, PyObject *expected) {
    Py_ssize_t count = given ? PyTuple_GET_SIZE(given) : 0;
    if (count != PyTuple_GET_SIZE(expected))
        return false;
    for (Py_ssize_t index = 0; index < count; index++) {
        PyObject *name = PyTuple_GET_ITEM(given, index),
                 *wanted = PyTuple_GET_ITEM(expected, index);
        if (name != wanted && PyUnicode_Compare(name, wanted) != 0)
            return false;
    }
    return true;
}

outcome specialization_call(Specialization *self, PyObject *const *arguments, Py_ssize_t positional,
                            PyObject *keywords, PyObject **result) {
    if (positional != self->positional_count || !same_keywords(keywords, self->keywords))
        return OUTCOME_MISMATCH;
    int64_t stack[STACK_WORDS], *words = stack;
    Py_ssize_t numbers = BASE_OPERANDS + 3 * self->operand_count;
    Py_ssize_t registers = numbers + formula_registers(self->formula);
    Py_ssize_t needed = registers + self->register_count + 2 * self->array_count;
    if (needed > STACK_WORDS && !(words = PyMem_New(int64_t, needed))) {
        PyErr_NoMemory();
        return OUTCOME_ERROR;
    }
    frame state = {
        .addresses = words,
        .scalars = (scalar_slot *)(words + BASE_OPERANDS + self->operand_count),
        .numbers = words + numbers,
        .registers = (PyObject **)(words + registers),
        .constants = PySequence_Fast_ITEMS(self->constants),
    };
    Py_ssize_t count = positional + PyTuple_GET_SIZE(self->keywords);
    for (Py_ssize_t index = 0; index < count; index++)
        frame_push(&state, Py_NewRef(arguments[index]));
    outcome status = run(self, &state, result);
    if (status >= OUTCOME_OK)
        atomic_store_explicit(&self->last_use, atomic_load_explicit(&epoch, memory_order_relaxed),
                              memory_order_relaxed);
    while (state.filled > 0) {
        PyObject *object = state.registers[--state.filled];
        Py_DECREF(object);
    }
    if (words != stack)
        PyMem_Free(words);
    return status;
}

/* ---- Loading ---- */

static int parse_instruction(instruction *self, PyObject *description) {
    PyObject *operands, *layout;
    int op, written;
    if (!PyArg_ParseTuple(description, "iiOiO!Op", &op, &self->source, &self->value, &self->number,
                          &PyTuple_Type, &operands, &layout, &written))
        return -1;
    self->op = (opcode)op;
    self->written = written;
    self->count = (int)PyTuple_GET_SIZE(operands);
    if (self->count > 0 && !(self->operands = PyMem_New(int, self->count))) {
        PyErr_NoMemory();
        return -1;
    }
    for (int index = 0; index < self->count; index++)
        self->operands[index] = (int)PyLong_AsLong(PyTuple_GET_ITEM(operands, index));
    if (PyErr_Occurred())
        return -1;
    return layout == Py_None ? 0 : layout_parse(&self->layout, layout);
}

static int parse_script(script *self, PyObject *instructions) {
    Py_ssize_t count = PyTuple_GET_SIZE(instructions);
    if (!(self->start = PyMem_Calloc((size_t)count + 1, sizeof(instruction)))) {
        PyErr_NoMemory();
        return -1;
    }
    self->end = self->start + count;
    for (Py_ssize_t index = 0; index < count; index++)
        if (parse_instruction(&self->start[index], PyTuple_GET_ITEM(instructions, index)) < 0)
            return -1;
    return 0;
}

static void clear_script(script *self) {
    for (instruction *each = self->start; each < self->end; each++) {
        PyMem_Free(each->operands);
        layout_clear(&each->layout);
    }
    PyMem_Free(self->start);
}

static bool is_empty(const array_layout *layout) {
    for (int axis = 0; axis < layout->rank; axis++)
        if (layout->shape[axis] == 0)
            return true;
    return false;
}

static int list_arrays(Specialization *self) {
    if (!(self->arrays = PyMem_New(const instruction *, self->tests.end - self->tests.start + 1))) {
        PyErr_NoMemory();
        return -1;
    }
    for (int written = 1; written >= 0; written--) {
        for (const instruction *test = self->tests.start; test < self->tests.end; test++)
            if (test->op == OP_ARRAY && test->written == written && !is_empty(&test->layout))
                self->arrays[self->array_count++] = test;
        if (written)
            self->written_count = self->array_count;
    }
    return 0;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    Specialization *self = (Specialization *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->description = Py_NewRef(args);
    atomic_init(&self->last_use, atomic_fetch_add_explicit(&epoch, 1, memory_order_relaxed));
    PyObject *tests, *builders;
    Py_ssize_t formula_bytes;
    if (!PyArg_ParseTuple(args, "nO!O!O!O!iny#nOO", &self->positional_count, &PyTuple_Type,
                          &self->keywords, &PyTuple_Type, &self->constants, &PyTuple_Type, &tests,
                          &PyTuple_Type, &builders, &self->result, &self->register_count,
                          &self->formula, &formula_bytes, &self->operand_count, &self->runner,
                          &self->on_overlap) ||
        parse_script(&self->tests, tests) < 0 || parse_script(&self->builders, builders) < 0 ||
        list_arrays(self) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* There is no tp_clear: every cycle also passes through the dispatcher, which has one. */
static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Specialization *)self)->description);
    return 0;
}

static void dealloc(PyObject *object) {
    Specialization *self = (Specialization *)object;
    PyObject_GC_UnTrack(object);
    clear_script(&self->tests);
    clear_script(&self->builders);
    PyMem_Free(self->arrays);
    Py_XDECREF(self->description);
    Py_TYPE(object)->tp_free(object);
}

static PyObject *vectorcall(PyObject *self, PyObject *const *arguments, Py_ssize_t positional,
                            PyObject *keywords) {
    PyObject *result = NULL;
    outcome status =
        specialization_call((Specialization *)self, arguments, positional, keywords, &result);
    if (status == OUTCOME_FORWARD)
        return forward(result, arguments, (size_t)positional, keywords);
    return status == OUTCOME_MISMATCH ? Py_NewRef(entry_absent) : result;
}

static PyObject *last_use(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromUnsignedLongLong(
        atomic_load_explicit(&((Specialization *)self)->last_use, memory_order_relaxed));
}

static PyObject *runner(PyObject *self, void *Py_UNUSED(closure)) {
    return Py_NewRef(((Specialization *)self)->runner);
}

static PyMethodDef methods[] = {
    {"attempt", (PyCFunction)(void (*)(void))vectorcall, METH_FASTCALL | METH_KEYWORDS,
     "The result of the call, or ABSENT if a test fails."},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "last_use", .get = last_use, .doc = "Larger for those that were used more lately."},
    {.name = "runner", .get = runner},
    {0},
};

PyTypeObject SpecializationType = {
    TYPE_NAMED("Specialization"),
    .tp_basicsize = sizeof(Specialization),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = create,
    .tp_dealloc = dealloc,
    .tp_traverse = traverse,
    .tp_methods = methods,
    .tp_getset = properties,
};
