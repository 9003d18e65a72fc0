"""Python's operations, done as Python does them, but so that no active value is lost from sight.

Each method takes the site in the user's function first. What only moves references about needs no
note, because numbers are known by identity and arrays by their memory.
"""

from __future__ import annotations

import ast
import collections
import functools
import inspect
import itertools
import operator
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from weavepy.compiler.autodiff.tape import callees, opaque
from weavepy.compiler.autodiff.tape.cotangents import ARRAYS, NUMBERS, root_of
from weavepy.compiler.autodiff.tape.formulas import Formula, Site
from weavepy.compiler.autodiff.tape.recording import Tape, is_array, is_numbers, items_in
from weavepy.compiler.autodiff.tape.rewriting import RUNNER, Rewritten
from weavepy.compiler.capture import bytecode
from weavepy.compiler.syntax.source import NoSource, source_of

# By the node: the name in `operator`, and the symbol.
OPERATORS: dict[type, tuple[str, str]] = {
    **{ast.Add: ("add", "+"), ast.Sub: ("sub", "-"), ast.Mult: ("mul", "*")},
    **{ast.Div: ("truediv", "/"), ast.FloorDiv: ("floordiv", "//"), ast.Mod: ("mod", "%")},
    **{ast.Pow: ("pow", "**"), ast.MatMult: ("matmul", "@"), ast.BitAnd: ("and", "&")},
    **{ast.BitOr: ("or", "|"), ast.BitXor: ("xor", "^"), ast.LShift: ("lshift", "<<")},
    **{ast.RShift: ("rshift", ">>"), ast.USub: ("neg", "-"), ast.UAdd: ("pos", "+")},
    **{ast.Invert: ("invert", "~"), ast.Lt: ("lt", "<"), ast.LtE: ("le", "<=")},
    **{ast.Gt: ("gt", ">"), ast.GtE: ("ge", ">="), ast.Eq: ("eq", "=="), ast.NotEq: ("ne", "!=")},
}
_COMPARISONS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)
HOLDERS = frozenset(
    {list, tuple, dict, set, frozenset, range}
    | {collections.deque, collections.OrderedDict, collections.defaultdict}
)
_PLAIN_DESCRIPTORS = (
    *(types.FunctionType, types.MemberDescriptorType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, types.ClassMethodDescriptorType, staticmethod, classmethod),
    type(collections.namedtuple("_", "a").a),  # type: ignore[attr-defined]
)
_CONVERSIONS: dict[str, Callable[[Any], str]] = {"a": ascii, "r": repr, "s": str}
_LONGEST_SETTING = 8  # A longer list of ints is data.

_rewritten: weakref.WeakKeyDictionary[types.CodeType, dict[int, Rewritten | None]]
_rewritten = weakref.WeakKeyDictionary()


def rewritten(function: Any) -> Rewritten | None:
    """None unless it is a function of the user's, with its source."""
    if type(function) is not types.FunctionType or not callees.is_followed(function):
        return None
    code, namespace = bytecode.original(function.__code__), function.__globals__
    known = _rewritten.setdefault(code, {})
    if id(namespace) not in known or ((found := known[id(namespace)]) and not found.is_current()):
        # A copy does not keep the entry alive. A generator can be rewritten, though not split.
        model = code.replace(co_flags=code.co_flags & ~inspect.CO_GENERATOR)
        try:
            known[id(namespace)] = Rewritten(source_of(model, namespace), namespace)
        except NoSource:
            known[id(namespace)] = None
    return known[id(namespace)]


