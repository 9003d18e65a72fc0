"""`grad`, `value_and_grad` and `stop_gradient`."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from weavepy.compiler import dtypes
from weavepy.compiler.autodiff.backward import gradients
from weavepy.compiler.autodiff.nesting import (
    deeper,
    is_numeric,
    is_traced_float,
    map_leaves,
    standing_for,
)
from weavepy.compiler.call import Fused
from weavepy.compiler.graph import Node
from weavepy.compiler.ops.formula import distinct
from weavepy.compiler.trace import Tracer, active_trace, current_trace, is_constant, lift, user_line
from weavepy.compiler.trace.arguments import result_like
from weavepy.compiler.trace.slopes import held

Function = Callable[..., Any]
_DIFFERENTIATED = (
    "it is being differentiated. Work on a copy, or update it after taking the gradient"
)


def grad(fn: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False) -> Fused:
    """The fused function that gives the gradient of `fn`, which must return a float scalar.

    The gradient is taken by the positional argument `argnums`, and has its nesting, shapes and
    dtypes. A tuple of positions gives a tuple of gradients. With `has_aux`, `fn` returns
    `(value, aux)` and the result is `(gradient, aux)`. By a complex x + iy, the gradient is
    d/dx + i d/dy, as in PyTorch.
    """
    return _fuse("grad", fn, argnums, has_aux)


def value_and_grad(
    fn: Function, argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Fused:
    """Like `grad`, but the function returns `(what fn returns, gradient)`."""
    return _fuse("value_and_grad", fn, argnums, has_aux)


def stop_gradient(x: Any) -> Any:
    """`x`, which may be nested, as a constant for every derivative."""

    def stop(leaf: Any, path: str) -> Any:
        if not is_traced_float(leaf) or is_constant(lift(leaf).node):
            return leaf
        return standing_for(leaf, held(leaf).node)

    return x if active_trace() is None else map_leaves(stop, x)


class _Request(NamedTuple):
    kind: str
    positions: tuple[int, ...]
    several: bool
    has_aux: bool


def _fuse(kind: str, fn: Function, argnums: int | Sequence[int], has_aux: bool) -> Fused:
    if not callable(fn):
        raise TypeError(f"{kind} needs a function, not {fn!r}")
    listed: Any = argnums if isinstance(argnums, Sequence) else [argnums]
    try:
        positions = tuple(map(operator.index, listed))
    except TypeError:
        raise TypeError(f"argnums must be an int or a tuple of ints, not {argnums!r}") from None
    request = _Request(kind, positions, isinstance(argnums, Sequence), has_aux)
    name = f"{kind}({getattr(fn, '__name__', type(fn).__name__)})"
    return Fused(fn, transform=functools.partial(_transform, request), name=name)


def _transform(request: _Request, function: Function) -> Function:
    return functools.partial(_differentiate, request, function)


def _differentiate(request: _Request, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    positions = _checked_positions(request, len(args))
    sources: list[Node] = []

    def as_source(leaf: Any, path: str) -> Tracer | None:
        if leaf is None:
            return None
        tracer = _float_argument(request, leaf, path)
        sources.append(distinct(tracer.node))
        return standing_for(tracer, sources[-1], _DIFFERENTIATED)

    chosen = {at: map_leaves(as_source, args[at], f"argument {at}") for at in positions}
    # The function gets containers of its own, because it may change them.
    own = {at: map_leaves(lambda leaf, path: leaf, tree) for at, tree in chosen.items()}
    with deeper(1):
        result = function(*(own.get(at, arg) for at, arg in enumerate(args)), **kwargs)
    if request.has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError(f"with has_aux, the function must return a pair (value, aux){user_line()}")
    value = _scalar_result(request, result[0] if request.has_aux else result)

    with current_trace().called_from_here():
        found = dict(zip(sources, gradients(value.node, sources), strict=True))

    def gradient_of(source: Tracer | None, path: str) -> Tracer | None:
        if source is None:
            return None
        strides = None if source.plainly_c_ordered else result_like(source.node, [source]).strides
        return Tracer(found[source.node], scalar=source.scalar, weak=source.weak, strides=strides)

    trees = tuple(map_leaves(gradient_of, tree) for tree in chosen.values())
    gradient = trees if request.several else trees[0]
    if request.kind == "value_and_grad":
        return result, gradient
    return (gradient, result[1]) if request.has_aux else gradient


def _checked_positions(request: _Request, count: int) -> list[int]:
    for position in request.positions:
        if not -count <= position < count:
            raise TypeError(
                f"{request.kind} is taken by positional argument {position}, but the call has "
                f"{count} positional argument{'' if count == 1 else 's'}{user_line()}"
            )
    positions = [position % count for position in request.positions]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums {request.positions} names an argument twice{user_line()}")
    return positions


def _float_argument(request: _Request, leaf: Any, path: str) -> Tracer:
    if not is_numeric(leaf):
        found, advice = (
            leaf.__class__.__name__,
            "Nest arrays in tuples, lists, dicts or dataclasses",
        )
    elif not dtypes.is_inexact((tracer := lift(leaf)).dtype):
        found, advice = str(tracer.dtype), "Convert it to float, or pass it as another argument"
    else:
        return tracer
    raise TypeError(f"{request.kind} needs floats, but {path} is {found}. {advice}.{user_line()}")


def _scalar_result(request: _Request, value: Any) -> Tracer:
    if not is_numeric(value):
        found, advice = f"a {value.__class__.__name__}", "To return more, use has_aux=True"
    elif (tracer := lift(value)).shape:
        found, advice = f"an array of shape {tracer.shape}", "Take its sum or its mean"
    elif dtypes.is_complex(tracer.dtype):
        found, advice = str(tracer.dtype), "Return a real loss, such as its `.real` or its `abs`"
    elif not dtypes.is_float(tracer.dtype):
        found, advice = str(tracer.dtype), "Only floats have gradients"
    else:
        return tracer
    raise TypeError(
        f"{request.kind} needs a function that returns a float scalar, not {found}. {advice}."
        + user_line()
    )
