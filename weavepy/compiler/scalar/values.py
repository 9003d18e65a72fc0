"""What stands for each of Python's values while a loop is compiled.

A value is a tree with words for leaves. Without the registers it is a type: `slots` keeps any value
in a variable, and joins the types that meet there, knowing only `key`, `parts` and `rebuilt`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from weavepy.compiler.capture import ABSENT
from weavepy.compiler.dtypes import DType
from weavepy.compiler.llvm.builder import Value
from weavepy.compiler.scalar.words import LONGEST, Word


class Unsupported(Exception):
    """The loop cannot be one kernel. The message says what stands in the way."""

    line = 0


class Unreachable(Exception):
    """The kernel has left on every path, so the rest of the statement needs no code."""


class Held:
    """Values of one `key` can be in a variable by turns, with no tag to tell them apart."""

    __slots__ = ()
    key: Hashable
    parts: Sequence[Any]  # words and other values

    def rebuilt(self, parts: Sequence[Any]) -> Held:
        raise NotImplementedError


class Number(Held):
    """It is Python's own where `is_python`, and else NumPy's."""

    __slots__ = ("dtype", "is_python", "key", "parts", "word")

    def __init__(self, dtype: DType, word: Word, is_python: Word | bool) -> None:
        self.dtype, self.word, self.is_python = dtype, word, word.like(is_python)
        self.key, self.parts = ("number", dtype.char), (word, self.is_python)

    def rebuilt(self, parts: Sequence[Any]) -> Number:
        return Number(self.dtype, *parts)

    def as_python(self, is_python: Word | bool) -> Number:
        return Number(self.dtype, self.word, is_python)


class Position(NamedTuple):
    """Of an element, or with more `lanes` of those that follow it along `axis`, under a mask."""

    indices: tuple[Word, ...]
    axis: int | None = None
    lanes: int = 1
    mask: Value | None = None
    is_full: Value | None = None  # whether the mask has every lane, where that is worth a branch


class View(Held):
    """An array in memory. `born` counts the calls that were under way when it was made."""

    __slots__ = ("born", "data", "dtype", "key", "owner", "parts", "shape", "strides", "writable")

    def __init__(
        self,
        dtype: DType,
        data: Word,
        owner: Word,
        writable: Word,
        born: Word,
        shape: Sequence[Word],
        strides: Sequence[Word],
    ) -> None:
        self.dtype, self.data, self.owner, self.writable = dtype, data, owner, writable
        self.born, self.strides = born, tuple(strides)
        self.shape = tuple(extent.within(0, LONGEST) for extent in shape)
        self.key = ("array", dtype.char, len(shape))
        self.parts = (data, owner, writable, born, *self.shape, *strides)

    def rebuilt(self, parts: Sequence[Any]) -> View:
        (data, owner, writable, born, *rest), rank = parts, len(self.shape)
        return View(self.dtype, data, owner, writable, born, rest[:rank], rest[rank:])

    def viewed(self, data: Word, shape: Sequence[Word], strides: Sequence[Word]) -> View:
        return View(self.dtype, data, self.owner, self.writable, self.born, shape, strides)


class Lazy(NamedTuple):
    """An array that is computed where it is used, within the same statement. No element can fail.

    `cost` is roughly the time of an element, in additions.
    """

    dtype: DType
    shape: tuple[Word, ...]
    element: Callable[[Position], Value]
    reads: tuple[View, ...] = ()
    cost: int = 1


class Built(Held):
    """A tuple or a list of a fixed length, or what `maker` makes of some values: a range, a zip."""

    __slots__ = ("is_kept", "items", "key", "maker", "parts")

    def __init__(self, maker: Any, items: Sequence[Any], is_kept: bool = False) -> None:
        self.maker, self.items = maker, tuple(items)
        self.is_kept = is_kept  # whether it was read from a variable
        self.key, self.parts = ("built", maker, len(items)), self.items

    def rebuilt(self, parts: Sequence[Any]) -> Built:
        return Built(self.maker, parts, self.is_kept)

    @property
    def is_sequence(self) -> bool:
        return isinstance(self.maker, type) and issubclass(self.maker, tuple | list)


class Known(Held):
    """An object that is known while compiling. Unless `source` is None, each call has its own."""

    __slots__ = ("key", "parts", "real", "source")

    def __init__(self, real: Any, source: int | None = None) -> None:
        self.real, self.source = real, source
        self.key, self.parts = ("known", id(real), source), ()

    def rebuilt(self, parts: Sequence[Any]) -> Known:
        return self


class Listed(Held):
    """A real list or tuple, or with `rows` one inside it. Its items are looked up as they are read.

    `kinds` says what they are taken to be at each depth, as the first of them was.
    """

    __slots__ = ("address", "key", "kinds", "parts", "rows")

    def __init__(self, address: Word, kinds: tuple[type, ...], rows: Sequence[Word] = ()) -> None:
        self.address, self.kinds, self.rows = address, kinds, tuple(rows)
        self.key, self.parts = ("listed", kinds, len(rows)), (address, *rows)

    def rebuilt(self, parts: Sequence[Any]) -> Listed:
        return Listed(parts[0], self.kinds, parts[1:])


class Character(Held):
    __slots__ = ("code", "key", "parts")

    def __init__(self, code: Word) -> None:
        self.code, self.key, self.parts = code, "character", (code,)

    def rebuilt(self, parts: Sequence[Any]) -> Character:
        return Character(parts[0])


class Either(NamedTuple):
    """A value of one of several types. `tag` is the number that `Slots` gave that one's key."""

    tag: Word
    options: dict[Hashable, Held]


class Method(NamedTuple):
    """It is about to be called."""

    owner: Any
    name: str


UNBOUND, NOTHING = Known(ABSENT), Known(None)
Array = View | Lazy


def is_array(value: object) -> bool:
    return isinstance(value, Array)


def as_kept(value: Any) -> Any:
    if isinstance(value, Either):
        return value._replace(options={k: as_kept(x) for k, x in value.options.items()})
    if isinstance(value, Built):
        return Built(value.maker, [as_kept(x) for x in value.items], is_kept=True)
    return value


def require_unshared(value: Any) -> None:
    """A list that a kernel builds has no identity, so only one place may hold it."""
    if isinstance(value, Built) and value.maker is list and value.is_kept:
        raise Unsupported("it keeps one new list in two places")
    if isinstance(value, Built | Either):
        for part in value.items if isinstance(value, Built) else value.options.values():
            require_unshared(part)


def described(value: Any) -> str:
    match value:
        case Known(real=real):
            return f"`{getattr(real, '__name__', None) or type(real).__name__}`"
        case Built(maker=maker):
            return f"a {maker.__name__}"
    names = {Number: "a number", Listed: "a list", Character: "a string", Method: "a method"}
    return "an array" if is_array(value) else names.get(type(value), "a value of varying type")
