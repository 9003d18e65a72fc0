"""Resizing, one axis at a time: each result is a weighted sum of a few neighbours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler.call import fuse
from weavepy.compiler.symbolic import most
from weavepy.nn.adaptive import window_means
from weavepy.nn.common import Array, floats, integer, narrowed, require_numbers

# The number of spatial axes that a mode is for, if it is not for any.
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_MODES = ("nearest", "nearest-exact", *_RANKS, "area")


class _Axis(NamedTuple):
    at: int  # negative
    size: int
    wanted: int  # the size of the result
    step: float  # from one result to the next, in elements of the input
    factor: int  # how many results each element makes, or 0 if that is not a fixed whole number

    def take(self, x: Array, places: Array) -> Any:
        return np.take(x, places, self.at, mode="clip")

    def along(self, weights: Array) -> Any:
        return weights.reshape(*weights.shape, *[1] * (-1 - self.at))


@fuse(strict=True)
def interpolate(
    x: Array,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """Resizes the one to three last axes of `x`, of shape (N, C, ...), to `size` or by a factor.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" or "area".
    With `align_corners`, the centres of the first and last elements keep their places, and
    otherwise their outer edges do. `antialias` widens the filter when it shrinks an image.
    """
    require_numbers(x)
    x = np.asarray(x)
    _check_mode(x, mode, align_corners, antialias)
    axes = _axes(x, size, scale_factor, recompute_scale_factor)
    if align_corners:
        axes = [
            a._replace(step=(a.size - 1) / (a.wanted - 1) if a.wanted > 1 else 0.0) for a in axes
        ]
    if mode.startswith("nearest"):
        for axis in axes:
            x = _nearest(x, axis, mode == "nearest-exact")
        return x
    x, dtype = floats(x)
    if mode == "area":
        return narrowed(window_means(tuple(axis.wanted for axis in axes), x), dtype)
    for axis in axes:
        if mode == "bicubic" and not antialias:
            x = _cubic(x, axis, _sources(axis, x.dtype, align_corners))
        elif axis.wanted == axis.size:
            continue
        elif antialias:
            x = _filtered(x, axis, mode == "bicubic")
        elif axis.factor and not align_corners:
            x = _linear_in_phases(x, axis)
        else:
            x = _linear(x, axis, _sources(axis, x.dtype, align_corners))
    return narrowed(x, dtype).copy()


def _check_mode(x: Array, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if mode not in _MODES:
        raise ValueError(f"interpolate: mode must be one of {', '.join(_MODES)}, not {mode!r}")
    if not 3 <= x.ndim <= 5 or 0 in x.shape[2:]:
        raise ValueError(
            f"interpolate: the input must be (N, C) and one to three sizes above 0, not {x.shape}"
        )
    if _RANKS.get(mode, x.ndim - 2) != x.ndim - 2:
        raise ValueError(
            f"interpolate: mode {mode!r} needs an input of {_RANKS[mode] + 2} axes, not {x.shape}"
        )
    if align_corners is not None and mode not in _RANKS:
        raise ValueError(f"interpolate: align_corners is for the modes {', '.join(_RANKS)}")
    if antialias and _RANKS.get(mode) != 2:
        raise ValueError("interpolate: antialias is for the modes bilinear and bicubic")


def _axes(x: Array, size: Any, factor: Any, recomputes: bool | None) -> list[_Axis]:
    if (size is None) == (factor is None):
        raise ValueError("interpolate: give either size or scale_factor")
    if size is not None and recomputes:
        raise ValueError("interpolate: recompute_scale_factor needs scale_factor, not size")
    name, given = ("size", size) if factor is None else ("scale_factor", factor)
    sizes, axes = x.shape[2:], []
    values = given if isinstance(given, list | tuple) else [given] * len(sizes)
    if len(values) != len(sizes):
        raise ValueError(f"interpolate: {name} must be one number or {len(sizes)}, not {given}")
    for at, (own, value) in enumerate(zip(sizes, values, strict=True), -len(sizes)):
        count = integer("interpolate", name, value) if factor is None else _scaled(own, value)
        if count < 1:
            raise ValueError(f"interpolate: {name} {given} leaves nothing of the sizes {sizes}")
        step = own / count if factor is None or recomputes else 1 / float(value)
        is_whole = factor is not None and value == int(value)
        axes.append(_Axis(at, own, count, step, int(value) if is_whole else 0))
    return axes


def _scaled(size: int, factor: Any) -> int:
    if not isinstance(factor, int | float | np.integer | np.floating):
        raise TypeError(f"interpolate: scale_factor must be a number, not {factor!r}")
    if not 0 < factor < 2**31:
        raise ValueError(f"interpolate: scale_factor must be above 0 and below 2**31, not {factor}")
    return size * int(factor) if factor == int(factor) else math.floor(size * float(factor))


def _nearest(x: Array, axis: _Axis, is_exact: bool) -> Any:
    for factor in (1, 2):
        # For images alone, PyTorch ignores a fraction of a factor that adds no element.
        if axis.wanted == factor * axis.size and (
            (x.ndim == 4 and not is_exact) or axis.step * factor == 1
        ):
            return np.repeat(x, factor, axis.at)
    # These roundings are PyTorch's, and decide the element where a place is nearly whole.
    dtype = x.dtype if x.dtype == dtypes.FLOAT64 else dtypes.FLOAT32
    places = (np.arange(axis.wanted).astype(dtype) + 0.5 * is_exact) * axis.step
    return axis.take(x, places.astype(np.float32).astype(_index_type(axis)))


def _index_type(axis: _Axis) -> type:
    return np.int32 if axis.size < 2**30 else np.int64


def _sources(axis: _Axis, dtype: np.dtype[Any], align_corners: bool | None) -> Any:
    """Where each result lies in the input."""
    steps = np.arange(axis.wanted).astype(dtype)
    return steps * axis.step if align_corners else (steps + 0.5) * axis.step - 0.5


def _linear(x: Array, axis: _Axis, sources: Any) -> Any:
    sources = np.maximum(sources, 0)
    whole = np.floor(sources)
    first, share = whole.astype(_index_type(axis)), axis.along(sources - whole)
    return axis.take(x, first) * (1 - share) + axis.take(x, first + 1) * share


def _linear_in_phases(x: Array, axis: _Axis) -> Any:
    """Each element is mixed with one neighbour or the other, which takes no gather."""
    at = x.ndim + axis.at
    padded = np.pad(x, [(int(each == at),) * 2 for each in range(x.ndim)], "edge")
    before, own, after = (
        padded[(slice(None),) * at + (slice(start, start + axis.size), None)] for start in range(3)
    )
    offsets = axis.along((np.arange(axis.factor).astype(x.dtype) + 0.5) / axis.factor - 0.5)
    mixed = own * (1 - abs(offsets)) + np.where(offsets < 0, before, after) * abs(offsets)
    return mixed.reshape(*x.shape[:at], axis.wanted, *x.shape[at + 1 :])


def _cubic(x: Array, axis: _Axis, sources: Any) -> Any:
    whole = np.floor(sources)
    first, share = whole.astype(_index_type(axis)), axis.along(sources - whole)
    a, b, c, d = (
        axis.take(x, first + tap) * _cubic_weight(abs(share - tap), -0.75) for tap in (-1, 0, 1, 2)
    )
    return a + b + c + d


def _cubic_weight(distance: Array, slope: float) -> Any:
    """Keys's piecewise cubic, which has this slope at a distance of 1."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _filtered(x: Array, axis: _Axis, is_cubic: bool) -> Any:
    """The filter is as wide as a step, and what lies outside the image has no weight."""
    width = most(axis.step, 1.0)
    radius = width * (2 if is_cubic else 1)
    centres = (np.arange(axis.wanted).astype(x.dtype)[:, None] + 0.5) * axis.step
    first = np.maximum(centres - radius + 0.5, 0).astype(_index_type(axis))
    places = first + np.arange(math.floor(2 * radius) + 1, dtype=first.dtype)
    distances = abs(places.astype(x.dtype) + 0.5 - centres) / width
    weights = _cubic_weight(distances, -0.5) if is_cubic else np.maximum(1 - distances, 0)
    weights = np.where(places < axis.size, weights, 0)
    weights = axis.along(weights / weights.sum(1, keepdims=True))
    return np.where(weights == 0, 0, axis.take(x, places) * weights).sum(axis.at)
