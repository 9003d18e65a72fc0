/* The module's loop functions. All begin with the same arguments, and Python has checked the types
 * of all but the space and the grain. */
#include "python/loop.h"

#include <unistd.h>

#include "python/grad_mode.h"
#include "python/sharing.h"
#include "scheduler/profile.h"
#include "scheduler/thread.h"

enum { SPACE, GRAIN, REPORT, LABEL, BODY, ARGUMENTS, EXTRA };

int loop_keep_error(loop *self) {
    PyObject *error = fetch_error(), *none = NULL;
    /* Ctrl-C and sys.exit must not be lost behind an ordinary error. */
    bool ordinary = PyErr_GivenExceptionMatches(error, PyExc_Exception);
    if (PyErr_GivenExceptionMatches(error, PyExc_KeyboardInterrupt))
        atomic_store_explicit(&self->site.interrupted, true, memory_order_relaxed);
    if (!atomic_compare_exchange_strong_explicit(ordinary ? &self->error : &self->interrupt, &none,
                                                 error, memory_order_relaxed, memory_order_relaxed))
        Py_XDECREF(error);
    if (self->map)
        mapping_stop(self->map);
    return LOOP_FAILED;
}

static bool report_progress(loop *self) {
    long long done = atomic_exchange_explicit(&self->unreported, 0, memory_order_relaxed);
    PyObject *result = PyObject_CallFunction(self->report, "L", done);
    Py_XDECREF(result);
    return result != NULL;
}

static int poll_python(void *context) {
    loop *self = context;
    bool interrupted = self->site.for_main && take_outer_interrupt(&self->site);
    if (!interrupted && !self->report && !on_main_thread())
        return 0;
    PyGILState_STATE gil;
    if (!enter_python(&gil))
        return WEAVE_CANCELLED;
    if (interrupted)
        PyErr_SetNone(PyExc_KeyboardInterrupt);
    bool fine =
        !interrupted && PyErr_CheckSignals() == 0 && (!self->report || report_progress(self));
    int status = fine ? 0 : loop_keep_error(self);
    PyGILState_Release(gil);
    return status;
}

/* ---- Setting up ---- */

static uintptr_t code_of(PyObject *object) {
    if (PyMethod_Check(object))
        object = PyMethod_GET_FUNCTION(object);
    return PyFunction_Check(object) ? (uintptr_t)PyFunction_GET_CODE(object) : 0;
}

/* Whose timings predict this loop. A lambda is a new object each time, but its code is not; and
 * one wrapper may stand for many functions, in its closure or among its arguments. */
static uintptr_t identity_of(PyObject *label, PyObject *arguments) {
    uintptr_t identity = code_of(label);
    if (!identity)
        return (uintptr_t)label;
    PyObject *closure = PyFunction_Check(label) ? PyFunction_GET_CLOSURE(label) : NULL;
    for (Py_ssize_t i = 0; closure && i < PyTuple_GET_SIZE(closure); i++) {
        PyObject *content = PyCell_Get(PyTuple_GET_ITEM(closure, i));
        identity = identity * 31 + (content ? code_of(content) : 0);
        Py_XDECREF(content);
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(arguments); i++)
        identity = identity * 31 + code_of(PyTuple_GET_ITEM(arguments, i));
    return identity;
}

static bool begin(loop *self, PyObject *const *arguments, Py_ssize_t count, int extras,
                  bool leaves) {
    if (count != EXTRA + extras || !PyTuple_Check(arguments[ARGUMENTS])) {
        PyErr_BadInternalCall();
        return false;
    }
    /* Python's recursion limit counts frames, and a loop takes far more C stack than a call. */
    if (weave_private_stack_is_low()) {
        PyErr_SetString(PyExc_RecursionError, "loops are nested too deep for this thread's stack");
        return false;
    }
    memset(self, 0, offsetof(loop, space));
    if (!space_read(&self->space, arguments[SPACE], arguments[GRAIN], leaves))
        return false;
    self->site = this_call_site();
    self->body = arguments[BODY];
    self->arguments = arguments[ARGUMENTS];
    self->report = arguments[REPORT] == Py_None ? NULL : arguments[REPORT];
    self->options = (weave_options){
        .grain = self->space.job_grain,
        .name = weave_profiling() ? profile_name(arguments[LABEL], &self->name) : NULL,
        .poll = self->report || self->site.for_main ? poll_python : NULL,
        .poll_context = self,
    };
    self->job = (weave_job){
        .stop = self->space.cells,
        .context = self,
        .options = &self->options,
        .identity = identity_of(arguments[LABEL], self->arguments),
        .weight = self->space.elements,
    };
    return true;
}

/* At shutdown, Python before 3.14 ends a daemon thread that asks for the GIL. But helpers still
 * use the loop on its stack, so it must stay. */
static void sleep_for_ever(void *unused) {
    for ((void)unused;;)
        pause();
}

static void run_on_kept_stack(loop *self) {
    pthread_cleanup_push(sleep_for_ever, NULL);
    self->status = weave_private_run(&self->job);
    pthread_cleanup_pop(false);
}

/* Without the GIL. */
static int run(loop *self) {
    /* While the interpreter shuts down, only this thread may still run Python. */
    int cap = Py_IsFinalizing() ? weave_set_thread_cap(1) : -1;
    run_on_kept_stack(self);
    if (cap >= 0)
        weave_set_thread_cap(cap);
    return self->status;
}

