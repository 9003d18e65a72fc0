/* A loaded program as a Python object: the GIL, Ctrl-C and errors. */
#include "program/entry/entry.h"

#include <pthread.h>

/* Only this thread runs Python's signal handlers, so no other needs to poll. */
static unsigned long main_thread;

static void become_main_thread(void) {
    main_thread = PyThread_get_thread_ident();
}

bool is_main_thread(void) {
    return PyThread_get_thread_ident() == main_thread;
}

int executable_initialise(void) {
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    if (ident)
        main_thread = PyLong_AsUnsignedLong(ident);
    Py_XDECREF(ident);
    Py_XDECREF(thread);
    Py_XDECREF(threading);
    if (!PyErr_Occurred() && pthread_atfork(NULL, NULL, become_main_thread) != 0)
        PyErr_NoMemory();
    return PyErr_Occurred() ? -1 : 0;
}

static int check_signals(void *context) {
    PyThreadState **saved = context;
    PyEval_RestoreThread(*saved);
    int failed = PyErr_CheckSignals();
    *saved = PyEval_SaveThread();
    return failed ? PROGRAM_STOPPED : PROGRAM_DONE;
}

/* A message may name a size, which then stands between its two parts. */
static void raise_guard(PyObject *error, const int64_t *registers) {
    PyObject *type, *head, *tail;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(error, "OUnU", &type, &head, &size, &tail))
        return;
    if (size < 0)
        PyErr_SetObject(type, head);
    else
        PyErr_Format(type, "%U%lld%U", head, (long long)registers[size], tail);
}

static void raise_status(const Executable *self, int status, const int64_t *registers) {
    if (status > 0) {
        raise_guard(PyTuple_GET_ITEM(self->errors, status - 1), registers);
    } else if (status == PROGRAM_NO_MEMORY) {
        PyErr_SetString(PyExc_MemoryError, "cannot allocate the temporaries of a fused function");
    } else if (!PyErr_Occurred()) {
        PyErr_Format(PyExc_RuntimeError, "the thread pool failed with status %d", status);
    }
}

int executable_run(Executable *self, int64_t *addresses, int64_t *memory) {
    program *filled = self->program;
    if (memory)
        filled = program_fill(filled, memory, memory + formula_registers(self->formula));
    addresses[BASE_LITERALS] = self->literals;
    addresses[BASE_REGISTERS] = (intptr_t)memory;
    int status;
    if (program_is_brief(filled)) {
        status = program_run(filled, addresses, NULL, NULL);
    } else {
        bool polls = is_main_thread();
        PyThreadState *saved = PyEval_SaveThread();
        status = program_run(filled, addresses, polls ? check_signals : NULL, &saved);
        PyEval_RestoreThread(saved);
    }
    if (WEAVE_LIKELY(status == PROGRAM_DONE))
        return 0;
    raise_status(self, status, memory);
    return -1;
}

static int read_addresses(PyObject *arrays, int64_t *addresses, Py_ssize_t count) {
    for (Py_ssize_t index = 0; index < count; index++) {
        PyObject *array = PySequence_Fast_GET_ITEM(arrays, index);
        if (!PyArray_Check(array)) {
            PyErr_Format(PyExc_TypeError, "parameter %zd is not an array", index);
            return -1;
        }
        addresses[index] = (intptr_t)PyArray_DATA((PyArrayObject *)array);
    }
    return 0;
}

static PyObject *allocate_outputs(const Executable *self) {
    PyObject *outputs = PyList_New(self->output_count);
    for (Py_ssize_t index = 0; outputs && index < self->output_count; index++) {
        PyObject *array = layout_allocate(&self->outputs[index], NULL);
        if (array)
            PyList_SET_ITEM(outputs, index, array);
        else
            Py_CLEAR(outputs);
    }
    return outputs;
}

