"""Python ints that are run-time values, so that seeds and step counters do not retrace.

Any other int is fixed in each trace. Only tracing shows which ints reach a parameter that is named
in `runtime_ints`, so `Counters` tries some, and takes back those that Python needs.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from weavepy.compiler import graph, trace
from weavepy.compiler.graph import Node
from weavepy.compiler.ops import Term
from weavepy.compiler.trace import Tracer

INT64 = np.iinfo(np.int64)
_MAX_GUESSES = 4  # Each wrong one costs a run of the function's Python.


def _fits(value: object) -> bool:
    return type(value) is int and INT64.min <= value <= INT64.max


def _arithmetic(function: Callable[[Any, Any], Any], op: str | None = None) -> Any:
    """The plain and the reflected operator. `op` names the one on ints, if there is one."""

    def apply(counter: Counter, operands: tuple[Any, Any]) -> Any:
        if any(isinstance(x, float) for x in operands):
            return function(*(x.as_float() if type(x) is Counter else x for x in operands))
        if op is None or not all(type(x) is Counter or _fits(x) for x in operands):
            counter.need_value()
        nodes = [x.node if type(x) is Counter else graph.constant(x, np.int64) for x in operands]
        rough = graph.elementwise(str(op), *(graph.cast(node, np.float64) for node in nodes))
        too_large = (Term(rough).apply("absolute") > 2.0**63).node
        trace.check(too_large, OverflowError, "a seed or a step counter does not fit in 64 bits")
        return Counter(graph.elementwise(str(op), *nodes))

    return (
        lambda self, other: apply(self, (self, other)),
        lambda self, other: apply(self, (other, self)),
    )


class Counter:
    """An int argument on its way to `weavepy.nn`. Any use but simple arithmetic makes it static."""

    __array_ufunc__ = None

    def __init__(self, node: Node) -> None:
        self.node = node

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def as_float(self) -> Tracer:
        return Tracer(graph.cast(self.node, np.float64), weak=True)

    def need_value(self, *_: object) -> Any:
        nodes = graph.topological_order([self.node])
        raise trace.NeedsValue(frozenset(n.attr for n in nodes if n.kind is graph.Kind.PARAMETER))

    __add__, __radd__ = _arithmetic(operator.add, "add")
    __sub__, __rsub__ = _arithmetic(operator.sub, "subtract")
    __mul__, __rmul__ = _arithmetic(operator.mul, "multiply")
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __index__ = __int__ = __float__ = __bool__ = __hash__ = __repr__ = __format__ = need_value
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __mod__ = __floordiv__ = need_value


def as_scalar(value: Any) -> Any:
    """What a parameter that is named in `runtime_ints` gets."""
    if type(value) is Counter:
        return Tracer(value.node, scalar=True)
    return trace.wrap(graph.constant(value, np.int64)) if _fits(value) else value


class Memory:
    """What a function's traces have shown about its int arguments, by label."""

    def __init__(self) -> None:
        self.counters: set[str] = set()
        self.static: set[str] = set()  # those that cannot be counters
        self.ints: dict[str, int] | None = None  # the values in the last trace


class Counters:
    """Chooses the counters of one call. `declared` are its own `runtime_ints`."""

    def __init__(self, memory: Memory, declared: Collection[str]) -> None:
        self._memory, self._declared = memory, declared
        self._guesses: set[str] = set()
        self.start()

    def start(self) -> None:
        """Before each attempt."""
        self._ints: dict[str, int] = {}
        self.are_wanted = False  # whether any function has had `runtime_ints`

    def takes(self, label: str, value: Any) -> bool:
        if not _fits(value):
            return False
        self._ints[label] = value
        return label in self._declared or label in self._memory.counters

    def promote(self, static: set[str]) -> bool:
        """After a trace: whether to try again with the ints that changed since the last one.

        At first none has. Then the least nested are guessed, so that a seed never retraces.
        """
        memory, ints = self._memory, self._ints
        memory.static |= static & {*memory.counters, *self._declared}
        memory.counters -= static
        if not self.are_wanted:
            return False
        last, memory.ints = memory.ints, ints
        if last is None:
            by_depth = sorted(ints, key=lambda label: label.count(".") + label.count("["))
            likely = self._guesses = set(by_depth[:_MAX_GUESSES])
        else:
            likely = {label for label, value in ints.items() if last.get(label, value) != value}
        promoted = likely - memory.static - memory.counters
        memory.counters |= promoted
        return bool(promoted)

    def withdraw(self, static: set[str]) -> bool:
        """After an error: whether to try again with fewer, since a counter is not quite an int.

        Guesses go first, and each is tried again once it changes. The rest are added to `static`.
        """
        if self._guesses:
            self._memory.counters -= self._guesses
            self._guesses = set()
            return True
        tried = self._memory.counters - static
        static |= tried
        return bool(tried)
