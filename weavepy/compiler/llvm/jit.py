"""Turns the IR of kernels into callable machine code.

llvmlite is shared with numba, so everything here is private: our own contexts, target machines and
ORC JIT, and no global LLVM option. A kernel is compiled to an object file, which is what the disk
cache stores, and then linked into a library of its own, which is unloaded with its `Kernel`.
"""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import sha256
from typing import Any

from weavepy.compiler.llvm import disk_cache
from weavepy.compiler.llvm.sheltered import sheltered
from weavepy.compiler.llvm.target import Target, current_target

MAX_CACHED_KERNELS = 1024
# Linking takes longer with each library that a JIT has ever had.
LIBRARIES_PER_JIT = 1024
# Part of every key. Raise it when the same IR should compile to different code.
_PIPELINE_VERSION = 1

_Key = tuple[Target, str]
_kernels: OrderedDict[_Key, Kernel] = OrderedDict()
_library_numbers = itertools.count()


class Kernel:
    """Machine code for `void kernel(const int64_t *words)`, loaded for as long as this lives."""

    __slots__ = ("__weakref__", "_library", "address", "key")

    def __init__(self, key: str, library: Any) -> None:
        self.key = key
        self._library = library
        self.address: int = library["kernel"]


def compile_kernels(sources: Sequence[str]) -> list[Kernel]:
    """A kernel for each module of IR, from memory, from disk or newly compiled."""
    target = current_target()
    keys = [(target, sha256(source.encode()).hexdigest()) for source in sources]
    with suppress(KeyError):  # Those in memory need neither LLVM nor its lock.
        return [_recall(key) for key in keys]
    return _compile(keys, sources)


@sheltered
def load_kernels(keys: Sequence[str]) -> list[Kernel] | None:
    """The kernels with these keys, from memory or disk, or None if one is in neither."""
    target, kernels = current_target(), []
    for key in keys:
        if (target, key) not in _kernels:
            code = disk_cache.read(_name_on_disk(target, key))
            if code is None:
                return None
            _kernels[target, key] = _link(key, code)
        kernels.append(_recall((target, key)))
    while len(_kernels) > MAX_CACHED_KERNELS:
        _kernels.popitem(last=False)
    return kernels


def _name_on_disk(target: Target, key: str) -> str:
    return sha256((_fingerprint(target) + key).encode()).hexdigest()


def _recall(key: _Key) -> Kernel:
    _kernels.move_to_end(key)
    return _kernels[key]


@sheltered
def _compile(keys: Sequence[_Key], sources: Sequence[str]) -> list[Kernel]:
    kernels = []
    for key, source in zip(keys, sources, strict=True):
        if key not in _kernels:
            _kernels[key] = _load(source, *key)
        kernels.append(_recall(key))
    while len(_kernels) > MAX_CACHED_KERNELS:
        _kernels.popitem(last=False)
    return kernels


def _load(source: str, target: Target, key: str) -> Kernel:
    name = _name_on_disk(target, key)
    code = disk_cache.read(name)
    if code is None:
        machine = _machine(target)
        with _optimised(source, machine) as module:
            code = machine.emit_object(module)
        disk_cache.write(name, code)
    return _link(key, code)


@cache
def _fingerprint(target: Target) -> str:
    """Everything but the IR that decides the machine code."""
    import llvmlite

    llvm = _llvm()
    versions = (_PIPELINE_VERSION, llvmlite.__version__, llvm.llvm_version_info)
    return repr((versions, llvm.get_process_triple(), target.cpu, target.features))


@contextmanager
def _optimised(source: str, machine: Any) -> Iterator[Any]:
    """The module after the few passes that explicit vector code needs.

    The generators have vectorised and unrolled already, and the back end does its own common
    subexpressions, loop-invariant motion and strength reduction. What remains is to turn stack
    slots into registers.
    """
    llvm = _llvm()
    # A context never frees its types and constants, so each module gets a new one.
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple = machine.triple
        module.data_layout = _data_layout(machine)
        module.verify()
        with (
            llvm.create_pipeline_tuning_options() as options,
            llvm.create_pass_builder(machine, options) as builder,
            llvm.create_new_module_pass_manager() as passes,
        ):
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.add_aggressive_dce_pass()
            passes.run(module, builder)
        yield module


def _link(key: str, code: bytes) -> Kernel:
    library = _llvm().JITLibraryBuilder().add_object_img(code).export_symbol("kernel")
    # The process supplies libm, and memcpy and its kin.
    library.add_current_process()
    number = next(_library_numbers)
    return Kernel(key, library.link(_jit(number // LIBRARIES_PER_JIT), f"weavepy{number}"))


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@cache
def _machine(target: Target) -> Any:
    llvm = _llvm()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _data_layout(machine: Any) -> str:
    return str(machine.target_data)


@cache
def _jit(generation: int) -> Any:
    # JITLink keeps a library's code and constants together, as the small code model requires.
    return _llvm().create_lljit_compiler(use_jit_link=True)
