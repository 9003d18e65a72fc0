"""Evaluates nodes with NumPy. Tracing uses it for constants whose value Python asks for."""

from __future__ import annotations

import dataclasses
import importlib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weavepy.compiler import dtypes
from weavepy.compiler.graph import Kind, Node, topological_order
from weavepy.compiler.graph.strides import offsets
from weavepy.compiler.symbolic import exact, substituted
from weavepy.compiler.symbolic.tables import has_symbols

Array = NDArray[Any]


def evaluate(roots: Iterable[Node], parameters: Mapping[int, Any]) -> list[Array]:
    """The values of `roots`, which may share memory with each other and with `parameters`."""
    roots = list(roots)
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in topological_order(roots):
            inputs = [values[source] for source in node.inputs]
            plain = _pinned(node) if has_symbols() else node
            value = apply_rule(plain, *([parameters] if node.kind is Kind.PARAMETER else inputs))
            if node.kind is not Kind.CALL:
                value = np.asarray(value).astype(node.dtype, copy=False)
                assert value.shape == node.shape, node
            values[node] = value
    return [values[root] for root in roots]


def _pinned(node: Node) -> Node:
    return dataclasses.replace(node, **substituted({"shape": node.shape, "attr": node.attr}, exact))


def apply_rule(node: Node, *inputs: Any) -> Any:
    """What the node makes of these values of its inputs."""
    return EVALUATIONS[node.kind](node, *inputs)


def _power(base: Array, exponent: Array) -> Any:
    # A Check reports negative integer exponents.
    return np.power(base, np.maximum(exponent, 0) if exponent.dtype.kind == "i" else exponent)


def _from_scipy(name: str) -> Callable[..., Any]:
    """For an op that only a call of SciPy applies to constants, so that SciPy is there."""
    return lambda *operands: getattr(importlib.import_module("scipy.special"), name)(*operands)


def _digamma(x: Array) -> Any:
    """SciPy's own reflection loses its digits just above a pole."""
    digamma, rest = _from_scipy("digamma"), (x - np.rint(x)).astype(np.float64)
    return np.where(
        (x < 0) & (rest != 0), digamma(1 - x) - np.pi / np.tan(np.pi * rest), digamma(x)
    )


_OTHER_THAN_UFUNCS: dict[str, Callable[..., Any]] = {
    **{x: _from_scipy(x) for x in ("gammaln", "betaln", "ndtri", "log_ndtr", "i1", "i0e", "i1e")},
    "digamma": _digamma,
    "where": np.where,
    "power": _power,
    "complex": lambda x, y: np.stack([x, y], -1).copy().view(dtypes.complex_dtype(x.dtype))[..., 0],
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "erfc": np.vectorize(math.erfc, otypes=[np.float64]),
    "expit": lambda x: np.exp(-np.logaddexp(0, -x.astype(np.longdouble))),
    "modf_fraction": lambda x: np.modf(x)[0],
    "modf_integer": np.trunc,
    "frexp_mantissa": lambda x: np.frexp(x)[0],
    "frexp_exponent": lambda x: np.frexp(x)[1],
}


def _map(node: Node, *operands: Array) -> Any:
    if node.attr == "cast":
        return operands[0]
    if node.attr == "bitcast":
        return operands[0].view(node.dtype)
    return (_OTHER_THAN_UFUNCS.get(node.attr) or getattr(np, node.attr))(*operands)


def _view(node: Node, source: Array) -> Any:
    if node.size == 0:
        return np.empty(node.shape, node.dtype)
    origin, moves = node.attr
    key: Any = (*(slice(start, None) for start in origin), ...)
    strides = offsets(moves, source.strides)
    return np.lib.stride_tricks.as_strided(source[key], node.shape, strides, writeable=False)


def _place(node: Node, base: Array, value: Array) -> Any:
    box = zip(*node.attr, value.shape, strict=True)
    result = base.copy()
    result[tuple(slice(start, start + n * step, step) for start, step, n in box)] = value
    return result


def _accumulator(node: Node) -> Any:
    return dtypes.row(node.dtype).accumulated_in


def _reduce(node: Node, source: Array) -> Any:
    combiner, axes = node.attr
    return getattr(np, combiner).reduce(source, axes, _accumulator(node), keepdims=True)


def _scan(node: Node, source: Array) -> Any:
    combiner, axis = node.attr
    return getattr(np, combiner).accumulate(source, axis, _accumulator(node))


def _clamped(indices: Iterable[Array], source: Array) -> tuple[Array, ...]:
    return tuple(np.clip(i, 0, n - 1) for i, n in zip(indices, source.shape, strict=False))


def _scatter(node: Node, base: Array, values: Array, *indices: Array) -> Any:
    result = base.copy()
    flat = tuple(np.ravel(index) for index in _clamped(indices, base))
    values = values.reshape(-1, *base.shape[len(indices) :])
    if node.attr == "set":
        result[flat] = values
    else:
        getattr(np, node.attr).at(result, flat, values)
    return result


def _contract(node: Node, left: Array, right: Array) -> Any:
    batch, summed = node.attr
    batches, depth = math.prod(left.shape[:batch]), math.prod(left.shape[left.ndim - summed :])
    left, right = (x.astype(_accumulator(node)).reshape(batches, -1, depth) for x in (left, right))
    return (left @ right.swapaxes(1, 2)).reshape(node.shape)


EVALUATIONS: dict[Kind, Callable[..., Any]] = {
    Kind.PARAMETER: lambda node, parameters: parameters[node.attr],
    Kind.CONSTANT: lambda node: node.attr,
    Kind.LITERAL: lambda node: node.attr,
    Kind.IOTA: lambda node: np.arange(node.size),
    Kind.MAP: _map,
    Kind.VIEW: _view,
    Kind.RESHAPE: lambda node, source: source.reshape(node.shape),
    Kind.PLACE: _place,
    Kind.REDUCE: _reduce,
    Kind.SCAN: _scan,
    Kind.GATHER: lambda node, source, *indices: source[_clamped(indices, source)],
    Kind.SCATTER: _scatter,
    Kind.CONTRACT: _contract,
    Kind.CALL: lambda node, *arguments: evaluate(node.attr.results, dict(enumerate(arguments))),
    Kind.RESULT: lambda node, results: results[node.attr],
    Kind.MARK: lambda node, value, *others: value,
}
