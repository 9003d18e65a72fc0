/* Tests a call's arguments, and all else that the function read, against one specialization. */
#include "program/entry/entry.h"

static outcome verdict(bool passed) {
    return passed ? OUTCOME_OK : OUTCOME_MISMATCH;
}

static outcome pushed(frame *state, PyObject *object) {
    return frame_push(state, object) ? OUTCOME_OK : OUTCOME_ERROR;
}

static int64_t scalar_bits(PyObject *scalar) {
    int64_t bits = 0;
    PyArray_ScalarAsCtype(scalar, &bits);
    return bits;
}

static int64_t bits_of(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static int64_t float_bits(PyObject *number) {
    return bits_of(PyFloat_AS_DOUBLE(number));
}

static outcome same_value(PyObject *left, PyObject *right);

static outcome same_slice(const PySliceObject *left, const PySliceObject *right) {
    outcome same = same_value(left->start, right->start);
    same = same == OUTCOME_OK ? same_value(left->stop, right->stop) : same;
    return same == OUTCOME_OK ? same_value(left->step, right->step) : same;
}

/* Whether two equal objects of this one's type cannot be told apart. */
static bool equality_is_exact(PyObject *object) {
    if (PyLong_CheckExact(object) || PyUnicode_CheckExact(object) || PyBytes_CheckExact(object) ||
        PyMethod_Check(object) || PyCFunction_Check(object))
        return true;
    if (PyArray_DescrCheck(object))
        return !PyDataType_HASFIELDS((PyArray_Descr *)object);
    return PyArray_IsScalar(object, Integer) && !PyArray_IsScalar(object, Timedelta);
}

static bool has_metadata(PyObject *object) {
    return PyArray_DescrCheck(object) && PyDataType_METADATA((PyArray_Descr *)object);
}

static outcome same_text(PyObject *left, PyObject *right) {
    PyObject *ours = PyObject_Repr(left), *theirs = ours ? PyObject_Repr(right) : NULL;
    outcome same = theirs ? verdict(PyUnicode_Compare(ours, theirs) == 0) : OUTCOME_ERROR;
    Py_XDECREF(ours);
    Py_XDECREF(theirs);
    return same;
}

/* Stricter than ==, under which 1, 1.0 and True are one, as are 0.0 and -0.0, and noon in London
 * and nine in the evening in Tokyo. What == leaves out of other types, their repr shows. */
static outcome same_value(PyObject *left, PyObject *right) {
    if (left == right)
        return OUTCOME_OK;
    if (Py_TYPE(left) != Py_TYPE(right))
        return OUTCOME_MISMATCH;
    if (PyFloat_Check(left))
        return verdict(float_bits(left) == float_bits(right));
    if (PyTuple_Check(left)) {
        outcome same = verdict(PyTuple_GET_SIZE(left) == PyTuple_GET_SIZE(right));
        for (Py_ssize_t index = 0; same == OUTCOME_OK && index < PyTuple_GET_SIZE(left); index++)
            same = same_value(PyTuple_GET_ITEM(left, index), PyTuple_GET_ITEM(right, index));
        return same;
    }
    if (PyArray_IsScalar(left, Float) || PyArray_IsScalar(left, Half))
        return verdict(scalar_bits(left) == scalar_bits(right));
    if (PySlice_Check(left))
        return same_slice((PySliceObject *)left, (PySliceObject *)right);
    if (has_metadata(left) || has_metadata(right))
        return OUTCOME_MISMATCH;
    outcome same = (outcome)PyObject_RichCompareBool(left, right, Py_EQ);
    return same != OUTCOME_OK || equality_is_exact(left) ? same : same_text(left, right);
}

/* For another package's float, PyArray_ScalarAsCtype gives an address in place of the value. */
static bool copy_foreign_scalar(PyObject *number, void *place) {
    PyArray_Descr *dtype = PyArray_DescrFromScalar(number);
    bool is_copied = dtype && PyArray_Pack(dtype, place, number) == 0;
    Py_XDECREF(dtype);
    return is_copied;
}

static outcome pass_scalar(frame *state, int slot, PyObject *number) {
    int64_t *place = state->scalars[slot];
    if (PyFloat_CheckExact(number))
        *place = float_bits(number);
    else if (PyComplex_CheckExact(number))
        memcpy(place, &((PyComplexObject *)number)->cval, sizeof(scalar_slot));
    else if (PyArray_IsScalar(number, Number) || PyArray_IsScalar(number, Bool))
        PyArray_ScalarAsCtype(number, place);
    else if (!copy_foreign_scalar(number, place))
        return OUTCOME_ERROR;
    state->addresses[BASE_OPERANDS + slot] = (intptr_t)place;
    return OUTCOME_OK;
}

static inline bool has_layout(const instruction *test, PyObject *object, const frame *state) {
    return (PyObject *)Py_TYPE(object) == test->value &&
           layout_matches(&test->layout, (PyArrayObject *)object, state->numbers);
}

static outcome match_array(const instruction *test, PyObject *object, frame *state) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (!has_layout(test, object, state))
        return OUTCOME_MISMATCH;
    state->addresses[BASE_OPERANDS + test->number] = (intptr_t)PyArray_DATA(array);
    return verdict(!test->written || PyArray_ISWRITEABLE(array));
}

