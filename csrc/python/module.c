#include "python/bridge.h"

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "weavepy.runtime._bridge",
    .m_size = -1,
    .m_methods = interpreter_functions,
};

PyMODINIT_FUNC PyInit__bridge(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddFunctions(module, grad_mode_functions) < 0 ||
                   PyModule_AddFunctions(module, loop_functions) < 0 ||
                   PyModule_AddFunctions(module, nesting_functions) < 0 ||
                   PyModule_AddFunctions(module, task_functions) < 0 ||
                   PyModule_AddFunctions(module, work_queue_functions) < 0))
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
