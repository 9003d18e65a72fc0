#include "python/space.h"

/* Without a grain, a reduction has enough leaves to balance dear indices, and more only once each
 * is long enough to hide a call of a Python function. */
#define FEWEST_LEAVES 64
#define MOST_LEAVES 1024
#define LONG_LEAF 65536
#define LEAF_ALIGNMENT 64

/* ---- Reading ---- */

static bool is_integer(PyObject *value) {
    return PyIndex_Check(value) && !PyBool_Check(value);
}

static bool read_integer(PyObject *value, const char *what, int64_t least, int64_t *result) {
    if (!is_integer(value)) {
        PyErr_Format(PyExc_TypeError, "%s must be an integer, not %s", what,
                     Py_TYPE(value)->tp_name);
        return false;
    }
    int overflow;
    *result = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (*result == -1 && PyErr_Occurred())
        return false;
    if (overflow)
        PyErr_Format(PyExc_OverflowError, "%s does not fit in 64 bits", what);
    else if (*result < least)
        PyErr_Format(PyExc_ValueError, "%s must be at least %lld, not %lld", what, (long long)least,
                     (long long)*result);
    return !overflow && *result >= least;
}

static bool too_many_elements(void) {
    PyErr_SetString(PyExc_OverflowError, "the space has more than 2**63 - 1 indices");
    return false;
}

static bool read_range(space *self, PyObject *range) {
    static const char *const fields[] = {"start", "stop", "step"};
    int64_t *values[] = {&self->start, &self->stop, &self->step};
    for (int i = 0; i < 3; i++) {
        PyObject *value = PyObject_GetAttrString(range, fields[i]);
        bool read = value && read_integer(value, "the range", INT64_MIN, values[i]);
        Py_XDECREF(value);
        if (!read)
            return false;
    }
    self->elements = PyObject_Length(range);
    return self->elements >= 0 || too_many_elements();
}

static int64_t default_leaf_size(int64_t elements) {
    int64_t leaves = weave_min(weave_max(elements / LONG_LEAF, FEWEST_LEAVES), MOST_LEAVES);
    int64_t size = weave_pieces(elements, leaves);
    return size > 8 * LEAF_ALIGNMENT ? weave_pieces(size, LEAF_ALIGNMENT) * LEAF_ALIGNMENT : size;
}

static bool cut_line(space *self, PyObject *grain, bool leaves) {
    int64_t size = 0;
    if (grain != Py_None && !read_integer(grain, "grain", 1, &size))
        return false;
    self->merge = !leaves;
    self->job_grain = leaves ? size != 0 : size;
    self->cell_size = 1;
    self->cells = self->elements;
    if (leaves && self->elements) {
        self->cell_size = size ? size : default_leaf_size(self->elements);
        self->cells = weave_pieces(self->elements, self->cell_size);
    }
    return true;
}

/* An integer stands for that extent along every axis. */
static bool read_tile(PyObject *grain, int rank, int64_t *tile) {
    bool each = PyTuple_Check(grain);
    if (each && PyTuple_GET_SIZE(grain) != rank) {
        PyErr_Format(PyExc_ValueError, "grain has %zd extents, and the shape has %d",
                     PyTuple_GET_SIZE(grain), rank);
        return false;
    }
    for (int axis = 0; axis < rank; axis++)
        if (!read_integer(each ? PyTuple_GET_ITEM(grain, axis) : grain, "grain", 1, &tile[axis]))
            return false;
    return true;
}

/* Takes whole trailing axes while they fit, so that the leaves follow row-major order. */
static void choose_leaf_tile(const space *self, int rank, int64_t *tile) {
    int64_t room = default_leaf_size(self->elements);
    for (int axis = rank - 1; axis >= 0; axis--) {
        tile[axis] = weave_min(weave_max(room, 1), self->shape[axis]);
        room /= self->shape[axis];
    }
}

