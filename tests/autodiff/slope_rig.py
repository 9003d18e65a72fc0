"""Compares first and second derivatives of a line of code with its true ones."""

import functools

import numpy as np
from exact_slopes import Function
from scipy.stats import norm
from slope_cases import BLENDED, LINEAR, SCALAR, points, scalars_in
from support.agreement import define
from support.interpreter import evaluate
from support.strict import fuse

import weavepy as wp

DIRECTION = np.array([1, 0.75, 0.5, 0.875])


def leaves(tree):
    is_nest = isinstance(tree, tuple | list)
    return [leaf for branch in tree for leaf in leaves(branch)] if is_nest else [tree]


def as_vector_function(source):
    """From one vector of inputs to one of all float results."""
    names = scalars_in(source)
    body = define(source, names or "xsm", wp=wp, nn=wp.nn, norm=norm)
    takes_roots = source in LINEAR

    def function(point):
        if names:
            results = body(*point)
        else:
            x = np.sqrt(point) if takes_roots else point
            # The mask depends on the data, as far as tracing can tell.
            results = body(
                x, x.reshape(2, 2), np.array([True, False, True, True]) | (point[0] == 123)
            )
        return np.concatenate([np.ravel(r) for r in leaves(results) if r.dtype.kind == "f"])

    return function


def derivatives(function, masked, point, weights, kept, direction):
    """The results, the gradient of their weighted sum, and that gradient's slope."""

    def total(point):
        terms = function(point) * weights
        return np.sum(np.where(kept, terms, 0) if masked else terms)

    def along(point):
        gradient = wp.grad(total)(point)
        return np.sum(gradient * direction), gradient

    second, first = wp.grad(along, has_aux=True)(point)
    return function(point), first, second


class Traced(Exception):
    pass


def nodes_of(function, *arguments):
    """The graph that a fused call would compile."""

    def stop(*arguments):
        raise Traced([x.node for x in leaves(function(*arguments))], [x.node for x in arguments])

    try:
        fuse(stop)(*arguments)
    except Traced as found:
        return found.args


def interpreted(function):
    """Like `wp.fuse`, but NumPy evaluates the graph, which spares the time of compiling."""
    graphs = []

    def call(*arguments):
        if not graphs:
            graphs.extend(nodes_of(function, *arguments))
        results, parameters = graphs
        return evaluate(results, {p.attr: x for p, x in zip(parameters, arguments, strict=True)})

    return call


def cotangents(truth, dtype):
    """(masked, weights, kept): all results, then some left out by `where`, or by a weight of 0."""
    limit = np.finfo(dtype).max / 16
    weights = np.random.default_rng(0).uniform(0.5, 1, len(truth.values)).astype(dtype)
    finite = abs(truth.values) < limit
    smooth = finite & (abs(truth.first) < limit).all(1)
    some = smooth & (np.arange(len(smooth)) % 2 == 0)
    for kept in np.unique([finite, smooth, some, finite & False], axis=0):
        yield True, weights, kept
        if finite.all():
            yield False, weights * kept, kept


@functools.lru_cache(maxsize=1)
def true_slopes(source, size):
    """Both dtypes share most points."""
    exact = Function(nodes_of(as_vector_function(source), np.zeros(size))[0][0])
    return functools.cache(lambda *point: exact.slopes(np.array(point), DIRECTION[:size]))


def faults(source, dtype, run=interpreted):
    """A line for each derivative that is not the true one, and how many were compared."""
    function, trials = as_vector_function(source), points(source, dtype)
    direction = DIRECTION[: trials.shape[1]].astype(dtype)
    ours = [run(functools.partial(derivatives, function, masked)) for masked in (False, True)]
    limits = np.finfo(dtype)
    tolerance = limits.eps * (64 if source in SCALAR else 1024)
    found, compared = [], 0
    for point in trials:
        truth = true_slopes(source, len(point))(*point.tolist())
        for masked, weights, kept in cotangents(truth, dtype):
            try:
                values, *results = ours[masked](point, weights, kept, direction)
            except ZeroDivisionError:
                continue
            # Where NumPy's own formula overflows or cancels, there is nothing to hold slopes to.
            error = abs(values - truth.values) - tolerance * abs(truth.values)
            if not (error[kept] <= (tolerance if source in BLENDED else limits.tiny)).all():
                continue
            if not masked and not np.isfinite(values).all():
                continue
            for order, result, slopes in zip((1, 2), results, truth[1:], strict=True):
                terms = weights[kept, None] * slopes[kept]
                expected, size = terms.sum(0), abs(terms).sum(0)
                is_finite = size < limits.max / 16
                if order == 2:
                    # The second pass goes through the first's results, so they must fit.
                    first = abs(truth.first[kept if masked else slice(None)])
                    is_finite &= not (first > limits.max / 16).any()
                    is_finite &= np.isfinite(truth.first[kept]).all()
                    if ((first > 0) & (first < limits.tiny)).any() and source not in SCALAR:
                        size = size + 1
                if order == 2 or source not in SCALAR:
                    size = size.max(where=is_finite, initial=source in BLENDED)
                is_right = abs(result - expected) <= tolerance * size + limits.tiny
                compared += is_finite.sum()
                if not is_right[is_finite].all():
                    how = f"{'where' if masked else 'weights'} {kept.astype(int)}"
                    found.append(f"order {order} at {point}, {how}: {result}, not {expected}")
    return found, compared
