"""`grad`, `value_and_grad` and `stop_gradient`."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from weavepy.compiler.autodiff.backward import gradients
from weavepy.compiler.autodiff.nesting import (
    deeper,
    is_traced_float,
    map_leaves,
    standing_for,
)
from weavepy.compiler.autodiff.request import READ_ONLY, Request
from weavepy.compiler.call import Fused
from weavepy.compiler.call.definition import Definition
from weavepy.compiler.graph import Node
from weavepy.compiler.loading import OnDemand
from weavepy.compiler.ops.formula import distinct
from weavepy.compiler.trace import Tracer, active_trace, current_trace, is_constant, lift
from weavepy.compiler.trace.arguments import result_like
from weavepy.compiler.trace.errors import Splits, TraceError
from weavepy.compiler.trace.slopes import held
from weavepy.compiler.trace.unrolling import for_gradient

Function = Callable[..., Any]
_specialize = OnDemand("compiler.call.specialize")
_taping = OnDemand("compiler.autodiff.tape.gradient")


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


def _fuse(kind: str, fn: Function, argnums: int | Sequence[int], has_aux: bool) -> Fused:
    if not callable(fn):
        raise TypeError(f"{kind} needs a function, not {fn!r}")
    listed: Any = argnums if isinstance(argnums, Sequence) else [argnums]
    try:
        positions = tuple(map(operator.index, listed))
    except TypeError:
        raise TypeError(f"argnums must be an int or a tuple of ints, not {argnums!r}") from None
    request = Request(kind, positions, isinstance(argnums, Sequence), has_aux)
    name = f"{kind}({getattr(fn, '__name__', type(fn).__name__)})"
    return Fused(fn, transform=_Gradient(request), name=name)


@dataclasses.dataclass(frozen=True)
class _Gradient:
    """A fused function's transform, which also chooses between one program and a tape."""

    request: Request

    def __call__(self, function: Function, /) -> Function:
        return functools.partial(_differentiate, self.request, function)

    def choose(
        self,
        fused: Definition,
        args: Any,
        kwargs: Any,
        whole: Callable[[bool], Any],
        explains: bool,
    ) -> Any:
        """It gives what `whole` does, which is told whether a long loop may stop it."""

        def traced(may_roll: bool) -> Any:
            try:
                return whole(may_roll)
            except _specialize.Final as final:
                error = final.args[0]
            raise error

        try:
            return traced(True)
        except (TraceError, Splits) as error:
            cause = error
        if not _taping.serves(fused, args, kwargs, cause):
            return traced(False)
        if explains:
            return _taping.explain(cause)
        return _taping.prepare(self.request, fused, args, kwargs, cause, traced), None


def _differentiate(request: Request, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    positions = request.checked_positions(len(args))
    sources: list[Node] = []

    def as_source(leaf: Any, path: str) -> Tracer | None:
        if leaf is None:
            return None
        tracer = request.check_argument(leaf, path, lift)
        sources.append(distinct(tracer.node))
        return standing_for(tracer, sources[-1], READ_ONLY)

    chosen = {at: map_leaves(as_source, args[at], f"argument {at}") for at in positions}
    # The function gets containers of its own, because it may change them.
    own = {at: map_leaves(lambda leaf, path: leaf, tree) for at, tree in chosen.items()}
    with deeper(1), for_gradient():
        result = function(*(own.get(at, arg) for at, arg in enumerate(args)), **kwargs)
    value = request.check_value(request.value_in(result), lift)

    with current_trace().called_from_here():
        found = dict(zip(sources, gradients(value.node, sources), strict=True))

    def gradient_of(source: Tracer | None, path: str) -> Tracer | None:
        if source is None:
            return None
        strides = None if source.plainly_c_ordered else result_like(source.node, [source]).strides
        return Tracer(found[source.node], scalar=source.scalar, weak=source.weak, strides=strides)

    return request.answer(result, [map_leaves(gradient_of, tree) for tree in chosen.values()])
