"""What a kernel reads of Python's objects, and the tests that each call makes of those."""

from __future__ import annotations

import builtins
import inspect
import types
from collections.abc import Callable, Hashable
from typing import Any

from weavepy.compiler.capture import ABSENT, classes, kinds
from weavepy.compiler.capture.script import Opcode, Script, Source
from weavepy.compiler.scalar.layout import At, Code
from weavepy.compiler.scalar.values import Known, Unsupported
from weavepy.compiler.syntax.newer import global_in

Found = tuple[Any, Source]  # an object, and where each call finds its like
_HOOKS = ("__getattribute__", "__setattr__")


class Operands:
    """It outlasts the attempts at one kernel, and adds each test to the script only once."""

    def __init__(self, script: Script, code_of: Callable[[object], int]) -> None:
        self.script, self.code_of = script, code_of
        self.sources: list[Source] = []
        self.codes: list[int] = []
        self.places: list[int] = []
        self.word_count = int(At.RECORDS)
        self._objects: dict[int, Known] = {}
        self._answers: dict[Hashable, Any] = {}

    def once(self, key: Hashable, ask: Callable[[], Any]) -> Any:
        if key not in self._answers:
            self._answers[key] = ask()
        return self._answers[key]

    def record(self, real: object, source: Source) -> tuple[Code, int]:
        """Makes it an operand. Gives its code, and the place of its record."""
        if source not in self.sources:
            self.sources.append(source)
            self.codes.append(self.code_of(real))
            self.places.append(self.word_count)
            self.word_count += Code.of(self.codes[-1]).word_count
        at = self.sources.index(source)
        return Code.of(self.codes[at]), self.places[at]

    def known(self, real: Any, source: Source) -> Known:
        """For an object that is no number, array or sequence."""
        if id(real) in self._objects:
            first = self._objects[id(real)]
            self.once(("same", source), lambda: self._tie(source, first))
            return first
        is_fixed = real is None or real is ABSENT or callable(real) or inspect.ismodule(real)
        if is_fixed and not _is_made_anew(real):
            self.script.test(Opcode.EQUAL, source, real)
        else:
            self.script.test(Opcode.TYPE, source, type(real))
        found = Known(real, None if is_fixed and not _is_made_anew(real) else source)
        return self._objects.setdefault(id(real), found)

    def _tie(self, source: Source, first: Known) -> None:
        if first.source is None:
            self.script.test(Opcode.EQUAL, source, first.real)
        else:
            self.script.same(source, first.source)

    def source_of(self, known: Known) -> Source:
        return self.script.constant(known.real) if known.source is None else known.source

    def pinned(self, known: Known) -> Any:
        """Its value, which each call must then have too."""
        if known.source is not None:
            if not kinds.is_plain(known.real):
                raise Unsupported(f"it needs the value of a {type(known.real).__name__}")
            source = known.source
            self.once(("pin", source), lambda: self.script.test(Opcode.EQUAL, source, known.real))
        return known.real

    def keep_apart(self, known: Known) -> None:
        """For one that the loop changes: no other may turn out to be the same object."""
        for other in self._objects.values():
            if other.real is getattr(known.real, "__dict__", ABSENT) is not ABSENT:
                raise Unsupported("it changes an object whose `__dict__` it also reads")
            if other is not known and type(other.real) is type(known.real):
                pair = self.source_of(known), self.source_of(other)
                self.once(("apart", pair), lambda p=pair: self.script.distinct(p[0], p[1:]))  # type: ignore[misc]

    # ---- Reading ----

    def variable(self, namespace: dict[str, Any], name: str) -> Found:
        def read() -> Found:
            source = self.script.item(self.script.constant(namespace), name)
            if name in namespace or namespace is vars(builtins):
                return global_in(namespace, name, ABSENT), source
            self.script.pin(source, ABSENT)
            return self.variable(vars(builtins), name)

        found: Found = self.once(("variable", id(namespace), name), read)
        return found

    def item(self, known: Known, key: Any) -> Found:
        source = self.once(
            ("item", known.key, key), lambda: self.script.item(self.source_of(known), key)
        )
        return known.real.get(key, ABSENT), source

    def attribute(self, known: Known, name: str) -> Found:
        """Of a module, or of an object whose class has no say in it but to bind a method."""
        real, script = known.real, self.script
        if inspect.ismodule(real) and kinds.is_library(real):
            value = getattr(real, name, ABSENT)
            return value, script.constant(value)
        if inspect.ismodule(real):
            return self.variable(vars(real), name)
        self.require_plain(known, name)
        source = self.once(
            ("attribute", known.key, name), lambda: script.attribute(self.source_of(known), name)
        )
        return self.once(("value", source), lambda: getattr(real, name, ABSENT)), source

    def require_plain(self, known: Known, name: str, stored: bool = False) -> None:
        kind = type(known.real)
        found = classes.find(kind.__mro__, name)
        is_data = type(found) is types.MemberDescriptorType or not classes.is_descriptor(found)
        hooks = [classes.find(kind.__mro__, hook) for hook in _HOOKS[: 1 + stored]]
        if (
            not (is_data or (type(found) is types.FunctionType and not stored))
            or any(type(hook) is not types.WrapperDescriptorType for hook in hooks)
            or (kinds.is_library(kind) and kind is not types.SimpleNamespace)
            or inspect.getattr_static(known.real, name, ABSENT) is ABSENT
            or (stored and not classes.is_descriptor(found) and name not in vars(known.real))
        ):
            raise Unsupported(f"the attribute `{name}` of a {kind.__name__} is not a plain one")
        self.once(("class", id(kind)), lambda: classes.guard_members(self.script, kind))

    def part(self, known: Known, name: str) -> Found:
        """An attribute that never changes, of an object of a built-in class."""
        source = self.once(
            ("part", known.key, name), lambda: self.script.attribute(self.source_of(known), name)
        )
        return self.once(("value", source), lambda: getattr(known.real, name)), source

    def items(self, real: Any, source: Source) -> list[Found]:
        sources = self.once(("items", source), lambda: self.script.sequence(source, real))
        return list(zip(real, sources, strict=True))

    def defaults(self, known: Known) -> tuple[Found, Found]:
        """Tests a function's code, and gives its two kinds of defaults."""
        function = known.real
        sources = self.once(
            ("code", known.key), lambda: self.script.function(self.source_of(known), function)
        )
        return (function.__defaults__, sources[0]), (function.__kwdefaults__, sources[1])

    def cell(self, known: Known, name: str) -> Found:
        """After `defaults`."""
        at = known.real.__code__.co_freevars.index(name)
        source = self.once(
            ("cell", known.key, at), lambda: self.script.cell(self.source_of(known), at)
        )
        return kinds.cell_content(known.real.__closure__[at]), source


def _is_made_anew(value: Any) -> bool:
    """Whether the next call may well have another that is as good: a closure, a bound method."""
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return not isinstance(
            value.__self__, types.ModuleType | type | None
        ) and not _is_module_method(value)
    return callable(value) and not isinstance(value, type) and not kinds.is_library(value)


def _is_module_method(method: Any) -> bool:
    """As `random.random` is."""
    homes = (inspect.getmodule(type(method.__self__)), inspect.getmodule(method))
    return any(getattr(home, method.__name__, None) is method for home in homes)
