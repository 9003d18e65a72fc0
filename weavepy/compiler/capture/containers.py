"""Stand-ins for the lists and sets that a plain copy does not serve.

A list of numbers among the arguments may be meant as a sequence or as an array.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.capture import effects, kinds
from weavepy.compiler.symbolic import hint, substituted, type_of
from weavepy.compiler.trace.origins import Form, Origin, Use, origins

# A list of more numbers than this is an array from the start.
LONGEST_ARGUMENT = 64
LONGEST_CAPTURED = 4096


class NumberList(list[Any]):
    """A list until it is used in a way that only makes sense for an array."""

    retry: Callable[[], None]  # has it converted to one, and the function traced again

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def need_array(self, *_: object) -> Any:
        self.retry()

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            self.need_array()
        raise AttributeError(f"'list' object has no attribute {name!r}")

    def __getitem__(self, key: Any) -> Any:
        if (
            isinstance(key, tuple | list)
            or getattr(key, "shape", None)
            or key is None
            or key is ...
        ):
            self.need_array()
        item = super().__getitem__(key)
        if isinstance(key, slice):
            item = NumberList(item)
            item.retry = self.retry
        return item


def _with_lists(function: Callable[[Any, Any], Any]) -> Callable[[NumberList, Any], Any]:
    """Keeps a list's meaning beside a plain list, as in `[1] + axes` and `axes == [0, 1]`."""

    def method(self: NumberList, other: Any) -> Any:
        is_plain = type(other) in (list, tuple, str, type(None))
        return function(list(self), other) if is_plain else self.need_array()

    return method


def _define_operators() -> None:
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
        setattr(NumberList, f"__{name}__", NumberList.need_array)
        setattr(NumberList, f"__r{name}__", NumberList.need_array)
    for name in ("neg", "pos", "abs", "invert", "lt", "le", "gt", "ge", "imul"):
        setattr(NumberList, f"__{name}__", NumberList.need_array)
    for name, function in {
        "add": operator.add,
        "radd": lambda own, other: other + own,
        "eq": operator.eq,
        "ne": operator.ne,
    }.items():
        setattr(NumberList, f"__{name}__", _with_lists(function))


_define_operators()


class _Sequence(Origin):
    """A list, or another of Python's sequences, that has become an array."""

    def follow(self, use: Use) -> None:
        if use.form is not Form.METHOD or origins().of(use.args[0]) is not self:
            return
        own, other, name = use.args[0], use.argument(1, "other"), use.name
        are_both_sequences = isinstance(other, list) or origins().of(other) is self
        if name in ("copy", "__copy__", "__deepcopy__") or type(other) is slice:
            use.gives(self)
        elif name in ("__getitem__", "__iter__") and own.ndim > 1:
            if other is None or isinstance(other, int | np.integer):
                use.gives(self)
        elif name in ("__add__", "__radd__", "__iadd__") and are_both_sequences and own.size:
            use.differs(
                "`+` joins two lists",
                "it adds their elements",
                "Write [*a, *b] to join them, or np.add(a, b)",
            )
        elif name in ("__mul__", "__rmul__") and isinstance(other, int | np.integer) and own.size:
            if type_of(other) is int and other == 1:
                use.gives(self)
            else:
                use.differs(
                    "`*` repeats a list",
                    "it multiplies its elements",
                    "Write np.tile(a, n) to repeat it, or np.multiply(a, n)",
                )
        elif name in _COMPARISONS and (are_both_sequences or _is_test_of_number(name, other)):
            use.differs(
                "comparing a list gives one bool",
                "it gives one for each element",
                "Write np.array_equal(a, b), or compare np.asarray(a)",
            )


_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
LIST, _OTHER_SEQUENCE = _Sequence(), _Sequence()


def _is_test_of_number(name: str, other: Any) -> bool:
    return name in ("__eq__", "__ne__") and other.__class__ in (bool, int, float)


def sequence_origin(value: object, _: object) -> Origin:
    return LIST if type(value) is list else _OTHER_SEQUENCE


def count_numbers(value: Any) -> int:
    """For a rectangular list."""
    return len(value) and len(value) * count_numbers(value[0]) if type(value) is list else 1


class Log:
    """A captured list that is only appended to. Like `print`, that happens while tracing."""

    def __init__(self, real: list[Any], name: str) -> None:
        self._real, self._name = real, name

    def append(self, value: Any) -> None:
        if not kinds.is_static(value := substituted(value, hint)):
            raise trace.unsupported(
                f"Appending to the captured list `{self._name}`", "Return the value instead."
            )
        if not effects.may_run():
            effects.refuse(f"Appending to the captured list `{self._name}`")
        self._real.append(value)


class ReadOnlySet(set[Any]):
    """It keeps the order of the real one, which a plain copy need not."""

    def __init__(self, real: set[Any], label: str) -> None:
        super().__init__(real)
        self._order, self._label = tuple(real), label

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return set

    def __iter__(self) -> Iterator[Any]:
        return iter(self._order)

    def __reduce__(self) -> tuple[Any, ...]:
        return set, (self._order,)

    def _refuse(self, *_: object) -> NoReturn:
        raise trace.unsupported(f"Changing the set `{self._label}`", "Change a copy of it.")

    add = discard = remove = pop = clear = update = _refuse
    difference_update = intersection_update = symmetric_difference_update = _refuse
    __ior__ = __iand__ = __isub__ = __ixor__ = _refuse