static PyObject *raise_status(loop *self) {
    int returned = atomic_load_explicit(&self->pointer_status, memory_order_relaxed);
    if (returned)
        return PyErr_Format(PyExc_RuntimeError, "the loop's body returned %d", returned);
    if (self->status == WEAVE_NO_MEMORY)
        return PyErr_NoMemory();
    if (self->status == WEAVE_FORKED)
        return PyErr_Format(PyExc_RuntimeError, "the loop was left behind in the parent process");
    return PyErr_Format(PyExc_RuntimeError, "the loop was stopped with status %d", self->status);
}

/* Takes over `result`, which is NULL if an exception is set. Returns it, or raises. */
static PyObject *finish(loop *self, PyObject *result) {
    if (!result || (self->status == 0 && self->report && !report_progress(self)))
        loop_keep_error(self);
    Py_XDECREF(self->name);
    Py_XDECREF(self->context);
    PyObject *error = atomic_load_explicit(&self->error, memory_order_relaxed);
    PyObject *interrupt = atomic_load_explicit(&self->interrupt, memory_order_relaxed);
    if (WEAVE_LIKELY(!error && !interrupt && self->status == 0))
        return result;
    Py_XDECREF(result);
    if (interrupt)
        Py_XSETREF(error, interrupt);
    return error ? restore_error(error) : raise_status(self);
}

static PyObject *run_and_finish(loop *self) {
    PyThreadState *saved = PyEval_SaveThread();
    run(self);
    PyEval_RestoreThread(saved);
    return finish(self, Py_NewRef(Py_None));
}

/* For a loop that calls Python. */
static PyObject *run_in_context(loop *self) {
    if ((self->grad_mode = grad_mode_read()) < 0 || !(self->context = context_for_workers()))
        return finish(self, NULL);
    sharing_trial trial = sharing_begin(&self->job);
    PyObject *result = run_and_finish(self);
    if (result)
        sharing_end(&trial, &self->job);
    return result;
}

/* ---- One function for each kind of body ---- */

static PyObject *run_python(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                            Py_ssize_t count) {
    loop self;
    bool reducing = count > EXTRA;
    if (!begin(&self, arguments, count, reducing, reducing))
        return NULL;
    self.sink = reducing ? arguments[EXTRA] : NULL;
    self.job.body = run_python_chunk;
    return run_in_context(&self);
}

static PyObject *run_map(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                         Py_ssize_t count) {
    loop self;
    mapping map;
    if (!begin(&self, arguments, count, 0, false))
        return NULL;
    bool ready = mapping_begin(&map, self.body, self.arguments, self.space.elements);
    self.map = ready ? &map : NULL;
    self.job.body = run_python_chunk;
    PyObject *done = ready ? run_in_context(&self) : finish(&self, NULL);
    Py_XDECREF(done);
    return mapping_end(&map, done != NULL);
}

static int run_received(receiver *to, const compiled_body *body) {
    loop *self = (loop *)to;
    self->compiled = *body;
    run(self);
    body->release(body->frame);
    return self->status;
}

static PyObject *run_driver(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                            Py_ssize_t count) {
    loop self;
    bool reducing = count > EXTRA;
    if (!begin(&self, arguments, count, 2 * reducing, reducing))
        return NULL;
    if (reducing) {
        self.job.start = PyLong_AsLongLong(arguments[EXTRA]);
        self.job.stop = weave_min(PyLong_AsLongLong(arguments[EXTRA + 1]), self.space.cells);
        if (PyErr_Occurred())
            return finish(&self, NULL);
    }
    self.receiver.receive = run_received;
    self.job.body = run_compiled_chunk;
    int64_t leaves = reducing ? self.job.stop - self.job.start : 0;
    return finish(&self, call_driver(self.body, &self.receiver, leaves, self.arguments));
}

static PyObject *run_pointer(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                             Py_ssize_t count) {
    loop self;
    if (!begin(&self, arguments, count, 1, false))
        return NULL;
    if (self.space.kind != SPACE_COUNT)
        return finish(&self, PyErr_Format(PyExc_TypeError,
                                          "a C function can only loop over an int, not a %s",
                                          Py_TYPE(arguments[SPACE])->tp_name));
    self.pointer = (weave_body_fn)PyLong_AsVoidPtr(self.body);
    self.job.identity = (uintptr_t)self.pointer;
    self.job.body = run_pointer_chunk;
    Py_buffer view = {0};
    if (PyLong_Check(arguments[EXTRA]))
        self.pointer_context = PyLong_AsVoidPtr(arguments[EXTRA]);
    else if (PyObject_GetBuffer(arguments[EXTRA], &view, PyBUF_ANY_CONTIGUOUS) == 0)
        self.pointer_context = view.buf;
    PyObject *result = PyErr_Occurred() ? finish(&self, NULL) : run_and_finish(&self);
    PyBuffer_Release(&view);
    return result;
}

static PyObject *run_staged(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                            Py_ssize_t count) {
    loop self;
    if (!begin(&self, arguments, count, 3, false))
        return NULL;
    self.before = arguments[EXTRA];
    self.after = arguments[EXTRA + 1];
    self.body_is_driver = arguments[EXTRA + 2] == Py_True;
    self.after_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    self.job.stages = &python_stages;
    return run_in_context(&self);
}

static PyObject *measure(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *description, *grain;
    space measured;
    if (!PyArg_UnpackTuple(arguments, "measure", 2, 2, &description, &grain) ||
        !space_read(&measured, description, grain, true))
        return NULL;
    return Py_BuildValue("LL", (long long)measured.elements, (long long)measured.cells);
}

PyMethodDef loop_functions[] = {
    FAST_FUNCTION(run_python),
    FAST_FUNCTION(run_map),
    FAST_FUNCTION(run_driver),
    FAST_FUNCTION(run_pointer),
    FAST_FUNCTION(run_staged),
    {"measure", measure, METH_VARARGS, NULL},
    {0},
};