static outcome match_twin(const instruction *test, PyObject *object, const frame *state) {
    PyArrayObject *array = (PyArrayObject *)object;
    return verdict(has_layout(test, object, state) && PyArray_ISWRITEABLE(array) &&
                   (intptr_t)PyArray_DATA(array) == state->addresses[BASE_OPERANDS + test->number]);
}

static outcome match_number(const instruction *test, PyObject *object, frame *state) {
    if ((PyObject *)Py_TYPE(object) != test->value)
        return OUTCOME_MISMATCH;
    int overflow = 0;
    state->numbers[test->number] = PyLong_CheckExact(object) || PyArray_IsScalar(object, Integer)
                                       ? PyLong_AsLongLongAndOverflow(object, &overflow)
                                       : bits_of(PyFloat_AsDouble(object));
    return verdict(!overflow);
}

static outcome match_sequence(const instruction *test, PyObject *object, frame *state) {
    if ((PyObject *)Py_TYPE(object) != test->value)
        return OUTCOME_MISMATCH;
    bool fits;
    Py_BEGIN_CRITICAL_SECTION(object);
    fits = PySequence_Fast_GET_SIZE(object) == test->number;
    for (int index = 0; fits && index < test->number; index++)
        frame_push(state, Py_NewRef(PySequence_Fast_GET_ITEM(object, index)));
    Py_END_CRITICAL_SECTION();
    return verdict(fits);
}

static outcome match_mapping(const instruction *test, PyObject *object, frame *state) {
    if (!PyDict_CheckExact(object))
        return OUTCOME_MISMATCH;
    outcome same;
    Py_BEGIN_CRITICAL_SECTION(object);
    same = verdict(PyDict_GET_SIZE(object) == test->number);
    Py_ssize_t cursor = 0;
    for (int index = 0; same == OUTCOME_OK && index < test->number; index++) {
        PyObject *key, *value, *expected = PyTuple_GET_ITEM(test->value, index);
        same = verdict(PyDict_Next(object, &cursor, &key, &value));
        if (same == OUTCOME_OK)
            frame_push(state, Py_NewRef(value));
        if (same == OUTCOME_OK && key != expected) {
            Py_INCREF(key);
            same = same_value(key, expected);
            Py_DECREF(key);
        }
    }
    Py_END_CRITICAL_SECTION();
    return same;
}

static PyObject *read_item(PyObject *mapping, PyObject *key) {
#if PY_VERSION_HEX >= 0x030D0000
    PyObject *value;
    return PyDict_GetItemRef(mapping, key, &value) == 0 ? Py_NewRef(entry_absent) : value;
#else
    PyObject *value = PyDict_GetItemWithError(mapping, key);
    return value || PyErr_Occurred() ? Py_XNewRef(value) : Py_NewRef(entry_absent);
#endif
}

static PyObject *read_cell(PyObject *function, int index) {
    PyObject *cell = PyTuple_GET_ITEM(PyFunction_GET_CLOSURE(function), index);
    PyObject *value = PyCell_Get(cell);
    return value ? value : Py_NewRef(entry_absent);
}

static PyObject *read_attribute(PyObject *object, PyObject *name) {
    PyObject *value = PyObject_GetAttr(object, name);
    if (value || !PyErr_ExceptionMatches(PyExc_AttributeError))
        return value;
    PyErr_Clear();
    return Py_NewRef(entry_absent);
}

