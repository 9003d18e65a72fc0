"""`a[mask]`, whose length depends on the data. It keeps every element, and remembers the mask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.graph import Node
from weavepy.compiler.trace.constants import same_value
from weavepy.compiler.trace.errors import TraceError, unsupported
from weavepy.compiler.trace.origins import leaves
from weavepy.compiler.trace.protocols import Traced
from weavepy.compiler.trace.tracer import Tracer, lift
from weavepy.compiler.trace.ufuncs import select


class Selection(Traced):
    """The elements of `values` where `mask` is true.

    The mask spans the axes of `values` from `axis` on. The user sees one axis in their place.
    `coordinate` marks a result of np.nonzero, and says for which axis of the mask.
    """

    __slots__ = ("axis", "coordinate", "mask", "values")
    scalar = False

    def __init__(self, values: Tracer, mask: Node, axis: int, coordinate: int | None = None):
        assert values.shape[axis : axis + mask.ndim] == mask.shape
        self.values = Tracer(values.node)
        self.mask = mask
        self.axis = axis
        self.coordinate = coordinate

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return self.axis + 1 + self.trailing

    @property
    def trailing(self) -> int:
        """The number of axes after the selected one."""
        return self.values.ndim - self.axis - self.mask.ndim

    @property
    def count(self) -> Tracer:
        total = graph.reduce("add", graph.cast(self.mask, np.int64), range(self.mask.ndim))
        return Tracer(graph.reshape(total, ()), weak=True)

    @property
    def shape(self) -> tuple[Any, ...]:
        extents = self.values.shape
        return (*extents[: self.axis], self.count, *extents[self.axis + self.mask.ndim :])

    @property
    def size(self) -> Any:
        others = graph.constant(self.values.size // max(self.mask.size, 1), np.int64)
        return Tracer(graph.elementwise("multiply", self.count.node, others), weak=True)

    @property
    def where(self) -> Tracer:
        """The mask, shaped to broadcast against `values`."""
        return Tracer(graph.reshape(self.mask, self.mask.shape + (1,) * self.trailing))

    def filled(self, fill: Any) -> Tracer:
        return Tracer(select(self.where.node, self.values.node, fill))

    def like(self, values: Tracer) -> Selection:
        """The same selection from other values, which may have gained leading axes."""
        return Selection(values, self.mask, values.ndim - self.trailing - self.mask.ndim)

    def view_of(self, values: Tracer, axis: int) -> Selection:
        """The same selection from a view of `values`. As in NumPy, writes show in both."""
        view = Selection(values, self.mask, axis)
        view.values = values
        self.coordinate = None
        return view

    def require_same_mask(self, other: Selection) -> None:
        if not same_value(other.mask, self.mask):
            raise unsupported(
                "Combining selections made with different masks",
                "Select with one mask, or write np.where(mask, a, b).",
            )

    def align(self, operand: Any) -> Any:
        """An operand that NumPy would broadcast with this, ready to broadcast with `values`."""
        if isinstance(operand, Selection):
            self.require_same_mask(operand)
            if operand.trailing != self.trailing:
                raise unsupported("Broadcasting one selection `a[mask]` across another")
            return operand.values
        if isinstance(operand, int | float):
            return operand
        array = lift(operand)
        position = array.ndim - self.trailing - 1
        if position < 0:
            return array
        if array.shape[position] != 1:
            raise unsupported(
                f"Combining a selection `a[mask]` with an array of shape {array.shape}",
                "Select from both with the same mask, or write np.where(mask, a, b).",
            )
        shape = array.shape[:position] + (1,) * self.mask.ndim + array.shape[position + 1 :]
        return Tracer(graph.reshape(array.node, shape))

    def physical_axes(self, axes: Sequence[int]) -> tuple[int, ...]:
        """The axes of `values` behind those that the user sees."""
        spans = [[axis] for axis in range(self.values.ndim)]
        end = self.axis + self.mask.ndim
        spans[self.axis : end] = [list(range(self.axis, end))]
        return tuple(physical for axis in axes for physical in spans[axis])

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def __len__(self) -> int:
        raise _unknown_length("len()", "Write np.count_nonzero(mask), or `.size`.")

    def __iter__(self) -> Any:
        raise _unknown_length("Iteration", "Use NumPy's reductions, such as `.sum()`.")

    def __bool__(self) -> bool:
        raise _unknown_length("The truth value", "Write np.where for `if`.")

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return lift(self)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise _unknown_length(f"ndarray.{name}", "Write np.where(mask, a, fill).")
        raise AttributeError(f"'ndarray' object has no attribute '{name}'")

    def __repr__(self) -> str:
        return f"<traced selection from {self.dtype}{list(self.values.shape)}>"


def _unknown_length(what: str, advice: str) -> TraceError:
    return unsupported(f"{what} of `a[mask]`, whose length depends on the data,", advice)


def first_selection(value: Any) -> Selection | None:
    """The first one in a value or in nested containers."""
    return next((x for x in leaves(value) if type(x) is Selection), None)
