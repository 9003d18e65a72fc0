"""Calls of each primitive, spelled so that PyTorch's functional API takes them too."""

import numpy as np
from nn_rig import normal, pytorch


def case(name, *args, **options):
    return name, args, options


def modulated_by_definition(x, weight, styles, bias=None, *, demodulate=True, **options):
    torch = pytorch()
    own = weight * styles.expand(x.shape[:2])[:, None, :, None, None]
    if demodulate:
        own = own * (own.square().sum((2, 3, 4), keepdim=True) + 1e-8).rsqrt()
    return torch.stack([torch.conv2d(*pair, bias, **options) for pair in zip(x, own, strict=True)])


REFERENCES = {
    "logsumexp": lambda *args, **options: pytorch().logsumexp(*args, **options),
    "sigmoid_cross_entropy": lambda *args, **options: (
        pytorch().nn.functional.binary_cross_entropy_with_logits(*args, **options)
    ),
    "modulated_conv2d": modulated_by_definition,
}
# The positions of float arguments that PyTorch does not differentiate by.
CONSTANT = {"batch_norm": (1, 2), "cross_entropy": (2,)}

ROWS, CUBE, IMAGES = 3 * normal(5, 19), normal(4, 3, 6), normal(2, 3, 9, 8)
LABELS, CLASS_WEIGHTS = np.array([3, -100, 18, 0, 3]), np.exp(normal(19))
SHARES = np.random.default_rng(0).dirichlet(np.ones(19), 5)
QKV = normal(2, 4, 5, 8), normal(2, 4, 7, 8), normal(2, 4, 7, 3)
ATTENTION = "scaled_dot_product_attention"

# One call of each primitive that has a gradient and a counterpart.
PLAIN = [
    *(case(name, ROWS) for name in ("relu", "leaky_relu", "sigmoid", "tanh", "gelu", "silu")),
    *(case(name, ROWS, -1) for name in ("softmax", "log_softmax", "logsumexp")),
    case("linear", CUBE, normal(5, 6), normal(5)),
    case("embedding", np.array([[4, 0, 4], [1, 2, 4]]), ROWS),
    case("layer_norm", ROWS, (19,), normal(19), normal(19, seed=1)),
    case("rms_norm", ROWS, (19,), normal(19)),
    case("batch_norm", IMAGES, None, None, normal(3), normal(3, seed=1), True),
    case("max_pool2d", IMAGES, 2),
    case("avg_pool2d", IMAGES, 2),
    case(ATTENTION, *QKV),
    case("mse_loss", ROWS, SHARES),
    case("sigmoid_cross_entropy", ROWS, SHARES),
    case("cross_entropy", ROWS, LABELS),
    case("modulated_conv2d", IMAGES, normal(4, 3, 3, 3), normal(2, 3), normal(4), padding=1),
    case("conv1d", CUBE, normal(5, 3, 3), normal(5), padding=1),
    case("conv_transpose1d", CUBE, normal(3, 2, 3), normal(2), 2),
    case("conv_transpose2d", IMAGES, normal(3, 2, 2, 2), normal(2), 2),
    case("group_norm", normal(2, 6, 5), 3, normal(6), normal(6, seed=1)),
    case("interpolate", IMAGES, (13, 5), mode="bilinear"),
    case("adaptive_avg_pool1d", CUBE, 4),
    case("adaptive_avg_pool2d", IMAGES, (4, 2)),
    case("adaptive_max_pool1d", CUBE, 4),
    case("adaptive_max_pool2d", IMAGES, (3, 5)),
]

OPTIONS = [
    case("leaky_relu", ROWS, 0.2),
    case("gelu", ROWS, approximate="tanh"),
    case("softmax", CUBE, 0),
    case("log_softmax", CUBE, 1),
    case("softmax", CUBE, dim=1),
    case("log_softmax", CUBE, dim=0),
    case("logsumexp", CUBE, dim=[0, 1], keepdim=True),
    case("logsumexp", CUBE, (0, 2), True),
    case("linear", normal(6), normal(5, 6)),
    case("linear", CUBE, normal(6)),
    case("embedding", np.array([4, 0, 4, 1], np.int32), ROWS, -1),
    case("layer_norm", CUBE, [3, 6], eps=0.1),
    case("rms_norm", CUBE, (3, 6), None, 0.1),
    case("batch_norm", CUBE, normal(3), np.exp(normal(3)), normal(3, seed=1)),
    case("batch_norm", ROWS, None, None, training=True, eps=0.1),
    case("max_pool2d", IMAGES, 3, 2, 1),
    case("max_pool2d", IMAGES[0], (2, 3), (3, 1), (1, 0), (2, 1), True),
    case("avg_pool2d", IMAGES, 3, 2, 1, True),
    case("avg_pool2d", IMAGES[0], (2, 3), (3, 1), 1, True, False),
    case("avg_pool2d", IMAGES, (9, 8), divisor_override=5),
    case(ATTENTION, *QKV, is_causal=True, scale=0.3),
    case(ATTENTION, *QKV, normal(2, 1, 5, 7) > 0),
    case(ATTENTION, *QKV, normal(5, 7)),
    case(ATTENTION, QKV[0], QKV[1][:, :2], QKV[2][:, :2], enable_gqa=True),
    case("mse_loss", ROWS, SHARES, reduction="none"),
    case("sigmoid_cross_entropy", ROWS, SHARES, reduction="sum"),
    case("cross_entropy", ROWS, LABELS, CLASS_WEIGHTS, label_smoothing=0.1),
    case("cross_entropy", ROWS, LABELS % 19, CLASS_WEIGHTS, ignore_index=3, reduction="none"),
    case("cross_entropy", ROWS, SHARES, CLASS_WEIGHTS, label_smoothing=0.2),
    case("cross_entropy", ROWS[0], np.array(7)),
    case("cross_entropy", CUBE, np.arange(24).reshape(4, 6) % 3, np.exp(normal(3))),
    case("modulated_conv2d", IMAGES, normal(4, 3, 1, 1), normal(3), stride=2, demodulate=False),
    case("conv1d", normal(4, 11), normal(6, 2, 2), None, 1, "same", (2,), 2),
    case("conv_transpose1d", normal(4, 5), normal(4, 1, 3), None, 1, 1, 2, 4, 3),
    case("conv_transpose2d", IMAGES[0], normal(3, 2, 3, 2), None, (2, 1), (1, 0), (1, 0), 3),
    case("group_norm", ROWS, 1, eps=0.1),
    case("interpolate", IMAGES, scale_factor=2),
    case("interpolate", CUBE, scale_factor=1.7, mode="nearest-exact"),
    case("interpolate", IMAGES, scale_factor=(2, 3.0), mode="bilinear"),
    case("interpolate", CUBE, 11, mode="linear", align_corners=True),
    case("interpolate", IMAGES, scale_factor=(1.5, 0.7), mode="bicubic"),
    case("interpolate", IMAGES, (4, 3), mode="bicubic", antialias=True),
    case("adaptive_avg_pool2d", IMAGES[0], (None, 1)),
]
