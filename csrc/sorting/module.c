#define SORTING_IMPORTS_NUMPY
#include "sorting/binding.h"

#include "sorting/keys.h"
#include "sorting/sieve.h"

bool use_wide;

static PyObject *allow_wide(PyObject *Py_UNUSED(module), PyObject *allowed) {
    use_wide = allowed == Py_True && cpu_is_wide();
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"select", (PyCFunction)(void (*)(void))compaction_select, METH_FASTCALL, NULL},
    {"coordinates", compaction_coordinates, METH_O, NULL},
    {"deal", ordering_deal, METH_VARARGS, NULL},
    {"divide", ordering_divide, METH_VARARGS, NULL},
    {"pack", ordering_pack, METH_VARARGS, NULL},
    {"unpack", ordering_unpack, METH_VARARGS, NULL},
    {"allow_wide", allow_wide, METH_O, NULL},
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "weavepy.compiler.sorting._native",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void) {
    if (PyArray_ImportNumPyAPI() < 0)
        return NULL;
    use_wide = cpu_is_wide();
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &GateType) < 0 ||
                   PyModule_AddIntMacro(module, MOST_BUCKETS) < 0 ||
                   PyModule_AddIntMacro(module, MOST_KEYS) < 0))
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