/* While another thread traces a function, it may have other code. See `bytecode.derived`. */
static bool is_version_of(PyObject *code, PyObject *original) {
    if (code == original)
        return true;
    PyObject *constants = ((PyCodeObject *)code)->co_consts;
    Py_ssize_t count = PyTuple_GET_SIZE(constants);
    PyObject *mark = count ? PyTuple_GET_ITEM(constants, count - 1) : Py_None;
    return PyTuple_CheckExact(mark) && PyTuple_GET_SIZE(mark) == 1 &&
           PyTuple_GET_ITEM(mark, 0) == original;
}

static outcome match_function(const instruction *test, PyObject *object, frame *state) {
    if (!PyFunction_Check(object) ||
        !is_version_of(PyFunction_GET_CODE(object), PyTuple_GET_ITEM(test->value, 0)) ||
        PyFunction_GET_GLOBALS(object) != PyTuple_GET_ITEM(test->value, 1))
        return OUTCOME_MISMATCH;
    PyObject *defaults = PyFunction_GET_DEFAULTS(object);
    PyObject *keyword_defaults = PyFunction_GET_KW_DEFAULTS(object);
    frame_push(state, Py_NewRef(defaults ? defaults : Py_None));
    frame_push(state, Py_NewRef(keyword_defaults ? keyword_defaults : Py_None));
    return OUTCOME_OK;
}

/* Python gives a class a new version tag, or 0, whenever it or one of its bases is modified. */
static outcome match_class(instruction *test, PyObject *object) {
    unsigned version = __atomic_load_n(&((PyTypeObject *)object)->tp_version_tag, __ATOMIC_RELAXED);
    if (version && version == atomic_load_explicit(&test->version, memory_order_relaxed))
        return OUTCOME_OK;
    PyObject *answer = PyObject_CallOneArg(test->value, object);
    if (!answer)
        return OUTCOME_ERROR;
    bool holds = answer == Py_True;
    Py_DECREF(answer);
    if (holds)
        atomic_store_explicit(&test->version, version, memory_order_relaxed);
    return verdict(holds);
}

static outcome match_distinct(const instruction *test, PyObject *object, const frame *state) {
    for (int index = 0; index < test->count; index++)
        if (frame_read(state, test->operands[index]) == object)
            return OUTCOME_MISMATCH;
    return OUTCOME_OK;
}

/* A conversion that fails is tried again by the slow path, which can say what was wrong. */
static outcome match_call(const instruction *test, frame *state) {
    if (frame_push(state, build(test, state)))
        return OUTCOME_OK;
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return OUTCOME_ERROR;
    PyErr_Clear();
    return OUTCOME_MISMATCH;
}

static inline outcome match_one(instruction *test, frame *state) {
    PyObject *object = frame_read(state, test->source);
    switch (test->op) {
    case OP_ARRAY:
        return match_array(test, object, state);
    case OP_TWIN:
        return match_twin(test, object, state);
    case OP_FLOAT:
        return PyFloat_CheckExact(object) ? pass_scalar(state, test->number, object)
                                          : OUTCOME_MISMATCH;
    case OP_SCALAR:
        return (PyObject *)Py_TYPE(object) == test->value ? pass_scalar(state, test->number, object)
                                                          : OUTCOME_MISMATCH;
    case OP_NUMBER:
        return match_number(test, object, state);
    case OP_EQUAL:
        return object == test->value ? OUTCOME_OK : same_value(object, test->value);
    case OP_SAME:
        return verdict(object == frame_read(state, test->operands[0]));
    case OP_DISTINCT:
        return match_distinct(test, object, state);
    case OP_TYPE:
        return verdict((PyObject *)Py_TYPE(object) == test->value);
    case OP_SEQUENCE:
        return match_sequence(test, object, state);
    case OP_MAPPING:
        return match_mapping(test, object, state);
    case OP_ITEM:
        return pushed(state, read_item(object, test->value));
    case OP_CELL:
        return pushed(state, read_cell(object, test->number));
    case OP_ATTRIBUTE:
        return pushed(state, read_attribute(object, test->value));
    case OP_FUNCTION:
        return match_function(test, object, state);
    case OP_CLASS:
        return match_class(test, object);
    default:
        return match_call(test, state);
    }
}

outcome match(const Specialization *self, frame *state) {
    for (instruction *test = self->tests.start; test < self->tests.end; test++) {
        outcome result = match_one(test, state);
        if (result != OUTCOME_OK)
            return result;
    }
    return verdict(self->formula->inputs == 0 || (formula_admits(self->formula, state->numbers) &&
                                                  formula_evaluate(self->formula, state->numbers)));
}
