"""Dask arrays. The function is traced for their whole shapes, and returns lazy Dask arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from weavepy.compiler.capture.adapters import Adapter, Delegate, Runner, Slot
from weavepy.compiler.graph import Graph
from weavepy.compiler.trace.arguments import shadow
from weavepy.interop.dask_backend.layers import Layers
from weavepy.interop.dask_backend.stages import Stages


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
    @functools.lru_cache(maxsize=4)
    def stages(*chunks: Any) -> Stages:
        return Stages(name, traced, dict(chunks))

    def run(*values: Any) -> list[Any]:
        chunks = ((at, x.chunks) for at, x in enumerate(values) if isinstance(x, da.Array))
        return Layers(stages(*chunks), values).outputs()

    return run


_LAZY = Adapter(
    _without_data,
    read_only="it is a Dask array. Return the new values",
    delegate=Delegate("Dask arrays", _make_runner, lambda value: isinstance(value, da.Array)),
    lazy=True,
)