def member(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def is_computed(found: Any) -> bool:
    """Whether reading this member of a class runs code."""
    return hasattr(found, "__get__") and not isinstance(found, _PLAIN_DESCRIPTORS)


class _Setter:
    """The target of an assignment."""

    def __init__(self, assign: Callable[..., None], site: Site, owner: Any) -> None:
        self._assign, self._site, self._owner = assign, site, owner

    def __setitem__(self, key: Any, value: Any) -> None:
        self._assign(self._site, value, self._owner, key)


class _Attributes:
    """Those of an array as items, so that the sweep can undo an assignment to one."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, name: str) -> Any:
        return getattr(self._array, name)

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._array, name, value)


class _Manager:
    def __init__(self, runner: Runner, site: Site, real: Any, pattern: Any) -> None:
        self._runner, self._site, self._real, self._pattern = runner, site, real, pattern

    def __enter__(self) -> Any:
        value = self._runner.call(self._site, self._real.__enter__)
        return self._runner.unpack(self._site, value, self._pattern)

    def __exit__(self, *details: Any) -> Any:
        return self._runner.call(self._site, self._real.__exit__, *details)


class Runner(Tape):
    def call(self, site: Site, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _special(self, site: Site, function: Callable[..., Any], name: str, *args: Any) -> Any:
        """Follows the first operand's special method if it is the user's, or calls `function`."""
        method = member(type(args[0]), name)
        if method is not None and callees.is_followed(method):
            return self.call(site, method.__get__(args[0], type(args[0])), *args[1:])
        is_plain = isinstance(args[0], opaque.CONTAINERS) or callees.is_followed(args[0])
        only_reads = not name.startswith("__set") or (
            is_plain and not isinstance(args[0], np.ndarray)
        )
        return opaque.call(self, site, function, args, {}, only_reads)

    # ---- Operators ----

    def operand(self, site: Site, value: Any) -> Any:
        """As a formula takes it. NotImplemented if none does."""
        if is_numbers(value) or self.is_setting(value):
            return value
        value = list(value) if type(value) is collections.deque else value
        if type(value) is range or not isinstance(value, list | tuple):
            return np.array(value) if type(value) is range else NotImplemented
        if len(value) <= _LONGEST_SETTING and self.is_setting(tuple(value)):
            has_names = any(type(x) is str for x in items_in(value))  # as a dtype's fields have
            return NotImplemented if has_names else tuple(value)
        if not all(map(is_numbers, items_in(value))):
            return NotImplemented
        try:
            packed = np.array(value)
        except ValueError:
            return NotImplemented
        self.join(packed, value, None)
        return packed if is_array(packed) else NotImplemented

    def step_through(self, formula: Formula, operands: Sequence[Any]) -> Any:
        values = dict(zip(formula.names, operands, strict=True)) | formula.callees
        root = formula.body[0].value  # type: ignore[attr-defined]

        def value(node: Any) -> Any:
            match node:
                case ast.Name(name):
                    return values[name]
                case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                    in_place = formula.is_update and node is root
                    return self.operate(formula, type(op), (value(left), value(right)), in_place)
                case ast.UnaryOp(ast.Not(), operand):
                    return not value(operand)
                case ast.UnaryOp(op, operand):
                    return self.operate(formula, type(op), (value(operand),))
                case ast.Attribute(owner, name):
                    return self.attribute(formula, value(owner), name)
                case ast.Call(function, args, keywords):
                    kwargs = ((str(x.arg), value(x.value)) for x in keywords)
                    return self.call(formula, value(function), *map(value, args), **dict(kwargs))
                case ast.Tuple(items) | ast.List(items):
                    return (tuple if isinstance(node, ast.Tuple) else list)(map(value, items))
            return node.value

        return value(root)

    def operate(self, site: Site, op: type, args: tuple[Any, ...], in_place: bool = False) -> Any:
        name, symbol = OPERATORS[op]
        function = getattr(operator, f"__{'i' * in_place}{name}__")
        first, last = args[0], args[-1]
        if op in _COMPARISONS:
            return function(*args)
        scalars = np.inexact if op is ast.Mult else np.number | np.bool_  # An int repeats a list.
        has_array = any(is_array(x) or isinstance(x, scalars) for x in args)
        own = (member(type(first), f"__{prefix}{name}__") for prefix in {"", "i" * in_place})
        is_own = any(x is not None and callees.is_followed(x) for x in own)
        if (
            in_place
            and isinstance(first, list | collections.deque)
            and op is ast.Add
            and not is_own
        ):
            return function(first, self.iterate(site, last))
        if in_place and type(first) in HOLDERS and isinstance(first, dict) and op is ast.BitOr:
            self.call(site, first.update, last)
            return first
        is_plain = not has_array and any(type(x) in HOLDERS or type(x) is str for x in args)
        if is_plain and not any(map(callees.is_followed, args)):
            is_text = any(type(x) is str for x in args)  # which may show an active value
            return opaque.call(self, site, function, args, {}, True) if is_text else function(*args)
        # A sequence is an array only beside NumPy's values, and if NumPy's operator is called.
        defers = getattr(type(last), "__array_ufunc__", ...) is None
        is_numpys = has_array and not is_own and not defers
        operands = [self.operand(site, x) if is_numpys else x for x in args]
        if all(x is not NotImplemented if is_numpys else is_numbers(x) for x in operands):
            text = f"return a0 {symbol} a1" if len(args) == 2 else f"return {symbol}a0"
            result = self.apply(site.formula(text, len(args)), *operands)
            return self._write_back(first, result) if in_place and is_array(first) else result
        methods = [(first, f"__i{name}__", args[1:])] * in_place + [
            (first, f"__{name}__", args[1:])
        ]
        defers = defers or member(type(last), "__array_priority__")
        if len(args) == 2 and (not is_array(first) or defers):
            methods.append((last, f"__r{name}__", (first,)))
        for owner, special, rest in methods:
            method = member(type(owner), special)
            if method is not None and callees.is_followed(method):
                result = self.call(site, getattr(owner, special), *rest)
                if result is not NotImplemented:
                    return result
            elif method is not None and not is_numbers(owner):
                break
        return opaque.call(self, site, function, args, {}, not in_place)

    def update(self, formula: Formula, old: Any, *operands: Any) -> Any:
        new = self.apply(formula, old, *operands)
        return self._write_back(old, new) if type(old) in ARRAYS and new is not old else new

    def update_item(self, formula: Formula, owner: Any, key: Any, old: Any, *operands: Any) -> None:
        if not is_array(owner) or type(old) not in ARRAYS:
            return self.store(formula, self.update(formula, old, *operands), owner, key)
        self.store(formula, _fitting(old, self.apply(formula, old, *operands)), owner, key)

    def _write_back(self, old: Any, new: Any) -> Any:
        if type(new) not in NUMBERS and type(new) not in ARRAYS:
            return new
        self.write(old, ..., _fitting(old, new))
        return old

    # ---- Subscripts and attributes ----

    def load(self, site: Site, owner: Any, key: Any) -> Any:
        kind = type(owner)
        if kind in ARRAYS and owner.dtype.kind in "fciub":
            return self.read(owner, key)
        if kind is collections.defaultdict and owner.default_factory and key not in owner:
            owner[key] = self.call(site, owner.default_factory)
        if kind in HOLDERS or isinstance(owner, type):
            return owner[key]
        if kind is np.flatiter and owner.base.flags.c_contiguous and type(key) is not slice:
            return self.load(site, owner.base.reshape(-1), key)
        if (owner is np.r_ or owner is np.c_) and all(map(is_numbers, items_in(key))):
            parts = key if type(key) is tuple else (key,)
            self.join(result := owner[parts], parts, lambda x: owner[tuple(x)])
            return result
        if kind in NUMBERS and id(owner) in self.active:
            return self.read(self.apply(site.formula("return f(a0)", 1, np.array), owner), key)
        return self._special(site, operator.getitem, "__getitem__", owner, key)

    def store(self, site: Site, value: Any, owner: Any, key: Any) -> None:
        kind = type(owner)
        if kind in ARRAYS and owner.dtype.kind in "fciub":
            if is_numbers(value):
                return self.write(owner, key, value)
            if (operand := self.operand(site, value)) is not NotImplemented:
                return self.write(owner, key, operand)
            if not opaque.holds_active(self, opaque.reachable([value])):
                return self.write(owner, key, value)
        elif kind in HOLDERS:
            owner[key] = self.iterate(site, value) if type(key) is slice else value
            return None
        elif kind in ARRAYS and type(key) is str:
            return self.store(site, value, owner[key], ...)
        elif kind is np.flatiter and owner.base.flags.c_contiguous and type(value) in NUMBERS:
            return self.store(site, value, owner.base.reshape(-1), key)
        self._special(site, operator.setitem, "__setitem__", owner, key, value)

    def attribute(self, site: Site, owner: Any, name: str) -> Any:
        kind = type(owner)
        if kind in NUMBERS and name in ("real", "imag", "T") and id(owner) in self.active:
            return self.apply(site.formula(f"return a0.{name}", 1), owner)
        if kind in ARRAYS or kind in HOLDERS or kind in NUMBERS:
            return getattr(owner, name)
        if id(owner) in self.tainted or kind is super:
            return opaque.call(self, site, getattr, (owner, name), {}, True)
        found = member(kind, name)
        if type(found) is property and found.fget and callees.is_followed(found.fget):
            return self.call(site, found.fget, owner)
        if type(found) is functools.cached_property and hasattr(owner, "__dict__"):
            if name not in vars(owner):
                vars(owner)[name] = self.call(site, found.func, owner)
            return vars(owner)[name]
        runs_code = is_computed(found)
        if found is None and name not in getattr(owner, "__dict__", ()):
            runs_code = member(kind, "__getattr__") is not None
        if runs_code or type(kind.__getattribute__) is types.FunctionType:
            return opaque.call(self, site, getattr, (owner, name), {}, True)
        return getattr(owner, name)

    def assign(self, site: Site, value: Any, owner: Any, name: str) -> None:
        kind = type(owner)
        found = member(kind, name)
        if isinstance(owner, np.ndarray) and name in ("real", "imag"):
            self.store(site, value, getattr(owner, name), ...)
        elif isinstance(owner, np.ndarray) and name in ("shape", "strides", "dtype"):
            self.refuse_reshaping(site, owner)
            self.log(_Attributes(owner), name, getattr(owner, name))  # A note may need its shape.
            setattr(owner, name, value)
        elif type(found) is property and found.fset and callees.is_followed(found.fset):
            self.call(site, found.fset, owner, value)
        elif type(kind.__setattr__) is types.FunctionType or (
            hasattr(found, "__set__") and not isinstance(found, _PLAIN_DESCRIPTORS)
        ):
            self._special(site, setattr, "__setattr__", owner, name, value)
        else:
            setattr(owner, name, value)

    def refuse_reshaping(self, site: Site, array: Any) -> None:
        if self.slot_of(array) or id(root_of(array)) in self.saved:
            raise site.crossing("it changes the layout of an array that the gradient needs")

    def items_of(self, site: Site, owner: Any) -> _Setter:
        return _Setter(self.store, site, owner)

    def attributes_of(self, site: Site, owner: Any) -> _Setter:
        return _Setter(self.assign, site, owner)

    def subject(self, site: Site, value: Any, names: tuple[str, ...]) -> Any:
        """Of a `match`, which reads those attributes, and positional ones, out of our sight."""
        found = opaque.reachable([value])
        for kind in {type(x) for x in found.values() if callees.is_followed(x)}:
            read = (*names, *getattr(kind, "__match_args__", ()))
            runs_code = any(is_computed(member(kind, name)) for name in read) or any(
                opaque.is_callback(member(kind, name)) for name in ("__getattr__", "__getitem__")
            )
            if runs_code and opaque.holds_active(self, found):
                raise site.crossing("a pattern may read a computed attribute or item")
        return value

    def manage(self, site: Site, manager: Any, pattern: Any = None) -> Any:
        is_manager = hasattr(type(manager), "__enter__") and hasattr(type(manager), "__exit__")
        return _Manager(self, site, manager, pattern) if is_manager else manager

    # ---- F-strings, from which a number could be read again ----

    def show(self, site: Site, value: Any, conversion: int, style: str) -> Any:
        if conversion >= 0:
            value = opaque.call(self, site, _CONVERSIONS[chr(conversion)], (value,), {}, True)
        return opaque.call(self, site, format, (value, style), {}, True)

    def text(self, site: Site, *pieces: str) -> str:
        text = "".join(pieces)
        if any(id(piece) in self.tainted for piece in pieces):
            self.tainted[id(text)] = text, site
        return text

    # ---- Iteration ----

    def iterate(self, site: Site, items: Any, pattern: Any = None) -> Any:
        """Something to loop over in its place. With a `pattern`, each item is to be unpacked."""
        if pattern is not None:
            return (self.unpack(site, item, pattern) for item in self.iterate(site, items))
        kind = type(items)
        if kind in HOLDERS or not (hasattr(kind, "__iter__") or hasattr(kind, "__getitem__")):
            return items
        if is_array(items):
            is_floats = items.ndim == 1 and items.dtype.kind in "fc"
            return (
                map(functools.partial(self.read, items), range(len(items))) if is_floats else items
            )
        if kind in NUMBERS or self.is_open(items):
            return items
        if kind is np.flatiter and items.base.flags.c_contiguous and not items.index:
            return self.iterate(site, items.base.reshape(-1))
        iterator = self._special(site, iter, "__iter__", items)
        return iterator if self.is_open(iterator) else self._each(site, iterator)

    def is_open(self, items: Any) -> bool:
        """Whether an iterable only hands on what it holds, or else computes under our eyes."""
        kind = type(items)
        if id(items) in self.tainted:
            return False
        if kind is types.GeneratorType:
            code = items.gi_code
            return RUNNER in code.co_freevars or code.co_filename.startswith(_OWN_FOLDER)
        is_tuple = isinstance(items, tuple) and kind.__iter__ is tuple.__iter__
        return is_tuple or (kind.__module__ in ("builtins", "itertools") and kind is not memoryview)

    def _each(self, site: Site, iterator: Any) -> Iterator[Any]:
        while True:
            try:
                item = self._special(site, next, "__next__", iterator)
            except StopIteration:
                return
            yield item

    def unpack(self, site: Site, value: Any, pattern: Any) -> Any:
        if type(pattern) is not tuple:
            return value
        items = self.iterate(site, value)
        if not any(type(x) is tuple for x in pattern):
            return items
        if ... not in pattern:
            items = list(itertools.islice(items, len(pattern) + 1))
        else:
            items, at = list(items), pattern.index(...)
            pattern = pattern[:at] + (None,) * (len(items) - len(pattern) + 1) + pattern[at + 1 :]
        if len(items) != len(pattern):
            return items
        return [self.unpack(site, *pair) for pair in zip(items, pattern, strict=True)]


_OWN_FOLDER = __file__.removesuffix("running.py")


def _fitting(old: Any, new: Any) -> Any:
    """The result of an operator in place. NumPy raises if its shape or its kind is wrong."""
    if isinstance(new, np.ndarray | np.generic) and (new.dtype, new.shape) != (
        old.dtype,
        old.shape,
    ):
        np.maximum(new, new, out=np.empty_like(old))
    return new
