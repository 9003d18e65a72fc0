"""The products and convolutions of inference at small batches, where packing is hard to hide."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import weavepy as wp
from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads import peers
from weavepy.bench.workloads.peers import Array, Function, torch

_SIDE = 56


def product(x: Any, weight: Any) -> Any:
    return x @ weight


def product_with_transpose(x: Any, weight: Any) -> Any:
    return x @ weight.T


def _rows_times(
    name: str, function: Function, shape: tuple[int, int], sizes: list[int]
) -> Workload:
    is_transposed = function is product_with_transpose
    depth = shape[is_transposed]
    workload = Workload(
        name,
        description=f"float32 (size, {depth}) times {'the transpose of ' * is_transposed}{shape}",
        sizes=sizes,
        max_size=8192,
        inputs=lambda n, rng: (peers.normal(rng, n, depth), peers.normal(rng, *shape)),
        reference=function,
        flops=lambda n: 2 * n * shape[0] * shape[1],
    )
    peers.add_weavepy(workload, function)
    peers.add_numpy(workload, function)
    peers.add_torch(workload, function)
    peers.add_jax(workload, function)
    return workload


def _convolution(
    name: str, channels: int, taps: int, stride: int, groups: int, sizes: list[int]
) -> Workload:
    padding, shape = taps // 2, (channels, channels // groups, taps, taps)

    def with_numpy(x: Array, weight: Array) -> Any:
        padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
        windows = sliding_window_view(padded, (taps, taps), (2, 3))[:, :, ::stride, ::stride]
        subscripts = "ocij,nchwij->nohw" if groups == 1 else "cxij,nchwij->nchw"
        return np.einsum(subscripts, weight, windows, optimize=True)

    def with_weavepy(x: Array, weight: Array) -> Any:
        return wp.nn.conv2d(x, weight, None, stride, padding, 1, groups)

    def with_torch(x: Any, weight: Any) -> Any:
        return torch.nn.functional.conv2d(x, weight, None, stride, padding, 1, groups)

    def with_jax(x: Any, weight: Any) -> Any:
        import jax

        geometry = (stride, stride), [(padding, padding)] * 2
        return jax.lax.conv_general_dilated(x, weight, *geometry, feature_group_count=groups)

    def prepare_channels_last(*inputs: Array) -> Call:
        import torch

        tensors = (x.to(memory_format=torch.channels_last) for x in peers.as_tensors(inputs))
        return partial(peers.with_torch(with_torch), *tensors)

    workload = Workload(
        name,
        description=f"float32 convolution of (size, {channels}, {_SIDE}, {_SIDE}) by {shape}, "
        f"stride {stride}, padding {padding}",
        sizes=sizes,
        max_size=256,
        inputs=lambda n, rng: (
            peers.normal(rng, n, channels, _SIDE, _SIDE),
            peers.normal(rng, *shape),
        ),
        reference=with_numpy,
        flops=lambda n: 2 * n * (_SIDE // stride) ** 2 * int(np.prod(shape)),
    )
    peers.add_weavepy(workload, with_weavepy)
    peers.add_numpy(workload, with_numpy)
    peers.add_torch(workload, with_torch)
    peers.add_jax(workload, with_jax)
    # Its arguments and its result lie otherwise, and converting them is not timed.
    workload.add(
        "torch-channels-last", prepare=prepare_channels_last, role="yardstick", requires="torch"
    )
    return workload


workloads = [
    _rows_times("rows-matmul", product, (768, 3072), [16, 32, 64, 128]),
    _rows_times("rows-linear", product_with_transpose, (3072, 768), [16, 32, 64, 128]),
    _rows_times("rows-vecmat", product, (2048, 2048), [1]),
    _rows_times("rows-matvec", product_with_transpose, (2048, 2048), [1]),
    _convolution("conv2d-64", 64, 3, 1, 1, [1, 8]),
    _convolution("conv2d-depthwise", 144, 5, 2, 144, [1, 8]),
]
