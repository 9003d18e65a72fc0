"""Calls on the tape that bring their own derivative: of `custom_vjp`, and of other gradients."""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from weavepy.compiler.autodiff.custom import custom_vjp
from weavepy.compiler.autodiff.nesting import children, map_leaves
from weavepy.compiler.autodiff.tape import opaque
from weavepy.compiler.autodiff.tape.cotangents import detached, fitted, root_of
from weavepy.compiler.autodiff.tape.formulas import Site
from weavepy.compiler.autodiff.tape.recording import Note, is_inexact
from weavepy.compiler.autodiff.tape.running import Runner
from weavepy.compiler.call import Fused

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def _save(tape: Runner, found: dict[int, Any]) -> None:
    """The sweep will find these arrays as they are now. A note must keep them alive."""
    tape.saved.update(id(root_of(x)) for x in found.values() if isinstance(x, np.ndarray))


def _snapshot(tree: Any) -> Any:
    """With containers of its own, and arrays that cannot be written to."""

    def locked(leaf: Any, path: str) -> Any:
        if isinstance(leaf, np.ndarray):
            leaf = leaf.view()
            leaf.flags.writeable = False
        return leaf

    return map_leaves(locked, tree)


def call_custom(tape: Runner, site: Site, function: custom_vjp, args: Args, kwargs: Kwargs) -> Any:
    """Both rules run as Python, so they may call what has no derivative."""
    if not opaque.holds_active(tape, opaque.reachable([function, args, kwargs])):
        return tape.call(site, function.__wrapped__, *args, **kwargs)
    fwd, bwd = function._used_rules()
    args = _snapshot(function._positional(args, kwargs))
    static = [args[at] for at in function._nondiff]
    chosen = {at: x for at, x in enumerate(args) if at not in function._nondiff}
    others: list[Any] = [fwd, static]

    def with_slot(leaf: Any, path: str) -> Any:
        if not is_inexact(leaf):
            others.append(leaf)
        return _Leaf(leaf, tape.slot_of(leaf))

    inputs = map_leaves(with_slot, chosen)
    is_hidden = opaque.holds_active(tape, opaque.reachable(others))
    result, residuals = function._checked_pair(fwd(*_snapshot(args)))
    result = map_leaves(lambda x, path: detached(x) if is_inexact(x) else x, result)
    outputs = map_leaves(lambda x, _: _Leaf(x, is_inexact(x) and tape.activate(x)), result)
    residuals = _snapshot(residuals)
    _save(tape, opaque.reachable([residuals, static]))
    _save(tape, read := opaque.reachable([bwd]))
    tape.notes.append((_custom, function, static, residuals, inputs, outputs, is_hidden, read))
    return result


class _Leaf:
    """A leaf, with its slot if it has one."""

    def __init__(self, value: Any, slot: Any) -> None:
        self.value, self.slot = value, slot


def _custom(note: Note) -> None:
    _, function, static, residuals, inputs, outputs, is_hidden, _ = note
    given = []

    def cotangent(output: _Leaf, path: str) -> Any:
        if not output.slot:
            return None
        given.append((g := output.slot.get(output.value)) is not None)
        return g + 0.0 if given[-1] else np.zeros_like(output.value)[()]

    cotangents = map_leaves(cotangent, outputs)
    if not any(given):
        return
    if is_hidden:
        raise function._error(
            "uses a differentiated value that is not one of its differentiable arguments: pass it "
            "in, or wrap it in stop_gradient"
        )
    parts = function._checked_parts(
        function._used_rules()[1](*static, residuals, cotangents), len(inputs)
    )
    for (at, tree), part in zip(inputs.items(), parts, strict=True):
        for leaf, g, path in _matched(function, tree, part, f"argument {at}"):
            function._check_shape(np.shape(g), np.shape(leaf.value), path)
            leaf.slot.add(leaf.value, fitted(np.add(g, 0.0), leaf.value))


def _matched(function: custom_vjp, tree: Any, g: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    if (items := children(tree)) is not None:
        for key, part in function._checked_nest(items, g, path).items():
            yield from _matched(function, items[key], part, f"{path}[{key!r}]")
    elif tree.slot and g is not None:
        yield tree, g, path


# ---- Gradients inside the function ----


def _is_stateless(function: Any) -> bool:
    while isinstance(function, Fused):
        function = function.__wrapped__
    if type(function) is not types.FunctionType:
        return isinstance(function, np.ufunc)
    return not (function.__closure__ or function.__defaults__ or function.__kwdefaults__)


def gradient_function(site: Site, make: Any, args: Args, kwargs: Kwargs) -> Any:
    """For `grad(f)` written inside a loop, which must not compile on each trip."""
    made = make(*args, **kwargs)
    if not _is_stateless(inner := made.__wrapped__):
        return made
    is_plain = type(inner) is types.FunctionType
    key = (inner.__code__, id(inner.__globals__)) if is_plain else inner
    return site.remembered((key, made._transform), lambda: made)


def can_be_traced_later(tape: Runner, site: Site, function: Fused) -> bool:
    """If so, the sweep first makes sure that the globals that it reads are as they are now."""
    if not _is_stateless(function):
        return False
    found = opaque.reachable([function], into_classes=True, with_ints=True)
    if opaque.holds_active(tape, found):
        return False
    _save(tape, found)
    tape.notes.append((_check_globals, site, function, found))
    return True


def _check_globals(note: Note) -> None:
    _, site, function, found = note
    if list(opaque.reachable([function], into_classes=True, with_ints=True)) != list(found):
        raise site.crossing("it takes a gradient of a function whose globals change")