static bool read_shape(space *self, PyObject *shape, PyObject *grain, bool leaves) {
    if (PyTuple_GET_SIZE(shape) > WEAVE_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "a shape has at most %d axes", WEAVE_MAX_RANK);
        return false;
    }
    int rank = (int)PyTuple_GET_SIZE(shape);
    bool empty = false, tiled = grain != Py_None;
    for (int axis = 0; axis < rank; axis++) {
        if (!read_integer(PyTuple_GET_ITEM(shape, axis), "an extent", 0, &self->shape[axis]))
            return false;
        empty |= self->shape[axis] == 0;
    }
    int64_t tile[WEAVE_MAX_RANK];
    if (tiled && !read_tile(grain, rank, tile))
        return false;
    self->merge = !tiled && !leaves;
    self->job_grain = tiled;
    self->elements = self->cells = 0;
    if (empty)
        return true;
    if (!weave_cut_shape(&self->tiling, rank, self->shape, tiled ? tile : NULL))
        return too_many_elements();
    self->elements = self->tiling.elements;
    if (leaves && !tiled) {
        choose_leaf_tile(self, rank, tile);
        weave_cut_shape(&self->tiling, rank, self->shape, tile);
    }
    self->cells = self->tiling.count;
    return true;
}

bool space_read(space *self, PyObject *description, PyObject *grain, bool leaves) {
    if (PyTuple_Check(description)) {
        self->kind = SPACE_SHAPE;
        return read_shape(self, description, grain, leaves);
    }
    if (PyRange_Check(description)) {
        self->kind = SPACE_RANGE;
        return read_range(self, description) && cut_line(self, grain, leaves);
    }
    /* An array has __index__ too. */
    if (!is_integer(description) || PySequence_Check(description)) {
        PyErr_Format(PyExc_TypeError,
                     "the space must be an int, a range or a tuple of ints, not %s",
                     Py_TYPE(description)->tp_name);
        return false;
    }
    self->kind = SPACE_COUNT;
    if (!read_integer(description, "the count", 0, &self->elements))
        return false;
    self->start = 0;
    self->stop = self->elements;
    self->step = 1;
    return cut_line(self, grain, leaves);
}

/* ---- Cutting ---- */

/* The product may wrap, but the sum lies between start and stop. */
static int64_t index_at(const space *self, int64_t position) {
    return (int64_t)((uint64_t)self->start + (uint64_t)position * (uint64_t)self->step);
}

int64_t space_piece(const space *self, int64_t first, int64_t end, piece *part) {
    if (!self->merge)
        end = first + 1;
    part->cell = first;
    if (self->kind == SPACE_SHAPE) {
        int64_t *starts = part->bounds, *stops = starts + self->tiling.rank;
        end = first + weave_largest_box(&self->tiling, first, end - first, starts, stops);
        part->elements = 1;
        for (int axis = 0; axis < self->tiling.rank; axis++)
            part->elements *= stops[axis] - starts[axis];
        return end;
    }
    bool last = end == self->cells;
    int64_t from = first * self->cell_size, to = last ? self->elements : end * self->cell_size;
    part->elements = to - from;
    part->bounds[0] = index_at(self, from);
    part->bounds[1] = last ? self->stop : index_at(self, to);
    part->bounds[2] = self->step;
    return end;
}

static PyObject *box_tuple(const int64_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *value = PyLong_FromLongLong(values[i]);
        if (value)
            PyTuple_SET_ITEM(tuple, i, value);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

int space_box_bounds(const space *self, const piece *part, PyObject *bounds[MOST_BOUNDS]) {
    int count = self->kind == SPACE_RANGE ? 3 : 2;
    for (int i = 0; i < count; i++)
        bounds[i] = self->kind == SPACE_SHAPE
                        ? box_tuple(part->bounds + i * self->tiling.rank, self->tiling.rank)
                        : PyLong_FromLongLong(part->bounds[i]);
    return count;
}
