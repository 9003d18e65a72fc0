"""Variables: stack slots for the words of whatever they hold, and the joining of types."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from weavepy.compiler.llvm.builder import Builder, Value, type_text
from weavepy.compiler.scalar import layout
from weavepy.compiler.scalar.values import UNBOUND, Either, Held, Unsupported, View
from weavepy.compiler.scalar.words import HIGHEST, LOWEST, Word

MOST_TYPES = 6  # of one variable


class Slots(Builder):
    """A variable is named by anything hashable. Each of its types has slots of its own."""

    def __init__(self) -> None:
        super().__init__()
        self._slots: dict[Hashable, Value] = {}
        self._tags: dict[Hashable, int] = {UNBOUND.key: 0}

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """For code without branches, which is to run before all else."""
        body, self._body = self._body, self._entry
        try:
            yield
        finally:
            self._body = body

    def tag_of(self, key: Hashable) -> int:
        return self._tags.setdefault(key, len(self._tags))

    def slot(self, path: Hashable, type: str, first: Value | None = None) -> Value:
        if (path, type) not in self._slots:
            with self.at_entry():
                slot = self._slots[path, type] = self.emit(f"alloca {type_text(type)}", "ptr")
                self.store(slot, first or Value("zeroinitializer", type))
        return self._slots[path, type]

    def put(self, path: Hashable, value: Any) -> None:
        if isinstance(value, Word):
            self.store(self.slot(path, value.value.type), value.value)
            return
        tag = value.tag if isinstance(value, Either) else Word.of(self, self.tag_of(value.key))
        self.put((path, "tag"), tag)
        for key, option in options_of(value).items():
            if isinstance(option, View):
                self.hold(((path, key), 1), option.owner.value)
            for number, part in enumerate(option.parts):
                self.put(((path, key), number), part)

    def hold(self, path: Hashable, owner: Value, is_counted: bool = False) -> None:
        """Moves the reference that this place has from its old holder to `owner`."""
        slot = self.owner_slot(path)
        for holder, change in ((owner, int(not is_counted)), (self.load(slot, "ptr"), -1)):
            count = self.offset(holder, layout.REFERENCES)
            self.store(count, self.binary("add", self.load(count, "i64"), change))
        self.store(slot, owner)

    def owner_slot(self, path: Hashable) -> Value:
        return self.slot(path, "ptr", self.pointer(layout.At.NOBODY))

    def get(self, path: Hashable, model: Any) -> Any:
        """What is there now, given its type."""
        if isinstance(model, Word):
            kind = model.value.type
            value = (
                model.value if model.known is not None else self.load(self.slot(path, kind), kind)
            )
            return Word(self, value, model.low, model.high, model.sizes)
        options = {key: self._get_one((path, key), x) for key, x in options_of(model).items()}
        if len(options) == 1:
            return options.popitem()[1]
        return Either(Word(self, self.load(self.slot((path, "tag"), "i64"), "i64")), options)

    def _get_one(self, path: Hashable, model: Held) -> Held:
        if isinstance(model, View):
            self.owner_slot((path, 1))
        return model.rebuilt([self.get((path, at), part) for at, part in enumerate(model.parts)])


def options_of(value: Any) -> dict[Hashable, Held]:
    return value.options if isinstance(value, Either) else {value.key: value}


def joined(old: Any, new: Any, widely: bool = False) -> Any:
    """The type of either. It is `old` itself if that covers `new`. Only a loop needs `widely`."""
    if old is new:
        return old
    if isinstance(old, Word):
        low, high = min(old.low, new.low), max(old.high, new.high)
        if (low, high) == (old.low, old.high) and new.sizes <= old.sizes:
            return old
        if widely:
            low = low if low == old.low else 0 if low >= 0 else LOWEST
            high = high if high == old.high else HIGHEST
        return Word(old.b, Value("poison", old.value.type), low, high, old.sizes | new.sizes)
    before = options_of(old)
    options = dict(before)
    for key, option in options_of(new).items():
        first = options.setdefault(key, option)
        parts = [joined(a, b, widely) for a, b in zip(first.parts, option.parts, strict=True)]
        if any(a is not b for a, b in zip(parts, first.parts, strict=True)):
            options[key] = first.rebuilt(parts)
    if all(before.get(key) is option for key, option in options.items()):
        return old
    if len(options) > MOST_TYPES or max(map(_depth, options.values())) > MOST_TYPES:
        raise Unsupported("a variable has too many types")
    return Either(None, options) if len(options) > 1 else options.popitem()[1]  # type: ignore[arg-type]


def _depth(value: Any) -> int:
    if isinstance(value, Word):
        return 0
    return 1 + max((_depth(x) for one in options_of(value).values() for x in one.parts), default=0)
