"""Generated work on wide products, on awkward data, gives in bands what it gives when stored."""

import random

import numpy as np
import pytest

import weavepy as wp
from weavepy.compiler.tuning import tuned

PRODUCTS = [
    "q @ k.mT",
    "(k @ q.mT).mT",
    "np.einsum('...id,...jd->...ij', q * 2, k)",
    "q @ k.reshape(-1, *k.shape[-2:])[0].T",
    "q[..., ::-1, :] @ k[..., ::-1].mT",
]
MASKS = [
    "j <= i",
    "j < i + 5",
    "i - 3 >= j",
    "~(j > i)",
    "(j <= i) & (k[..., None, :, 0] > -1)",
    "(j <= i) | (j < 9)",
    "(j <= i) | (j <= i + 11)",
    "i == j",
    "j >= i",
    "np.tri(len(i), len(j), 2) > 0",
]
STEPS = [
    "np.where({mask}, s, {fill})",
    "np.where({mask}, s, {fill})",
    "s + np.where({mask}, 0, {fill}).astype(s.dtype)",
    "s * ({mask})",
    "np.exp(s - s.max(-1, keepdims=True))",
    "np.exp(s - s.max({axis}, keepdims=True))",
    "s / (1 + np.abs(s).sum({axis}, keepdims=True))",
    "np.tanh(s) * q[..., :1]",
    "np.maximum(s, 0) + k[..., None, :, 1]",
    "s * (q @ v[..., :1].repeat(3, -1).mT)",
    "np.where(s > 0.5, s, 0)",
    "-s",
    "s + bias",
    "s.astype(np.float32).astype(s.dtype)",
]
ENDS = [
    "s @ v",
    "v.mT @ s.mT",
    "s.mT @ q",
    "s.sum({axis})",
    "s.max({axis})",
    "s.min({axis})",
    "s.sum()",
    "(s > 0).sum(-1)",
    "(s != 0).any({axis})",
    "s.argmax(-1)",
    "np.diagonal(s, 0, -2, -1)",
    "s[..., 3, 5]",
    "np.tensordot(s, np.broadcast_to(q, (*s.shape[:-1], 3)), [range(s.ndim - 1)] * 2)",
]


def generated(rng):
    def pick(choices):
        fill = rng.choice(["-np.inf", "-1e9", "0", "-30.0"])
        return rng.choice(choices).format(
            mask=rng.choice(MASKS), fill=fill, axis=rng.choice([-1, -1, -2])
        )

    lines = ["i, j = np.arange(q.shape[-2])[:, None], np.arange(k.shape[-2])"]
    lines += [f"s = {pick(PRODUCTS)}", *(f"s = {pick(STEPS)}" for _ in range(rng.randint(1, 3)))]
    lines += [f"s = {pick(STEPS[:5])}", f"return {pick(ENDS)}, {pick(ENDS)}"]
    return "def f(q, k, v, bias):\n    " + "\n    ".join(lines)


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=pytest.mark.slow if n > 2 else []) for n in range(12)]
)
def test_generated(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    exec(source := generated(rng), scope := {"np": np})
    rows, columns = rng.randint(32, 90), rng.randint(32, 90)
    batch, width = rng.choice([(), (3,), (2, 1, 2)]), rng.choice([1, 2, 5, 8])
    shapes = (*batch, rows, 3), (*batch, columns, 3), (*batch, columns, width), (rows, columns)
    inputs = [np.asarray(numbers.standard_normal(x), order=rng.choice("CCF")) for x in shapes]
    if rng.random() < 0.3:
        rng.choice(inputs)[..., -1, 0] = rng.choice([np.nan, np.inf, -np.inf, 1e12])

    def loss(*arrays):
        return sum(np.arctan(x / 4).sum() for x in scope["f"](*arrays))

    is_gradient, results = rng.random() < 0.4, []
    small = {"band_rows": 16, "band_depth": 8, "repeated_elements": 1, "vast_bytes": 1}
    for least in 1, 1 << 60:
        with tuned(banded_bytes=least, **small):
            fused = wp.grad(loss, (0, 1, 2)) if is_gradient else wp.fuse(scope["f"], strict=True)
            results.append(fused(*inputs))
    for got, want in zip(*results, strict=True):
        size = np.abs(want[np.isfinite(want)].astype(float)).max(initial=1)
        np.testing.assert_allclose(got, want, 0, 1e-4 * size, err_msg=source)
