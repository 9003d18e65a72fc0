"""llvmlite's shared library, which csrc/llvm calls: which one it is, and whether it fits."""

import os
from functools import cache
from importlib.util import find_spec
from typing import Any

from weavepy.compiler.llvm import system
from weavepy.compiler.llvm._native import SIGNATURES, Job, processor

OPTIMISATION_LEVEL = 2
# The functions of releases up to this one are known to be as csrc/llvm/backend.c declares them.
_NEWEST_KNOWN = (0, 50)


@cache
def host_identity() -> bytes:
    """The same only where LLVM and the CPU are the same. It does not load LLVM."""
    try:
        with open(os.path.join(_folder(), "_version.py"), "rb") as file:
            release = file.read()
    except OSError:  # Some installations keep only bytecode.
        import llvmlite

        release = llvmlite.__version__.encode()
    # Builds of one release against different versions of LLVM differ in size.
    build = f"{os.uname().machine} {system.CONVENTION.triple} {os.path.getsize(_path())}"
    return b" ".join([release, build.encode(), processor()])


def ask(source: str = "", cpu: str = "", features: str = "") -> Job:
    """Starts LLVM on a module of IR, or without one on describing the host."""
    convention = system.CONVENTION
    features = ",".join(filter(None, [features, convention.features]))
    return Job(_checked_path(), source, cpu, features, OPTIMISATION_LEVEL, convention.triple)


@cache
def _checked_path() -> bytes:
    import llvmlite

    release = tuple(int(part) for part in llvmlite.__version__.split(".")[:2] if part.isdigit())
    if len(release) < 2 or release > _NEWEST_KNOWN:
        from llvmlite.binding import ffi

        if changed := changed_functions(ffi.lib):
            raise ImportError(
                f"weavepy cannot use llvmlite {llvmlite.__version__}, which has changed "
                f"{', '.join(changed)}. Upgrade weavepy, or install llvmlite "
                f"{_NEWEST_KNOWN[0]}.{_NEWEST_KNOWN[1]}."
            )
    return os.fsencode(_path())


def changed_functions(bindings: Any) -> list[str]:
    """Those that llvmlite's own `bindings` declare with other types than we do, or not at all."""
    changed = []
    for line in SIGNATURES.splitlines():
        name, result, parameters = line.split(";")
        ours = [_our_kind(each) for each in parameters.strip("()").split(", ") if each != "void"]
        function = getattr(bindings, name, None)
        if (
            function is None
            or (result != "void" and _their_kind(function.restype) != _our_kind(result))
            # It leaves a few undeclared, which take one pointer at most.
            or (function.argtypes is None and len(ours) > 1)
            or (function.argtypes is not None and ours != [*map(_their_kind, function.argtypes)])
        ):
            changed.append(name)
    return changed


def _our_kind(c_type: str) -> str:
    return c_type if c_type in ("int", "bool", "size_t") else "pointer"


def _their_kind(ctypes_type: Any) -> str:
    code = getattr(ctypes_type, "_type_", "void")
    if not isinstance(code, str) or code in ("z", "P"):
        return "pointer"
    return {"i": "int", "?": "bool", "L": "size_t"}.get(code, code)


def _path() -> str:
    return os.path.join(_folder(), "binding", system.library_file("llvmlite"))


@cache
def _folder() -> str:
    spec = find_spec("llvmlite")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'llvmlite'", name="llvmlite")
    return os.path.dirname(spec.origin)
