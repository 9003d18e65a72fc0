"""C function pointers as loop bodies: from cffi, from ctypes and from `numba.cfunc`."""

import ctypes
from typing import Any

from weavepy.runtime.native import ffi, lib

_SIGNATURE = "int (int64_t start, int64_t stop, void *context)"
_CTYPES_FUNCTION: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]
_CTYPES_POINTERS = (ctypes.c_void_p, ctypes.c_char_p, ctypes._Pointer)
_CTYPES_ADDRESSES = (*_CTYPES_POINTERS, type(ctypes.byref(ctypes.c_int())))
_NEEDS_THE_GIL = ctypes.PyDLL._func_flags_ & ~ctypes.CDLL._func_flags_
_MOST_REMEMBERED = 64

# Checking a function costs several times what a short loop does. Each entry holds its function, so
# that the id stays its own.
_checked: dict[int, tuple[object, int]] = {}


def address_of(body: Any) -> int | None:
    """The address of a C function with a body's signature, or None if `body` is not C."""
    if known := _checked.get(id(body)):
        return known[1]
    if address := _checked_address(body):
        if len(_checked) >= _MOST_REMEMBERED:
            _checked.clear()
        _checked[id(body)] = body, address
    return address


def _checked_address(body: Any) -> int | None:
    if hasattr(type(body), "ctypes"):  # a wrapper, such as a `numba.cfunc`
        body = body.ctypes
    if isinstance(body, _CTYPES_FUNCTION):
        _check_ctypes(body)
        address = ctypes.c_void_p.from_buffer(body).value
    elif isinstance(body, ffi.CData) or isinstance(getattr(body, "__self__", None), type(lib)):
        _check_cffi(ffi.typeof(body))
        address = int(ffi.cast("uintptr_t", ffi.cast("void *", body)))
    else:
        return None
    if not address:
        raise ValueError("the body is a null function pointer")
    return address


def context_of(args: tuple[Any, ...]) -> object:
    """The address or the buffer that a C body's arguments stand for."""
    if len(args) > 1:
        raise TypeError(f"a C body takes at most one argument, its context, not {len(args)}")
    value = args[0] if args else None
    if value is None:
        return 0
    if type(value).__name__ == "ndarray":  # the usual case; NumPy refuses one with gaps
        return value
    if isinstance(value, ffi.CData):
        if ffi.typeof(value).kind in ("pointer", "array"):
            return int(ffi.cast("uintptr_t", value))
    elif isinstance(value, _CTYPES_ADDRESSES):
        return ctypes.cast(value, ctypes.c_void_p).value or 0
    elif (view := _view_of(value)) is not None:
        if not view.contiguous:
            raise ValueError("a C body's context must be contiguous: it gets only the address")
        return view
    raise TypeError(
        f"a C body's context must be a buffer or a pointer, not {type(value).__name__}; "
        "wrap an address in ctypes.c_void_p"
    )


def _view_of(value: Any) -> memoryview | None:
    try:
        return memoryview(value)
    except TypeError:
        return None


def _wrong_signature(found: str) -> TypeError:
    return TypeError(f"a C body must have the type {_SIGNATURE}, not {found}")


def _check_cffi(ctype: Any) -> None:
    if not (
        ctype.kind == "function"
        and not ctype.ellipsis
        and ctype.result.cname in ("int", "int32_t")
        and len(ctype.args) == 3
        and all(_is_cffi_int64(bound) for bound in ctype.args[:2])
        and ctype.args[2].kind == "pointer"
    ):
        raise _wrong_signature(ctype.cname)


def _is_cffi_int64(ctype: Any) -> bool:
    signed = ("int64_t", "long", "long long", "ssize_t", "intptr_t", "ptrdiff_t")
    return ctype.cname in signed and ffi.sizeof(ctype) == 8


def _check_ctypes(function: Any) -> None:
    """A function of a library that has no `argtypes` is taken on trust, as ctypes takes it."""
    if function._flags_ & _NEEDS_THE_GIL:
        raise TypeError("a C body runs without the GIL, so it cannot come from PyDLL or PYFUNCTYPE")
    result, parameters = function.restype, function.argtypes
    if result is not ctypes.c_int or not (parameters is None or _fit_ctypes(*parameters)):
        names = [getattr(kind, "__name__", "void") for kind in (result, *(parameters or ()))]
        raise _wrong_signature(f"{names[0]} ({', '.join(names[1:])})")


def _fit_ctypes(*parameters: type) -> bool:
    return (
        len(parameters) == 3
        and parameters[0] is parameters[1] is ctypes.c_int64
        and issubclass(parameters[2], _CTYPES_POINTERS)
    )
