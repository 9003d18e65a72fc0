#define ENTRY_IMPORTS_NUMPY
#include "program/entry/entry.h"

#include "program/blocks.h"

static PyObject *trim_memory(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyLong_FromSize_t(blocks_trim());
}

static PyMethodDef functions[] = {
    {"trim_memory", trim_memory, METH_NOARGS, "Frees the kept blocks, and returns their bytes."},
    {"outline", (PyCFunction)(void (*)(void))outline, METH_FASTCALL,
     "A hash of what decides how a function is split."},
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "weavepy.compiler.call._entry",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__entry(void) {
    if (PyArray_ImportNumPyAPI() < 0 || arrays_initialise() < 0 || executable_initialise() < 0)
        return NULL;
    if (blocks_initialise() != 0)
        return PyErr_NoMemory();
    PyObject *capture = PyImport_ImportModule("weavepy.compiler.capture");
    entry_absent = capture ? PyObject_GetAttrString(capture, "ABSENT") : NULL;
    entry_declined = entry_absent ? PyObject_GetAttrString(capture, "Declined") : NULL;
    Py_XDECREF(capture);
    PyObject *module = entry_declined ? PyModule_Create(&definition) : NULL;
    if (module &&
        (PyModule_AddType(module, &ExecutableType) < 0 || PyModule_AddType(module, &LoopType) < 0 ||
         PyModule_AddType(module, &PlansType) < 0 || PyModule_AddType(module, &ExchangeType) < 0 ||
         PyModule_AddType(module, &SpecializationType) < 0 ||
         PyModule_AddType(module, &DispatcherType) < 0))
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