static PyObject *run_on(Executable *self, PyObject *parameters) {
    Py_ssize_t count = self->parameter_count;
    if (self->formula->inputs > 0)
        return PyErr_Format(PyExc_TypeError, "a program for many sizes runs through its plans");
    if (PyTuple_GET_SIZE(parameters) < count)
        return PyErr_Format(PyExc_ValueError, "the program takes %zd arrays", count);
    int64_t *addresses = PyMem_New(int64_t, BASE_OPERANDS + count + self->output_count);
    if (!addresses)
        return PyErr_NoMemory();
    PyObject *outputs = allocate_outputs(self);
    if (outputs &&
        (read_addresses(parameters, addresses + BASE_OPERANDS, count) < 0 ||
         read_addresses(outputs, addresses + BASE_OPERANDS + count, self->output_count) ||
         executable_run(self, addresses, NULL) < 0))
        Py_CLEAR(outputs);
    PyMem_Free(addresses);
    return outputs;
}

static PyObject *call(PyObject *self, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    PyObject *sequence;
    if (!PyArg_ParseTuple(args, "O", &sequence))
        return NULL;
    PyObject *parameters = PySequence_Tuple(sequence);
    PyObject *outputs = parameters ? run_on((Executable *)self, parameters) : NULL;
    Py_XDECREF(parameters);
    return outputs;
}

static PyObject *tile_times(PyObject *object, PyObject *Py_UNUSED(ignored)) {
    const program *loaded = ((Executable *)object)->program;
    PyObject *times = PyList_New((Py_ssize_t)program_step_count(loaded));
    for (Py_ssize_t step = 0; times && step < PyList_GET_SIZE(times); step++) {
        PyObject *time = PyFloat_FromDouble(program_tile_ns(loaded, step));
        if (time)
            PyList_SET_ITEM(times, step, time);
        else
            Py_CLEAR(times);
    }
    return times;
}

static void dealloc(PyObject *object) {
    Executable *self = (Executable *)object;
    for (Py_ssize_t index = 0; self->outputs && index < self->output_count; index++)
        layout_clear(&self->outputs[index]);
    PyMem_Free(self->outputs);
    program_destroy(self->program);
    Py_XDECREF(self->description);
    Py_TYPE(object)->tp_free(object);
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    const char *code, *holes, *sizes, *name;
    Py_ssize_t code_bytes, hole_bytes, formula_bytes, parameter_count;
    PyObject *outputs, *errors, *owners;
    PyArrayObject *literals;
    if (!PyArg_ParseTuple(args, "y#y#y#O!ynO!O!O", &code, &code_bytes, &holes, &hole_bytes, &sizes,
                          &formula_bytes, &PyArray_Type, &literals, &name, &parameter_count,
                          &PyTuple_Type, &outputs, &PyTuple_Type, &errors, &owners))
        return NULL;
    Executable *self = (Executable *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->description = Py_NewRef(args);
    self->formula = (const formula *)sizes;
    self->errors = errors;
    self->literals = (intptr_t)PyArray_DATA(literals);
    self->parameter_count = parameter_count;
    self->output_count = PyTuple_GET_SIZE(outputs);
    self->outputs = PyMem_Calloc((size_t)self->output_count + 1, sizeof(array_layout));
    self->program = program_create((const int64_t *)code, (size_t)code_bytes / 8,
                                   (const int64_t *)holes, (size_t)hole_bytes / 16, name);
    if (!self->outputs || !self->program)
        PyErr_NoMemory();
    else
        self->call_words =
            (size_t)formula_registers(self->formula) + program_filled_words(self->program);
    for (Py_ssize_t index = 0; index < self->output_count && !PyErr_Occurred(); index++)
        layout_parse(&self->outputs[index], PyTuple_GET_ITEM(outputs, index));
    if (PyErr_Occurred())
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyMethodDef methods[] = {
    {"tile_times", tile_times, METH_NOARGS,
     "Nanoseconds for a tile of each step, as now believed."},
    {0},
};

PyTypeObject ExecutableType = {
    TYPE_NAMED("Executable"),       .tp_basicsize = sizeof(Executable),
    .tp_flags = Py_TPFLAGS_DEFAULT, .tp_new = create,
    .tp_dealloc = dealloc,          .tp_call = call,
    .tp_methods = methods,
};
