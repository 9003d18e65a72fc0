"""The calls of a taped function: each is followed, differentiated as one formula, or opaque."""

from __future__ import annotations

import ast
import collections
import copy
import dataclasses
import functools
import itertools
import math
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from weavepy.compiler.autodiff import transforms
from weavepy.compiler.autodiff.custom import custom_vjp
from weavepy.compiler.autodiff.nesting import map_leaves
from weavepy.compiler.autodiff.tape import callees, opaque, own_rules
from weavepy.compiler.autodiff.tape.cotangents import NUMBERS, detached
from weavepy.compiler.autodiff.tape.formulas import Site
from weavepy.compiler.autodiff.tape.recording import is_array, is_inexact, is_numbers, items_in
from weavepy.compiler.autodiff.tape.running import (
    HOLDERS,
    OPERATORS,
    Runner,
    is_computed,
    member,
    rewritten,
)
from weavepy.compiler.call import Fused
from weavepy.compiler.capture import ABSENT
from weavepy.compiler.syntax.newer import positional_arguments

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
# Their results hold no number that they have made of an operand's.
_HARMLESS = frozenset(
    {
        len,
        range,
        isinstance,
        issubclass,
        type,
        id,
        int,
        bool,
        slice,
        hasattr,
        callable,
        print,
        super,
    }
    | {functools.partial, itertools.repeat}
)
# They hand on the items of their operands.
_COLLECTORS = frozenset(
    {list, tuple, set, zip, enumerate, iter, sorted, filter, any, all, collections.deque}
    | {itertools.chain, itertools.cycle, itertools.islice, itertools.pairwise, itertools.product}
    | {itertools.combinations, itertools.permutations, itertools.zip_longest}
)
# The methods of containers that keep the items of their operands start so.
_ITERATING = ("extend", "intersection", "symmetric_difference", "union", "update")
_BY_OPERATOR = {getattr(operator, f"__{name}__"): op for op, (name, _) in OPERATORS.items()}
_IN_PLACE = {
    vars(operator)[f"i{name}"]: op
    for op, (name, _) in OPERATORS.items()
    if f"i{name}" in vars(operator)
}
_ADDING_AT = frozenset({np.add.at, np.subtract.at})
_ADD, _MULTIPLY = _BY_OPERATOR[operator.add], _BY_OPERATOR[operator.mul]


