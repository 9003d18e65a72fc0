"""Walks nested arguments, and counts the nested differentiations under way."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler.graph import Node
from weavepy.compiler.symbolic import tuple_of
from weavepy.compiler.trace import Traced, Tracer
from weavepy.compiler.trace.origins import inherit_origin

_depth = ContextVar("weavepy_gradient_depth", default=0)


def depth() -> int:
    """How many more times what is being traced will be differentiated."""
    return _depth.get()


@contextmanager
def deeper(levels: int) -> Iterator[None]:
    token = _depth.set(_depth.get() + levels)
    try:
        yield
    finally:
        _depth.reset(token)


def children(tree: Any) -> dict[Any, Any] | None:
    """The items of a tuple, list, dict or dataclass, by key. None for anything else: a leaf."""
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    if isinstance(tree, dict):
        return dict(tree)
    if dataclasses.is_dataclass(tree.__class__):
        return {
            field.name: getattr(tree, field.name) for field in dataclasses.fields(tree.__class__)
        }
    return None


def map_leaves(function: Callable[[Any, str], Any], tree: Any, path: str = "") -> Any:
    """A tree like this one, of `function(leaf, its path)`."""
    items = children(tree)
    if items is None:
        return function(tree, path)
    mapped = {key: map_leaves(function, item, f"{path}[{key!r}]") for key, item in items.items()}
    if isinstance(tree, tuple):
        return tuple_of(type(tree), mapped.values())
    if isinstance(tree, list):
        return list(mapped.values())
    if isinstance(tree, dict):
        result = copy.copy(tree)
        for key, item in mapped.items():
            result[key] = item
        return result
    instance = object.__new__(tree.__class__)
    for name, item in mapped.items():
        object.__setattr__(instance, name, item)
    return instance


def is_numeric(leaf: Any) -> bool:
    is_scalar = isinstance(leaf, int | float | complex) or dtypes.is_scalar_type(type(leaf))
    return is_scalar or isinstance(leaf, Traced | np.ndarray)


def is_traced_float(leaf: Any) -> bool:
    return issubclass(type(leaf), Traced) and dtypes.is_inexact(leaf.dtype)


def standing_for(model: Tracer, node: Node, read_only: str | None = None) -> Tracer:
    """A tracer of `node` that is an array, a NumPy scalar or a Python float as `model` is.

    It has the same strides too, because orders "A" and "K" depend on them.
    """
    strides = None if model.plainly_c_ordered else model.strides
    tracer = Tracer(
        node, scalar=model.scalar, weak=model.weak, read_only=read_only, strides=strides
    )
    inherit_origin(tracer, model)
    return tracer
