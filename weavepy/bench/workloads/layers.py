"""Matrix products and single NN layers, against each library's own kernel for them."""

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import weavepy as wp
from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads import peers
from weavepy.bench.workloads.peers import Array, torch

_EPSILON = 1e-5
_WIDTH = 1024
_CHANNELS, _SIDE = 512, 16


def product(a: Any, b: Any) -> Any:
    return a @ b


matmul = Workload(
    "matmul",
    description="float32 product of two square matrices",
    sizes=[32, 128, 1024, 2048],
    max_size=8192,
    inputs=lambda n, rng: (peers.normal(rng, n, n), peers.normal(rng, n, n)),
    reference=product,
    flops=lambda n: 2 * n**3,
)
peers.add_weavepy(matmul, product)
peers.add_numpy(matmul, operator.matmul, np.dot)
peers.add_torch(matmul, product)
peers.add_jax(matmul, product)


def linear_numpy(x: Array, weight: Array, bias: Array) -> Any:
    return x @ weight.T + bias


def linear_torch(x: Any, weight: Any, bias: Any) -> Any:
    return torch.nn.functional.linear(x, weight, bias)


linear = Workload(
    "linear",
    description="float32 linear layer with bias: (size, 2) by (3, 2)",
    sizes=[32],
    max_size=2**26,
    inputs=lambda n, rng: (peers.normal(rng, n, 2), peers.normal(rng, 3, 2), peers.normal(rng, 3)),
    reference=linear_numpy,
)
linear.add("weavepy", prepare=lambda *inputs: partial(wp.nn.linear, *inputs))
peers.add_numpy(linear, linear_numpy)
peers.add_torch(linear, linear_torch)
peers.add_jax(linear, linear_numpy)


def softmax_numpy(x: Array) -> Any:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def softmax_torch(x: Any) -> Any:
    return torch.softmax(x, -1)


softmax = Workload(
    "softmax",
    description="float32 softmax over the rows of (size, 1024)",
    sizes=[4096],
    max_size=2**18,
    inputs=lambda n, rng: (peers.normal(rng, n, _WIDTH),),
    reference=softmax_numpy,
)
peers.add_weavepy(softmax, softmax_numpy)
peers.add_numpy(softmax, softmax_numpy)
peers.add_torch(softmax, softmax_torch)
peers.add_jax(softmax, softmax_numpy)


def layer_norm_numpy(x: Array, weight: Array, bias: Array) -> Any:
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + _EPSILON) * weight + bias


def layer_norm_torch(x: Any, weight: Any, bias: Any) -> Any:
    return torch.nn.functional.layer_norm(x, weight.shape, weight, bias, _EPSILON)


layer_norm = Workload(
    "layer-norm",
    description="float32 layer norm with weight and bias over the rows of (size, 1024)",
    sizes=[4096],
    max_size=2**18,
    inputs=lambda n, rng: (peers.normal(rng, n, _WIDTH), *peers.normal(rng, 2, _WIDTH)),
    reference=layer_norm_numpy,
)
peers.add_weavepy(layer_norm, layer_norm_numpy)
peers.add_numpy(layer_norm, layer_norm_numpy)
peers.add_torch(layer_norm, layer_norm_torch)
peers.add_jax(layer_norm, layer_norm_numpy)


def conv_inputs(n: int, rng: np.random.Generator) -> tuple[Array, Array]:
    weight = peers.normal(rng, _CHANNELS, _CHANNELS, 3, 3)
    return peers.normal(rng, n, _CHANNELS, _SIDE, _SIDE), weight


def conv_flops(n: int) -> int:
    return 2 * n * _SIDE**2 * _CHANNELS**2 * 9


def windows(x: Array) -> Array:
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))


def conv_numpy(x: Array, weight: Array) -> Any:
    return np.tensordot(windows(x), weight, ((1, 4, 5), (1, 2, 3))).transpose(0, 3, 1, 2)


def conv_weavepy(x: Array, weight: Array) -> Any:
    return wp.nn.conv2d(x, weight, padding=1)


def conv_torch(x: Any, weight: Any) -> Any:
    return torch.nn.functional.conv2d(x, weight, padding=1)


def conv_jax(x: Any, weight: Any) -> Any:
    import jax

    return jax.lax.conv(x, weight, (1, 1), "SAME")


conv = Workload(
    "conv2d",
    description="float32 convolution of (size, 512, 16, 16) by (512, 512, 3, 3), padding 1",
    sizes=[4],
    max_size=256,
    inputs=conv_inputs,
    reference=conv_numpy,
    flops=conv_flops,
)
peers.add_weavepy(conv, conv_weavepy)
peers.add_numpy(conv, conv_numpy)
peers.add_torch(conv, conv_torch)
peers.add_jax(conv, conv_jax)


def conv_backward_numpy(x: Array, weight: Array, grad: Array) -> Any:
    grad_x = conv_numpy(grad, weight[:, :, ::-1, ::-1].swapaxes(0, 1))
    return grad_x, np.tensordot(grad, windows(x), ((0, 2, 3), (0, 2, 3)))


def prepare_conv_backward_weavepy(*inputs: Array) -> Call:
    def weighted(x: Array, weight: Array, grad: Array) -> Any:
        return np.sum(conv_weavepy(x, weight) * grad)

    return partial(wp.grad(weighted, argnums=(0, 1)), *inputs)


def conv_backward_torch(x: Any, weight: Any, grad: Any) -> Any:
    geometry = ([1, 1], [1, 1], [1, 1], False, [0, 0], 1)
    wanted = [True, True, False]
    return torch.ops.aten.convolution_backward(grad, x, weight, None, *geometry, wanted)[:2]


def conv_backward_jax(x: Any, weight: Any, grad: Any) -> Any:
    import jax

    return jax.vjp(conv_jax, x, weight)[1](grad)


conv_backward = Workload(
    "conv2d-backward",
    description="float32 gradients of that convolution for its input and its weight",
    sizes=[4],
    max_size=256,
    inputs=lambda n, rng: (*conv_inputs(n, rng), peers.normal(rng, n, _CHANNELS, _SIDE, _SIDE)),
    reference=conv_backward_numpy,
    flops=lambda n: 2 * conv_flops(n),
)
conv_backward.add("weavepy", prepare=prepare_conv_backward_weavepy)
peers.add_numpy(conv_backward, conv_backward_numpy)
peers.add_torch(conv_backward, conv_backward_torch)
peers.add_jax(conv_backward, conv_backward_jax)
