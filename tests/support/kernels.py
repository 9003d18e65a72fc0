"""Calls a kernel on this thread. Programs do that from C."""

import ctypes


def run_kernel(kernel, *words):
    block = (ctypes.c_int64 * len(words))(*words)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(kernel.address)(block)
