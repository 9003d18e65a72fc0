"""Sums over some axes: the gradients of tessellation and broadcasting, and every axis subset."""

import itertools
import math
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
peers.add_numpy(tessellate, tessellate_backward_sum)
peers.add_numba(tessellate, tessellate_backward_loop)
peers.add_torch(tessellate, tessellate_backward_sum)
peers.add_jax(tessellate, tessellate_backward_sum)
peers.add_flat_sums(tessellate)
# A user who knows the layout can split the sum in two by hand, which the peers then do quickly.
tessellate.add(
    "torch-two-sums",
    prepare=lambda grad: partial(tessellate_backward_two_sums, *peers.as_tensors((grad,))),
    role="yardstick",
    requires="torch",
)


def bias_gradient(grad: Array) -> Any:
    return grad.sum(axis=(0, 2, 3), keepdims=True)


def bias_gradient_torch(grad: Any) -> Any:
    return grad.sum((0, 2, 3), keepdim=True)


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
peers.add_numpy(bias, bias_gradient)
peers.add_numba(bias, bias_gradient_loop)
peers.add_torch(bias, bias_gradient_torch)
peers.add_jax(bias, bias_gradient)
peers.add_flat_sums(bias)


def _sum_workload(name: str, **definition: Any) -> Workload:
    workload = Workload(name, reference=sum_axes, tolerance=_TOLERANCE, **definition)
    peers.add_weavepy(workload, sum_axes)
    peers.add_numpy(workload, sum_axes, sum_axes_einsum)
    workload.add("numba", prepare=partial(prepare_sum_axes_loop, False), requires="numba")
    workload.add("numba-parallel", prepare=partial(prepare_sum_axes_loop, True), requires="numba")
    peers.add_torch(workload, sum_axes)
    workload.add("jax", prepare=_prepare_sum_axes_jax, requires="jax")
    return workload


def _prepare_sum_axes_jax(x: Array, axes: Axes) -> Call:
    """JAX has no Fortran order. It gets the transpose, so that it reads the same bytes."""
    import jax

    if x.flags.c_contiguous:
        return peers.jax_call(jax.jit(lambda y: y.sum(axes)), jax.numpy.array(x))
    mirrored = tuple(x.ndim - 1 - axis for axis in axes)
    call = peers.jax_call(jax.jit(lambda y: y.sum(mirrored)), jax.numpy.array(x.T))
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
