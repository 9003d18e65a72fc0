"""Tuples, lists, strings, ranges and what else a loop can run over."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

import numpy as np

from weavepy.compiler.dtypes import BOOL, FLOAT64, INT64
from weavepy.compiler.scalar import arrays, indexing, layout, numbers
from weavepy.compiler.scalar.layout import At, Kind
from weavepy.compiler.scalar.numbers import python_int
from weavepy.compiler.scalar.values import (
    Built,
    Character,
    Either,
    Known,
    Lazy,
    Listed,
    Number,
    Unsupported,
    View,
    described,
    require_unshared,
)
from weavepy.compiler.scalar.words import LONGEST, Word
from weavepy.compiler.scalar.writer import Writer

MOST_ITEMS = 16  # of a tuple whose items are compiled in
_FARTHEST = 2**61  # of a range's bounds, so that their difference is sure to fit
_LENGTH_OFFSET = object.__basicsize__  # in a list or a tuple


def kinds_in(real: Any) -> tuple[type, ...]:
    """For `Listed`."""
    first = real[0] if real else 0
    if type(first) in (list, tuple):
        return (list, *kinds_in(first)) if first is not real else (object,)
    is_number = type(first) in (int, float, np.int64, np.float64)
    return (float if is_number else bool if type(first) in (bool, np.bool_) else object,)


def make_range(w: Writer, *bounds: Any) -> Built:
    words = [numbers.integer(w, bound) for bound in bounds]
    start, stop, step = (w.of(0), *words, w.of(1)) if len(words) == 1 else (*words, w.of(1))[:3]
    for word in words:
        w.require((word > -_FARTHEST) & (word < _FARTHEST))
    w.require(~step.equals(0))
    return Built(range, [python_int(x.within(-_FARTHEST, _FARTHEST)) for x in (start, stop, step)])


def _bounds(value: Built) -> list[Word]:
    return [item.word.within(-_FARTHEST, _FARTHEST) for item in value.items]


def _text(w: Writer, value: Known) -> tuple[int, int]:
    """The bytes of a character, and the place of the record."""
    code, place = w.operands.record(value.real, w.operands.source_of(value))
    return code.detail, place


def is_text(value: Any) -> bool:
    return isinstance(value, Known) and type(value.real) is str


def length(w: Writer, value: Any) -> Word:
    match value:
        case View() | Lazy():
            return value.shape[0]
        case Built() if value.is_sequence:
            return w.of(len(value.items))
        case Built() if value.maker is range:
            return indexing.range_length(w, *_bounds(value))
        case Built() if value.maker in (zip, enumerate, reversed):
            lengths = [length(w, x) for x in value.items[: None if value.maker is zip else 1]]
            return functools.reduce(Word.at_most, lengths)
        case Listed():
            return _length_at(w, _address(w, value))
        case Known() if is_text(value):
            place = _text(w, value)[1] + 1
            return Word(w, w.word(place), 0, LONGEST, frozenset([place]))
    raise Unsupported(f"it runs over {described(value)}, or takes its length")


def nth(w: Writer, value: Any, index: Word) -> Any:
    """The index is known to be in range."""
    match value:
        case View() | Lazy():
            view = value if isinstance(value, View) else arrays.copied(w, value)
            row = view.viewed(
                view.data.moved(index * view.strides[0]), view.shape[1:], view.strides[1:]
            )
            return indexing.value_of(w, row)
        case Built() if value.is_sequence:
            return _picked(w, value.items, index, 0)
        case Built() if value.maker is range:
            start, stop, step = _bounds(value)
            low = start.low if step.low > 0 else min(start.low, stop.low + 1)
            high = start.high if step.high < 0 else max(start.high, stop.high - 1)
            return python_int(
                (start + index * step).within(low, high).sized(start.sizes | stop.sizes)
            )
        case Built() if value.maker is zip:
            return Built(tuple, [nth(w, x, index) for x in value.items])
        case Built() if value.maker is enumerate:
            return Built(
                tuple, [python_int(value.items[1].word + index), nth(w, value.items[0], index)]
            )
        case Built() if value.maker is reversed:
            return nth(w, value.items[0], length(w, value.items[0]) - 1 - index)
        case Listed():
            return _listed_item(w, value, index)
    width, place = _text(w, value)
    code = w.load(w.offset(w.pointer(place), (index * width).value), f"i{8 * width}")
    return Character(Word(w, w.convert("zext", code, "i64"), 0, 0x10FFFF))


def _picked(w: Writer, items: tuple[Any, ...], index: Word, at: int) -> Any:
    if not items:
        w.leave()
    if at == len(items) - 1:
        return items[at]
    return w.fork(index.equals(at), lambda: items[at], lambda: _picked(w, items, index, at + 1))


def is_iterator(value: Any) -> bool:
    return isinstance(value, Built) and value.maker in (zip, enumerate, reversed)


def item(w: Writer, value: Any, key: Any) -> Any:
    if isinstance(value, Built) and isinstance(key, Built) and key.maker is slice:
        bounds = [x.word.known if isinstance(x, Number) else x.real for x in key.items]
        is_fixed = all(isinstance(x, Known) or x.word.known is not None for x in key.items)
        if value.maker in (tuple, list) and is_fixed:
            return Built(value.maker, value.items[slice(*bounds)])
    if is_iterator(value):
        raise Unsupported(f"it indexes {described(value)}")
    return nth(w, value, indexing.position(w, numbers.integer(w, key), length(w, value)))


def unpacked(w: Writer, value: Any, count: int) -> list[Any]:
    if isinstance(value, Built) and value.is_sequence and len(value.items) != count:
        w.leave()
    value = arrays.copied(w, value) if isinstance(value, Lazy) else value
    w.require(length(w, value).equals(count))
    return [nth(w, value, w.of(at)) for at in range(count)]


# ---- Lists ----


def _length_at(w: Writer, address: Word) -> Word:
    w.reads += 1
    return Word(w, w.load(w.offset(address.value, _LENGTH_OFFSET), "i64"), 0, LONGEST)


def _look(w: Writer, address: Word, index: Word) -> Word:
    return Word(w, w.service(At.LOOK, "i64", address.value, index.value, w.answer))


def _is_sequence(code: Word) -> Word:
    return code.equals(Kind.LIST) | code.equals(Kind.TUPLE)


def _address(w: Writer, value: Listed) -> Word:
    """An inner one is looked up each time, since the kernel holds no reference to it."""
    address = value.address
    for row in value.rows:
        w.require(row < _length_at(w, address))
        w.require(_is_sequence(_look(w, address, row)))
        address = Word(w, w.load(w.answer, "ptr"))
    return address


def _listed_item(w: Writer, value: Listed, index: Word) -> Any:
    kind = value.kinds[len(value.rows)]
    if kind is object:
        raise Unsupported("it reads a list of other things than numbers")
    code = _look(w, _address(w, value), index)
    if kind is list:
        w.require(_is_sequence(code))
        return Listed(value.address, value.kinds, (*value.rows, index))
    return _any_number(w, code, kind)


def _any_number(w: Writer, code: Word, kind: type) -> Any:
    if kind is bool:
        return answered(w, code, BOOL)
    is_float = code.equals(Kind.FLOAT) | code.equals(layout.scalar_code(FLOAT64))
    return w.fork(is_float, lambda: answered(w, code, FLOAT64), lambda: answered(w, code, INT64))


def answered(w: Writer, code: Word, dtype: np.dtype[Any]) -> Number:
    """The number that C has given."""
    own = {"b": (Kind.FALSE, Kind.TRUE), "i": (Kind.SMALL_INT, Kind.INT), "f": (Kind.FLOAT,)}
    is_python = functools.reduce(Word.__or__, map(code.equals, own[dtype.kind]))
    w.require(is_python | code.equals(layout.scalar_code(dtype)))
    return w.read_number(w.answer, dtype, is_python)


def set_item(w: Writer, value: Listed, key: Any, new: Any) -> None:
    """Only a number may take the place of a number, so that the inner lists stay."""
    if not isinstance(new, Number) or value.kinds[len(value.rows)] not in (bool, float):
        raise Unsupported("it puts other things than numbers in a list")
    index = indexing.position(w, numbers.integer(w, key), length(w, value))
    w.require(~_is_sequence(_look(w, _address(w, value), index)))
    w.call_python(Known(list.__setitem__), [value, python_int(index), new])
    w.note_effect()


def append(w: Writer, value: Listed, new: Any) -> None:
    require_unshared(new)
    w.call_python(Known(list.append), [value, new])
    w.note_effect()


# ---- Dicts and sets ----


def looked_up(w: Writer, table: Known, key: Any) -> Any:
    (kind, *_) = kinds_in([*itertools.islice(table.real.values(), 1)])
    if kind not in (bool, float):
        raise Unsupported("it reads a dict of other things than numbers")
    return _any_number(w, w.call_python(Known(operator.getitem), [table, _as_key(key)]), kind)


def has_key(w: Writer, table: Known, key: Any) -> Word:
    return w.call_python(Known(operator.contains), [table, _as_key(key)]).equals(Kind.TRUE)


def _as_key(key: Any) -> Any:
    """Nothing whose hash could run the user's code."""
    parts = key.items if isinstance(key, Built) else [key]
    if not all(isinstance(x, Number | Character | Either) or is_text(x) for x in parts):
        raise Unsupported(f"it has {described(key)} for a key")
    return key


# ---- Strings ----


def _code(w: Writer, value: Any) -> Word | None:
    if isinstance(value, Character):
        return value.code
    text = w.operands.pinned(value) if is_text(value) else ""
    return w.of(ord(text)) if len(text) == 1 else None


def same_text(w: Writer, left: Any, right: Any) -> Word:
    """For a character and anything."""
    if not all(isinstance(x, Character | Number) or is_text(x) for x in (left, right)):
        raise Unsupported(f"it compares {described(left)} and {described(right)}")
    codes = _code(w, left), _code(w, right)
    return w.of(False) if codes[0] is None or codes[1] is None else codes[0].equals(codes[1])
