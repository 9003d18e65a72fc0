"""conv2d, as a contraction of the weights with a sliding-window view of the input.

The convolution and its two gradients are bilinear, and the gradients of each are the other two.
They are declared so, because the gradient of a window view would be a whole im2col array.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from weavepy.compiler.autodiff import custom_vjp
from weavepy.compiler.call import fuse
from weavepy.nn.common import Array, pair, require_shape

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
    if not isinstance(groups, int | np.integer):
        raise TypeError(f"conv2d: groups must be an int, not {groups.__class__.__name__}")
    groups = operator.index(groups)
    _check_operands(x, weight, bias, groups)
    axes = _axes(x.shape[-2:], weight.shape[2:], stride, padding, dilation)
    filters, channels = weight.shape[:2]
    images = x.reshape(math.prod(x.shape[:-3]), groups, channels, *x.shape[-2:])
    y = _correlate(axes, images, weight.reshape(groups, filters // groups, *weight.shape[1:]))
    if bias is not None:
        y = y + bias.reshape(groups, filters // groups, 1, 1)
    result: Array = y.reshape(*x.shape[:-3], filters, *y.shape[-2:])
    return result


def _check_operands(x: Array, weight: Array, bias: Array | None, groups: int) -> None:
    for name, array in ("input", x), ("weight", weight):
        if np.ndim(array) == 0:
            raise TypeError(f"conv2d: the {name} must be an array")
    if x.dtype == weight.dtype == bool:
        raise TypeError("conv2d: the input and the weight are both bool; cast one to a number type")
    if x.ndim not in (3, 4):
        raise ValueError(f"conv2d: the input must be (N, C, H, W) or (C, H, W), not {x.shape}")
    if weight.ndim != 4 or 0 in weight.shape[2:]:
        raise ValueError(f"conv2d: the weight must be (O, C, KH, KW), not {weight.shape}")
    filters, channels = weight.shape[:2]
    if groups < 1 or filters % groups:
        raise ValueError(f"conv2d: {filters} output channels cannot form {groups} groups")
    if x.shape[-3] != channels * groups:
        raise ValueError(
            f"conv2d: a weight of shape {weight.shape} with groups={groups} needs "
            f"{channels * groups} input channels, but the input has shape {x.shape}"
        )
    require_shape("conv2d", (filters,), bias=bias)


def _axes(
    sizes: Sequence[int], taps: Sequence[int], stride: Any, padding: Any, dilation: Any
) -> Axes:
    strides, dilations = (
        pair("conv2d", "stride", stride, 1),
        pair("conv2d", "dilation", dilation, 1),
    )
    if not isinstance(padding, str):
        totals = [2 * side for side in pair("conv2d", "padding", padding, 0)]
    elif padding == "valid":
        totals = [0, 0]
    elif padding != "same":
        raise ValueError(f"conv2d: padding must be numbers, 'same' or 'valid', not {padding!r}")
    elif strides != [1, 1]:
        raise ValueError(f"conv2d: padding='same' needs a stride of 1, not {stride}")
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
        raise ValueError(f"conv2d: padding makes each image {padded}, more than 2**40 elements")
    if any(axis.positions < 1 for axis in axes):
        reach = tuple(axis.reach for axis in axes)
        raise ValueError(f"conv2d: the kernel spans {reach}, more than the padded input, {padded}")
    return axes


# From here on, images are (n, g, c, h, w) and kernels are (g, o, c, i, j), where g is the group.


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
    return np.einsum("gocij,ngchwij->ngohw", kernels, _windows(axes, images))


def _backward_to_kernels(axes: Axes, images: Array, gradient: Array) -> Any:
    return np.einsum("ngohw,ngchwij->gocij", gradient, _windows(axes, images))


def _backward_to_images(axes: Axes, gradient: Array, kernels: Array) -> Any:
    """Pixels that are a stride apart meet the same taps: each such phase is a convolution."""
    if all(axis.taps == axis.stride and axis.reach == axis.taps for axis in axes):
        # The windows tile the image, so their gradient is no larger than it.
        tiles = np.einsum("ngohw,gocij->ngchiwj", gradient, kernels)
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
        result[..., down.pixels, across.pixels] = np.einsum("gocij,ngohwij->ngchw", taps, windows)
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
    return np.einsum("gocij,ngohwij->ngchw", kernels, _windows(inner, spread)[..., ::-1, ::-1])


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
