/* The Python face of this folder. weavepy/compiler/llvm/_native.pyi describes it. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlfcn.h>

#include "llvm/code.h"
#include "llvm/jobs.h"
#include "llvm/processor.h"

/* ---- Job ---- */

typedef struct {
    PyObject ob_base;
    job *job;
} Job;

static PyObject *Job_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    backend_request request = {.triple = ""};
    if (!PyArg_ParseTuple(args, "ysssi|s", &request.library, &request.source, &request.cpu,
                          &request.features, &request.level, &request.triple))
        return NULL;
    Job *self = (Job *)type->tp_alloc(type, 0);
    if (self && !(self->job = job_start(&request))) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    return (PyObject *)self;
}

static void Job_dealloc(PyObject *self) {
    if (((Job *)self)->job)
        job_release(((Job *)self)->job);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *Job_result(PyObject *self, PyObject *Py_UNUSED(ignored)) {
    const backend_answer *answer = NULL;
    while (!answer) {
        if (PyErr_CheckSignals() < 0)
            return NULL;
        PyThreadState *state = PyEval_SaveThread();
        answer = job_wait(((Job *)self)->job);
        PyEval_RestoreThread(state);
    }
    if (!answer->bytes)
        return PyErr_NoMemory();
    if (answer->failed)
        return PyErr_Format(PyExc_RuntimeError, "%s", answer->bytes);
    return PyBytes_FromStringAndSize(answer->bytes, (Py_ssize_t)answer->size);
}

static PyTypeObject JobType = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "weavepy.compiler.llvm._native.Job",
    .tp_basicsize = sizeof(Job),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = Job_new,
    .tp_dealloc = Job_dealloc,
    .tp_methods = (PyMethodDef[]){{"result", Job_result, METH_NOARGS, NULL}, {0}},
};

/* ---- Code ---- */

typedef struct {
    PyObject ob_base;
    void *start;
    size_t size;
} Code;

static int find_imports(PyObject *names, void **imports) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(names); i++) {
        const char *name = PyBytes_AsString(PyTuple_GET_ITEM(names, i));
        if (!name)
            return -1;
        if (!(imports[i] = dlsym(RTLD_DEFAULT, name))) {
            PyErr_Format(PyExc_RuntimeError, "a kernel calls %s, which this process lacks", name);
            return -1;
        }
    }
    return 0;
}

static PyObject *Code_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    const char *image;
    Py_ssize_t size;
    PyObject *names;
    if (!PyArg_ParseTuple(args, "y#O!", &image, &size, &PyTuple_Type, &names))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(names);
    if (size <= count * CODE_STUB_BYTES)
        return PyErr_Format(PyExc_ValueError, "an image of %zd bytes holds no code", size);
    void **imports = PyMem_New(void *, count);
    if (!imports)
        return PyErr_NoMemory();
    Code *self = find_imports(names, imports) < 0 ? NULL : (Code *)type->tp_alloc(type, 0);
    if (self) {
        self->size = (size_t)size;
        self->start = code_map(image, self->size, imports, (size_t)count);
        if (!self->start) {
            PyErr_SetFromErrno(errno == ENOMEM ? PyExc_MemoryError : PyExc_OSError);
            Py_CLEAR(self);
        }
    }
    PyMem_Free(imports);
    return (PyObject *)self;
}

static void Code_dealloc(PyObject *self) {
    if (((Code *)self)->start)
        code_unmap(((Code *)self)->start, ((Code *)self)->size);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *Code_address(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromVoidPtr(((Code *)self)->start);
}

static PyTypeObject CodeType = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "weavepy.compiler.llvm._native.Code",
    .tp_basicsize = sizeof(Code),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = Code_new,
    .tp_dealloc = Code_dealloc,
    .tp_getset = (PyGetSetDef[]){{"address", Code_address, NULL, NULL, NULL}, {0}},
};

/* ---- The module ---- */

static PyObject *processor(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    uint64_t words[PROCESSOR_WORDS];
    size_t count = processor_identity(words);
    return PyBytes_FromStringAndSize((const char *)words, (Py_ssize_t)(count * sizeof *words));
}

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "weavepy.compiler.llvm._native",
    .m_size = -1,
    .m_methods = (PyMethodDef[]){{"processor", processor, METH_NOARGS, NULL}, {0}},
};

PyMODINIT_FUNC PyInit__native(void) {
    static bool has_jobs;
    if (!has_jobs && jobs_initialise() != 0)
        return PyErr_NoMemory();
    has_jobs = true;
    /* After the last Python code, which may compile, and before any of C's own exit handlers. */
    if (Py_AtExit(jobs_end) < 0)
        atexit(jobs_end);
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (PyModule_AddType(module, &JobType) < 0 || PyModule_AddType(module, &CodeType) < 0 ||
         PyModule_AddStringConstant(module, "SIGNATURES", backend_signatures) < 0))
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
