"""Dask arrays. The function is traced for their whole shapes, and returns lazy Dask arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from weavepy.compiler.capture.adapters import Adapter, Delegate, Runner, Slot
from weavepy.compiler.graph import Graph
from weavepy.compiler.trace.arguments import shadow
from weavepy.interop.dask_stages import Stages


def adapter(array: Any, label: str) -> Adapter:
    _without_data(array, f"`{label}`")
    return _LAZY


def _without_data(array: Any, what: str = "the array") -> np.ndarray:
    if math.isnan(array.size):
        raise ValueError(f"{what} has chunks of unknown size: call its compute_chunk_sizes() first")
    if type(array._meta) not in (np.ndarray, np.memmap):
        raise TypeError(
            f"the chunks of {what} are of type {type(array._meta).__name__}, whose own arithmetic "
            "would be lost. Use chunks that are plain NumPy arrays."
        )
    return shadow(array.shape, array.dtype.newbyteorder("="))


def _make_runner(name: str, traced: Graph, slots: Sequence[Slot]) -> Runner:
    labels = [slot.place.label for slot in slots]
    return lambda *values: Stages(name, traced, values, labels).outputs()


_LAZY = Adapter(
    _without_data,
    read_only="it is a Dask array. Return the new values",
    delegate=Delegate("Dask arrays", _make_runner, lambda value: isinstance(value, da.Array)),
    lazy=True,
)
