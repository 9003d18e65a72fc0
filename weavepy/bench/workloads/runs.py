"""Whole runs, timed from their first call: lengths that vary, a branch on a float, a first step."""

from functools import partial
from itertools import islice, starmap
from typing import Any

import numpy as np

import weavepy as wp
from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads import peers
from weavepy.bench.workloads.elementwise import logistic_loss
from weavepy.bench.workloads.peers import Array, Function

# ---- Lengths that are each met once ----

_LENGTHS = 300
Calls = list[tuple[Array, ...]]


def z_score(x: Array) -> Any:
    return (x - x.mean()) / x.std()


def smoothed(x: Array) -> Any:
    return 0.25 * x[:-2] + 0.5 * x[1:-1] + 0.25 * x[2:]


def density(x: Array) -> Any:
    """A Gaussian kernel's estimate at each sample."""
    return np.exp(-0.5 * (x[:, None] - x) ** 2).sum(1) / len(x)


def over_lengths(name: str, function: Function, arity: int, longest: int) -> Workload:
    def inputs(size: str, rng: np.random.Generator) -> tuple[Calls, Calls]:
        lengths = rng.choice(np.arange(50, longest + 1), 2 * _LENGTHS, replace=False)
        calls = [tuple(peers.normal(rng, n) for _ in range(arity)) for n in lengths]
        first, second = calls[:_LENGTHS], calls[_LENGTHS:]
        return ([], first) if size == "first" else (first, second)

    def prepare(function: Function, earlier: Calls, timed: Calls) -> Call:
        for arguments in earlier:
            function(*arguments)
        # Keeping every result to check would add the cost of new pages to each call.
        return lambda: list(islice(starmap(function, timed), 0, None, 10))

    workload = Workload(
        f"run-{name}",
        description=f"float32 {name} at {_LENGTHS} lengths from 50 to {longest:,}: "
        f"the first {_LENGTHS}, or the next",
        sizes=["first", "next"],
        inputs=inputs,
        reference=lambda *calls: prepare(function, *calls)(),
        first=True,
    )
    workload.add("weavepy", prepare=lambda *calls: prepare(wp.fuse(function, strict=True), *calls))
    workload.add("numpy", prepare=partial(prepare, function))
    return workload


lengths = [
    over_lengths("loss", logistic_loss, 2, 20_000),
    over_lengths("z-score", z_score, 1, 20_000),
    over_lengths("smoothing", smoothed, 1, 20_000),
    over_lengths("pairwise", density, 1, 1000),
]


# ---- An ODE whose forcing is switched off ----

_STEPS, _END = 250, 1000.0


def slope(t: float, y: Array) -> Any:
    forcing = 0.002 if t < 500 else 0.0
    return 0.05 * (np.roll(y, 1) - 2 * y + np.roll(y, -1)) + 0.01 * y * (1 - y * y) + forcing


def runge_kutta(slope: Function, y: Array) -> Array:
    h = _END / _STEPS
    for step in range(_STEPS):
        t = step * h
        k1 = slope(t, y)
        k2 = slope(t + h / 2, y + h / 2 * k1)
        k3 = slope(t + h / 2, y + h / 2 * k2)
        k4 = slope(t + h, y + h * k3)
        y = y + h / 6 * (k1 + 2 * (k2 + k3) + k4)
    return y


ode = Workload(
    "run-ode",
    description=f"{_STEPS} Runge-Kutta steps on a ring of float64 cells, with `if t < 500` inside",
    sizes=[1000],
    max_size=2**20,
    inputs=lambda n, rng: (rng.standard_normal(n),),
    reference=partial(runge_kutta, slope),
    first=True,
)
ode.add("weavepy", prepare=lambda y: partial(runge_kutta, wp.fuse(slope, strict=True), y))
ode.add("numpy", partial(runge_kutta, slope))


# ---- The first training step of a small transformer ----

_VOCABULARY, _WIDTH, _HEADS, _BATCH, _TOKENS = 256, 64, 4, 8, 32
Params = dict[str, Any]


def transformer_inputs(layers: int, rng: np.random.Generator) -> tuple[Params, Array]:
    shapes = {"tokens": (_VOCABULARY, _WIDTH), "positions": (_TOKENS, _WIDTH)}
    params = {name: peers.normal(rng, *shape) / 8 for name, shape in shapes.items()}
    for layer in range(layers):
        for name, rows, columns in [("qkv", 3, 1), ("mix", 1, 1), ("up", 4, 1), ("down", 1, 4)]:
            params[f"{layer}.{name}"] = peers.normal(rng, rows * _WIDTH, columns * _WIDTH) / 16
            params[f"{layer}.{name}.bias"] = np.zeros(rows * _WIDTH, np.float32)
    for name in [*(f"{layer}.norm{i}" for layer in range(layers) for i in (1, 2)), "norm"]:
        params[name] = np.ones(_WIDTH, np.float32)
        params[f"{name}.bias"] = np.zeros(_WIDTH, np.float32)
    return params, rng.integers(0, _VOCABULARY, (_BATCH, _TOKENS + 1))


def transformer_loss(params: Params, text: Any, nn: Any) -> Any:
    """`nn` is `wp.nn` or `torch.nn.functional`."""

    def dense(x: Any, name: str) -> Any:
        return nn.linear(x, params[name], params[f"{name}.bias"])

    def norm(x: Any, name: str) -> Any:
        return nn.layer_norm(x, (_WIDTH,), params[name], params[f"{name}.bias"])

    x = nn.embedding(text[:, :-1], params["tokens"]) + params["positions"]
    for layer in range(sum(name.endswith(".qkv") for name in params)):
        qkv = dense(norm(x, f"{layer}.norm1"), f"{layer}.qkv").reshape(*x.shape[:2], 3, _HEADS, -1)
        query, key, value = (qkv[:, :, part].swapaxes(1, 2) for part in range(3))
        mixed = nn.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + dense(mixed.swapaxes(1, 2).reshape(x.shape), f"{layer}.mix")
        x = x + dense(nn.gelu(dense(norm(x, f"{layer}.norm2"), f"{layer}.up")), f"{layer}.down")
    logits = nn.linear(norm(x, "norm"), params["tokens"])
    return nn.cross_entropy(logits.reshape(-1, _VOCABULARY), text[:, 1:].reshape(-1))


def transformer_step(params: Params, moments: list[Params], text: Array, step: int) -> Any:
    loss, gradients = wp.value_and_grad(lambda p: transformer_loss(p, text, wp.nn))(params)
    wp.nn.adam_update(params, gradients, *moments, step)
    return loss


def transformer_weavepy(params: Params, text: Array) -> Call:
    moments = [{name: np.zeros_like(p) for name, p in params.items()} for _ in range(2)]
    step = wp.fuse(transformer_step, strict=True)
    return lambda: (step(params, moments, text, 1), moments[0])


def transformer_torch(arrays: Params, text: Array) -> Call:
    import torch

    params = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
    optimizer, tokens = torch.optim.Adam(params.values()), torch.tensor(text)

    def step() -> Any:
        optimizer.zero_grad()
        loss = transformer_loss(params, tokens, torch.nn.functional)
        loss.backward()
        optimizer.step()
        return loss, {name: optimizer.state[p]["exp_avg"] for name, p in params.items()}

    return step


transformer = Workload(
    "run-transformer-step",
    description=f"float32 Adam step of a transformer of `size` layers and width {_WIDTH}",
    sizes=[2],
    max_size=48,
    inputs=transformer_inputs,
    first=True,
)
transformer.add("weavepy", prepare=transformer_weavepy)
transformer.add("torch", prepare=transformer_torch, requires="torch")
