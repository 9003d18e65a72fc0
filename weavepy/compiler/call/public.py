"""The fused functions that weavepy itself offers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from weavepy.compiler.call.fused import Fused
from weavepy.compiler.loading import load

_REDUCTIONS = ("sum", "prod", "min", "max", "mean", "any", "all")
_fuse_quietly = functools.partial(Fused, quiet=True)
_tracer = functools.partial(load, "compiler.trace")


@Fused
def map_reduce(
    fn: Callable[..., Any],
    *arrays: Any,
    op: str = "sum",
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
) -> Any:
    """Reduces `fn(*arrays)` without storing it.

    `op` is "sum", "prod", "min", "max", "mean", "any" or "all". If `fn` returns a tuple or a dict,
    each of its items is reduced, in the same pass.
    """
    if op not in _REDUCTIONS:
        raise ValueError(f"op must be one of {', '.join(_REDUCTIONS)}, not {op!r}")
    if not callable(fn):
        raise TypeError(f"map_reduce needs a function first, not {fn.__class__.__name__}")

    def reduce(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: reduce(item) for key, item in value.items()}
        if isinstance(value, tuple):
            return getattr(value.__class__, "_make", tuple)(map(reduce, value))
        if not isinstance(value, np.ndarray | np.generic | int | float | list):
            found = "None" if value is None else f"a {value.__class__.__name__}"
            raise TypeError(f"the function given to map_reduce returned {found}")
        return getattr(np, op)(
            _tracer().lift(value) if np.isscalar(value) else value, axis=axis, keepdims=keepdims
        )

    return reduce(fn(*arrays))


@_fuse_quietly
def tessellate(x: Any, shape: int | Sequence[int]) -> Any:
    """Repeats `x` to fill `shape`, which need not be a multiple: out[i, j] = x[i % m, j % n]."""
    return _tracer().tessellate(x, shape)


@_fuse_quietly
def tessellate_backward(grad: Any, input_shape: int | Sequence[int]) -> Any:
    """The gradient of `tessellate`: sums the elements of `grad` that came from each input."""
    return _tracer().tessellate_backward(grad, input_shape)