class Caller(Runner):
    """In a `trial`, it gives up early on what a trace of the whole function would do better."""

    def __init__(self, is_trial: bool) -> None:
        super().__init__()
        self.is_trial = is_trial
        self._cell = types.CellType(self)
        self._followed: dict[Any, Any] = {}  # the functions that hold no state of their own

    def close(self) -> None:
        self.stop()
        self.notes.clear()
        self._followed.clear()
        # A generator may outlive the call, and the tape must not wait for the garbage collector.
        self._cell.cell_contents = _AFTERWARDS

    def call(self, site: Site, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        kind: Any = type(function)
        formula = site.calls.get(function) if site.calls and not kwargs and kind.__hash__ else None
        if formula and len(args) == len(formula.names) and all(map(is_numbers, args)):
            return self.apply(formula, *args)
        if kind is types.FunctionType:
            if followed := self._followed.get(function) or self._follow(function):
                return followed(*args, **kwargs)
        elif kind is types.MethodType and _is_ours_to_call(function.__func__):
            return self.call(site, function.__func__, function.__self__, *args, **kwargs)
        elif kind is types.BuiltinMethodType and not isinstance(
            function.__self__, types.ModuleType
        ):
            if (result := self._method(site, function, args, kwargs)) is not ABSENT:
                return result
        elif isinstance(function, functools.partial):
            kwargs = function.keywords | kwargs
            return self.call(site, function.func, *positional_arguments(function, args), **kwargs)
        elif kind is custom_vjp:
            return own_rules.call_custom(self, site, function, args, kwargs)
        elif isinstance(function, Fused) and function._transform is not None:
            return self._gradient(site, function, args, kwargs)
        elif isinstance(function, Fused) and callees.is_followed(function.__wrapped__):
            if "out" not in kwargs or function._signature.declares_out:
                return self.call(site, function.__wrapped__, *args, **kwargs)
        elif isinstance(function, type) and callees.is_followed(function):
            return self._construct(site, function, args, kwargs)
        elif type(method := member(kind, "__call__")) is types.FunctionType and rewritten(method):
            return self.call(site, method, function, *args, **kwargs)
        result = self._library(site, function, args, kwargs) if kind.__hash__ else ABSENT
        return opaque.call(self, site, function, args, kwargs) if result is ABSENT else result

    def _follow(self, function: Any) -> Any:
        followed = (found := rewritten(function)) and found.bound(function, self._cell)
        if followed and "<locals>" not in function.__qualname__:
            self._followed[function] = followed
        return followed

    def _construct(self, site: Site, kind: Any, args: Args, kwargs: Kwargs) -> Any:
        start = kind.__init__
        is_plain = kind.__new__ is object.__new__ and type(kind).__call__ is type.__call__
        if is_plain and rewritten(start):
            instance = object.__new__(kind)
            self.call(site, start, instance, *args, **kwargs)
            return instance
        if _only_stores(kind) and not hasattr(kind, "__post_init__"):
            return kind(*args, **kwargs)
        if is_plain and _only_stores(kind) and kind.__dictoffset__:
            instance, later = object.__new__(kind), []
            vars(instance)["__post_init__"] = lambda *values: later.append(values)
            start(instance, *args, **kwargs)
            del vars(instance)["__post_init__"]
            for values in later:
                self.call(site, instance.__post_init__, *values)
            return instance
        only_reads = dataclasses.is_dataclass(kind) and not hasattr(kind, "__post_init__")
        return opaque.call(self, site, kind, args, kwargs, only_reads or None)

    # ---- Libraries. These give ABSENT for a call that they have not made. ----

    def _library(self, site: Site, function: Any, args: Args, kwargs: Kwargs) -> Any:
        if function in _HARMLESS:
            return function(*args, **kwargs)
        if function in _COLLECTORS or function in (max, min):
            return self._collect(site, function, args, kwargs)
        if function is dict and all(type(x) is dict for x in args):
            return dict(*args, **kwargs)
        if function in (abs, float, complex) and len(args) == 1 and not is_numbers(args[0]):
            method = member(type(args[0]), f"__{function.__name__}__")
            if opaque.is_callback(method):
                result = self.call(site, method, args[0])
                return result if function is abs else self.call(site, function, result)
        if function in _IN_PLACE and len(args) == 2 and not kwargs:
            return self.operate(site, _IN_PLACE[function], args, in_place=True)
        if function in _BY_OPERATOR and not kwargs:
            return self.operate(site, _BY_OPERATOR[function], args)
        if function in _STAND_INS:
            return _STAND_INS[function](self, site, *args, **kwargs)
        if function in (transforms.grad, transforms.value_and_grad):
            return own_rules.gradient_function(site, function, args, kwargs)
        if function in _ADDING_AT and len(args) == 3 and not kwargs and is_array(args[0]):
            array, key, value = *args[:2], self.operand(site, args[2])
            if is_numbers(value) and array.dtype.kind in "fc" and is_inexact(value):
                if function == np.subtract.at:
                    value = self.operate(site, ast.USub, (value,))
                return self.add_at(array, key, value)
        if not callees.is_differentiable(function):
            return ABSENT
        name = getattr(function, "__name__", "")
        if name in callees.BLIND:
            return function(*args, **kwargs)
        target = callees.target_of(function, len(args), kwargs)
        if name in callees.JOINERS and args and isinstance(args[0], list | tuple) and not target:
            return self._join(function, args, kwargs)
        return self._traced(site, function, args, kwargs, target)

    def _collect(self, site: Site, function: Any, args: Args, kwargs: Kwargs) -> Any:
        """What it iterates over and what it calls are both followed."""
        if kwargs.get("key") is not None:
            kwargs = kwargs | {"key": functools.partial(self.call, site, kwargs["key"])}
        if "iterable" in kwargs:
            kwargs = kwargs | {"iterable": self.iterate(site, kwargs["iterable"])}
        if function in (max, min) and len(args) != 1:
            return function(*args, **kwargs)
        if function in (iter, filter) and len(args) == 2 and callable(args[0]):
            last = self.iterate(site, args[1]) if function is filter else args[1]
            return function(functools.partial(self.call, site, args[0]), last, **kwargs)
        return function(*[self.iterate(site, x) for x in args], **kwargs)

    def _method(self, site: Site, method: Any, args: Args, kwargs: Kwargs) -> Any:
        owner, name = method.__self__, method.__name__
        if type(owner) in HOLDERS:
            if isinstance(owner, dict) and name == "update":
                pairs = functools.partial(self.iterate, site, pattern=(None, None))
                args = tuple(x if hasattr(x, "keys") else pairs(x) for x in args)
            elif name.startswith(_ITERATING):
                args = tuple(self.iterate(site, x) for x in args)
            return method(*args, **kwargs)
        if not is_numbers(owner):
            return ABSENT
        if name == "resize":
            self.refuse_reshaping(site, owner)
        elif name in ("item", "tolist") and self.slot_of(owner):
            method(*args, **kwargs)  # for its errors
            return self._as_python(site, owner, name == "item", args)
        elif name in callees.METHODS or name in callees.TRACED_WRITERS:
            twin = getattr(np, name, None) or getattr(np.ndarray, name)
            target = callees.target_of(twin, len(args) + 1, kwargs)
            return self._traced(site, name, (owner, *args), kwargs, target)
        return ABSENT

    def _as_python(self, site: Site, value: Any, is_item: bool, index: Args) -> Any:
        if isinstance(value, np.ndarray):
            if value.ndim and not is_item:
                return [self._as_python(site, x, False, ()) for x in self.iterate(site, value)]
            key: Any = index[0] if len(index) == 1 else index or 0
            is_flat = not isinstance(key, tuple)
            value = self.read(
                value, np.unravel_index(key % value.size, value.shape) if is_flat else key
            )
        return self.apply(site.formula("return f(a0)", 1, type(value.item())), value)

    def _join(self, function: Any, args: Args, kwargs: Kwargs) -> Any:
        if not all(map(is_numbers, items_in(args[0]))):
            return ABSENT
        result = function(*args, **kwargs)
        if not is_array(result):
            return ABSENT
        axis = {"axis": kwargs["axis"]} if "axis" in kwargs else {}
        rest, is_in_order = args[1:], "array" in function.__name__
        self.join(result, args[0], None if is_in_order else lambda x: function(x, *rest, **axis))
        return result

    def _traced(
        self, site: Site, function: Any, args: Args, kwargs: Kwargs, target: int | str | None
    ) -> Any:
        """`function` may be the name of a method. It writes to the operand `target`, if any."""
        given = [*args, *kwargs.values()]
        at = len(args) + list(kwargs).index(target) if isinstance(target, str) else target
        if at is not None and at < len(given) and type(given[at]) is tuple and len(given[at]) == 1:
            given[at] = given[at][0]
        is_indexed = getattr(function, "__name__", "") == "at" and len(given) > 1
        keys = given[1] if is_indexed and type(given[1]) is tuple else None
        if is_indexed and type(given[1]) is list:
            given[1] = np.array(given[1])
        names = [f"a{number}" for number in range(len(given))]
        if keys:  # Each index is an operand.
            extra = [f"a{number}" for number in range(len(given), len(given) + len(keys))]
            names[1], given[1] = f"({', '.join(extra)},)", None
            given += [np.array(x) if type(x) is list else x for x in keys]
        operands = [self.operand(site, x) for x in given]
        if any(x is NotImplemented for x in operands) or not all(map(str.isidentifier, kwargs)):
            return ABSENT
        listed = names[: len(args)] + list(map("{}={}".format, kwargs, names[len(args) :]))
        callee = None if isinstance(function, str) else function
        call = f"f({', '.join(listed)})" if callee else f"a0.{function}({', '.join(listed[1:])})"
        if at is None or (at < len(given) and given[at] is None):
            formula = site.formula(f"return {call}", len(given), callee)
            if callee and at is None and not kwargs and callees.is_differentiable(callee):
                site.calls = {callee: formula}
            return self.apply(formula, *operands)
        if at >= len(given) or not is_array(given[at]):
            return ABSENT
        text = f"a{at} = a{at}.copy()\n{call}\nreturn a{at}"
        self.write(given[at], ..., self.apply(site.formula(text, len(given), callee), *operands))
        return (
            None if getattr(function, "__name__", function) in callees.TRACED_WRITERS else given[at]
        )

    def _gradient(self, site: Site, function: Fused, args: Args, kwargs: Kwargs) -> Any:
        is_flat = all(map(is_numbers, (*args, *kwargs.values())))
        request: Any = getattr(function._transform, "request", None)
        is_flat = is_flat and bool(request) and not request.has_aux
        is_flat = is_flat and not (request.several and request.kind == "value_and_grad")
        if is_flat and own_rules.can_be_traced_later(self, site, function):
            return self._traced(site, function, args, kwargs, None)
        if self.is_trial and opaque.holds_active(self, opaque.reachable([function, args, kwargs])):
            raise site.crossing("it takes a gradient of its own")
        return opaque.call(self, site, function, args, kwargs, True)


_AFTERWARDS = Caller(False)


def _is_ours_to_call(function: Any) -> bool:
    return isinstance(function, Fused | custom_vjp) or opaque.is_callback(function)


def _only_stores(kind: Any) -> bool:
    """Whether making one, but for its `__post_init__`, does no more than store its arguments.

    Such a call needs no search, which would take as long as the history that a state links to.
    """
    if type(kind).__call__ is not type.__call__:
        return False
    if issubclass(kind, tuple):
        module = getattr(kind.__new__, "__globals__", {}).get("__name__", "")
        return module.startswith("namedtuple_") and kind.__init__ is object.__init__
    code = getattr(kind.__init__, "__code__", None)
    options = getattr(kind, "__dataclass_params__", None)
    if not (options and code and code.co_filename == "<string>"):
        return False
    return (
        kind.__new__ is object.__new__
        and (options.frozen or kind.__setattr__ is object.__setattr__)
        and all(
            x.default_factory in (dataclasses.MISSING, *HOLDERS)
            and not is_computed(member(kind, x.name))
            for x in dataclasses.fields(kind)
        )
    )


# ---- What stands in for Python's functions. Each takes the caller and the site first. ----


def _fold(op: type, caller: Caller, site: Site, items: Any, start: Any) -> Any:
    for item in caller.iterate(site, items):
        start = caller.operate(site, op, (start, item))
    return start


def _sum(caller: Caller, site: Site, items: Any, /, start: Any = 0) -> Any:
    items = list(caller.iterate(site, items))
    if all(type(x) in NUMBERS and not caller.slot_of(x) for x in (start, *items)):
        return sum(items, start)
    return _fold(_ADD, caller, site, items, start)


def _reduce(caller: Caller, site: Site, function: Any, items: Any, *start: Any) -> Any:
    step = functools.partial(caller.call, site, function)
    return functools.reduce(step, caller.iterate(site, items), *start)


def _map(caller: Caller, site: Site, function: Any, *lists: Any, **options: Any) -> Iterator[Any]:
    step = functools.partial(caller.call, site, function)
    return map(step, *[caller.iterate(site, x) for x in lists], **options)


def _reversed(caller: Caller, site: Site, items: Any) -> Any:
    if is_array(items) and items.ndim:
        return iter(caller.iterate(site, items[::-1]))
    return reversed(items) if type(items) in HOLDERS else ABSENT


def _next(caller: Caller, site: Site, iterator: Any, *default: Any) -> Any:
    is_iterator = hasattr(iterator, "__next__")
    return next(caller.iterate(site, iterator) if is_iterator else iterator, *default)


def _getattr(caller: Caller, site: Site, owner: Any, name: str, *default: Any) -> Any:
    try:
        return caller.attribute(site, owner, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def _copy(caller: Caller, site: Site, value: Any) -> Any:
    if type(value) in NUMBERS:
        return value
    return caller.call(site, np.copy, value) if is_array(value) else ABSENT


def _deepcopy(caller: Caller, site: Site, value: Any, *memo: Any) -> Any:
    """The copies of active arrays are made beforehand, for `deepcopy` to find in its memo."""
    if memo or is_numbers(value):
        return _copy(caller, site, value)
    made = {
        key: x if type(x) in NUMBERS else caller.call(site, np.copy, x)
        for key, x in opaque.reachable([value]).items()
        if is_numbers(x) and caller.slot_of(x)
    }
    return opaque.call(caller, site, copy.deepcopy, (value, made), {}, True)


def _nditer(caller: Caller, site: Site, /, *args: Any, **kwargs: Any) -> Any:
    """Its items do not tell which array they are views of, so writes to them would be missed."""
    items = opaque.call(caller, site, np.nditer, args, kwargs, True)
    if items.has_delayed_bufalloc or (
        not items.finished and any(x.flags.writeable for x in items[:])
    ):
        raise site.crossing("numpy.nditer may write to an array")
    return items


def _stop_gradient(caller: Caller, site: Site, x: Any) -> Any:
    return map_leaves(lambda leaf, _: detached(leaf) if is_inexact(leaf) else leaf, x)


_STAND_INS: dict[Any, Callable[..., Any]] = {
    sum: _sum,
    math.prod: lambda caller, site, items, start=1: _fold(_MULTIPLY, caller, site, items, start),
    functools.reduce: _reduce,
    map: _map,
    reversed: _reversed,
    next: _next,
    pow: lambda caller, site, *args: ABSENT if args[2:] else caller.call(site, operator.pow, *args),
    getattr: _getattr,
    setattr: lambda caller, site, owner, name, value: caller.assign(site, value, owner, name),
    operator.getitem: Caller.load,
    operator.setitem: lambda caller, site, owner, key, value: caller.store(site, value, owner, key),
    np.nditer: _nditer,
    copy.copy: _copy,
    copy.deepcopy: _deepcopy,
    transforms.stop_gradient: _stop_gradient,
}
