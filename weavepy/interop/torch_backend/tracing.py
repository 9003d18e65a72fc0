"""Traces a graph of ATen ops, by calling the NumPy of each on tracers."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

from weavepy.compiler import dtypes, trace
from weavepy.compiler.call import Fused
from weavepy.compiler.call.history import History
from weavepy.interop.torch_backend.layouts import memory_order
from weavepy.interop.torch_backend.ops import Cast, Lowering
from weavepy.interop.torch_backend.ops.table import widened
from weavepy.interop.torch_backend.support import (
    DTYPES,
    is_number,
    is_size,
    is_write,
    lowering_of,
    value_of,
)

# A node's fake result says all that these do.
_SETTLED = frozenset(("device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"))
_STAND_INS = {torch.SymInt: 0, torch.SymFloat: 0.0}


def part(*args: Any) -> None:
    """Lends its name and signature. The graph is no Python that a call would have to check."""


class Tracing:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._inputs = [node for node in graph.nodes if node.op == "placeholder"]
        self.current: Node | None = None  # after a failure, the node that raised

    def fused(self) -> Fused:
        """It returns each result with its axes in memory order."""
        fused = Fused(part, transform=lambda _: self._trace, quiet=True, strict=True)
        fused._history = History(())
        for at, value in enumerate(map(value_of, self._inputs)):
            label, varying = f"args[{at}]", fused._history.variation.varying
            if not torch.is_tensor(value):
                varying.add(label)
                continue
            for axis, size in enumerate((*value.shape, *value.stride())):
                if isinstance(size, torch.SymInt):
                    varying.add((label, value.ndim, axis))
        return fused

    def _trace(self, *args: Any) -> list[Any]:
        values = dict(zip(self._inputs, args, strict=True))
        # An int that PyTorch knows to be an extent is that extent's own symbol here too.
        extents = {
            size.node.expr: extent
            for node, array in values.items()
            if not is_number(node)
            for size, extent in zip(value_of(node).shape, array.shape, strict=True)
            if isinstance(size, torch.SymInt)
        }
        *nodes, output = self._graph.nodes
        writes = []
        for node in nodes:
            self.current = node
            if is_size(node) and value_of(node).node.expr in extents:
                values[node] = extents[value_of(node).node.expr]
            elif is_write(node):
                values[node] = _call(node, values).copy()
                writes.append((values[node.args[0]], values[node]))
            elif node not in values:
                values[node] = _call(node, values)
        self.current = None
        results = [
            np.transpose(values[node], memory_order(value_of(node))).copy("C")
            for node in output.args[0]
        ]
        for target, value in writes:
            target[...] = value
        return [x if x.ndim else x[...] for x in results]


def _call(node: Node, values: dict[Node, Any]) -> Any:
    lowering = lowering_of(node.target)
    dtype: Any = _operand_dtype(node, lowering) if lowering else None

    def operand(x: Any) -> Any:
        if not isinstance(x, Node):
            return DTYPES[x] if isinstance(x, torch.dtype) else x
        value = values[x]
        if is_number(x) or lowering is None or lowering.cast is Cast.NONE:
            return value
        if lowering.cast is Cast.FLOATS:
            return widened(value)
        if lowering.cast is Cast.SCALED and x is node.args[1] and not value.ndim:
            return value.astype(dtypes.row(dtype).computed_in, copy=False)
        return widened(value.astype(dtype, copy=False))

    args = [[*x] if isinstance(x, list) else x for x in map_aggregate(node.args, operand)]
    if lowering is None:
        return node.target(*args)
    kwargs = {k: map_aggregate(x, operand) for k, x in node.kwargs.items() if k not in _SETTLED}
    if "dtype" in lowering.parameters:
        kwargs["dtype"] = dtype
    if "orders" in lowering.parameters:
        tensors = filter(torch.is_tensor, map(value_of, node.args))
        kwargs["orders"] = [*map(memory_order, tensors)]
    return _like(lowering.function(*args, **kwargs), value_of(node))


def _operand_dtype(node: Node, lowering: Lowering) -> Any:
    value = value_of(node)
    if lowering.cast is Cast.COMMON:
        first, second = (_STAND_INS.get(type(x), x) for x in map(value_of, node.args))
        return DTYPES[torch.result_type(first, second)]
    value = value[0] if isinstance(value, tuple | list) else value
    return DTYPES.get(getattr(value, "dtype", None))


def _like(result: Any, fake: Any) -> Any:
    if result is None or fake is None:
        return None
    if isinstance(fake, tuple | list):
        return [_like(*pair) for pair in zip(result, fake, strict=True)]
    if not torch.is_tensor(fake):
        return result
    result = trace.lift(result).astype(DTYPES[fake.dtype], copy=False)
    pairs = zip(result.shape, fake.shape, strict=True)
    if any(type(size) is int and extent != size for extent, size in pairs):
        raise ValueError(f"the result has the shape {result.shape}, not {tuple(fake.shape)}")
    return result
