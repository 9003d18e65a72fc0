"""`custom_vjp`: functions that bring their own derivative."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from weavepy.compiler import dtypes, graph
from weavepy.compiler.autodiff.nesting import (
    children,
    deeper,
    depth,
    is_numeric,
    is_traced_float,
    map_leaves,
    standing_for,
)
from weavepy.compiler.call import in_trace
from weavepy.compiler.graph import Node
from weavepy.compiler.ops.formula import distinct
from weavepy.compiler.syntax.newer import signature_of
from weavepy.compiler.trace import Tracer, lift, user_line

Function = Callable[..., Any]
_ARGUMENT = "it is an argument of a custom_vjp function that is being differentiated"


class custom_vjp:
    """Wraps a function whose derivative is given by `defvjp` rather than worked out.

    The arguments at the positions `nondiff_argnums` get no cotangent, and are passed to the
    backward function ahead of its others.
    """

    __name__: str
    __wrapped__: Function

    def __init__(self, fun: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        if not callable(fun):
            raise TypeError(f"custom_vjp needs a function, not {fun!r}")
        self.__name__ = type(fun).__name__
        functools.update_wrapper(self, fun, updated=())
        self._nondiff = sorted(nondiff_argnums)
        self._rules: tuple[Function, Function] | None = None
        self._rules_are_compiled = False

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """Gives the derivative.

        `fwd(*args)` returns `(result, residuals)`. `bwd(residuals, cotangent of the result)`
        returns a tuple with a cotangent, or None for zero, for each differentiable argument.
        """
        if not (callable(fwd) and callable(bwd)):
            raise TypeError("defvjp needs two functions, fwd and bwd")
        if self._rules_are_compiled:
            raise RuntimeError(
                f"gradients of {self.__name__} have been compiled with its present rule. To use "
                "another, wrap the function in custom_vjp again."
            )
        self._rules = fwd, bwd

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not depth():
            return in_trace(self.__wrapped__)(*args, **kwargs)
        fwd, bwd = map(in_trace, self._used_rules())
        return self._call_with_rules(fwd, bwd, self._positional(args, kwargs))

    def __reduce__(self) -> str:
        return str(getattr(self, "__qualname__", self.__name__))

    def _error(self, message: str) -> TypeError:
        return TypeError(f"the custom_vjp function {self.__name__} {message}{user_line()}")

    def _used_rules(self) -> tuple[Function, Function]:
        if self._rules is None:
            raise self._error("has no derivative: call its defvjp(fwd, bwd)")
        self._rules_are_compiled = True
        return self._rules

    def _checked_pair(self, pair: Any) -> Any:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise self._error("needs a fwd that returns a pair (result, residuals)")
        return pair

    def _checked_parts(self, parts: Any, count: int) -> Any:
        if not isinstance(parts, tuple | list) or len(parts) != count:
            raise self._error(f"needs a bwd that returns a tuple of {count} cotangents")
        return parts

    def _checked_nest(self, items: dict[Any, Any], cotangent: Any, path: str) -> dict[Any, Any]:
        given = dict.fromkeys(items) if cotangent is None else children(cotangent)
        if given is None or given.keys() != items.keys():
            raise self._error(f"has a bwd whose cotangent is not nested as {path} is")
        return given

    def _check_shape(self, shape: graph.Shape, expected: graph.Shape, path: str) -> None:
        if shape != expected:
            raise self._error(f"has a bwd that gives shape {shape} for {path}, of shape {expected}")

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """All arguments by position, defaults included."""
        try:
            signature = signature_of(self.__wrapped__)
        except ValueError:  # Some functions written in C have none.
            pass
        else:
            bound = signature.bind(*args, **kwargs)
            if inspect.isfunction(self.__wrapped__):
                bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise self._error(f"cannot have the keyword-only argument {next(iter(kwargs))!r}")
        if not all(0 <= position < len(args) for position in self._nondiff):
            raise self._error(f"has nondiff_argnums {self._nondiff}, but {len(args)} arguments")
        return args

    def _call_with_rules(self, fwd: Function, bwd: Function, args: tuple[Any, ...]) -> Any:
        inputs: list[Node] = []

        def as_input(leaf: Any, path: str) -> Any:
            if not is_traced_float(leaf):
                return leaf
            inputs.append(distinct(lift(leaf).node))
            return standing_for(leaf, inputs[-1], _ARGUMENT)

        static = [_snapshot(args[at]) for at in self._nondiff]
        chosen = {
            at: map_leaves(as_input, arg) for at, arg in enumerate(args) if at not in self._nondiff
        }
        start = graph.constant(0, float)
        # `fwd` usually calls this very function, and must then get the plain one.
        with deeper(-1):
            pair = fwd(*(_snapshot(chosen[at]) if at in chosen else x for at, x in enumerate(args)))
        result, residuals = _snapshot(self._checked_pair(pair))

        def pull_back(received: dict[int, Node]) -> dict[int, Node | None]:
            positions = iter(range(len(outputs)))

            def cotangent(leaf: Any, path: str) -> Tracer | None:
                if not _is_float(leaf):
                    return None
                model = lift(leaf)
                zero = graph.full(model.shape, 0, model.dtype)
                return Tracer(received.get(next(positions), zero), scalar=model.scalar)

            parts = bwd(*static, _snapshot(residuals), map_leaves(cotangent, result))
            pairs = zip(chosen.items(), self._checked_parts(parts, len(chosen)), strict=True)
            found = (g for (at, x), part in pairs for g in self._match(x, part, f"argument {at}"))
            slots = {node: slot for slot, node in enumerate(arguments)}
            return {slots[node]: g for node, g in zip(inputs, found, strict=True)}

        outputs: list[Node] = []
        map_leaves(lambda x, path: outputs.append(lift(x).node) if _is_float(x) else None, result)
        body, arguments = graph.outline(self.__name__, outputs, inputs, start)
        called = iter(graph.call(dataclasses.replace(body, pull_back=pull_back), arguments))
        return map_leaves(
            lambda x, path: standing_for(lift(x), next(called)) if _is_float(x) else x, result
        )

    def _match(self, argument: Any, cotangent: Any, path: str) -> Iterator[Node | None]:
        """The cotangent of each traced float in `argument`."""
        items = children(argument)
        if items is not None:
            given = self._checked_nest(items, cotangent, path)
            for key, item in items.items():
                yield from self._match(item, given[key], f"{path}[{key!r}]")
        elif is_traced_float(argument):
            node = None if cotangent is None else lift(cotangent, argument.dtype).node
            if node is not None:
                self._check_shape(node.shape, argument.shape, path)
            yield node


def _is_float(leaf: Any) -> bool:
    return is_numeric(leaf) and dtypes.is_inexact(lift(leaf).dtype)


def _snapshot(tree: Any) -> Any:
    """The present values, safe from later writes to the same arrays and containers."""

    def copy(leaf: Any, path: str) -> Any:
        return standing_for(leaf, leaf.node, leaf.read_only) if isinstance(leaf, Tracer) else leaf

    return map_leaves(copy, tree)
