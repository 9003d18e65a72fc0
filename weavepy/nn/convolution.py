"""Convolutions, as a contraction of the weights with a sliding-window view of the input.

The convolution and its two gradients are bilinear, and the gradients of each are the other two.
They are declared so, because the gradient of a window view would be a whole im2col array.
A transposed convolution is the gradient for the images, and one of lines has images of one row.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from weavepy.compiler import dtypes
from weavepy.compiler.autodiff import custom_vjp
from weavepy.compiler.call import fuse
from weavepy.nn.common import Array, layouts, narrowed, per_axis, require_shape

_LARGEST_PADDED_IMAGE = 2**40


class _Axis(NamedTuple):
    """How the kernel moves along the height, or the width, of an input of `size`."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def positions(self) -> int:
        return (self.before + self.size + self.after - self.reach) // self.stride + 1


Axes = tuple[_Axis, ...]


@fuse(strict=True)
def conv1d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Array:
    """`conv2d` for `x` of shape (N, C, L) or (C, L), and `weight` of shape (O, C // groups, K)."""
    return _convolve("conv1d", 1, x, weight, bias, groups, stride, padding, dilation)


@fuse(strict=True)
def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Array:
    """Cross-correlates `x`, of shape (N, C, H, W) or (C, H, W), with zero padding.

    `weight` has shape (O, C // groups, KH, KW) and `bias` has shape (O,). `stride`, `padding` and
    `dilation` are an int or a pair; `padding` may also be "valid", or "same" if the stride is 1.
    """
    return _convolve("conv2d", 2, x, weight, bias, groups, stride, padding, dilation)


@fuse(strict=True)
def conv_transpose1d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
) -> Array:
    """`conv_transpose2d` for `x` of shape (N, C, L) or (C, L), and `weight` (C, O // groups, K)."""
    settings = stride, padding, output_padding, dilation
    return _spread("conv_transpose1d", 1, x, weight, bias, groups, *settings)


@fuse(strict=True)
def conv_transpose2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
) -> Array:
    """The gradient of `conv2d` for its input, where `x` is that for its result.

    `weight` has shape (C, O // groups, KH, KW). Several sizes of input give one size of result,
    and `output_padding` says how much larger than the least this one is.
    """
    settings = stride, padding, output_padding, dilation
    return _spread("conv_transpose2d", 2, x, weight, bias, groups, *settings)


def _convolve(
    name: str, rank: int, x: Array, weight: Array, bias: Array | None, groups: int, *settings: Any
) -> Array:
    groups = _check_operands(name, rank, x, weight, groups, "O, C")
    _require_channels(name, rank, x, weight, groups, weight.shape[1] * groups)
    require_shape(name, weight.shape[:1], bias=bias)
    axes = _axes(name, x.shape[-rank:], weight.shape[2:], *settings)
    return _apply(_correlate, axes, x, weight, bias, groups)


def _spread(
    name: str, rank: int, x: Array, weight: Array, bias: Array | None, groups: int, *settings: Any
) -> Array:
    groups = _check_operands(name, rank, x, weight, groups, "C, O")
    _require_channels(name, rank, x, weight, groups, len(weight))
    require_shape(name, (weight.shape[1] * groups,), bias=bias)
    axes = _transposed_axes(name, x.shape[-rank:], weight.shape[2:], *settings)
    return _apply(_image_gradient, axes, x, weight, bias, groups)


