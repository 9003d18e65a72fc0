"""Sums over some axes: the gradients of tessellation and broadcasting, and every axis subset."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import weavepy as wp
from weavepy.bench.units import Gi, Mi
from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads import peers
from weavepy.bench.workloads.peers import Array, prange

Axes = tuple[int, ...]
# Peers that add millions of float32 values one after another need this much room.
_TOLERANCE = 2e-3
_CHANNELS = 512


def sum_axes(x: Any, axes: Axes) -> Any:
    return x.sum(axes)


def sum_axes_einsum(x: Array, axes: Axes) -> Any:
    return np.einsum(x, range(x.ndim), [axis for axis in range(x.ndim) if axis not in axes])


def sum_axes_first_to_last(x: Any, axes: Axes) -> Any:
    for done, axis in enumerate(axes):
        x = x.sum(axis - done)
    return x


def sum_axes_last_to_first(x: Any, axes: Axes) -> Any:
    for axis in reversed(axes):
        x = x.sum(axis)
    return x


def sum_axes_by_products(x: Any, axes: Axes) -> Any:
    """Takes one axis at a time to a BLAS."""
    for done, axis in enumerate(axes):
        before, length, after = (
            x.shape[: axis - done],
            x.shape[axis - done],
            x.shape[axis - done + 1 :],
        )
        ones = np.ones(length, dtype=x.dtype)
        total = (
            ones @ x.reshape(-1, length, math.prod(after))
            if after
            else x.reshape(-1, length) @ ones
        )
        x = total.reshape((*before, *after))
    return x


_SPELLINGS = (sum_axes, sum_axes_first_to_last, sum_axes_last_to_first, sum_axes_by_products)


def sum_axes_loop(x: Array, out: Array, steps: Array) -> None:
    """Adds a C-order array of rank 4 into `out`, in which a reduced axis has length 1.

    Parts of the first axis run in parallel. If it is reduced, each part has its own row of `out`.
    """
    parts = steps[0]
    for part in prange(parts):
        for i in range(x.shape[0] * part // parts, x.shape[0] * (part + 1) // parts):
            block = out[i if steps[1] else np.int64(part)]
            for j in range(x.shape[1]):
                for k in range(x.shape[2]):
                    row, target = x[i, j, k], block[j * steps[2], k * steps[3]]
                    if steps[4]:
                        for m in range(row.size):
                            target[m] += row[m]
                    else:
                        total = np.float32(0)
                        for m in range(row.size):
                            total += row[m]
                        target[0] += total


def prepare_sum_axes_loop(parallel: bool, x: Array, axes: Axes) -> Call:
    """Walks memory in order, with neighbouring axes of the same kind merged."""
    import numba

    kernel = peers.numba_kernel(sum_axes_loop, parallel=parallel)
    flipped = not x.flags.c_contiguous
    kept = [axis not in axes for axis in range(x.ndim)]
    if flipped:
        x, kept = x.T, kept[::-1]
    result_shape = [n for n, keep in zip(x.shape, kept, strict=True) if keep]
    # The first axis stays apart, to be shared out.
    runs = itertools.groupby(zip(x.shape[1:], kept[1:], strict=True), key=lambda axis: axis[1])
    inner = [(math.prod(n for n, _ in run), keep) for keep, run in runs]
    layout = [(x.shape[0], kept[0]), *[(1, True)] * (3 - len(inner)), *inner]
    parts = numba.get_num_threads() if parallel else 1
    source = x.reshape([n for n, _ in layout])
    shape = [x.shape[0] if kept[0] else parts, *(n if keep else 1 for n, keep in layout[1:])]
    steps = np.array([parts, *(keep for _, keep in layout)])

    def call() -> Any:
        out = np.zeros(shape, np.float32)
        kernel(source, out, steps)
        result = (out if kept[0] else out.sum(0)).reshape(result_shape)
        return result.T if flipped else result

    return call


def tessellate_backward(grad: Any) -> Any:
    return wp.tessellate_backward(grad, (_CHANNELS, 1, 1))


def tessellate_backward_sum(grad: Any) -> Any:
    return grad.reshape(-1, _CHANNELS, 9).sum((0, 2)).reshape(_CHANNELS, 1, 1)


def tessellate_backward_two_sums(grad: Any) -> Any:
    return grad.reshape(-1, _CHANNELS, 9).sum(0).sum(1).reshape(_CHANNELS, 1, 1)


def tessellate_backward_loop(grad: Array) -> Array:
    out = np.empty((_CHANNELS, 1, 1), np.float32)
    for channel in prange(_CHANNELS):
        total = np.float32(0)
        for i in range(channel, grad.shape[0], _CHANNELS):
            for j in range(grad.shape[1]):
                for k in range(grad.shape[2]):
                    total += grad[i, j, k]
        out[channel, 0, 0] = total
    return out


tessellate = Workload(
    "tessellate-backward",
    description="float32 gradient of tessellating (512, 1, 1) to (512 * size, 3, 3)",
    sizes=[512],
    max_size=64 * 1024,
    inputs=lambda n, rng: (peers.normal(rng, _CHANNELS * n, 3, 3),),
    reference=tessellate_backward_sum,
    tolerance=_TOLERANCE,
)
peers.add_weavepy(tessellate, tessellate_backward)
peers.add_numpy(tessellate, tessellate_backward_sum, tessellate_backward_two_sums)
peers.add_numba(tessellate, tessellate_backward_loop)
peers.add_torch(tessellate, tessellate_backward_sum, tessellate_backward_two_sums, compile_all=True)
peers.add_jax(tessellate, tessellate_backward_sum, tessellate_backward_two_sums)
peers.add_flat_sums(tessellate)
tessellate.add(
    "torch-two-sums",
    prepare=partial(peers.torch_quickest, (tessellate_backward_two_sums,)),
    requires="torch",
)


def bias_gradient(grad: Array) -> Any:
    return grad.sum(axis=(0, 2, 3), keepdims=True)


def bias_gradient_torch(grad: Any) -> Any:
    return grad.sum((0, 2, 3), keepdim=True)


def bias_gradient_two_sums(grad: Any) -> Any:
    return grad.reshape(len(grad), _CHANNELS, -1).sum(2).sum(0).reshape(1, _CHANNELS, 1, 1)


def bias_gradient_loop(grad: Array) -> Array:
    batch, channels = grad.shape[:2]
    planes = grad.reshape(batch, channels, -1)
    out = np.empty((1, channels, 1, 1), np.float32)
    for channel in prange(channels):
        total = np.float32(0)
        for image in range(batch):
            plane = planes[image, channel]
            for i in range(plane.size):
                total += plane[i]
        out[0, channel, 0, 0] = total
    return out


bias = Workload(
    "bias-gradient",
    description="float32 sum of (size, 512, 64, 64) to (1, 512, 1, 1)",
    sizes=[8],
    max_size=128,
    inputs=lambda n, rng: (peers.normal(rng, n, _CHANNELS, 64, 64),),
    reference=bias_gradient,
    tolerance=_TOLERANCE,
)
peers.add_weavepy(bias, bias_gradient)
peers.add_numpy(bias, bias_gradient, bias_gradient_two_sums)
peers.add_numba(bias, bias_gradient_loop)
peers.add_torch(bias, bias_gradient_torch, bias_gradient_two_sums)
peers.add_jax(bias, bias_gradient, bias_gradient_two_sums)
peers.add_flat_sums(bias)


def _sum_workload(name: str, **definition: Any) -> Workload:
    workload = Workload(name, reference=sum_axes, tolerance=_TOLERANCE, **definition)
    peers.add_weavepy(workload, sum_axes)
    workload.add("numpy", prepare=partial(_in_memory_order, _numpy_sum))
    workload.add("numba", prepare=partial(prepare_sum_axes_loop, False), requires="numba")
    workload.add("numba-parallel", prepare=partial(prepare_sum_axes_loop, True), requires="numba")
    workload.add("torch", prepare=partial(_in_memory_order, _torch_sum), requires="torch")
    workload.add(
        "torch.compile", prepare=partial(peers.torch_compiled, (sum_axes,)), requires="torch"
    )
    jax_sum = partial(peers.jax_quickest, _SPELLINGS)
    workload.add("jax", prepare=partial(_in_memory_order, jax_sum), requires="jax")
    return workload


def _numpy_sum(x: Array, axes: Axes) -> Call:
    return peers.quickest(*(partial(f, x, axes) for f in (*_SPELLINGS, sum_axes_einsum)))


_torch_sum = partial(peers.torch_quickest, _SPELLINGS)


def _in_memory_order(prepare: Callable[[Array, Axes], Call], x: Array, axes: Axes) -> Call:
    """Gives a peer the transpose of a Fortran-order array, which has the same bytes."""
    if x.flags.c_contiguous:
        return prepare(x, axes)
    call = prepare(x.T, tuple(x.ndim - 1 - axis for axis in reversed(axes)))
    return lambda: np.asarray(call()).T


def _axis_subsets(name: str, extent: int, rank: int) -> Workload:
    """A size such as F02 means Fortran order, summed over axes 0 and 2."""

    def inputs(size: str, rng: np.random.Generator) -> tuple[Array, Axes]:
        x = peers.normal(rng, *[extent] * rank)
        return x if size[0] == "C" else x.T, tuple(map(int, size[1:]))

    subsets = [s for n in range(rank) for s in itertools.combinations(range(rank), n + 1)]
    return _sum_workload(
        name,
        description=f"float32 sum of {(extent,) * rank}; the size gives the order and the axes",
        sizes=[order + "".join(map(str, subset)) for order in "CF" for subset in subsets],
        inputs=inputs,
    )


columns = _sum_workload(
    "column-sum",
    description="float32 sum of (size, 3) over axis 0",
    sizes=[4 * Mi],
    max_size=Gi // 8,
    inputs=lambda n, rng: (peers.normal(rng, n, 3), (0,)),
)
peers.add_flat_sums(columns)

axis_subsets = [_axis_subsets("axes-3d", 128, 3), _axis_subsets("axes-4d", 48, 4)]
