"""What a traced value would be if the function ran undecorated, and where that would matter.

A value that stands for another library's object has an `Origin`. The origin sees each operation
that the user's own code makes with the value. It gives the result an origin in its turn, and notes
a `Difference` where its library would not do what NumPy does. It never changes what is computed.
"""

import enum
import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType, FunctionType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from weavepy.compiler.graph import Node
from weavepy.compiler.trace.constants import concrete, is_constant
from weavepy.compiler.trace.context import active_trace, current_trace
from weavepy.compiler.trace.errors import is_users

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


class Form(enum.Enum):
    METHOD = enum.auto()  # or an attribute, or an operator, which goes by its special name
    NUMPY = enum.auto()  # a function of NumPy or SciPy
    PYTHON = enum.auto()  # a built-in function, or one of `math`
    FUSED = enum.auto()  # another fused function


class Difference(NamedTuple):
    message: str
    filename: str
    line: int
    module: str


class Question(NamedTuple):
    """`test` of some attributes of the call's objects. It is asked again when they are replaced."""

    test: Callable[..., bool]
    attributes: tuple[tuple[int, str], ...]  # each a source in the call's script, and a name


# When a difference shows: in every call, if a 0-d bool is true, or if a question's answer is.
Condition = Node | Question | None


class Origin:
    def follow(self, use: "Use") -> None:
        """Called once for each class of origin among the operands, on the first of that class."""
        raise NotImplementedError

    def leave(self) -> None:
        """Called if the value is a result of the fused function."""


class Origins:
    """The state of one trace."""

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[object, Origin]] = {}
        self._viewed: dict[int, tuple[object, object]] = {}
        self.differences: dict[Difference, dict[Condition, None]] = {}
        # Calls are refused, with ValueError and this message, where one of these is answered yes.
        self.refusals: dict[Question, str] = {}
        self.objects: dict[
            int, object
        ] = {}  # those of this call that may be asked about, by source

    def of(self, value: object) -> Origin | None:
        return self._by_id[id(value)][1] if id(value) in self._by_id else None

    def give(self, value: object, origin: Origin) -> None:
        self._by_id[id(value)] = (value, origin)

    def plain_view(self, value: Any) -> Any:
        """The same memory without the origin, as `np.asarray` gives it."""
        if hasattr(type(value), "view_of"):  # a selection
            view = value.view_of(value.values, value.axis)
        else:
            view = value.alias(lambda node: node)
        self._viewed[id(view)] = (view, self._behind(value))
        return view

    def leaving(self, value: object) -> object:
        """What to return for a result. A plain view of an argument is still that argument."""
        if origin := self.of(value):
            origin.leave()
        return self._behind(value)

    def _behind(self, value: object) -> object:
        return self._viewed[id(value)][1] if id(value) in self._viewed else value

    def note(self, difference: Difference, condition: Condition = None) -> None:
        self.differences.setdefault(difference, {})[condition] = None


def origins() -> Origins:
    """Those of the current trace, which has none until it meets another library's object."""
    trace = current_trace()
    known: Origins = trace.origins or Origins()
    trace.origins = known
    return known


def inherit_origin(value: object, model: object) -> None:
    if (known := current_trace().origins) is not None and (origin := known.of(model)):
        known.give(value, origin)


@dataclass
class Use:
    """One operation of the user's code, after it has been traced."""

    form: Form
    name: str
    function: Any
    args: tuple[Any, ...]  # a method's start with its object
    kwargs: dict[str, Any]
    result: Any
    frame: FrameType
    operands: list[Any] = field(default_factory=list)  # all arguments, out of their containers

    def argument(self, position: int | None, name: str, default: Any = None) -> Any:
        if position is not None and position < len(self.args):
            return self.args[position]
        return self.kwargs.get(name, default)

    @property
    def is_ufunc(self) -> bool:
        return self.form is Form.NUMPY and isinstance(self.function, np.ufunc)

    def results(self) -> list[Any]:
        """The new arrays and scalars. What an update returns stays what it was."""
        known = set(map(id, self.operands))
        traced = (x for x in leaves(self.result) if hasattr(type(x), "__array_function__"))
        return [x for x in traced if id(x) not in known]

    def gives(self, origin: Origin) -> None:
        """Says what the results are, or the items if the result is an iterator."""
        if self.name == "__iter__":
            self.result = map(functools.partial(_with_origin, origin), self.result)
        for result in self.results():
            origins().give(result, origin)

    def difference(self, undecorated: str, fused: str, advice: str) -> Difference:
        message = f"Undecorated, {undecorated}. A fused function has NumPy's meaning: {fused}. "
        module = str(self.frame.f_globals.get("__name__"))
        return Difference(
            f"{message}{advice}.", self.frame.f_code.co_filename, self.frame.f_lineno, module
        )

    def differs(self, undecorated: str, fused: str, advice: str, when: Condition = None) -> None:
        if isinstance(when, Node) and is_constant(when):
            if not concrete(when, "A condition"):
                return
            when = None
        origins().note(self.difference(undecorated, fused, advice), when)


def _with_origin(origin: Origin, value: Any) -> Any:
    origins().give(value, origin)
    return value


def leaves(value: Any) -> Iterator[Any]:
    if issubclass(type(value), tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def observe(
    form: Form,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    result: Any,
    depth: int = 2,
) -> Any:
    """Shows an operation to its operands' origins if the frame at `depth` is the user's code.

    `function` is the name of a method. Returns what the operation should return.
    """
    trace = active_trace()
    if trace is None or (known := trace.origins) is None or result is NotImplemented:
        return result
    frame = sys._getframe(depth)
    if not is_users(frame):
        return result
    operands = list(leaves((args, kwargs)))
    found = {type(x): x for x in map(known.of, reversed(operands)) if x is not None}
    if form is Form.NUMPY and args and result is args[0] and known.of(result) and not result.scalar:
        is_update = any(result is x for x in leaves((args[1:], kwargs)))
        result = result if is_update else known.plain_view(result)
    name = function if form is Form.METHOD else getattr(function, "__name__", "")
    use = Use(form, name, function, args, kwargs, result, frame, operands)
    for origin in found.values():
        origin.follow(use)
    return use.result


def observed(method: Function, name: str | None = None) -> Function:
    name = name or method.__name__

    @functools.wraps(method)
    def observing(*args: Any, **kwargs: Any) -> Any:
        return observe(Form.METHOD, name, args, kwargs, method(*args, **kwargs))

    return observing  # type: ignore[return-value]


def observed_class(kind: Class) -> Class:
    """Observes each method, operator and property. NumPy's protocols see to themselves."""
    for name, member in list(vars(kind).items()):
        if isinstance(member, property) and member.fget:
            setattr(kind, name, member.getter(observed(member.fget, name)))
        elif isinstance(member, FunctionType) and not name.startswith("__array"):
            setattr(kind, name, observed(member, name))
    return kind
