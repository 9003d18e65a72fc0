"""Enters a function in a workload once for each library, each at its best.

A peer is imported only in its own process. It gets its data in its own array type, is compiled
for the exact shapes, and where it has several spellings the quickest is timed.
"""

import importlib
import statistics
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import weavepy as wp
from weavepy.bench.timing import sample
from weavepy.bench.workload import Call, Workload

Array = NDArray[Any]
Function = Callable[..., Any]

# Placeholders for use in kernels: `add_torch` and `add_numba` bind the real ones.
torch: Any = None
prange = range


def normal(rng: np.random.Generator, *shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def uniform(rng: np.random.Generator, low: float, high: float, *shape: int) -> Array:
    return low + (high - low) * rng.random(shape, np.float32)


def add_weavepy(workload: Workload, function: Function) -> None:
    workload.add(
        "weavepy", prepare=lambda *inputs: partial(wp.fuse(function, strict=True), *inputs)
    )


def add_numpy(workload: Workload, *spellings: Function) -> None:
    workload.add(
        "numpy", prepare=lambda *inputs: quickest(*(partial(f, *inputs) for f in spellings))
    )


def add_numexpr(workload: Workload, prepare: Callable[..., Call]) -> None:
    workload.add("numexpr", prepare=prepare, requires="numexpr")


def numexpr_call(expression: str, **operands: Any) -> Call:
    """Skips the parsing and look-ups of `numexpr.evaluate`, and keeps constants in float32."""
    import numexpr

    program = numexpr.NumExpr(expression, [(name, float) for name in operands])
    arrays = [np.asarray(value, np.float32) for value in operands.values()]
    return partial(program, *arrays, ex_uses_vml=False)


def add_numba(workload: Workload, kernel: Function) -> None:
    """Enters a loop kernel with fast math twice: serial, and with its `prange` in parallel."""

    def prepare(parallel: bool, *inputs: Any) -> Call:
        return partial(numba_kernel(kernel, parallel=parallel), *inputs)

    workload.add("numba", prepare=partial(prepare, False), requires="numba")
    workload.add("numba-parallel", prepare=partial(prepare, True), requires="numba")


def numba_kernel(kernel: Function, *, parallel: bool) -> Any:
    import numba

    copy = rebound(kernel, prange=numba.prange)
    # numba's disk cache tells functions apart by name, not by options.
    copy.__qualname__ = f"{kernel.__name__}_{'parallel' if parallel else 'serial'}"
    options = {"fastmath": True, "error_model": "numpy", "cache": True, "nogil": True}
    return numba.njit(copy, parallel=parallel, **options)


def add_torch(
    workload: Workload, function: Function, *eager_spellings: Function, compile_all: bool = False
) -> None:
    """Enters `function` eagerly and under torch.compile. Its `np` and `torch` are PyTorch."""
    spellings = (function, *eager_spellings)
    compiled = partial(torch_compiled, spellings if compile_all else (function,))
    workload.add("torch", prepare=partial(torch_quickest, spellings), requires="torch")
    workload.add("torch.compile", prepare=compiled, requires="torch")


def torch_quickest(spellings: tuple[Function, ...], *inputs: Any) -> Call:
    tensors = as_tensors(inputs)
    return quickest(*(partial(with_torch(f), *tensors) for f in spellings))


def torch_compiled(spellings: tuple[Function, ...], *inputs: Any) -> Call:
    import torch

    # Past a few shapes of one function, torch.compile would silently fall back to eager.
    torch.compiler.reset()
    tensors = as_tensors(inputs)
    functions = (torch.compile(with_torch(f), dynamic=False) for f in spellings)
    return quickest(*(partial(f, *tensors) for f in functions))


def with_torch(function: Function) -> Any:
    library = importlib.import_module("torch")
    return rebound(function, torch=library, np=library)


def as_tensors(inputs: tuple[Any, ...]) -> list[Any]:
    """Copies arrays into PyTorch's own aligned memory, keeping their layout."""
    import torch

    return [torch.from_numpy(x).clone() if isinstance(x, np.ndarray) else x for x in inputs]


def add_jax(workload: Workload, *spellings: Function) -> None:
    """Enters a function under jax.jit, with jax.numpy as its `np`."""
    workload.add("jax", prepare=partial(jax_quickest, spellings), requires="jax")


def jax_quickest(spellings: tuple[Function, ...], *inputs: Any) -> Call:
    """Inputs other than arrays are static."""
    import jax

    arrays = [jax.numpy.array(x) for x in inputs if isinstance(x, np.ndarray)]

    def with_static_inputs(function: Function, *tracers: Any) -> Any:
        rest = iter(tracers)
        return function(*(next(rest) if isinstance(x, np.ndarray) else x for x in inputs))

    functions = (partial(with_static_inputs, rebound(f, np=jax.numpy)) for f in spellings)
    return quickest(*(jax_call(jax.jit(f), *arrays) for f in functions))


def jax_call(jitted: Function, *arguments: Any) -> Call:
    """JAX returns before it has computed. All outputs of one call become ready together."""

    def call() -> Any:
        result = first = jitted(*arguments)
        while type(first) in (tuple, list):
            first = first[0]
        first.block_until_ready()
        return result

    return call


def add_flat_sums(workload: Workload) -> None:
    """Yardsticks for a reduction: the sum of its first input's bytes, in memory order."""

    def flat_sum(x: Array) -> Any:
        return np.sum(x)

    workload.add(
        "flat-sum-weavepy",
        prepare=lambda x, *_: partial(wp.fuse(flat_sum, strict=True), x.ravel("K")),
        role="yardstick",
    )
    workload.add(
        "flat-sum-torch",
        prepare=lambda x, *_: as_tensors((x.ravel("K"),))[0].sum,
        role="yardstick",
        requires="torch",
    )


def quickest(*calls: Call) -> Call:
    if len(calls) == 1:
        return calls[0]
    return min(calls, key=lambda call: statistics.median(sample(call, 0.02)))


def rebound(function: Function, **names: Any) -> Any:
    """A copy of a function, and of its module's plain functions, that sees other globals."""
    scope = {**function.__globals__, **names}

    def copy(original: Any) -> Any:
        code, defaults, closure = original.__code__, original.__defaults__, original.__closure__
        return types.FunctionType(code, scope, original.__name__, defaults, closure)

    for name, value in scope.items():
        if isinstance(value, types.FunctionType) and value.__globals__ is function.__globals__:
            scope[name] = copy(value)
    return copy(function)
