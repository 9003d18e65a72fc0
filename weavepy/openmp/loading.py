"""Puts our runtime in libgomp's place in this process."""

import ctypes
import os
import tempfile
import threading
from pathlib import Path

from weavepy.openmp.stubs import LIBGOMP_NAME, RUNTIME, stub_image, wanted_sonames

_lock = threading.Lock()


def install() -> None:
    """Makes every library that is loaded from now on run its OpenMP code on weavepy.

    Call it before importing torch, sklearn, lightgbm, xgboost or faiss. Calling it again, or
    under `weavepy run`, is harmless. Programs that this process starts are not affected.

    Raises:
        RuntimeError: Another libgomp is already loaded.
    """
    with _lock:
        if rival := _rival_runtime():
            raise RuntimeError(
                f"it is too late to replace OpenMP: {rival} is already loaded. Call "
                "weavepy.openmp.install() before importing the package that loads it, or start "
                "the program with `weavepy run -- python ...`"
            )
        # Global, so that we also come before a copy of libgomp whose name was not foreseen.
        ctypes.CDLL(str(RUNTIME), ctypes.RTLD_GLOBAL)
        for soname in wanted_sonames():
            if not _loaded(soname):
                _load_stub(soname)


def _loaded(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return None


def _rival_runtime() -> str | None:
    """The path of a libgomp that got here before ours."""
    holder = _loaded(RUNTIME.name)
    # A handle also finds the symbols of its library's dependencies.
    if holder is not None and hasattr(holder, "weave_for"):
        return None
    entry = ctypes.cast(holder.omp_get_wtime, ctypes.c_void_p).value if holder else None
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        addresses, *fields = line.split(maxsplit=5)
        start, stop = (int(address, 16) for address in addresses.split("-"))
        path = fields[-1].removesuffix(" (deleted)")
        # conda links libgomp.so.1 to LLVM's runtime, whose file has another name.
        if LIBGOMP_NAME.fullmatch(Path(path).name) or start <= (entry or 0) < stop:
            return path
    return None


def _load_stub(soname: str) -> None:
    # A file in memory needs no folder that is both writable and executable. It stays open, since
    # the loader would take another file with the same number for this one.
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("weavepy-openmp-stub")
    else:
        with tempfile.TemporaryFile() as unnamed:
            descriptor = os.dup(unnamed.fileno())
    with open(descriptor, "wb", closefd=False) as file:
        file.write(stub_image(soname))
    ctypes.CDLL(f"/proc/self/fd/{descriptor}")
