"""Neural-network primitives: NumPy functions under `fuse`, all differentiable."""

from weavepy.nn.activations import (
    gelu,
    leaky_relu,
    log_softmax,
    logsumexp,
    relu,
    sigmoid,
    silu,
    softmax,
    tanh,
)
from weavepy.nn.adaptive import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
)
from weavepy.nn.attention import scaled_dot_product_attention
from weavepy.nn.clipping import clip_grad_norm_, clip_grad_value_
from weavepy.nn.convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from weavepy.nn.interpolation import interpolate
from weavepy.nn.layers import embedding, linear, modulated_conv2d
from weavepy.nn.losses import cross_entropy, mse_loss, sigmoid_cross_entropy
from weavepy.nn.noise import dropout
from weavepy.nn.normalization import batch_norm, group_norm, layer_norm, rms_norm
from weavepy.nn.optimizers import adam_update, sgd_update
from weavepy.nn.pooling import avg_pool2d, max_pool2d
from weavepy.nn.ranking import topk

__all__ = [
    "adam_update",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "avg_pool2d",
    "batch_norm",
    "clip_grad_norm_",
    "clip_grad_value_",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "group_norm",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsumexp",
    "max_pool2d",
    "modulated_conv2d",
    "mse_loss",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "sgd_update",
    "sigmoid",
    "sigmoid_cross_entropy",
    "silu",
    "softmax",
    "tanh",
    "topk",
]
