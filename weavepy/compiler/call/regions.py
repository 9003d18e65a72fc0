"""Compiles the parts of a split function: runs of statements by tracing, and loops as kernels."""

from __future__ import annotations

import ast
import functools
import os
import sys
import threading
from array import array
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from weavepy.compiler import graph, trace
from weavepy.compiler.call import specialize
from weavepy.compiler.call._entry import Dispatcher, Loop, Specialization
from weavepy.compiler.call.definition import Definition, Function, Part, isolated
from weavepy.compiler.call.history import History
from weavepy.compiler.call.keeping import keep
from weavepy.compiler.call.results import Aliased
from weavepy.compiler.capture import ABSENT, Declined
from weavepy.compiler.capture.arrays import is_lazy
from weavepy.compiler.capture.binder import Choices
from weavepy.compiler.capture.script import Script
from weavepy.compiler.graph import Kind
from weavepy.compiler.llvm import compile_kernels
from weavepy.compiler.loading import OnDemand, compiler_lock
from weavepy.compiler.passes import is_on
from weavepy.compiler.scalar.values import Unsupported
from weavepy.compiler.split.blocks import Refusal
from weavepy.compiler.symbolic import Scope, hint
from weavepy.compiler.syntax.source import Source
from weavepy.compiler.syntax.variables import Names
from weavepy.compiler.trace.errors import Splits

# A part that has been compiled so often is left to Python from then on.
MOST_VERSIONS = 32
# Copying or filling alone is NumPy's, unless the array is large enough for the pool.
_LEAST_MOVED = 1 << 17
_OPERATIONS_TO_WRAP = 3  # negative indices, which NumPy does in passing
_COMPUTING = (Kind.MAP, Kind.REDUCE, Kind.SCAN, Kind.CONTRACT)
_MOVING = (Kind.PLACE, Kind.GATHER, Kind.SCATTER)

_statements, _operands = (
    OnDemand("compiler.scalar.statements"),
    OnDemand("compiler.scalar.operands"),
)


def _nothing(*inputs: object) -> None:
    """What a part does with inputs that it leaves to Python."""


class _Site(Dispatcher):
    """It compiles another version for inputs that suit none so far."""

    def __init__(self) -> None:
        self.is_given_up, self._versions = False, 0
        self._locks: dict[int, threading.RLock] = {}

    def _version_for(self, inputs: tuple[Any, ...]) -> Specialization | None:
        """Keeps it too. None if Python is to find out what is wrong with these inputs."""
        raise NotImplementedError

    def _give_up(self, inputs: tuple[Any, ...]) -> None:
        self.is_given_up = True
        self._specializations = (specialize.forwarding(Script(len(inputs), ()))(_nothing),)

    def _miss(self, *inputs: Any) -> Any:
        known = self._specializations
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            if self._specializations is not known:
                return self(*inputs)
            self._versions += 1
            if self._versions > MOST_VERSIONS or trace.active_trace():
                return self._give_up(inputs)
            version = isolated(self._version_for, inputs)
        try:
            result = None if version is None else version.attempt(*inputs)
        except Declined:
            return None
        return None if result is ABSENT else result

    _declined = staticmethod(_nothing)


class Region(_Site, Definition):
    def __init__(self, function: Function, varying: Names, outputs: Sequence[str]) -> None:
        Definition.__init__(self, function, quiet=True, strict=False)
        _Site.__init__(self)
        self._history, self._part = History(varying), Part(outputs)
        self._varying = varying

    def traced(self, inputs: tuple[Any, ...]) -> AbstractContextManager[specialize.TracedCall]:
        assert self._history is not None
        return specialize.traced(self, inputs, {}, Choices(self._history.variation, True, True))

    def require_general(self, call: specialize.TracedCall) -> None:
        """Refuses a trace that each trip of a loop would have to make again.

        An index is often 0 or 1 at first, and then a guard fixes it by chance. That passes.
        """
        binder = call.binder
        for name, (aspect, value) in binder.facts.items():
            is_fixed = name in self._varying and type(value) is int and name not in binder.unneeded
            if aspect in ("value", "contents") and (is_fixed or name in binder.choices.static):
                raise Refusal("Python needs the very value of what may change", name=name)

    def compile(self, call: specialize.TracedCall) -> Specialization:
        with compiler_lock:
            keep(self, version := call.compile(), call.constant_bytes)
        return version

    def _version_for(self, inputs: tuple[Any, ...]) -> Specialization | None:
        try:
            with self.traced(inputs) as call:
                self.require_general(call)
                return self.compile(call)
        except Refusal:
            self._give_up(inputs)
            return None
        except Splits as split:
            assert split.forwarding is not None
            version: Specialization = split.forwarding(_nothing)
        except trace.TraceError:
            version = specialize.forwarding(specialize.outlined(inputs, {}))(_nothing)
        except Exception:
            return None
        with compiler_lock:
            keep(self, version, 0)
        return version


