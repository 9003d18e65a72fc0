/* Calling each kind of body on a chunk of cells. */
#include "python/grad_mode.h"
#include "python/loop.h"
#include "scheduler/blocking.h"

#define STACK_ARGUMENTS 16

/* Returns function(*leading, *rest). */
static PyObject *call_with(PyObject *function, PyObject *const *leading, int count,
                           PyObject *rest) {
    Py_ssize_t total = count + PyTuple_GET_SIZE(rest);
    PyObject *stack[STACK_ARGUMENTS] = {0};
    PyObject **all = total <= STACK_ARGUMENTS ? stack : PyMem_New(PyObject *, (size_t)total);
    if (!all)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < total; i++)
        all[i] = i < count ? leading[i] : PyTuple_GET_ITEM(rest, i - count);
    PyObject *result = PyObject_Vectorcall(function, all, (size_t)total, NULL);
    if (all != stack)
        PyMem_Free(all);
    return result;
}

/* ---- Python callables ---- */

/* As grad_mode_enter. The caller is in its own mode already. */
static PyObject *enter_callers_mode(loop *self) {
    return PyThread_get_thread_ident() == self->site.thread ? Py_NewRef(Py_None)
                                                            : grad_mode_enter(self->grad_mode);
}

/* Calls the body on one piece. `state` is NULL unless the loop is staged. */
static bool call_on_piece(loop *self, const piece *part, PyObject *state) {
    PyObject *leading[MOST_BOUNDS + 1], *result = NULL;
    int count = space_box_bounds(&self->space, part, leading);
    leading[count] = state;
    if (leading[0] && leading[1] && leading[count - 1])
        result = call_with(self->body, leading, count + (state != NULL), self->arguments);
    for (int i = 0; i < count; i++)
        Py_XDECREF(leading[i]);
    if (result && self->sink) {
        Py_SETREF(result, PyObject_CallFunction(self->sink, "LO", (long long)part->cell, result));
    } else if (result && (PyGen_Check(result) || PyCoro_CheckExact(result) ||
                          PyAsyncGen_CheckExact(result))) {
        PyErr_Format(PyExc_TypeError, "the body returned a %s, which nothing would run",
                     Py_TYPE(result)->tp_name);
        Py_CLEAR(result);
    }
    Py_XDECREF(result);
    return result != NULL;
}

static bool has_failed(loop *self) {
    return atomic_load_explicit(&self->error, memory_order_relaxed) ||
           atomic_load_explicit(&self->interrupt, memory_order_relaxed);
}

static int call_on_pieces(loop *self, int64_t first, int64_t end, PyObject *state) {
    for (piece part; first < end; loop_count(self, part.elements)) {
        first = space_piece(&self->space, first, end, &part);
        if (has_failed(self))
            return LOOP_FAILED;
        if (!call_on_piece(self, &part, state))
            return loop_keep_error(self);
    }
    return 0;
}

static int call_on_items(loop *self, int64_t first, int64_t end) {
    if (!mapping_call(self->map, first, end))
        return loop_keep_error(self);
    if (end <= atomic_load_explicit(&self->map->end, memory_order_relaxed))
        loop_count(self, end - first);
    return 0;
}

/* With the GIL held. */
static int call_on_cells(loop *self, int64_t first, int64_t end, PyObject *context,
                         PyObject *state) {
    if (PyContext_Enter(context) < 0)
        return loop_keep_error(self);
    running_chunk chunk;
    chunk_begin(&chunk, &self->site);
    int status =
        self->map ? call_on_items(self, first, end) : call_on_pieces(self, first, end, state);
    chunk_end(&chunk);
    return PyContext_Exit(context) < 0 ? loop_keep_error(self) : status;
}

int run_python_chunk(int64_t first, int64_t end, void *pointer) {
    loop *self = pointer;
    PyGILState_STATE gil;
    if (!enter_python(&gil))
        return WEAVE_CANCELLED;
    /* A context can be current in only one thread. */
    PyObject *context = PyContext_Copy(self->context);
    PyObject *undo = context ? enter_callers_mode(self) : NULL;
    int status = undo ? call_on_cells(self, first, end, context, NULL) : loop_keep_error(self);
    if (!grad_mode_leave(undo))
        status = loop_keep_error(self);
    Py_XDECREF(context);
    PyGILState_Release(gil);
    return status;
}

/* ---- numba functions ---- */

PyObject *call_driver(PyObject *driver, receiver *to, int64_t leaves, PyObject *arguments) {
    PyObject *leading[] = {PyLong_FromVoidPtr(to), PyLong_FromLongLong(leaves)};
    PyObject *result = leading[0] && leading[1] ? call_with(driver, leading, 2, arguments) : NULL;
    Py_XDECREF(leading[0]);
    Py_XDECREF(leading[1]);
    return result;
}

static int call_compiled(loop *self, const compiled_body *body, int64_t first, int64_t end) {
    if (!adopt_thread()) /* an exception needs a state to wait in */
        return WEAVE_CANCELLED;
    for (piece part; first < end; loop_count(self, part.elements)) {
        first = space_piece(&self->space, first, end, &part);
        part.cell -= self->job.start;
        if (WEAVE_UNLIKELY(body->call(&part, body->frame) != 0)) {
            PyGILState_STATE gil = PyGILState_Ensure();
            loop_keep_error(self);
            PyGILState_Release(gil);
            return LOOP_FAILED;
        }
    }
    return 0;
}

