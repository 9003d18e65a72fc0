/* The programs of a trace that serves many sizes, each for the sizes that pass its formula. */
#include "program/entry/entry.h"

#include "platform/platform.h"

/* Beyond this, the oldest goes. */
#define MAX_PLANS 64
#define HABIT_BITS 8
/* A habit is judged by the quickest of its timed calls, so it waits for a few of them. */
#define FIRST_TIMED 4
#define FIRST_JUDGED 16

/* The calls with one set of inputs. It only guides choices, so a lost update does no harm. */
struct habit {
    _Atomic uint32_t tag, calls;
    _Atomic float least_ns;
    _Atomic uint8_t plan; /* the one that suited them last */
    _Atomic bool has_own;
};

typedef struct Plans {
    PyObject ob_base;
    /* From the inputs, as bytes, and whether it is for those alone, to an Executable. */
    PyObject *planner;
    double patience_ns;    /* inputs that have had this much time get a plan of their own */
    PyObject *executables; /* a tuple, replaced whole so that calls in flight are not upset */
    habit habits[1 << HABIT_BITS];
} Plans;

#define GET(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define SET(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)

static outcome suits(const formula *test, size_t words, const int64_t *inputs, workspace *memory) {
    if (!formula_admits(test, inputs))
        return OUTCOME_MISMATCH;
    if (words > memory->capacity) {
        int64_t *larger = PyMem_New(int64_t, words);
        if (!larger) {
            PyErr_NoMemory();
            return OUTCOME_ERROR;
        }
        workspace_end(memory);
        memory->words = larger;
        memory->capacity = words;
    }
    for (int64_t index = 0; index < test->inputs; index++)
        memory->words[index] = inputs[index];
    return formula_evaluate(test, memory->words) ? OUTCOME_OK : OUTCOME_MISMATCH;
}

static PyObject *snapshot(PyObject *object, void *Py_UNUSED(closure)) {
    PyObject *executables;
    Py_BEGIN_CRITICAL_SECTION(object);
    executables = Py_NewRef(((Plans *)object)->executables);
    Py_END_CRITICAL_SECTION();
    return executables;
}

/* Returns its position, or -1. */
static Py_ssize_t keep(Plans *self, PyObject *executable) {
    PyObject *old = snapshot((PyObject *)self, NULL);
    Py_ssize_t kept = Py_MIN(PyTuple_GET_SIZE(old), MAX_PLANS - 1);
    PyObject *all = PyTuple_New(kept + 1);
    for (Py_ssize_t index = 0; all && index < kept; index++)
        PyTuple_SET_ITEM(all, index,
                         Py_NewRef(PyTuple_GET_ITEM(old, PyTuple_GET_SIZE(old) - kept + index)));
    if (all) {
        PyTuple_SET_ITEM(all, kept, Py_NewRef(executable));
        Py_BEGIN_CRITICAL_SECTION((PyObject *)self);
        Py_SETREF(self->executables, all);
        Py_END_CRITICAL_SECTION();
    }
    Py_DECREF(old);
    return all ? kept : -1;
}

static Executable *plan(Plans *self, const int64_t *inputs, int64_t count, bool is_own, habit *seen,
                        workspace *memory) {
    PyObject *made = PyObject_CallFunction(self->planner, "y#O", inputs, (Py_ssize_t)count * 8,
                                           is_own ? Py_True : Py_False);
    if (!made)
        return NULL;
    Executable *executable = (Executable *)made;
    if (!Py_IS_TYPE(made, &ExecutableType))
        PyErr_SetString(PyExc_TypeError, "a planner must return an Executable");
    else if (suits(executable->formula, executable->call_words, inputs, memory) == OUTCOME_MISMATCH)
        PyErr_SetString(PyExc_MemoryError, "the arrays of a fused function are too large");
    Py_ssize_t index = PyErr_Occurred() ? -1 : keep(self, made);
    if (index < 0)
        Py_CLEAR(executable);
    else
        SET(seen->plan, (uint8_t)index);
    return executable;
}

