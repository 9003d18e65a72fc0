"""Max and average pooling, as reductions of a sliding-window view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from weavepy.compiler.autodiff import custom_vjp
from weavepy.compiler.call import fuse
from weavepy.compiler.graph.build import identity_of
from weavepy.nn.common import Array, floats, narrowed, per_axis

Pair = int | Sequence[int]
_WINDOW = (-2, -1)


class _Axis(NamedTuple):
    """How the window moves along the height, or the width, of an input of `size`."""

    size: int
    taps: int
    stride: int
    padding: int
    dilation: int
    ceil_mode: bool

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def cells(self) -> int:
        """The strides that cover the input."""
        return -(-self.size // self.stride)

    @property
    def positions(self) -> int:
        room = self.size + 2 * self.padding - self.reach
        if not self.ceil_mode:
            return room // self.stride + 1
        # The last window may hang over the end, but must not start in the padding.
        return min(-(-room // self.stride), (self.size + self.padding - 1) // self.stride) + 1

    @property
    def overhang(self) -> int:
        return max((self.positions - 1) * self.stride + self.reach - self.padding - self.size, 0)


@fuse(strict=True)
def max_pool2d(
    x: Array,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of `x`, of shape (N, C, H, W) or (C, H, W).

    The gradient goes to the first of tied elements. `return_indices` adds a second result: that
    element's position in its H * W plane.
    """
    x = np.asarray(x)
    axes = _axes("max_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode)
    windows = _lowest_padded_windows(axes, x)
    maxima = _first_of_overlapping(axes, x) if _overlap(axes) else _first_maximum(axes, windows)
    if return_indices:
        return maxima, _winners(axes, windows, maxima).astype(np.int64)
    return maxima


@fuse(strict=True)
def avg_pool2d(
    x: Array,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """The mean of each window of `x`, of shape (N, C, H, W) or (C, H, W), with zero padding."""
    x, dtype = floats(x)
    axes = _axes("avg_pool2d", x, kernel_size, stride, padding, 1, ceil_mode)
    if divisor_override == 0:
        raise ValueError("avg_pool2d: divisor_override must not be 0")
    down, across = (_counts(axis, count_include_pad).astype(x.dtype) for axis in axes)
    divisor = down[:, None] * across if divisor_override is None else divisor_override
    return narrowed(_windows(x, axes, 0).sum(_WINDOW) / divisor, dtype)


def _axes(
    function: str, x: Array, size: Pair, stride: Pair | None, padding: Pair, gap: Pair, ceil: bool
) -> tuple[_Axis, ...]:
    if x.ndim not in (3, 4) or 0 in x.shape[-2:]:
        raise ValueError(f"{function}: the input must be (N, C, H, W) or (C, H, W), not {x.shape}")
    taps = per_axis(function, "kernel_size", size, 1)
    strides = taps if stride is None else per_axis(function, "stride", stride, 1)
    margins, gaps = (
        per_axis(function, "padding", padding, 0),
        per_axis(function, "dilation", gap, 1),
    )
    settings = zip(x.shape[-2:], taps, strides, margins, gaps, strict=True)
    axes = tuple(_Axis(*fields, ceil) for fields in settings)
    if any(2 * axis.padding > axis.taps for axis in axes):
        raise ValueError(f"{function}: padding {padding} is more than half of kernel_size {size}")
    if any(axis.positions < 1 for axis in axes):
        reach = tuple(axis.reach for axis in axes)
        raise ValueError(f"{function}: the window spans {reach}, more than the input, {x.shape}")
    return axes


def _windows(x: Array, axes: tuple[_Axis, ...], fill: float) -> Any:
    """A view of shape (..., rows, columns, taps down, taps across)."""
    margins = [(axis.padding, axis.overhang) for axis in axes]
    if any(map(any, margins)):
        x = np.pad(x, [(0, 0)] * (x.ndim - 2) + margins, constant_values=fill)
    windows = sliding_window_view(x, tuple(axis.reach for axis in axes), axis=_WINDOW)
    rows, columns = (slice(0, axis.positions * axis.stride, axis.stride) for axis in axes)
    return windows[..., rows, columns, :: axes[0].dilation, :: axes[1].dilation]


def _lowest_padded_windows(axes: tuple[_Axis, ...], x: Array) -> Any:
    return _windows(x, axes, identity_of("maximum", x.dtype).item())


def _overlap(axes: tuple[_Axis, ...]) -> bool:
    have_no_gaps = all(axis.dilation == 1 and axis.taps >= axis.stride for axis in axes)
    return have_no_gaps and any(axis.taps > axis.stride for axis in axes)


def _counts(axis: _Axis, include_padding: bool) -> Any:
    """How many elements each window averages along one axis."""
    margin = axis.padding if include_padding else 0
    starts = np.arange(axis.positions) * axis.stride - axis.padding
    return np.minimum(starts + axis.taps, axis.size + margin) - np.maximum(starts, -margin)


def _places(axes: tuple[_Axis, ...]) -> tuple[Any, int]:
    """The position of each window's elements from the end of its plane, and the plane's size.

    So padding is at 0, whatever that size is.
    """
    height, width = (axis.size for axis in axes)
    size = height * width
    plane = np.arange(size, dtype=np.int32 if size < 2**31 else np.int64) - size
    return _windows(plane.reshape(height, width), axes, 0), size


def _winners(axes: tuple[_Axis, ...], windows: Array, maxima: Array) -> Any:
    places, size = _places(axes)
    attains = (windows == maxima[..., None, None]) | np.isnan(windows)
    return np.where(attains, places, 0).min(_WINDOW) + size


def _maximum(axes: tuple[_Axis, ...], windows: Array) -> Any:
    return windows.max(_WINDOW)


def _forward(axes: tuple[_Axis, ...], windows: Array) -> Any:
    maxima = _first_maximum(axes, windows)
    return maxima, _winners(axes, windows, maxima)


def _backward(axes: tuple[_Axis, ...], winners: Array, g: Array) -> Any:
    places, size = _places(axes)
    return (np.where(places == (winners - size)[..., None, None], g[..., None, None], 0),)


# The gradient of `max` is shared among ties, which are common after a relu. PyTorch picks one.
_first_maximum = custom_vjp(_maximum, nondiff_argnums=(0,))
_first_maximum.defvjp(_forward, _backward)


# Where windows overlap, a gradient for each would be larger than the input. So each pixel gathers.


def _overlapping_maximum(axes: tuple[_Axis, ...], x: Array) -> Any:
    return _maximum(axes, _lowest_padded_windows(axes, x))


def _overlapping_forward(axes: tuple[_Axis, ...], x: Array) -> Any:
    maxima = _first_of_overlapping(axes, x)
    return maxima, _winners(axes, _lowest_padded_windows(axes, x), maxima)


def _overlapping_backward(axes: tuple[_Axis, ...], winners: Array, g: Array) -> Any:
    """The pixels are in cells of one stride each way, and a cell looks at the windows near it."""
    down, across = axes
    rows, columns = (
        np.arange(x.cells * x.stride, dtype=winners.dtype).reshape(x.cells, x.stride) for x in axes
    )
    places = (rows * across.size)[:, :, None, None] + columns
    has_won = _near_cells(axes, winners) == places[..., None, None]
    cells = np.where(has_won, _near_cells(axes, g), 0).sum(_WINDOW)
    pixels = cells.reshape(*g.shape[:-2], rows.size, columns.size)
    return (pixels[..., : down.size, : across.size],)


def _near_cells(axes: tuple[_Axis, ...], results: Array) -> Any:
    """A view of shape (..., cells down, 1, cells across, 1, windows down, windows across)."""
    margins, counts = [], []
    for x in axes:
        before, after = (x.taps - 1 - x.padding) // x.stride, -(-x.padding // x.stride)
        margins.append((before, x.cells + after - x.positions))
        counts.append(before + 1 + after)
    framed = np.pad(results, [(0, 0)] * (results.ndim - 2) + margins)
    return sliding_window_view(framed, tuple(counts), _WINDOW)[..., :, None, :, None, :, :]


_first_of_overlapping = custom_vjp(_overlapping_maximum, nondiff_argnums=(0,))
_first_of_overlapping.defvjp(_overlapping_forward, _overlapping_backward)
