#include "python/grad_mode.h"

static PyObject *modules, *module_name, *read_function, *enter_function, *leave_function;

static bool is_imported(void) {
    return PyDict_Contains(modules, module_name) > 0;
}

int grad_mode_read(void) {
    if (!is_imported())
        return 0;
    PyObject *result = PyObject_CallNoArgs(read_function);
    int mode = result ? (int)PyLong_AsLong(result) : -1;
    Py_XDECREF(result);
    return mode;
}

PyObject *grad_mode_enter(int mode) {
    return is_imported() ? PyObject_CallFunction(enter_function, "i", mode) : Py_NewRef(Py_None);
}

bool grad_mode_leave(PyObject *undo) {
    if (undo && undo != Py_None) {
        Py_SETREF(undo, PyObject_CallOneArg(leave_function, undo));
        if (!undo)
            return false;
    }
    Py_XDECREF(undo);
    return true;
}

static PyObject *connect_grad_mode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "UOOO", &module_name, &read_function, &enter_function,
                          &leave_function))
        return NULL;
    modules = Py_NewRef(PyImport_GetModuleDict());
    Py_INCREF(module_name);
    Py_INCREF(read_function);
    Py_INCREF(enter_function);
    Py_INCREF(leave_function);
    Py_RETURN_NONE;
}

PyMethodDef grad_mode_functions[] = {
    {"connect_grad_mode", connect_grad_mode, METH_VARARGS, NULL},
    {0},
};
