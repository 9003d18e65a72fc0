"""A product and a network in bfloat16, beside PyTorch's bfloat16 and weavepy's own float32."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import weavepy as wp
from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads import peers
from weavepy.bench.workloads.peers import Array, Function

_SIDE = 224
# The channels and the stride of each residual block.
_BLOCKS = [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]


def _numbers(rng: np.random.Generator, *shape: int, scale: float = 1) -> Array:
    """In float32, but exact in bfloat16, so that every contender has the same problem."""
    bits = (peers.normal(rng, *shape) * np.float32(scale)).view(np.uint32)
    return (bits & np.uint32(0xFFFF0000)).view(np.float32)


def _add_contenders(workload: Workload, ours: Function, theirs: Function) -> None:
    """PyTorch also gets its images and kernels with the channels last, where it is often faster."""

    def prepare_weavepy(*inputs: Array) -> Call:
        import ml_dtypes

        return partial(fused, *(x.astype(ml_dtypes.bfloat16) for x in inputs))

    def prepare_torch(compiles: bool, *inputs: Array) -> Call:
        import torch

        torch.compiler.reset()
        function = partial(theirs, torch.nn.functional)
        function = torch.compile(function, dynamic=False) if compiles else function
        layouts = [[x.bfloat16() for x in peers.as_tensors(inputs)]]
        if inputs[0].ndim == 4:
            last = torch.channels_last
            layouts.append([x.to(memory_format=last) if x.ndim == 4 else x for x in layouts[0]])
        return peers.quickest(*(partial(function, *tensors) for tensors in layouts))

    fused = wp.fuse(ours, strict=True)
    workload.add("weavepy", prepare=prepare_weavepy, requires="ml_dtypes")
    workload.add("torch", prepare=partial(prepare_torch, False), requires="torch")
    workload.add("torch.compile", prepare=partial(prepare_torch, True), requires="torch")
    workload.add("float32-weavepy", fused, role="yardstick")


matmul = Workload(
    "bfloat16-matmul",
    description="bfloat16 product of two square matrices",
    sizes=[256, 1024],
    max_size=8192,
    inputs=lambda n, rng: (_numbers(rng, n, n), _numbers(rng, n, n)),
    reference=np.dot,
    tolerance=2**-7,
)
_add_contenders(matmul, lambda a, b: np.dot(a, b), lambda _, a, b: a @ b)


def resnet18(nn: Any, x: Any, *parameters: Any) -> Any:
    """For inference, with each batch norm folded into a convolution. `nn` is any library's."""
    layers = iter(zip(parameters[::2], parameters[1::2], strict=True))
    x = nn.max_pool2d(nn.relu(nn.conv2d(x, *next(layers), 2, 3)), 3, 2, 1)
    for _, stride in _BLOCKS:
        y = nn.relu(nn.conv2d(x, *next(layers), stride, 1))
        y = nn.conv2d(y, *next(layers), 1, 1)
        x = nn.relu(y + (x if stride == 1 else nn.conv2d(x, *next(layers), stride, 0)))
    return nn.linear(x.mean((2, 3)), *next(layers))


class _NumpyLayers:
    relu = staticmethod(lambda x: np.maximum(x, 0))
    linear = staticmethod(lambda x, weight, bias: x @ weight.T + bias)

    def conv2d(self, x: Array, weight: Array, bias: Array, stride: int, padding: int) -> Any:
        windows = self._windows(x, weight.shape[-1], stride, padding, 0)
        return (np.tensordot(windows, weight, ((1, 4, 5), (1, 2, 3))) + bias).transpose(0, 3, 1, 2)

    def max_pool2d(self, x: Array, taps: int, stride: int, padding: int) -> Any:
        return self._windows(x, taps, stride, padding, -np.inf).max((4, 5))

    def _windows(self, x: Array, taps: int, stride: int, padding: int, fill: float) -> Array:
        padded = np.pad(x, [(0, 0), (0, 0), *[(padding, padding)] * 2], constant_values=fill)
        return sliding_window_view(padded, (taps, taps), (2, 3))[:, :, ::stride, ::stride]


def _resnet_inputs(images: int, rng: np.random.Generator) -> tuple[Array, ...]:
    shapes: list[tuple[int, ...]] = [(64, 3, 7, 7)]
    for channels, stride in _BLOCKS:
        before = channels // stride
        shapes += [(channels, before, 3, 3), (channels, channels, 3, 3)]
        shapes += [(channels, before, 1, 1)] * (stride > 1)
    inputs = [_numbers(rng, images, 3, _SIDE, _SIDE)]
    for shape in [*shapes, (1000, 512)]:
        inputs.append(_numbers(rng, *shape, scale=float(np.prod(shape[1:])) ** -0.5))
        inputs.append(_numbers(rng, shape[0], scale=0.1))
    return tuple(inputs)


resnet = Workload(
    "bfloat16-resnet18",
    description="ResNet-18 with random bfloat16 weights, on (size, 3, 224, 224)",
    sizes=[1],
    max_size=64,
    inputs=_resnet_inputs,
    reference=partial(resnet18, _NumpyLayers()),
    tolerance=2**-5,
)
_add_contenders(resnet, lambda *inputs: resnet18(wp.nn, *inputs), resnet18)
