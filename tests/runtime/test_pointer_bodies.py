"""Loops whose bodies are C function pointers."""

import ctypes
import importlib.util
import sys
import sysconfig

import cffi
import numpy as np
import pytest
from support import run_command

import weavepy as wp

BODY = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
DECLARATIONS = """
int count(int64_t start, int64_t stop, void *context);
int narrow(int start, int stop, void *context);
"""
SOURCE = """
int count(int64_t start, int64_t stop, void *context) {
    for (int64_t i = start, *counts = context; i < stop; i++) {
        if (!counts || counts[i] < 0)
            return counts ? (int)counts[i] : 7;
        counts[i]++;
    }
    return 0;
}
int narrow(int start, int stop, void *context) { return 0; }
"""


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    """A cffi module in API mode, which is also a plain shared library."""
    folder = tmp_path_factory.mktemp("bodies")
    builder = cffi.FFI()
    builder.cdef(DECLARATIONS)
    builder.set_source("bodies", SOURCE)
    builder.emit_c_code(str(folder / "bodies.c"))
    include = sysconfig.get_path("include")
    run_command(
        ["cc", "-shared", "-fPIC", f"-I{include}", "bodies.c", "-o", "bodies.so"], cwd=folder
    )
    spec = importlib.util.spec_from_file_location("bodies", folder / "bodies.so")
    return importlib.util.module_from_spec(spec)


@pytest.fixture(params=["cffi API", "cffi address", "cffi ABI", "ctypes", "ctypes prototype"])
def count(request, module):
    abi = cffi.FFI()
    abi.cdef(DECLARATIONS)
    return {
        "cffi API": module.lib.count,
        "cffi address": module.ffi.addressof(module.lib, "count"),
        "cffi ABI": abi.dlopen(module.__file__).count,
        "ctypes": ctypes.CDLL(module.__file__).count,
        "ctypes prototype": BODY(("count", ctypes.CDLL(module.__file__))),
    }[request.param]


def test_each_index_is_visited_once(count, any_pool):
    counts = np.zeros(100_003, np.int64)
    wp.parallel_for(counts.size, count, counts)
    wp.parallel_for(counts.size, count, counts, grain=1000)
    assert (counts == 2).all()


def test_every_kind_of_context(module):
    counts, ffi = np.zeros(8, np.int64), module.ffi
    array = (ctypes.c_int64 * 8).from_buffer(counts)
    contexts = [
        counts.reshape(2, 4).T,
        memoryview(counts),
        array,
        ctypes.byref(array),
        ctypes.pointer(array),
        ctypes.c_void_p(counts.ctypes.data),
        ffi.from_buffer(counts),
        ffi.cast("int64_t *", counts.ctypes.data),
    ]
    for context in contexts:
        wp.parallel_for(8, module.lib.count, context)
    assert (counts == len(contexts)).all()
    for null in [(), (None,), (ffi.NULL,), (ctypes.c_void_p(),)]:
        with pytest.raises(RuntimeError, match=r"returned 7$"):
            wp.parallel_for(8, module.lib.count, *null)


@pytest.mark.parametrize("status", [-1, -1001, -1099])
def test_a_status_stops_the_loop_and_is_reported_as_the_bodys(status, module, any_pool):
    counts = np.zeros(1000, np.int64)
    counts[500] = status
    with pytest.raises(RuntimeError, match=rf"returned {status}$"):
        wp.parallel_for(1000, module.lib.count, counts)


def test_progress(module, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    wp.parallel_for(77, module.lib.count, np.zeros(77, np.int64), progress=True)
    assert "count: 100% 77/77" in capsys.readouterr().err


def test_forms_that_c_cannot_serve(count):
    counts = np.zeros(8, np.int64)
    for message, call in {
        "not a range": lambda: wp.parallel_for(range(8), count, counts),
        "not a tuple": lambda: wp.parallel_for((8,), count, counts),
        "at most one argument": lambda: wp.parallel_for(8, count, counts, counts),
        "buffer or a pointer, not int": lambda: wp.parallel_for(8, count, counts.ctypes.data),
        "only be the body of parallel_for": lambda: wp.parallel_reduce(8, count, max, counts),
        "only be the body": lambda: wp.parallel_for_staged(8, list, count, print),
    }.items():
        with pytest.raises(TypeError, match=message):
            call()
    with pytest.raises(ValueError, match="contiguous"):
        wp.parallel_for(4, count, counts[::2])
    assert not counts.any()


def test_wrong_pointers_are_refused(module):
    returns_nothing = ctypes.CDLL(module.__file__).count
    returns_nothing.restype = None
    narrow = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_void_p)(max)
    for body in (module.lib.narrow, module.ffi.new("int *"), returns_nothing, narrow):
        with pytest.raises(TypeError, match=r"must have the type int \(int64_t start"):
            wp.parallel_for(1, body)
    with pytest.raises(TypeError, match="without the GIL"):
        wp.parallel_for(1, ctypes.PyDLL(module.__file__).count)
    for null in (BODY(), module.ffi.cast("int (*)(int64_t, int64_t, void *)", 0)):
        with pytest.raises(ValueError, match="null function pointer"):
            wp.parallel_for(1, null)


def test_a_numba_cfunc():
    numba = pytest.importorskip("numba")

    @numba.cfunc("intc(int64, int64, CPointer(float64))")
    def ramp(start, stop, out):
        for i in range(start, stop):
            out[i] = i
        return 0

    out = np.zeros(1000)
    wp.parallel_for(1000, ramp, out)
    assert (out == np.arange(1000)).all()
    with pytest.raises(TypeError, match="must have the type"):
        wp.parallel_for(1, numba.cfunc("void(int64, int64, voidptr)")(lambda a, b, c: None))
