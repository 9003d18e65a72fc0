"""Puts our runtime in the place of the others in this process."""

import ctypes
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

from weavepy.openmp.stubs import (
    ABSENT,
    LIBGOMP_NAME,
    LIBOMP_NAME,
    RUNTIME,
    stub_image,
    wanted_sonames,
)

_lock = threading.Lock()


def install() -> None:
    """Makes every library that is loaded from now on run its OpenMP code on weavepy.

    Call it before importing torch, sklearn, lightgbm, xgboost or faiss. Calling it again, or
    under `weavepy run`, is harmless. Programs that this process starts are not affected.

    If LLVM's or Intel's runtime is already loaded, it keeps its users, with a warning.

    Raises:
        RuntimeError: Another libgomp is already loaded, or the system is not Linux with glibc.
    """
    if not RUNTIME.exists():
        raise RuntimeError(ABSENT)
    with _lock:
        if rival := _rival_runtime():
            raise RuntimeError(
                f"it is too late to replace OpenMP: {rival} is already loaded. Call "
                "weavepy.openmp.install() before importing the package that loads it, or start "
                "the program with `weavepy run -- python ...`"
            )
        libomp = next((p for _, p in _mappings() if LIBOMP_NAME.fullmatch(Path(p).name)), None)
        if libomp and not _loaded(RUNTIME.name):
            warnings.warn(
                f"{libomp} is already loaded, so the libraries that use it stay on it. Call "
                "weavepy.openmp.install() earlier, or start the program with `weavepy run`",
                RuntimeWarning,
                stacklevel=2,
            )
        # Global, so that we also come before a copy whose name was not foreseen. But we must not
        # take over the calls that a user of libomp has yet to bind.
        ctypes.CDLL(str(RUNTIME), ctypes.RTLD_LOCAL if libomp else ctypes.RTLD_GLOBAL)
        for soname in wanted_sonames():
            if not _loaded(soname) and not (libomp and LIBOMP_NAME.fullmatch(soname)):
                _load_stub(soname)


def _loaded(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return None


def _mappings() -> Iterator[tuple[range, str]]:
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        addresses, *fields = line.split(maxsplit=5)
        start, stop = (int(address, 16) for address in addresses.split("-"))
        yield range(start, stop), fields[-1].removesuffix(" (deleted)")


def _rival_runtime() -> str | None:
    """The path of a libgomp that got here before ours."""
    holder = _loaded(RUNTIME.name)
    # A handle also finds the symbols of its library's dependencies.
    if holder is not None and hasattr(holder, "weave_for"):
        return None
    entry = ctypes.cast(holder.omp_get_wtime, ctypes.c_void_p).value if holder else None
    for addresses, path in _mappings():
        # conda links libgomp.so.1 to LLVM's runtime, whose file has another name.
        if LIBGOMP_NAME.fullmatch(Path(path).name) or (entry or 0) in addresses:
            return path
    return None


def _load_stub(soname: str) -> None:
    # A file in memory needs no folder that is both writable and executable. It stays open, since
    # the loader would take another file with the same number for this one.
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("weavepy-openmp-stub")
    else:
        import tempfile  # slow to import, and seldom needed

        with tempfile.TemporaryFile() as unnamed:
            descriptor = os.dup(unnamed.fileno())
    with open(descriptor, "wb", closefd=False) as file:
        file.write(stub_image(soname))
    ctypes.CDLL(f"/proc/self/fd/{descriptor}")
