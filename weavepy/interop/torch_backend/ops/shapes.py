"""Views, tensors that are made from numbers, and joins."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from weavepy.interop.torch_backend.ops.table import Cast, arange, axes_of, filled, op, scalar

free = functools.partial(op, cast=Cast.NONE, free=True)
moving = functools.partial(op, cast=Cast.NONE)


def at(x: Any, axis: int, key: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (axis % x.ndim), key, ...)


def _span(start: Any, end: Any, step: Any) -> slice:
    """PyTorch writes an open end as the largest int."""
    return slice(start, None if type(end) is int and end >= 2**62 else end, step)


# ---- Views ----


@free("sym_size.int")
def size(x: Any, axis: int) -> Any:
    return x.shape[axis]


@free("alias detach prims.view_of")
def alias(x: Any) -> Any:
    return x


@free("view.default _unsafe_view reshape as_strided.default")
def view(x: Any, shape: Any, *_: Any) -> Any:
    """`support` admits only an `as_strided` that is a reshape."""
    return x.reshape(tuple(shape))


@free("permute prims.transpose")
def permute(x: Any, axes: Any) -> Any:
    return np.transpose(x, tuple(axes))


@free("t")
def t(x: Any) -> Any:
    return x.T


@free("transpose.int")
def transpose(x: Any, first: int, second: int) -> Any:
    return np.swapaxes(x, first, second) if x.ndim else x


@free("expand")
def expand(x: Any, shape: Any, implicit: bool = False) -> Any:
    own = (1,) * (len(shape) - x.ndim) + x.shape
    return np.broadcast_to(x, tuple(a if b == -1 else b for a, b in zip(own, shape, strict=True)))


@free("prims.broadcast_in_dim")
def broadcast_in_dim(x: Any, shape: Any, kept: Any) -> Any:
    added = tuple(axis for axis in range(len(shape)) if axis not in kept)
    return np.broadcast_to(np.expand_dims(x, added), tuple(shape))


@free("unsqueeze")
def unsqueeze(x: Any, axis: int) -> Any:
    return np.expand_dims(x, axis)


@free("squeeze prims.squeeze")
def squeeze(x: Any, dim: Any = None) -> Any:
    axes = () if dim == [] else axes_of(x, dim)
    return np.squeeze(x, tuple(axis for axis in axes if x.shape[axis] == 1))


@free("select.int")
def select(x: Any, axis: int, index: Any) -> Any:
    return x[at(x, axis, index)]


@free("slice.Tensor")
def sliced(x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    return x[at(x, dim, _span(start, end, step))]


@free("split_with_sizes")
def split(x: Any, sizes: Any, dim: int = 0) -> Any:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [sliced(x, dim, *pair) for pair in edges]


@free("diagonal.default")
def diagonal(x: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    return np.diagonal(x, offset, dim1, dim2)


@free("unfold")
def unfold(x: Any, axis: int, length: Any, step: Any) -> Any:
    if not x.ndim:
        return x[None]
    return sliced(sliding_window_view(x, length, axis), axis % x.ndim, step=step)


# ---- From numbers ----


@free("full")
def full(shape: Any, value: Any, *, dtype: Any) -> Any:
    return filled(shape, value, dtype)


@free("empty.memory_format empty_permuted empty_strided")
def empty(shape: Any, *_: Any, dtype: Any) -> Any:
    return filled(shape, 0, dtype)


@free("scalar_tensor")
def scalar_tensor(value: Any, *, dtype: Any) -> Any:
    return scalar(value, dtype)


@free("arange.start_step")
def steps(start: Any, end: Any, step: Any = 1) -> Any:
    return arange(start, end, step)


@free("prims.iota")
def iota(length: Any, *, start: Any, step: Any, requires_grad: bool) -> Any:
    return arange(length) * step + start


@moving("full_like")
def full_like(x: Any, value: Any, *, dtype: Any) -> Any:
    return filled(x.shape, value, dtype)


# ---- Joins and copies ----


@moving("cat")
def cat(arrays: Any, dim: int = 0, *, dtype: Any) -> Any:
    return np.concatenate([x.astype(dtype, copy=False) for x in arrays], dim)


@moving("flip prims.rev")
def flip(x: Any, axes: Any) -> Any:
    return np.flip(x, tuple(axes)) if x.ndim else x


@moving("repeat")
def repeat(x: Any, counts: Any) -> Any:
    return np.tile(x, tuple(counts))


@moving("constant_pad_nd")
def pad(x: Any, margins: Any, value: Any = 0) -> Any:
    """The margins start at the last axis, and a negative one crops."""
    pairs = [*zip(margins[::2], margins[1::2], strict=True)][::-1]
    pairs = [(0, 0)] * (x.ndim - len(pairs)) + pairs
    x = np.pad(x, [(max(a, 0), max(b, 0)) for a, b in pairs], constant_values=value) if pairs else x
    return x[(*(slice(max(-a, 0), min(b, 0) or None) for a, b in pairs), ...)]


@moving("slice_scatter")
def slice_scatter(
    x: Any, source: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    x = x.copy()
    x[at(x, dim, _span(start, end, step))] = source
    return x


@moving("select_scatter")
def select_scatter(x: Any, source: Any, dim: int, index: Any) -> Any:
    x = x.copy()
    x[at(x, dim, index)] = source
    return x