int run_compiled_chunk(int64_t first, int64_t end, void *context) {
    loop *self = context;
    return call_compiled(self, &self->compiled, first, end);
}

/* ---- C function pointers ---- */

int run_pointer_chunk(int64_t first, int64_t end, void *context) {
    loop *self = context;
    int status = self->pointer(first, end, self->pointer_context), none = 0;
    if (WEAVE_LIKELY(status == 0)) {
        loop_count(self, end - first);
        return 0;
    }
    atomic_compare_exchange_strong_explicit(&self->pointer_status, &none, status,
                                            memory_order_relaxed, memory_order_relaxed);
    return LOOP_FAILED;
}

/* ---- Stages ---- */

/* One thread's part in a staged loop. */
typedef struct visitor {
    receiver receiver; /* first, so that it leads back to the visitor */
    PyObject *context, *state;
    PyObject
        *undo_mode; /* one grad mode spans the stages, so `before` may change it for the rest */
    PyObject *arguments;    /* of a numba body: what its frame points into */
    compiled_body compiled; /* its frame is NULL until the first chunk */
} visitor;

static int keep_frame(receiver *to, const compiled_body *body) {
    visitor *self = (visitor *)to;
    void *frame = malloc(body->frame_bytes + 1);
    if (!frame) {
        body->release(body->frame);
        return LOOP_FAILED;
    }
    self->compiled = *body;
    self->compiled.frame = memcpy(frame, body->frame, body->frame_bytes);
    return 0;
}

static int bind_state(loop *self, visitor *own) {
    PyGILState_STATE gil;
    if (!enter_python(&gil))
        return WEAVE_CANCELLED;
    PyObject *state = PyTuple_Pack(1, own->state), *result = NULL;
    if (state && (own->arguments = PySequence_Concat(state, self->arguments)))
        result = call_driver(self->body, &own->receiver, 0, own->arguments);
    if (result && !own->compiled.frame)
        PyErr_NoMemory();
    int status = PyErr_Occurred() ? loop_keep_error(self) : 0;
    Py_XDECREF(state);
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return status;
}

/* Calls a stage in the visitor's context, with the state if there is one yet. */
static PyObject *call_stage(loop *self, visitor *own, PyObject *stage) {
    if (PyContext_Enter(own->context) < 0)
        return NULL;
    PyObject *result = call_with(stage, &own->state, own->state != NULL, self->arguments);
    if (PyContext_Exit(own->context) < 0)
        Py_CLEAR(result);
    return result;
}

static int free_visitor(loop *self, visitor *own) {
    int status = grad_mode_leave(own->undo_mode) ? 0 : loop_keep_error(self);
    if (own->compiled.frame) {
        own->compiled.release(own->compiled.frame);
        free(own->compiled.frame);
    }
    Py_XDECREF(own->arguments);
    Py_XDECREF(own->state);
    Py_XDECREF(own->context);
    free(own);
    return status;
}

static int run_before(void **state, void *context) {
    loop *self = context;
    visitor *own = *state = calloc(1, sizeof *own);
    PyGILState_STATE gil;
    if (!own)
        return WEAVE_NO_MEMORY;
    if (!enter_python(&gil)) {
        free(own);
        return WEAVE_CANCELLED;
    }
    own->receiver.receive = keep_frame;
    own->context = PyContext_Copy(self->context);
    own->undo_mode = own->context ? enter_callers_mode(self) : NULL;
    own->state = own->undo_mode ? call_stage(self, own, self->before) : NULL;
    int status = own->state ? 0 : loop_keep_error(self);
    if (status != 0)
        free_visitor(self, own);
    PyGILState_Release(gil);
    return status;
}

static int run_staged_chunk(int64_t first, int64_t end, void *state, void *context) {
    loop *self = context;
    visitor *own = state;
    if (self->body_is_driver) {
        int status = own->compiled.frame ? 0 : bind_state(self, own);
        return status ? status : call_compiled(self, &own->compiled, first, end);
    }
    PyGILState_STATE gil;
    if (!enter_python(&gil))
        return WEAVE_CANCELLED;
    int status = call_on_cells(self, first, end, own->context, own->state);
    PyGILState_Release(gil);
    return status;
}

static int run_after(void *state, void *context) {
    loop *self = context;
    if (pthread_mutex_trylock(&self->after_lock) != 0) {
        weave_private_block_begin();
        pthread_mutex_lock(&self->after_lock);
        weave_private_block_end();
    }
    PyGILState_STATE gil;
    int status = WEAVE_CANCELLED;
    if (enter_python(&gil)) {
        PyObject *result = call_stage(self, state, self->after);
        status = result ? 0 : loop_keep_error(self);
        Py_XDECREF(result);
        if (free_visitor(self, state) != 0)
            status = LOOP_FAILED;
        PyGILState_Release(gil);
    }
    pthread_mutex_unlock(&self->after_lock);
    return status;
}

const weave_stages python_stages = {run_before, run_staged_chunk, run_after};
