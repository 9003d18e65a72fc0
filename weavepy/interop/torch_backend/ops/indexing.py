"""Reading and writing by tensors of indices."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from weavepy import nn
from weavepy.interop.torch_backend.ops.table import Cast, along, arange, filled, op, scalar
from weavepy.nn.common import require

moving = functools.partial(op, cast=Cast.NONE)


def from_the_start(index: Any) -> Any:
    """For the ops that refuse what NumPy would count from the end."""
    require(index >= 0, IndexError, "an index is negative")
    return index


def _has_mask(x: Any, indices: Any, *_: Any) -> str | None:
    is_mask = (index is not None and index.dtype.itemsize == 1 for index in indices)
    return "it is indexed by a mask" if any(is_mask) else None


def _key(indices: Any) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


@moving("index.Tensor _unsafe_index.Tensor", unless=_has_mask)
def index(x: Any, indices: Any) -> Any:
    return x[_key(indices)]


def _fills_mask(x: Any, indices: Any, values: Any, accumulate: bool = False) -> str | None:
    is_plain = len(indices) == 1 and indices[0].dtype == bool and not values.ndim and not accumulate
    return None if is_plain else _has_mask(x, indices)


@moving("index_put _unsafe_index_put", unless=_fills_mask)
def index_put(x: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    x = x.copy()
    if accumulate:
        np.add.at(x, _key(indices), values)
    else:
        x[_key(indices)] = values
    return x


@moving("index_select")
def index_select(x: Any, axis: int, index: Any) -> Any:
    taken = np.take(np.atleast_1d(x), from_the_start(index).reshape(-1), axis)
    return taken if x.ndim else taken.reshape(())


def _index_write(accumulate: bool, x: Any, axis: int, index: Any, source: Any) -> Any:
    target = np.atleast_1d(x)
    key = [*[None] * (axis % target.ndim), from_the_start(index).reshape(-1)]
    return index_put(target, key, source, accumulate).reshape(x.shape)


moving("index_copy.default")(functools.partial(_index_write, False))


@moving("index_add.default")
def index_add(x: Any, axis: int, index: Any, source: Any, *, alpha: Any = 1) -> Any:
    source = source if alpha == 1 else source * scalar(alpha, x.dtype)
    return _index_write(True, x, axis, index, source)


@moving("take")
def take(x: Any, index: Any) -> Any:
    return x.reshape(-1)[index]


@moving("embedding")
def embedding(weight: Any, indices: Any, *_: Any) -> Any:
    return nn.embedding(indices, weight)


@op("embedding_dense_backward", Cast.FLOATS)
def embedding_backward(g: Any, indices: Any, count: Any, padding: int, by_frequency: bool) -> Any:
    if by_frequency:
        counts = filled([count], 0, g.dtype).copy()
        np.add.at(counts, indices, 1)
        g = g / counts[indices][..., None]
    total = filled([count, g.shape[-1]], 0, g.dtype).copy()
    np.add.at(total, indices, g if padding < 0 else np.where(indices[..., None] == padding, 0, g))
    return total


def _places(axis: int, index: Any) -> tuple[Any, ...]:
    """The key of `gather` and `scatter`, whose index may be shorter than the tensor on any axis."""
    index = np.atleast_1d(from_the_start(index))
    key = [along(arange(size), at, index.ndim) for at, size in enumerate(index.shape)]
    key[axis] = index
    return tuple(key)


@moving("gather")
def gather(x: Any, axis: int, index: Any, sparse_grad: bool = False) -> Any:
    return np.atleast_1d(x)[_places(axis, index)].reshape(index.shape)


def _scatter(accumulate: bool, x: Any, axis: int, index: Any, source: Any) -> Any:
    source = scalar(source, x.dtype)
    if source.ndim:
        source = source[tuple(map(slice, np.atleast_1d(index).shape))]
    return index_put(np.atleast_1d(x), _places(axis, index), source, accumulate).reshape(x.shape)


moving("scatter.src scatter.value")(functools.partial(_scatter, False))
moving("scatter_add")(functools.partial(_scatter, True))
