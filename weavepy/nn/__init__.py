"""Neural-network primitives: NumPy functions under `fuse`, all differentiable."""

from weavepy.nn.convolution import conv2d

__all__ = ["conv2d"]
