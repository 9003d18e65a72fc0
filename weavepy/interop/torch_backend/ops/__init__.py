"""ATen's ops as NumPy, by topic. Nothing here imports PyTorch."""

from weavepy.interop.torch_backend.ops import (  # noqa: F401
    indexing,
    layers,
    pointwise,
    reductions,
    shapes,
    windows,
)
from weavepy.interop.torch_backend.ops.table import LOWERINGS, Cast, Lowering

__all__ = ["LOWERINGS", "Cast", "Lowering"]
