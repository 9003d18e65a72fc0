"""Layer, RMS, group and batch normalization."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler.autodiff import stop_gradient
from weavepy.compiler.call import fuse
from weavepy.nn.common import Array, float_type, integer, narrowed, require_shape, widened


@fuse(strict=True)
def layer_norm(
    x: Array,
    normalized_shape: int | Sequence[int],
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Any:
    """Gives mean 0 and variance 1 over the last axes, then scales by `weight` and adds `bias`."""
    dtype = float_type(x, weight, bias)
    x = widened(x, dtype)
    axes = _last_axes("layer_norm", x, normalized_shape, weight=weight, bias=bias)
    centred, _ = _centre(x, axes)
    return narrowed(_scale(centred, _mean_square(centred, axes) + eps, weight, bias), dtype)


@fuse(strict=True)
def rms_norm(
    x: Array,
    normalized_shape: int | Sequence[int],
    weight: Array | None = None,
    eps: float | None = None,
) -> Any:
    """Divides by the root mean square over the last axes. `eps` defaults to the float's epsilon."""
    dtype = float_type(x, weight)
    x = widened(x, dtype)
    axes = _last_axes("rms_norm", x, normalized_shape, weight=weight)
    floor = dtypes.finfo(x.dtype).eps if eps is None else eps
    return narrowed(_scale(x, _mean_square(x, axes) + floor, weight, None), dtype)


@fuse(strict=True)
def group_norm(
    x: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Any:
    """Normalizes each run of C // num_groups channels in each item of `x`, of shape (N, C, ...).

    `weight` and `bias` have shape (C,).
    """
    dtype = float_type(x, weight, bias)
    x, groups = widened(x, dtype), integer("group_norm", "num_groups", num_groups)
    if x.ndim < 2:
        raise ValueError(f"group_norm: the input must be (N, C, ...), not {x.shape}")
    if groups < 1 or x.shape[1] % groups:
        raise ValueError(f"group_norm: {x.shape[1]} channels cannot form {groups} groups")
    require_shape("group_norm", x.shape[1:2], weight=weight, bias=bias)
    rows, channels = len(x) * groups, x.shape[1] // groups

    # With one axis for all the groups of the batch, each is finished while it is in cache.
    def per_row(values: Array | None) -> Any:
        if values is None:
            return None
        table = widened(values, dtype).reshape(groups, channels, 1)
        return np.take(table, np.arange(rows) % groups, 0, mode="clip")

    centred, _ = _centre(x.reshape(rows, channels, math.prod(x.shape[2:])), (1, 2))
    y = _scale(centred, _mean_square(centred, (1, 2)) + eps, per_row(weight), per_row(bias))
    return narrowed(y.reshape(x.shape), dtype)


@fuse(strict=True)
def batch_norm(
    x: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """Normalizes each channel of `x`, of shape (N, C, ...).

    In training it uses the batch's statistics, and moves the running ones, if given, towards them
    in place. Otherwise it uses the running ones.
    """
    dtype = float_type(x, weight, bias)
    x = widened(x, dtype)
    if x.ndim < 2:
        raise ValueError(f"batch_norm: the input must be (N, C, ...), not {x.shape}")
    running = {"running_mean": running_mean, "running_var": running_var}
    require_shape("batch_norm", x.shape[1:2], weight=weight, bias=bias, **running)
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ValueError("batch_norm: give running_mean and running_var, or in training neither")

    def per_channel(values: Array | None) -> Any:
        return None if values is None else widened(values, dtype).reshape(-1, *[1] * (x.ndim - 2))

    if training:
        axes = (0, *range(2, x.ndim))
        count = math.prod(x.shape[axis] for axis in axes)
        if count == 1:
            raise ValueError(f"batch_norm: training needs several values a channel, not {x.shape}")
        centred, mean = _centre(x, axes)
        variance = _mean_square(centred, axes)
        if running_mean is not None and running_var is not None and count:
            _move_towards(running_mean, mean, momentum)
            _move_towards(running_var, variance * (count / (count - 1)), momentum)
    else:
        centred, variance = x - per_channel(running_mean), per_channel(running_var)
    return narrowed(_scale(centred, variance + eps, per_channel(weight), per_channel(bias)), dtype)


def _last_axes(function: str, x: Array, shape: Any, **parameters: Array | None) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, list | tuple) else [shape]
    if not all(isinstance(size, int | np.integer) for size in sizes):
        raise TypeError(f"{function}: normalized_shape must be an int or ints, not {shape!r}")
    shape = tuple(size if isinstance(size, int) else operator.index(size) for size in sizes)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"{function}: the input, {x.shape}, must end in normalized_shape, {shape}")
    require_shape(function, shape, **parameters)
    return tuple(range(-len(shape), 0))


def _centre(x: Array, axes: tuple[int, ...]) -> tuple[Any, Any]:
    """x minus its mean, and the mean.

    A rounded mean far from zero would leave an offset, even in a constant row. Distances from one
    of the elements have no such error.
    """
    key = [slice(None)] * x.ndim
    for axis in axes:
        key[axis] = slice(1)
    origin = stop_gradient(x[tuple(key)])
    distances = x - origin
    offset = distances.mean(axes, keepdims=True)
    return distances - offset, origin + offset


def _mean_square(x: Array, axes: tuple[int, ...]) -> Any:
    return np.square(x).mean(axes, keepdims=True)


def _scale(x: Array, variance: Array, weight: Array | None, bias: Array | None) -> Any:
    y = x * (1 / np.sqrt(variance))
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _move_towards(running: Array, batch: Array, momentum: float) -> None:
    if not isinstance(running, np.ndarray) or not dtypes.is_float(running.dtype):
        raise TypeError("batch_norm: running_mean and running_var must be float arrays")
    running[...] = (1 - momentum) * running + momentum * stop_gradient(batch).reshape(-1)
