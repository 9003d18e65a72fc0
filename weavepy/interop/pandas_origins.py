"""A traced value that would be a Series or a DataFrame, and how pandas would pair it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.graph import Node
from weavepy.compiler.trace.origins import Form, Origin, Question, Use, origins
from weavepy.compiler.trace.selection import Selection
from weavepy.interop import pandas_axes as labels
from weavepy.interop.pandas_axes import Axis, ask


def _special(*names: str) -> frozenset[str]:
    return frozenset(f"__{prefix}{name}__" for name in names for prefix in ("", "r", "i"))


_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "divmod",
    "pow",
    "and",
    "or",
    "xor",
)
_COMPARISONS = _special("eq", "ne", "lt", "le", "gt", "ge") | (
    {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
)
_IN_PLACE = frozenset(f"__i{name}__" for name in _ARITHMETIC)
_DIVISIONS = _special("floordiv", "mod", "divmod") | {"floor_divide", "remainder", "divmod"}
_PRODUCTS = _special("matmul") | {"matmul", "dot"}
OPERATORS = _special(*_ARITHMETIC, "neg", "pos", "abs", "invert") | _COMPARISONS
ALIASES = {"amin": "min", "amax": "max", "around": "round", "T": "transpose"}


class Labelled(Origin):
    """A Series or a DataFrame. An axis is None where pandas would have made its labels up."""

    def __init__(self, *axes: Axis | None) -> None:
        self.axes = axes
        self.kind = "DataFrame" if len(axes) == 2 else "Series"

    def follow(self, use: Use) -> None:
        name = ALIASES.get(use.name, use.name)
        is_own = bool(use.args) and origins().of(use.args[0]) is self
        if use.form is Form.FUSED:
            _fused_call(self, use)
        elif name in _PRODUCTS and use.function is not np.dot:
            _product(use)
        elif use.is_ufunc or name in OPERATORS:
            _elementwise(use)
        elif is_own and (found := _RULES.get((use.form, name))) and _is_plain_call(use):
            found(self, use)


Rule = Callable[[Labelled, Use], None]
_RULES: dict[tuple[Form, str], Rule] = {}


def rule(
    *names: str, forms: Collection[Form] = (Form.METHOD, Form.NUMPY)
) -> Callable[[Rule], Rule]:
    """Registers what pandas makes of these operations on their first argument.

    Most functions of NumPy that share a name with a method hand over to it.
    """

    def register(function: Rule) -> Rule:
        _RULES.update({(form, name): function for form in forms for name in names})
        return function

    return register


def labelled(value: Any) -> Labelled | None:
    origin = origins().of(value)
    return origin if isinstance(origin, Labelled) else None


def _is_plain_call(use: Use) -> bool:
    """Rather than one of a namesake, such as np.linalg.trace."""
    is_of_ufunc = isinstance(getattr(use.function, "__self__", None), np.ufunc)
    return use.form is not Form.NUMPY or is_of_ufunc or vars(np).get(use.name) is use.function


def any_of(mask: Any) -> Node:
    return trace.lift(np.any(mask)).node


def _fused_call(own: Labelled, use: Use) -> None:
    shape = next(x for x in use.operands if origins().of(x) is own).shape
    if any(type(extent) is not int for extent in shape):
        return
    for result in use.results():
        if type(result) is trace.Tracer and result.shape == shape and not origins().of(result):
            origins().give(result, own)


@rule("astype", "round", "fix", "isposinf", "isneginf", "__copy__", "__deepcopy__")
@rule("copy", forms=[Form.METHOD])
def _keep(own: Labelled, use: Use) -> None:
    use.gives(own)


# ---- Pairing by label ----


def pair(use: Use, first: Axis | None, second: Axis | None, test: Any = labels.are_unequal) -> Any:
    """The labels of the result. `test` says of two sets of labels whether pandas aligns them."""
    if first is None or second is None or first.is_same(second):
        return first or second
    same_length = len(first.positions) == len(second.positions)
    if first.owner != second.owner and same_length and first.is_whole and second.is_whole:
        origins().refusals.setdefault(
            Question(labels.are_unequal, (first.attribute, second.attribute)),
            f"`{first.owner}` and `{second.owner}` have different labels, and a fused function "
            f"pairs values by position. Align them first, or pass .to_numpy().{trace.user_line()}",
        )
    elif test is not None:
        use.differs(
            "pandas pairs these values by label",
            "it pairs them by position",
            "Write np.asarray(...) around one of them, or align them outside",
            when=ask(test, first, second) if first.keys == second.keys else None,
        )
    return first


def _elementwise(use: Use) -> None:
    operands = [x for x in map(labelled, use.args) if x is not None]
    if not operands:
        return
    # Rather than align them, pandas refuses to compare values under different labels.
    test = None if use.name in _COMPARISONS else labels.are_unequal
    axes = list(max(operands, key=lambda x: len(x.axes)).axes)
    for operand in operands:
        for at, axis in enumerate(operand.axes, len(axes) - len(operand.axes)):
            axes[at] = pair(use, axes[at], axis, test)
    # After `array += series`, that name stands for a Series.
    for result in [use.result] if use.name in _IN_PLACE else use.results():
        if result.ndim == len(axes):
            origins().give(result, Labelled(*axes))
    if use.name in _DIVISIONS:
        _note_division(use)


def _note_division(use: Use) -> None:
    divisor = use.args[0 if use.name.startswith("__r") else 1]
    result = use.result[0] if isinstance(use.result, tuple) else use.result
    if result.dtype.kind in "iu" and (type(divisor) is not int or divisor == 0):
        use.differs(
            "pandas gives inf or NaN where an integer is divided by zero",
            "the division by zero in this call gives 0",
            "Divide floats, or np.asarray(x)",
            when=any_of(np.equal(traced(divisor), 0)),
        )


def traced(value: Any) -> Any:
    return value if type(value) is Selection else trace.lift(value)


@rule("clip")
def _clip(own: Labelled, use: Use) -> None:
    use.gives(own)
    low, high = (
        use.argument(at, name, use.kwargs.get(f"a_{name}")) for at, name in ((1, "min"), (2, "max"))
    )
    bounds = [traced(bound) for bound in (low, high) if bound is not None]
    for bound in bounds:
        if (other := labelled(bound)) and len(other.axes) == len(own.axes):
            for axes in zip(own.axes, other.axes, strict=True):
                pair(use, *axes)
        if bound.dtype.kind == "f":
            is_missing = np.isnan(bound) & ~np.isnan(use.args[0]) if bound.ndim else np.isnan(bound)
            use.differs(
                f"{own.kind}.clip ignores a bound that is NaN",
                "the NaN in this call spreads",
                "Write np.fmin(np.fmax(x, low), high), or np.asarray(x).clip(low, high)",
                when=any_of(is_missing),
            )
    if [bound.ndim for bound in bounds] == [0, 0]:
        use.differs(
            f"{own.kind}.clip swaps bounds that are in the wrong order",
            "all is set to the second",
            "Give the lower bound first",
            when=any_of(np.greater(*bounds)),
        )


def _product(use: Use) -> None:
    if len(use.args) != 2:
        return
    values = use.args[::-1] if use.name == "__rmatmul__" else use.args
    left, right = map(labelled, values)
    if left and right:
        pair(use, left.axes[-1], right.axes[0], labels.are_reordered)
    elif len((left or right or Labelled()).axes) < 2 or (use.name == "dot" and not left):
        return
    rows = left.axes[:-1] if left else (None,) * (np.ndim(values[0]) - 1)
    columns = right.axes[1:] if right else (None,) * (np.ndim(values[1]) - 1)
    if 0 < len(rows + columns) == use.result.ndim <= 2:
        use.gives(Labelled(*rows, *columns))
