"""The table of ops, and what their functions share.

A function takes its op's arguments, with tracers for tensors. It may declare the keyword `dtype`,
which is that of the op's result, and `orders`, which has each tensor's axes in the order in which
PyTorch would lay them out. What it returns is converted to that dtype, and may have any layout. It
never writes to an argument.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

import numpy as np

from weavepy.compiler import dtypes, trace

Function = TypeVar("Function", bound=Callable[..., Any])


class Cast(enum.Enum):
    """What the tensors are converted to first. With all but NONE, narrow floats are widened."""

    NONE = enum.auto()
    FLOATS = enum.auto()  # each keeps its kind
    RESULT = enum.auto()
    SCALED = enum.auto()  # as RESULT, but a second operand with no axes keeps its range
    COMMON = enum.auto()  # the dtype to which PyTorch promotes the two operands


class Lowering(NamedTuple):
    function: Callable[..., Any]
    cast: Cast
    free: bool  # a view, or a tensor that is made from numbers alone
    unless: Callable[..., str | None] | None  # from outlines of the arguments, why not to fuse
    parameters: Collection[str]  # the function's


LOWERINGS: dict[str, Lowering] = {}


def op(
    names: str,
    cast: Cast = Cast.RESULT,
    *,
    free: bool = False,
    unless: Callable[..., str | None] | None = None,
) -> Callable[[Function], Function]:
    """A name is `sum.dim_IntList` or `prims.iota`. Without an overload, it means all pure ones."""

    def enter(function: Function) -> Function:
        parameters = (
            () if isinstance(function, np.ufunc) else inspect.signature(function).parameters
        )
        for name in names.split():
            LOWERINGS[name] = Lowering(function, cast, free, unless, parameters)
        return function

    return enter


def traced_numpy() -> Any:
    """For the functions that take no array, in which the real NumPy would fix symbolic sizes."""
    return trace.current_trace().namespace


def widened(x: Any) -> Any:
    """As in PyTorch, an op on float16 or bfloat16 rounds only its result."""
    return x.astype(dtypes.row(x.dtype).computed_in, copy=False)


def scalar(value: Any, dtype: Any) -> Any:
    return trace.lift(traced_numpy().asarray(value)).astype(dtype)


def filled(shape: Any, value: Any, dtype: Any) -> Any:
    return np.broadcast_to(scalar(value, dtype), tuple(shape))


def arange(*bounds: Any) -> Any:
    return trace.lift(traced_numpy().arange(*bounds))


def along(x: Any, axis: int, rank: int) -> Any:
    """A vector, shaped to broadcast along one axis."""
    return x.reshape(-1, *[1] * (rank - 1 - axis % rank))


def axes_of(x: Any, dim: Any) -> tuple[int, ...]:
    """To PyTorch, no axes mean all, and a scalar has an axis 0."""
    listed = [dim] if isinstance(dim, int) else dim
    return tuple(axis % x.ndim for axis in listed) if listed and x.ndim else tuple(range(x.ndim))
