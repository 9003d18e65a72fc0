"""Clipping of gradients, in place, on arrays or on nests of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler.autodiff.nesting import children
from weavepy.compiler.call import fuse
from weavepy.nn.common import Array, float_type, narrowed, require, widened


@fuse(strict=True)
def clip_grad_norm_(
    grads: Any, max_norm: float, norm_type: float | str = 2.0, error_if_nonfinite: bool = False
) -> Any:
    """Scales all of `grads` by one factor, so that their norm as one vector is at most `max_norm`.

    Returns the norm that they had.
    """
    _require_limit("clip_grad_norm_", "max_norm", max_norm)
    order = math.inf if norm_type == "inf" else norm_type
    if not isinstance(order, int | float | np.integer | np.floating) or not order > 0:
        raise ValueError(f"clip_grad_norm_: norm_type must be above 0 or 'inf', not {norm_type!r}")
    arrays = list(_arrays("clip_grad_norm_", grads, "grads"))
    dtype = float_type(*arrays)
    values = [widened(array, dtype) for array in arrays]
    norm = _norm(values, order) if values else np.float64(0)
    if error_if_nonfinite:
        require(np.isfinite(norm), RuntimeError, "clip_grad_norm_: the norm is not finite")
    factor = np.minimum(np.asarray(max_norm, norm.dtype) / (norm + 1e-6), 1)
    _store(arrays, [value * factor for value in values])
    return narrowed(norm, dtype)


@fuse(strict=True)
def clip_grad_value_(grads: Any, clip_value: float) -> None:
    """Brings each element of `grads` between `-clip_value` and `clip_value`."""
    _require_limit("clip_grad_value_", "clip_value", clip_value)
    arrays = list(_arrays("clip_grad_value_", grads, "grads"))
    _store(arrays, [np.clip(widened(x, x.dtype), -clip_value, clip_value) for x in arrays])


def _require_limit(function: str, name: str, limit: Any) -> None:
    is_number = isinstance(limit, int | float | np.ndarray) or dtypes.is_scalar_type(type(limit))
    if not is_number or np.ndim(limit):
        raise TypeError(f"{function}: {name} must be a number")
    require(limit >= 0, ValueError, f"{function}: {name} must be at least 0")


def _arrays(function: str, nest: Any, label: str) -> Iterator[Array]:
    if (items := children(nest)) is not None:
        for key, item in items.items():
            yield from _arrays(function, item, f"{label}[{key!r}]")
    elif isinstance(nest, np.ndarray) and dtypes.is_float(nest.dtype):
        yield nest
    elif nest is not None:
        raise TypeError(f"{function}: {label} must be a float array, to be updated")


def _norm(values: list[Array], order: float) -> Any:
    if order == math.inf:
        return functools.reduce(np.maximum, (abs(x).max(initial=0) for x in values))
    if order == 2:
        return np.sqrt(sum(np.square(x).sum() for x in values))
    return sum((abs(x) ** order).sum() for x in values) ** (1 / order)


def _store(arrays: list[Array], values: list[Array]) -> None:
    """All are computed by now, so an array that is there twice is not scaled twice."""
    for array, value in zip(arrays, values, strict=True):
        array[...] = value
