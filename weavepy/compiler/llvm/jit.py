"""Turns the IR of kernels into callable machine code.

LLVM makes an object file, on the pool. That is linked into an image, which is what the disk cache
stores, so loading a cached kernel needs no LLVM. Nothing here takes a lock: at worst, two threads
compile the same kernel.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from weavepy.compiler.llvm import disk_cache, library
from weavepy.compiler.llvm._native import Code, Job
from weavepy.compiler.llvm.linker import link
from weavepy.compiler.llvm.target import Target, current_target

MAX_CACHED_KERNELS = 1024
# Part of every name on disk. Raise it when the same IR should give a different entry.
_PIPELINE_VERSION = 2

_Key = tuple[Target, str]
_kernels: dict[_Key, Kernel] = {}  # the least recently used first
_ahead: ContextVar[dict[_Key, Kernel | Job] | None] = ContextVar("weavepy_ahead", default=None)


class Kernel:
    """Machine code for `void kernel(const int64_t *words)`, loaded for as long as this lives.

    Its `key` is a hash of its IR, by which `load_kernels` finds it again.
    """

    __slots__ = ("__weakref__", "_code", "address", "key")

    def __init__(self, key: str, entry: bytes) -> None:
        imports, _, image = entry.partition(b"\n")
        self._code = Code(image, tuple(imports.split()))
        self.address = self._code.address
        self.key = key


def compile_kernels(sources: Sequence[str]) -> list[Kernel]:
    """A kernel for each module of IR, from memory, from disk, or newly compiled side by side."""
    begun = _ahead.get() or {}
    keys = [_begin(source, begun) for source in sources]
    kernels = []
    for key in keys:
        if isinstance(found := begun[key], Job):
            found = begun[key] = _finish(key, found)
        kernels.append(found)
    return kernels


def load_kernels(keys: Sequence[str]) -> list[Kernel] | None:
    """The kernels with these keys, from memory or disk, or None if one is in neither."""
    target, kernels = current_target(), []
    for key in keys:
        if (kernel := _find((target, key))) is None:
            return None
        kernels.append(kernel)
    return kernels


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """Inside, the pool starts on each kernel as soon as it is written, for `compile_kernels`."""
    token = _ahead.set({})
    try:
        yield
    finally:
        _ahead.reset(token)


def anticipate(source: str) -> None:
    """Tells `compiling_ahead`, if it is in force, of a kernel that will probably be asked for."""
    if (begun := _ahead.get()) is not None:
        _begin(source, begun)


def _begin(source: str, begun: dict[_Key, Kernel | Job]) -> _Key:
    target = current_target()
    key = target, disk_cache.digest(source.encode())
    if key not in begun:
        begun[key] = _find(key) or library.ask(source, target.cpu, target.features)
    return key


def _finish(key: _Key, job: Job) -> Kernel:
    image, imports = link(job.result())
    entry = b" ".join(imports) + b"\n" + image
    kernel = _keep(key, Kernel(key[1], entry))
    disk_cache.write(_name_on_disk(key), entry)
    return kernel


def _find(key: _Key) -> Kernel | None:
    kernel = _kernels.pop(key, None)
    if kernel is None and (entry := disk_cache.read(_name_on_disk(key))) is not None:
        kernel = Kernel(key[1], entry)
    return kernel and _keep(key, kernel)


def _keep(key: _Key, kernel: Kernel) -> Kernel:
    _kernels[key] = kernel
    if len(_kernels) > MAX_CACHED_KERNELS:
        for oldest in list(_kernels)[:-MAX_CACHED_KERNELS]:
            _kernels.pop(oldest, None)
    return kernel


def _name_on_disk(key: _Key) -> str:
    """A hash of everything that decides the machine code."""
    target, source = key
    settings = (_PIPELINE_VERSION, library.OPTIMISATION_LEVEL, target.cpu, target.features)
    return disk_cache.digest(f"kernel {source} {settings} ".encode() + library.host_identity())
