"""Generates chunkings, and programs that move values across chunks."""

import functools
import pickle

import dask
import dask.array as da
import numpy as np

from weavepy.compiler import graph, trace
from weavepy.compiler.trace.evaluate import evaluate


def chunks_of(extent, rng):
    """One chunk, even ones, or uneven ones of which some are empty or have one element."""
    kind = rng.integers(6)
    if kind == 0 or extent == 0:
        return (extent,)
    if kind == 1:
        return da.core.normalize_chunks(-(-extent // int(rng.integers(2, 6))), (extent,))[0]
    edges = rng.integers(0, extent + 1, rng.integers(1, 4))
    edges = np.concatenate([edges, edges[:1] + kind % 2, [0, extent]]).clip(0, extent)
    return tuple(np.diff(np.sort(edges)).tolist())


def chunked(array, rng):
    return da.from_array(array, tuple(chunks_of(extent, rng) for extent in array.shape))


def computed(*values):
    return dask.compute(*values, scheduler="synchronous")


@functools.cache
def interpreted(pickled):
    """In place of a block's fused function. It is far quicker to start, and checks its shapes."""
    recipe = pickle.loads(pickled)

    def run(sizes, *arguments):
        with trace.tracing() as current:
            given = [graph.parameter(at, np.shape(x), x.dtype) for at, x in enumerate(arguments)]
            roots = [x.node for x in recipe(sizes, *map(trace.Tracer, given))]
            roots += [check.failed for check in current.checks]
        values = evaluate(roots, dict(enumerate(arguments)))
        for check, failed in zip(current.checks, values[len(recipe.outputs) :], strict=True):
            if failed:
                raise check.error(check.message)
        return tuple(np.array(x) for x in values[: len(recipe.outputs)])

    return run


def _slice(extent, rng):
    step = rng.choice([1, 1, 1, 2, 3, -1, -2])
    start, stop = int(rng.integers(extent // 3 + 1)), extent - int(rng.integers(extent // 3 + 1))
    return f"{start}:{stop}:{step}" if step > 0 else f"{stop - 1}:{start or ''}:{step}"


def _statement(a, rng):
    """Source that makes a new `a`. It may use `y`, which has the shape that `a` had at first."""
    axis = int(rng.integers(a.ndim))
    n, at = a.shape[axis], ":, " * axis
    k, key = int(rng.integers(1, n + 1)), ", ".join(_slice(extent, rng) for extent in a.shape)
    mode = rng.choice(["constant", "edge", "reflect", "symmetric", "wrap", "maximum"])
    widths = rng.integers(0, 4, (a.ndim, 2)).tolist()
    factors = [d for d in range(1, a.size + 1) if a.size % d == 0]
    index = rng.integers(-n, n, rng.integers(1, 2 * n + 1)).tolist()
    choices = [
        f"a = a[{key}]",
        f"a = a[{at}{k - 1}:] - 2 * a[{at}:{n - k + 1}]",
        f"a = a + np.flip(a, {axis})",
        f"a = a - np.roll(a, {rng.choice([1, -1, k])}, {axis})",
        f"a = np.roll(a, {k})",
        f"a = np.diff(a, axis={axis}, prepend=1)",
        f"a = np.pad(a, {widths}, '{mode}')",
        f"a = np.concatenate([a, 2 * a[{at}:{k}], np.ones_like(a[{at}:1])], {axis})",
        f"a = np.cumsum(a, {axis})",
        f"a = np.maximum.accumulate(a[{key}], {axis})",
        f"a = windows(a, {k}, {axis})[{at}::{rng.integers(1, 3)}].{rng.choice(['sum', 'max'])}(-1)",
        f"a = a.copy(); a[{key}] = 3 * a[{key}] + 1",
        f"a = a.copy(); a[{key}][{at}-1:] = 7",
        f"a = a.copy(); a[{at}{k - 1}] = a[{at}0] + a[{at}-1]",
        f"a = a.copy(); a[{at}{index}] = 2 * a[{at}{index[::-1]}]",
        f"a = a.copy(); np.add.at(a, (a % {len(a)}).ravel()[:20], 1)",
        f"a = a[{at}{index}]",
        f"a = a - a.max({axis}, keepdims=True)",
        f"a = a + np.arange({n}).reshape({(n, *[1] * (a.ndim - axis - 1))})",
        f"a = a.reshape({rng.choice(factors)}, -1)",
        f"a = np.repeat(a, 2, {axis})" if rng.integers(2) else "a = np.tile(a, 2)",
        "a = a.T",
        "a = a + np.resize(y, a.shape)",
    ]
    return choices[rng.integers(len(choices))]


def program(x, y, rng, statements):
    """The source of a function of two integer arrays, whose results are exact."""
    lines = ["a = x + y"]
    scope = {"np": np, "windows": np.lib.stride_tricks.sliding_window_view, "a": x + y, "y": y}
    while len(lines) <= statements:
        line, after = _statement(scope["a"], rng), dict(scope)
        exec(line, after)
        if 0 < after["a"].size <= 4 * x.size + 200:
            lines.append(line)
            scope = after
    return "; ".join([*lines, "a, a.sum(0)"])
