"""Reductions, scans and matrix products."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from weavepy.interop.torch_backend.ops.table import Cast, axes_of, op


def _reduce(function: Any, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return function(x, axes_of(x, dim), keepdims=keepdim)


for _names, _function in [
    ("sum prims.sum", np.sum),
    ("mean", np.mean),
    ("prod", np.prod),
    ("amax max.default", np.max),
    ("amin min.default", np.min),
]:
    op(_names)(functools.partial(_reduce, _function))


@op("any", Cast.NONE)
def some(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return x != 0 if dim == [] else _reduce(np.any, x, dim, keepdim)


def _position(function: Any, x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    return function(x, dim if x.ndim else None, keepdims=keepdim)


def _extreme(value: Any, position: Any, x: Any, dim: int, keepdim: bool = False) -> Any:
    return _reduce(value, x, dim, keepdim), _position(position, x, dim, keepdim)


op("argmax", Cast.NONE)(functools.partial(_position, np.argmax))
op("argmin", Cast.NONE)(functools.partial(_position, np.argmin))
op("max.dim", Cast.NONE)(functools.partial(_extreme, np.max, np.argmax))
op("min.dim", Cast.NONE)(functools.partial(_extreme, np.min, np.argmin))


def moments(x: Any, axes: tuple[int, ...], correction: Any = 0) -> tuple[Any, Any]:
    """The variance and the mean, with the axes kept."""
    mean = x.mean(axes, keepdims=True)
    count = math.prod(x.shape[axis] for axis in axes)
    return np.square(x - mean).sum(axes, keepdims=True) / max(count - correction, 0), mean


@op("var_mean.correction")
def var_mean(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    axes = axes_of(x, dim)
    results = moments(x, axes, 1 if correction is None else correction)
    return results if keepdim else [np.squeeze(result, axes) for result in results]


@op("var.correction")
def var(x: Any, dim: Any = None, **options: Any) -> Any:
    return var_mean(x, dim, **options)[0]


@op("cumsum")
def cumsum(x: Any, axis: int) -> Any:
    return np.cumsum(x, axis) if x.ndim else x


@op("cumprod")
def cumprod(x: Any, axis: int) -> Any:
    return np.cumprod(x, axis) if x.ndim else x


@op("mm.default bmm.default")
def matmul(a: Any, b: Any) -> Any:
    return a @ b


@op("addmm.default")
def addmm(bias: Any, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    product = a @ b if alpha == 1 else a @ b * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)
