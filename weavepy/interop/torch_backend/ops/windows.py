"""Convolution, pooling and resizing, by `weavepy.nn` and its gradients."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from weavepy import nn
from weavepy.compiler import dtypes
from weavepy.compiler.autodiff import grad
from weavepy.interop.torch_backend.ops.depthwise import Filters, is_depthwise
from weavepy.interop.torch_backend.ops.table import Cast, along, arange, filled, op, scalar

# Up to here, a window's maximum and its place come from one chain of comparisons, in one pass.
_MOST_TAPS = 9


def _pair(setting: Any) -> Any:
    return (setting * 2)[:2] if isinstance(setting, list | tuple) else [setting] * 2


def _pulled_back(linear: Callable[[Any], Any], shape: Any, g: Any) -> Any:
    """The transpose of a linear function of an array of this shape, applied to `g`."""
    return grad(lambda x: (linear(x) * g).sum())(filled(shape, 0, g.dtype))


def _is_on_integers(x: Any, *_: Any) -> str | None:
    return None if dtypes.is_float(x.dtype) else "it is on integers"


def _is_unusual(x: Any, *_: Any) -> str | None:
    return "it is three-dimensional" if x.ndim > 4 else _is_on_integers(x)


def _convolve(x: Any, weight: Any, bias: Any, *settings: Any) -> Any:
    stride, padding, dilation, transposed, extra, groups = settings
    if transposed:
        spread = nn.conv_transpose2d if x.ndim == 4 else nn.conv_transpose1d
        return spread(x, weight, bias, stride, padding, extra, groups, dilation)
    convolve = nn.conv2d if x.ndim == 4 else nn.conv1d
    return convolve(x, weight, bias, stride, padding, dilation, groups)


# bfloat16 is not widened for these two, so that the CPU's dot products can take it.


@op("convolution", Cast.NONE, unless=_is_unusual)
def convolution(x: Any, weight: Any, bias: Any, *settings: Any, orders: Any) -> Any:
    if orders[0][-1] != 1 or not is_depthwise(x, weight, settings[3]):
        return _convolve(x, weight, bias, *settings)
    y = Filters(weight, *settings[:3]).apply(x)
    return y if bias is None else y + along(bias, 1, y.ndim)


@op("convolution_backward", Cast.NONE, unless=_is_unusual)
def convolution_backward(g: Any, x: Any, weight: Any, _: Any, *rest: Any, orders: Any) -> Any:
    *settings, wanted = rest
    to_x = to_weight = None
    if orders[1][-1] == 1 and is_depthwise(x, weight, settings[3]):
        filters = Filters(weight, *settings[:3])
        to_x, to_weight = filters.to_image(x.shape, g), filters.to_taps(x, g)
    if wanted[0] and to_x is None:
        to_x = _pulled_back(lambda x: _convolve(x, weight, None, *settings), x.shape, g)
    if wanted[1] and to_weight is None:
        to_weight = _pulled_back(lambda w: _convolve(x, w, None, *settings), weight.shape, g)
    return to_x, to_weight, g.sum((0, *range(2, g.ndim))) if wanted[2] else None


@op("avg_pool2d", unless=_is_on_integers)
def avg_pool2d(x: Any, size: Any, stride: Any = (), *settings: Any) -> Any:
    return nn.avg_pool2d(x, size, stride or None, *settings)


@op("avg_pool2d_backward")
def avg_pool2d_backward(g: Any, x: Any, *settings: Any) -> Any:
    return _pulled_back(lambda image: avg_pool2d(image, *settings), x.shape, g)


op("_adaptive_avg_pool2d")(nn.adaptive_avg_pool2d)


@op("_adaptive_avg_pool2d_backward")
def adaptive_avg_pool2d_backward(g: Any, x: Any) -> Any:
    return _pulled_back(lambda image: nn.adaptive_avg_pool2d(image, g.shape[-2:]), x.shape, g)


@op("weavepy.resize")
def resize(x: Any, size: Any, factors: Any, mode: str, align_corners: bool | None) -> Any:
    return nn.interpolate(x, None if factors else size, factors or None, mode, align_corners)


@op("weavepy.resize_backward")
def resize_backward(g: Any, shape: Any, *settings: Any) -> Any:
    return _pulled_back(lambda image: resize(image, g.shape[2:], *settings), shape, g)


@op("max_pool2d_with_indices", Cast.NONE)
def max_pool2d(
    x: Any, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False
) -> Any:
    sizes, strides, margins, gaps = (_pair(x) for x in (size, stride or size, padding, dilation))
    height, width = x.shape[-2:]
    is_odd = ceil or (any(margins) and (max(gaps) > 1 or not dtypes.is_float(x.dtype)))
    if is_odd or math.prod(sizes) > _MOST_TAPS or height * width >= 2**30:
        return nn.max_pool2d(x, size, stride or None, padding, dilation, ceil, True)
    if any(margins):
        x = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(n, n) for n in margins], constant_values=-np.inf)
    reach = [gap * (count - 1) + 1 for gap, count in zip(gaps, sizes, strict=True)]
    windows = sliding_window_view(x, reach, (-2, -1))[..., :: strides[0], :: strides[1], :, :]
    best, offset = windows[..., 0, 0], scalar(0, np.int32)
    for row, column in itertools.product(*map(range, (0, 0), reach, gaps)):
        tap = windows[..., row, column]
        wins = (tap > best) | (tap != tap)
        best = np.where(wins, tap, best)
        offset = np.where(wins, scalar(row * width + column, np.int32), offset)
    tops, lefts = (arange(best.shape[at]) * strides[at] - margins[at] for at in (-2, -1))
    places = tops[:, None] * width + lefts + offset
    if any(margins):  # In a window that is all -inf, the first pixel of the image wins.
        firsts = np.maximum(tops, 0)[:, None] * width + np.maximum(lefts, 0)
        places = np.where(best == -np.inf, firsts, places)
    return best, places


@op("max_pool2d_with_indices_backward", Cast.FLOATS)
def max_pool2d_backward(g: Any, x: Any, size: Any, stride: Any, *settings: Any) -> Any:
    padding, dilation, _, winners = settings
    (height, width), (rows, columns), (down, across) = x.shape[-2:], g.shape[-2:], _pair(size)
    is_plain = (stride or size) == size and not any(padding) and set(dilation) == {1}
    if is_plain and (rows * down, columns * across) == (height, width):
        # The windows tile the image, so each pixel needs to ask only one of them.
        places = arange(height * width).reshape(rows, down, columns, across)
        spread = (..., slice(None), None, slice(None), None)
        return np.where(winners[spread] == places, g[spread], 0).reshape(x.shape)
    planes = math.prod(x.shape[:-2])
    total = filled([planes, height * width], 0, g.dtype).copy()
    np.add.at(total, (arange(planes)[:, None], winners.reshape(planes, -1)), g.reshape(planes, -1))
    return total.reshape(x.shape)
