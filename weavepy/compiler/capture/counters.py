"""Python ints that are run-time values, so that seeds and step counters do not retrace."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import graph, trace
from weavepy.compiler.graph import Node
from weavepy.compiler.trace import Tracer

INT64 = np.iinfo(np.int64)


def fits(value: object) -> bool:
    return type(value) is int and INT64.min <= value <= INT64.max


def _arithmetic(function: Callable[[Any, Any], Any], op: str | None = None) -> Any:
    """The plain and the reflected operator. `op` names the one on ints, if there is one."""

    def apply(counter: Counter, operands: tuple[Any, Any]) -> Any:
        if any(isinstance(x, float) for x in operands):
            return function(*(x.as_float() if type(x) is Counter else x for x in operands))
        if op is None or not all(type(x) is Counter or fits(x) for x in operands):
            counter.need_value()
        nodes = [x.node if type(x) is Counter else graph.constant(x, np.int64) for x in operands]
        rough = graph.elementwise(str(op), *(graph.cast(node, np.float64) for node in nodes))
        limit = graph.constant(2.0**63, np.float64)
        too_large = graph.elementwise(
            "greater", graph.elementwise("absolute", rough), limit, dtype=bool
        )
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

    def as_scalar(self) -> Tracer:
        return Tracer(self.node, scalar=True)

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
