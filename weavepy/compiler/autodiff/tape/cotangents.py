"""Where cotangents add up: by identity for a number, and by memory for an array and its views.

A cotangent of -0.0 says that the result does not depend on the element, and 0.0 that it does, with
a slope of zero. Sums keep that difference, so it carries the masks of `reach` along the tape.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weavepy.compiler.graph.strides import overlaps_itself

Array = NDArray[Any]
ARRAYS = frozenset({np.ndarray, np.memmap})
INEXACT = frozenset({float, complex, *(np.dtype(code).type for code in np.typecodes["AllFloat"])})
EXACT = frozenset({bool, int, *(np.dtype(code).type for code in "?" + np.typecodes["AllInteger"])})
NUMBERS = INEXACT | EXACT


def root_of(array: Array) -> Array:
    """The outermost array over its memory."""
    base: Any = array.base
    if type(base) is np.ndarray and base.base is None:
        return base
    while base is not None:
        if isinstance(base, np.ndarray):
            array = base
        base = base.obj if type(base) is memoryview else getattr(base, "base", None)
    return array


def detached(value: Any) -> Any:
    """An equal number or array, with no past."""
    if isinstance(value, np.ndarray):
        return np.array(value, value.dtype.newbyteorder("="))
    return np.array(value)[()] if isinstance(value, np.generic) else np.array(value).item()


def unreached(dtype: np.dtype[Any]) -> Any:
    return complex(-0.0, -0.0) if dtype.kind == "c" else -0.0


def reached(g: Any) -> Any:
    """For each element, traced or not."""
    if np.iscomplexobj(g):
        return reached(g.real) | reached(g.imag)
    return (g != 0) | ~np.signbit(g)


def repeats_elements(array: Array) -> bool:
    return not array.flags.forc and overlaps_itself(array.shape, array.strides, array.itemsize)


def fitted(g: Any, value: Any) -> Any:
    """A new cotangent for `value`, from that of its broadcast or its conversion."""
    if type(g) is type(value) is np.ndarray and (g.shape, g.dtype) == (value.shape, value.dtype):
        return g.copy("K")
    value, g = np.asarray(value), np.asarray(g)
    if g.shape != value.shape:
        g = g.reshape((1,) * (value.ndim - g.ndim) + g.shape)
        shape = (1,) * (g.ndim - value.ndim) + value.shape
        axes = tuple(axis for axis, extent in enumerate(shape) if extent != g.shape[axis])
        g = np.add.reduce(g, axes, keepdims=True, initial=unreached(g.dtype)).reshape(value.shape)
    return (g if value.dtype.kind == "c" else g.real).astype(value.dtype)[()]


class Number:
    """It keeps its `value` alive, so that no other object gets the same id."""

    __slots__ = ("g", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.g: Any = None

    def get(self, value: Any) -> Any:
        return self.g

    def add(self, value: Any, g: Any) -> None:
        self.g = g if self.g is None else self.g + g


class Memory:
    """Its `g` is laid out as `root` is, and is made only once something is added."""

    __slots__ = ("g", "root")

    def __init__(self, root: Array) -> None:
        self.root = root
        self.g: Any = None

    def get(self, view: Array) -> Any:
        return None if self.g is None else self.shadow(view)

    def shadow(self, view: Array) -> Array:
        """The part of `g` that lies as the view does in the root."""
        root, g = self.root, self.g
        if g is None:
            g = self.g = _blank(root)
        if view is root:
            return g  # type: ignore[no-any-return]
        offset = _address(view) - _address(root)
        if root.flags.c_contiguous:
            return np.ndarray(view.shape, view.dtype, g, offset * (view.size > 0), view.strides)
        block = root_of(g).ravel("K")
        offset += _address(g) - _address(block)
        return np.ndarray(view.shape, view.dtype, block, offset * (view.size > 0), view.strides)

    def add(self, view: Array, g: Any) -> None:
        """It may keep `g`, and change it."""
        if view is self.root and self.g is not None and view.base is None:
            self.g += g
        elif view is self.root and self.g is None and view.ndim and g.strides == view.strides:
            self.g = g
        elif repeats_elements(shadow := self.shadow(view)):
            np.add.at(shadow, np.indices(shadow.shape, sparse=True), g)
        else:
            shadow += g


Slot = Number | Memory


def _address(array: Array) -> int:
    """As `PyArray_DATA` reads it, in a tenth of the time of `array.ctypes.data`."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def _blank(root: Array) -> Array:
    if root.flags.c_contiguous:
        g = np.empty(root.shape, root.dtype)
    else:
        spans = [(n - 1) * stride for n, stride in zip(root.shape, root.strides, strict=True)]
        block = np.empty(sum(map(abs, spans)) + root.itemsize, np.uint8)
        g = np.ndarray(root.shape, root.dtype, block, -sum(x for x in spans if x < 0), root.strides)
    g[...] = unreached(g.dtype) if g.dtype.kind in "fc" else 0
    return g
