"""Copies of arrays that lie against pages that cannot be touched."""

import ctypes
import mmap

import numpy as np

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def before_a_guard(array):
    memory = _guarded(array.nbytes)
    return _copy(array, memory[len(memory) - array.nbytes :])


def after_a_guard(array):
    return _copy(array, _guarded(array.nbytes))


def _copy(array, memory):
    result = np.ndarray(array.shape, array.dtype, memory)
    result[...] = array
    return result


def _guarded(count):
    """Whole pages, between two that fault when they are read or written."""
    page = mmap.PAGESIZE
    size = max(-(-count // page), 1) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for offset in (0, page + size):
        if _mprotect(memory.ctypes.data + offset, page, 0):
            raise OSError(ctypes.get_errno(), "mprotect")
    return np.frombuffer(memory.data[page:-page], np.uint8)