def _apply(
    product: Any, axes: Axes, x: Array, weight: Array, bias: Array | None, groups: int
) -> Array:
    rank = len(axes)
    *batch, channels = x.shape[:-rank]
    row = (1,) * (2 - rank)
    images = x.reshape(math.prod(batch), groups, channels // groups, *row, *x.shape[-rank:])
    kernels = weight.reshape(
        groups, len(weight) // groups, weight.shape[1], *row, *weight.shape[2:]
    )
    y = product((_Axis(1, 1, 1, 1, 0, 0),) * len(row) + axes, images, kernels)
    if bias is not None:
        y = y + np.reshape(bias, (groups, y.shape[2], 1, 1))
    result: Array = y.reshape(*batch, groups * y.shape[2], *y.shape[-rank:])
    return result


def _check_operands(name: str, rank: int, x: Array, weight: Array, groups: int, sides: str) -> int:
    """`sides` names the weight's first two axes. Returns the groups as a plain int."""
    if not isinstance(groups, int | np.integer):
        raise TypeError(f"{name}: groups must be an int, not {groups.__class__.__name__}")
    for label, array in ("input", x), ("weight", weight):
        if not isinstance(array, np.ndarray) or array.ndim == 0:
            raise TypeError(f"{name}: the {label} must be an array")
    if x.dtype == weight.dtype == bool:
        raise TypeError(f"{name}: the input and the weight are both bool; cast one to numbers")
    if x.ndim - rank not in (1, 2):
        raise ValueError(f"{name}: the input must be {layouts(rank)}, not {x.shape}")
    if weight.ndim != rank + 2 or 0 in weight.shape[2:]:
        taps = "KH, KW" if rank == 2 else "K"
        raise ValueError(f"{name}: the weight must be ({sides}, {taps}), not {weight.shape}")
    if groups < 1 or len(weight) % groups:
        kind = "output" if sides[0] == "O" else "input"
        raise ValueError(f"{name}: {len(weight)} {kind} channels cannot form {groups} groups")
    return operator.index(groups)


def _require_channels(
    name: str, rank: int, x: Array, weight: Array, groups: int, channels: int
) -> None:
    if x.shape[-rank - 1] != channels:
        raise ValueError(
            f"{name}: a weight of shape {weight.shape} with groups={groups} needs "
            f"{channels} input channels, but the input has shape {x.shape}"
        )


def _axes(
    name: str, sizes: Sequence[int], taps: Sequence[int], stride: Any, padding: Any, dilation: Any
) -> Axes:
    rank = len(sizes)
    strides = per_axis(name, "stride", stride, 1, rank)
    dilations = per_axis(name, "dilation", dilation, 1, rank)
    if not isinstance(padding, str):
        totals = [2 * side for side in per_axis(name, "padding", padding, 0, rank)]
    elif padding == "valid":
        totals = [0] * rank
    elif padding != "same":
        raise ValueError(f"{name}: padding must be numbers, 'same' or 'valid', not {padding!r}")
    elif max(strides) > 1:
        raise ValueError(f"{name}: padding='same' needs a stride of 1, not {stride}")
    else:
        totals = [(count - 1) * gap for count, gap in zip(taps, dilations, strict=True)]
    axes = tuple(
        _Axis(size, count, step, gap, total // 2, total - total // 2)
        for size, count, step, gap, total in zip(
            sizes, taps, strides, dilations, totals, strict=True
        )
    )
    padded = tuple(axis.before + axis.size + axis.after for axis in axes)
    if math.prod(padded) > max(_LARGEST_PADDED_IMAGE, math.prod(sizes)):
        raise ValueError(f"{name}: padding makes each image {padded}, more than 2**40 elements")
    if any(axis.positions < 1 for axis in axes):
        reach = tuple(axis.reach for axis in axes)
        raise ValueError(f"{name}: the kernel spans {reach}, more than the padded input, {padded}")
    return axes


def _transposed_axes(name: str, sizes: Sequence[int], taps: Sequence[int], *settings: Any) -> Axes:
    """Those of the convolution whose result has these `sizes`."""
    least = {"stride": 1, "padding": 0, "output_padding": 0, "dilation": 1}
    numbers = [
        per_axis(name, label, value, least[label], len(sizes))
        for label, value in zip(least, settings, strict=True)
    ]
    axes = []
    for positions, count, step, margin, extra, gap in zip(sizes, taps, *numbers, strict=True):
        if extra >= max(step, gap):
            raise ValueError(
                f"{name}: output_padding must be less than the stride or the dilation, not {extra}"
            )
        size = (positions - 1) * step + (count - 1) * gap + 1 + extra - 2 * margin
        if positions < 1 or size < 1:
            raise ValueError(f"{name}: an input of size {sizes} leaves no output with this padding")
        axes.append(_Axis(size, count, step, gap, margin, margin - extra // step * step))
    if math.prod(axis.before + axis.size + axis.after for axis in axes) > _LARGEST_PADDED_IMAGE:
        raise ValueError(f"{name}: each image of the result would have more than 2**40 elements")
    return tuple(axes)


# From here on, images are (n, g, c, h, w) and kernels are (g, o, c, i, j), where g is the group.


def _product(subscripts: str, a: Array, b: Array) -> Any:
    """NumPy's einsum takes bfloat16 only if it is told to widen it."""
    dtype = np.result_type(a, b)
    wide = dtypes.FLOAT32 if dtypes.is_bfloat16(dtype) else dtype
    return narrowed(np.einsum(subscripts, a, b, dtype=wide), dtype)


def _frame(images: Array, margins: Sequence[tuple[int, int]]) -> Array:
    """Adds zeros around the images. A negative margin crops them."""
    added = [(max(before, 0), max(after, 0)) for before, after in margins]
    if any(map(any, added)):
        images = np.pad(images, [(0, 0)] * 3 + added)
    rows, columns = (slice(max(-before, 0), min(after, 0) or None) for before, after in margins)
    return images[..., rows, columns]


def _windows(axes: Axes, images: Array) -> Array:
    """A view of shape (n, g, c, h, w, i, j)."""
    padded = _frame(images, [(axis.before, axis.after) for axis in axes])
    windows = sliding_window_view(padded, tuple(axis.reach for axis in axes), axis=(3, 4))
    down, across = axes
    return windows[..., :: down.stride, :: across.stride, :: down.dilation, :: across.dilation]


def _forward(axes: Axes, images: Array, kernels: Array) -> Any:
    return _product("gocij,ngchwij->ngohw", kernels, _windows(axes, images))


def _backward_to_kernels(axes: Axes, images: Array, gradient: Array) -> Any:
    return _product("ngohw,ngchwij->gocij", gradient, _windows(axes, images))


def _backward_to_images(axes: Axes, gradient: Array, kernels: Array) -> Any:
    """Pixels that are a stride apart meet the same taps: each such phase is a convolution."""
    if all(axis.taps == axis.stride and axis.reach == axis.taps for axis in axes):
        # The windows tile the image, so their gradient is no larger than it.
        tiles = _product("ngohw,gocij->ngchiwj", gradient, kernels)
        padded = tiles.reshape(*tiles.shape[:3], *(x.positions * x.taps for x in axes))
        return _frame(padded, [(-x.before, x.before + x.size - x.positions * x.taps) for x in axes])
    if kernels.shape[1:3] == (1, 1) and max(axis.stride for axis in axes) == 2:
        return _backward_through_zeros(axes, gradient, kernels)
    shape = (*gradient.shape[:2], kernels.shape[2], *(axis.size for axis in axes))
    result = np.zeros_like(gradient, np.result_type(gradient, kernels), "C", shape=shape)
    phases = [_phases(axis) for axis in axes]
    # One frame that is wide enough for all the phases, each of which crops it.
    margins = [
        (max([0, *(x.axis.before for x in each)]), max([0, *(x.axis.after for x in each)]))
        for each in phases
    ]
    framed = _frame(gradient, margins)
    for down, across in itertools.product(*phases):
        inner = tuple(
            x.axis._replace(before=x.axis.before - before, after=x.axis.after - after)
            for x, (before, after) in zip((down, across), margins, strict=True)
        )
        windows = _windows(inner, framed)[..., ::-1, ::-1]
        taps = kernels[..., down.taps, across.taps]
        result[..., down.pixels, across.pixels] = _product("gocij,ngohwij->ngchw", taps, windows)
    return result


def _backward_through_zeros(axes: Axes, gradient: Array, kernels: Array) -> Any:
    """Spreads the gradient out among zeros, and convolves that with a stride of 1.

    With one channel in a group, the wasted terms cost less than interleaving the phases would.
    """
    sides = [x.before + x.size + x.after + x.reach - 1 for x in axes]
    spread = np.zeros_like(gradient, order="C", shape=(*gradient.shape[:3], *sides))
    rows, columns = (slice(x.reach - 1, x.before + x.size + x.after, x.stride) for x in axes)
    spread[..., rows, columns] = gradient
    inner = tuple(x._replace(stride=1, before=-x.before, after=-x.after) for x in axes)
    return _product("gocij,ngohwij->ngchw", kernels, _windows(inner, spread)[..., ::-1, ::-1])


class _Phase(NamedTuple):
    pixels: slice
    taps: slice
    axis: _Axis  # of the convolution of the gradient that gives those pixels


def _phases(axis: _Axis) -> list[_Phase]:
    common = math.gcd(axis.stride, axis.dilation)
    tap_step, gap = axis.stride // common, axis.dilation // common
    phases = []
    for tap in range(min(tap_step, axis.taps)):
        # At output position p, this tap meets pixel `first + (p + shift) * stride`.
        shift, first = divmod(tap * axis.dilation - axis.before, axis.stride)
        taps, pixels = -((tap - axis.taps) // tap_step), -((first - axis.size) // axis.stride)
        if pixels > 0:
            before, after = shift + (taps - 1) * gap, pixels - shift - axis.positions
            inner = _Axis(axis.positions, taps, 1, gap, before, after)
            phases.append(
                _Phase(slice(first, None, axis.stride), slice(tap, None, tap_step), inner)
            )
    return phases


def _bilinear(function: Any, to_first: Any, to_second: Any) -> Any:
    """`function(axes, a, b)`, with gradients that are given as functions of (axes, a, b, g)."""

    def forward(axes: Axes, a: Array, b: Array) -> Any:
        return differentiable(axes, a, b), (a, b)

    def backward(axes: Axes, operands: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
        return to_first(axes, *operands, g), to_second(axes, *operands, g)

    differentiable = custom_vjp(function, nondiff_argnums=(0,))
    differentiable.defvjp(forward, backward)
    return differentiable


_correlate: Any = _bilinear(
    _forward,
    lambda axes, images, kernels, g: _image_gradient(axes, g, kernels),
    lambda axes, images, kernels, g: _kernel_gradient(axes, images, g),
)
_image_gradient: Any = _bilinear(
    _backward_to_images,
    lambda axes, gradient, kernels, g: _correlate(axes, g, kernels),
    lambda axes, gradient, kernels, g: _kernel_gradient(axes, g, gradient),
)
_kernel_gradient: Any = _bilinear(
    _backward_to_kernels,
    lambda axes, images, gradient, g: _image_gradient(axes, gradient, g),
    lambda axes, images, gradient, g: _correlate(axes, images, g),
)