static habit *habit_of(Plans *self, const int64_t *inputs, int64_t count) {
    uint64_t hash = 0;
    for (int64_t index = 0; index < count; index++)
        hash = mix_hash(hash, (uint64_t)inputs[index]);
    habit *found = &self->habits[hash >> (64 - HABIT_BITS)];
    if (GET(found->tag) != (uint32_t)hash) {
        SET(found->tag, (uint32_t)hash);
        SET(found->calls, 0);
        SET(found->least_ns, 0);
        SET(found->has_own, false);
    }
    return found;
}

Executable *plans_choose(PyObject *plans, const int64_t *inputs, int64_t count, workspace *memory,
                         habit **timed) {
    Plans *self = (Plans *)plans;
    PyObject *all = snapshot(plans, NULL);
    Py_ssize_t kept = PyTuple_GET_SIZE(all);
    habit *seen = habit_of(self, inputs, count);
    uint32_t calls = GET(seen->calls) + 1;
    bool is_due = false;
    *timed = NULL;
    if (!GET(seen->has_own) && kept < MAX_PLANS / 2) {
        SET(seen->calls, calls);
        is_due = calls > FIRST_JUDGED && (double)calls * GET(seen->least_ns) >= self->patience_ns;
        if (is_due)
            SET(seen->has_own, true);
        else if (calls >= FIRST_TIMED && !(calls & (calls - 1)))
            *timed = seen;
    }
    Executable *each = NULL;
    outcome status = OUTCOME_MISMATCH;
    Py_ssize_t index = GET(seen->plan);
    for (Py_ssize_t left = is_due ? 0 : kept; left > 0 && status == OUTCOME_MISMATCH; left--) {
        index = index < kept ? index : 0;
        each = (Executable *)PyTuple_GET_ITEM(all, index++);
        status = suits(each->formula, each->call_words, inputs, memory);
    }
    if (status == OUTCOME_OK) {
        SET(seen->plan, (uint8_t)(index - 1));
        Py_INCREF(each);
    }
    Py_DECREF(all);
    if (status == OUTCOME_MISMATCH)
        return plan(self, inputs, count, is_due, seen, memory);
    return status == OUTCOME_OK ? each : NULL;
}

void habit_took(habit *self, uint64_t ns) {
    if (GET(self->least_ns) == 0 || (float)ns < GET(self->least_ns))
        SET(self->least_ns, (float)ns);
}

static PyObject *passes(PyObject *Py_UNUSED(type), PyObject *args) {
    const char *code, *inputs;
    Py_ssize_t code_bytes, input_bytes;
    if (!PyArg_ParseTuple(args, "y#y#", &code, &code_bytes, &inputs, &input_bytes))
        return NULL;
    const formula *test = (const formula *)code;
    workspace memory;
    workspace_begin(&memory);
    outcome status = suits(test, (size_t)formula_registers(test), (const int64_t *)inputs, &memory);
    workspace_end(&memory);
    return status == OUTCOME_ERROR ? NULL : PyBool_FromLong(status == OUTCOME_OK);
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    PyObject *planner;
    double patience_ns;
    if (!PyArg_ParseTuple(args, "Od", &planner, &patience_ns))
        return NULL;
    Plans *self = (Plans *)type->tp_alloc(type, 0);
    if (self) {
        self->patience_ns = patience_ns;
        self->planner = Py_NewRef(planner);
        self->executables = PyTuple_New(0);
    }
    return (PyObject *)self;
}

static void dealloc(PyObject *self) {
    Py_XDECREF(((Plans *)self)->planner);
    Py_XDECREF(((Plans *)self)->executables);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"passes", passes, METH_VARARGS | METH_STATIC, "Whether a formula passes on these inputs."},
    {0},
};

static PyGetSetDef properties[] = {
    {.name = "executables", .get = snapshot, .doc = "The oldest first."},
    {0},
};

/* The collector need not know of it, since a planner holds nothing of the user's. */
PyTypeObject PlansType = {
    TYPE_NAMED("Plans"),     .tp_basicsize = sizeof(Plans), .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,        .tp_dealloc = dealloc,         .tp_methods = methods,
    .tp_getset = properties,
};