class Kernel(_Site):
    def __init__(
        self,
        source: Source,
        namespace: dict[str, Any],
        loop: ast.stmt,
        names: Sequence[str],
        outputs: Sequence[str],
    ) -> None:
        super().__init__()
        self._write = functools.partial(_statements.write_kernel, source, namespace, [loop])
        self._names, self._outputs = names, outputs
        self.python_calls: dict[ast.stmt, str] = {}
        self.refusal: Unsupported | None = None
        self.load: Callable[[str], Any] = lambda ir: compile_kernels([ir])[0]

    def _version_for(self, inputs: tuple[Any, ...]) -> Specialization:
        script = Script(len(inputs), ())
        operands = _operands.Operands(script, Loop.code_of)
        found = {name: (inputs[at], at) for at, name in enumerate(self._names)}
        try:
            ir, kernel = self._write(found, self._outputs, operands)
            self.python_calls = kernel.python_calls
        except Unsupported as refusal:
            ir, kernel, self.refusal = "", None, refusal.with_traceback(None)
        if ir and is_on("WEAVEPY_DUMP"):
            print(ir, file=sys.stderr)
        code = functools.cache(functools.partial(self.load, ir))
        loop = Loop(
            array("q", operands.codes).tobytes(),
            array("q", operands.places).tobytes(),
            array(
                "q", [word for cost in kernel.costs for word in cost] if kernel else []
            ).tobytes(),
            operands.word_count,
            kernel.out_words if kernel else 0,
            tuple(kernel.templates if kernel else ()),
            bool(kernel and kernel.keeps_gil),
            lambda: code().address,
        )
        if operands.sources:
            script.pin(script.convert(loop.accepts, *operands.sources), True)
        result = script.call(loop, *operands.sources) if kernel else script.constant(None)
        version = Specialization(*script.assemble(result, (), None, Scope()), 0, None, None)
        self._specializations = (*self._specializations, version)
        return version


class Compilers:
    """As `split.blocks` describes them."""

    def region(
        self, function: Function, values: Sequence[Any], varying: Names, outputs: Sequence[str]
    ) -> Region | None:
        region = Region(function, varying, outputs)
        try:
            return region if isolated(self._trace, region, tuple(values)) else None
        except Refusal:
            raise
        except (Exception, Splits) as error:
            name = error.name if isinstance(error, Aliased) else ""
            raise Refusal(reason_for(error), error, name) from None

    def _trace(self, region: Region, values: tuple[Any, ...]) -> bool:
        with region.traced(values) as call:
            # Undecorated, even `np.asarray` would compute a lazy array.
            if not (_is_worth_it(call.graph) or any(map(is_lazy, values))):
                return False
            region.require_general(call)
            self.finish(region, call)
            return True

    def finish(self, region: Region, call: specialize.TracedCall) -> None:
        region.compile(call)

    def loop(
        self,
        source: Source,
        namespace: dict[str, Any],
        loop: ast.stmt,
        inputs: dict[str, Any],
        outputs: Sequence[str],
    ) -> Kernel:
        kernel = self.new_kernel(source, namespace, loop, list(inputs), outputs)
        kernel._version_for(tuple(inputs.values()))
        if (refusal := kernel.refusal) is not None:
            raise Refusal(f"{refusal} (line {refusal.line})" if refusal.line else str(refusal))
        return kernel

    new_kernel: Callable[..., Kernel] = Kernel


def reason_for(error: BaseException) -> str:
    """The first sentence of its message."""
    sentence = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
    is_ours = isinstance(error, trace.TraceError | Splits)
    return sentence if is_ours else f"tracing it raised {type(error).__name__}: {sentence}"


def _is_worth_it(traced: graph.Graph) -> bool:
    """Whether it does array work. History must not change bits, so size counts only for moves."""
    moves = computations = 0
    for node in graph.topological_order([*traced.outputs, *traced.updates.values()]):
        source = node.inputs[0] if node.inputs else node
        computations += node.kind is Kind.CALL or (
            node.kind in _COMPUTING and bool(node.shape or source.shape)
        )
        if node.kind is Kind.GATHER:
            computations -= _OPERATIONS_TO_WRAP * sum(bool(x.shape) for x in node.inputs[1:])
        if node.kind in _MOVING:
            moved = node if node.kind is Kind.GATHER else node.inputs[1]
            moves += 4 if hint(moved.size) >= _LEAST_MOVED else bool(moved.shape)
    return computations > 0 or moves >= 4
