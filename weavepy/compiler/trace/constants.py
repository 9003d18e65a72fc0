"""What is known about a node's value while tracing, and errors that wait for the data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weavepy.compiler import graph
from weavepy.compiler.graph import Check, Kind, Node
from weavepy.compiler.graph.computed import Computed
from weavepy.compiler.symbolic import substituted, varies
from weavepy.compiler.symbolic.tables import has_symbols
from weavepy.compiler.trace.context import Effects, current_trace, prefer_split
from weavepy.compiler.trace.errors import NeedsValue, line_of, unsupported, user_frame
from weavepy.compiler.trace.evaluate import evaluate
from weavepy.compiler.trace.numbers import number_of

# Folding a mark or a call would lose a derivative.
_NEVER_FOLDED = (Kind.PARAMETER, Kind.MARK, Kind.CALL)
_MOST_FOLDED_BYTES = 64 << 20


def depends_on(root: Node, is_source: Callable[[Node], bool], known: dict[Node, bool]) -> bool:
    """Whether it is a source, or is computed from one. `known` collects the answers."""
    if root not in known:
        for node in graph.topological_order([root], known.__contains__):
            if node not in known:
                known[node] = any(map(known.get, node.inputs)) or is_source(node)
    return known[root]


def is_constant(root: Node) -> bool:
    """Whether it is the same in every call."""
    return not depends_on(root, lambda node: node.kind in _NEVER_FOLDED, current_trace().varies)


def depends_on_sizes(root: Node) -> bool:
    """Whether evaluating it would pin a symbol."""
    found: list[bool] = []

    def note(number: Any) -> Any:
        found.append(varies(number))
        return number

    for node in graph.topological_order([root]) if has_symbols() else ():
        attr = node.attr.item() if isinstance(node.attr, Computed) else node.attr
        substituted((node.shape, attr), note)
    return any(found)


def depends_on_arrays(root: Node) -> bool:
    """Whether it would still vary with every scalar argument made static."""
    trace = current_trace()

    def is_array(node: Node) -> bool:
        return node.kind is Kind.PARAMETER and node.attr not in trace.scalar_slots

    return depends_on(root, is_array, trace.varies_with_arrays)


def concrete(node: Node, what: str, advice: str = "") -> NDArray[Any]:
    """The read-only value of a constant. `what` names the operation that needs it."""
    trace = current_trace()
    if node not in trace.values:
        if not is_constant(node):
            sources = graph.topological_order([node])
            slots = frozenset(source.attr for source in sources if source.kind is Kind.PARAMETER)
            if slots and slots <= trace.scalar_slots:
                raise NeedsValue(slots)
            raise unsupported(what, advice)
        value = evaluate([node], {})[0].view()
        value.flags.writeable = False
        trace.values[node] = value
        trace.folded_bytes += value.nbytes
        if trace.folded_bytes > _MOST_FOLDED_BYTES:
            prefer_split("the constants that it computes are too large to keep")
    return trace.values[node]


def uniform_value(node: Node) -> Any:
    """The NumPy scalar, or the `Computed`, that a constant plainly repeats, or None."""
    if node.kind is Kind.MAP and node.attr == "cast":
        value = uniform_value(node.inputs[0]) if node.inputs[0].kind is not Kind.MAP else None
        with np.errstate(all="ignore"):
            return None if value is None else value.astype(node.dtype)
    source = node.inputs[0] if node.kind is Kind.VIEW else node
    return source.attr if source.kind is Kind.CONSTANT else None


def check(
    failed: Node,
    error: type[Exception],
    message: str,
    size: int | None = None,
    is_limit: bool = False,
) -> None:
    """Fails the call if any element of `failed` is true; at once, if that is known already.

    A `size` takes the place of `{}` in the message. Formatting it here would pin it.
    """
    if failed.size == 0:
        return
    failed = graph.reshape(graph.reduce("maximum", failed, range(failed.ndim)), ())
    current_trace().locate(failed)
    made = Check(failed, error, message, line_of(user_frame()), size, is_limit)
    known = number_of(failed, exactly=True) if is_constant(failed) else None
    if known is None and (not is_constant(failed) or depends_on_sizes(failed)):
        if (trace := current_trace()).effects is not Effects.RUN and trace.binder is not None:
            trace.binder.surroundings.before_check()
        trace.checks.append(made)
    elif evaluate([failed], {})[0] if known is None else known:
        raise error(made.message if size is None else made.message.replace("{}", str(size), 1))


def same_value(first: Node, second: Node) -> bool:
    """Whether two nodes are the same expression, such as `x > 0` written twice."""
    pending, seen = [(first, second)], set()
    while pending:
        pair = a, b = pending.pop()
        if a is b or pair in seen:
            continue
        seen.add(pair)
        if (a.kind, a.shape, a.dtype, len(a.inputs)) != (b.kind, b.shape, b.dtype, len(b.inputs)):
            return False
        holds_data = a.kind in (Kind.CONSTANT, Kind.LITERAL)
        if a.kind is Kind.CONSTANT and varies(a.attr.item()) and a.attr.item() is b.attr.item():
            continue
        if a.attr.tobytes() != b.attr.tobytes() if holds_data else a.attr != b.attr:
            return False
        pending.extend(zip(a.inputs, b.inputs, strict=True))
    return True
