"""The tape: what has been done with active numbers and arrays, and the sweep back over it.

A note is a tuple that starts with the function that takes its step of the sweep. Notes refer to
arrays and copy none. A write logs what it replaces, if a note needs that, and the sweep undoes it.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import numpy as np

from weavepy.compiler.autodiff.tape.cotangents import (
    ARRAYS,
    EXACT,
    INEXACT,
    NUMBERS,
    Array,
    Memory,
    Number,
    Slot,
    fitted,
    reached,
    repeats_elements,
    root_of,
    unreached,
)
from weavepy.compiler.autodiff.tape.formulas import Formula, Site
from weavepy.compiler.call.regions import reason_for
from weavepy.compiler.symbolic import tuple_of

Note = tuple[Any, ...]
_SETTINGS = (str, type(None), type, np.dtype, slice, type(...))
_LEAST_FUSED = 4096  # elements of an operand, from which a formula's value is fused too


def is_array(value: Any) -> bool:
    """Of numbers."""
    return type(value) in ARRAYS and value.dtype.kind in "biufc"


def is_numbers(value: Any) -> bool:
    return type(value) in NUMBERS or is_array(value)


def is_inexact(value: Any) -> bool:
    return type(value) in INEXACT or (isinstance(value, np.ndarray) and value.dtype.kind in "fc")


def items_in(parts: Any) -> Iterator[Any]:
    if isinstance(parts, list | tuple):
        for part in parts:
            yield from items_in(part)
    else:
        yield parts


class Tape:
    def __init__(self) -> None:
        self.notes: list[Note] = []
        self.active: dict[int, Any] = {}  # the slots, by the ids of numbers and of roots
        self.saved: set[int] = set()  # the roots whose present values the sweep will read
        self.tainted: dict[int, tuple[object, Site]] = {}  # what may hide an active value
        self.length = 0  # of the notes, once they are complete
        self._undone: list[tuple[Array, Any, Any]] = []

    def slot_of(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return self.active.get(id(value))
        return None if value.dtype.kind in "biu" else self.active.get(id(root_of(value)))

    def activate(self, value: Any) -> Slot:
        is_number = not isinstance(value, np.ndarray)
        key = value if is_number else root_of(value)
        if (slot := self.active.get(id(key))) is None:
            slot = self.active[id(key)] = Number(key) if is_number else Memory(key)
        return slot

    def is_setting(self, value: Any) -> bool:
        """Whether it is an operand such as an axis, a shape or a dtype."""
        if type(value) is tuple:
            return all(type(x) in EXACT or self.is_setting(x) for x in value)
        return isinstance(value, _SETTINGS) and id(value) not in self.tainted

    # ---- Formulas ----

    def apply(self, formula: Formula, *operands: Any) -> Any:
        find, bit, bits, is_large = self.active.get, 1, 0, False
        slots: tuple[Slot, ...] = ()
        roots: dict[int, int] = {}  # the bits of the operands in each
        for operand in operands:
            kind = type(operand)
            if kind in NUMBERS:
                slot = find(id(operand))
            elif kind in ARRAYS and (code := operand.dtype.kind) in "fciub":
                root = id(operand if operand.base is None else root_of(operand))
                slot = find(root) if code in "fc" else None
                roots[root] = roots[root] + bit if root in roots else bit
                is_large = is_large or operand.size >= _LEAST_FUSED
            elif self.is_setting(operand):
                slot = None
            else:
                return self.step_through(formula, operands)
            if slot is not None:
                bits += bit
                slots += (slot,)
            bit += bit
        is_fused = is_large and formula.is_worth_fusing
        result = (formula.fused if is_fused else formula.function)(*operands)
        if not bits:
            return result
        if roots:
            needed = formula.needs(bits)
            for root, bit in roots.items():
                if bit & needed:
                    self.saved.add(root)
        if type(result) in INEXACT and id(result) not in map(id, operands):
            slot = self.active[id(result)] = Number(result)
        elif type(result) is np.ndarray and result.base is None and result.dtype.kind == "f":
            if id(result) in roots:
                return result
            slot = self.active[id(result)] = Memory(result)
        elif isinstance(result, tuple | list):
            results = [
                self._note(x, roots, (_formula, formula, bits, item, operands, slots))
                for item, x in enumerate(result)
            ]
            return results if isinstance(result, list) else tuple_of(type(result), results)
        else:
            return self._note(result, roots, (_formula, formula, bits, None, operands, slots))
        self.notes.append((_formula, formula, bits, None, operands, slots, slot, result))
        return result

    def _note(self, result: Any, roots: Container[int], note: Note) -> Any:
        """A result that is an operand, or a view of one, needs none."""
        if not is_inexact(result) or id(result) in map(id, note[4]):
            return result
        if isinstance(result, np.ndarray):
            if id(root_of(result)) in roots:
                return result
            result = result.copy() if repeats_elements(result) else result
        self.notes.append((*note, self.activate(result), result))
        return result

    def step_through(self, formula: Formula, operands: Sequence[Any]) -> Any:
        """For operands of which some are no numbers or arrays."""
        raise NotImplementedError

    # ---- Moves ----

    def read(self, array: Array, key: Any) -> Any:
        result = array[key]
        memory = self.active.get(id(array if array.base is None else root_of(array)))
        if memory is None:
            return result
        if type(result) in INEXACT:
            slot = self.active[id(result)] = Number(result)
            key = key if type(key) is int else _frozen(key)
            self.notes.append((_element, memory, array, key, slot))
        elif type(key) is not slice and is_inexact(result) and root_of(result) is not memory.root:
            self.notes.append((_gather, memory, array, _frozen(key), self.activate(result), result))
        return result

    def write(self, array: Array, key: Any, value: Any) -> None:
        """The value is a number or an array, or else holds nothing active."""
        root = array if array.base is None else root_of(array)
        key = key if type(key) is int else _frozen(key)
        if id(root) in self.saved and array.flags.writeable:
            self.log(array, key, copy.copy(array[key]))
        array[key] = value
        slot = self.active.get(id(value)) if type(value) in NUMBERS else self.slot_of(value)
        memory = self.active.get(id(root))
        if (slot or memory) and array.dtype.kind in "fc":
            memory = memory or self.activate(root)
            self.notes.append((_write, memory, array, key, slot, slot and value))

    def add_at(self, array: Array, key: Any, value: Any) -> None:
        """As `np.add.at`. Its notes are of the size of the value, however large the array is."""
        root, key = root_of(array), _frozen(key)
        if id(root) in self.saved and array.flags.writeable:
            self.log(array, key, copy.copy(array[key]))
        np.add.at(array, key, value)
        if (slot := self.slot_of(value)) and array.dtype.kind in "fc":
            self.notes.append((_added, self.activate(root), array, key, slot, value))

    def log(self, array: Any, key: Any, old: Any) -> None:
        self.notes.append((_undo, self._undone, array, key, old))

    def join(self, result: Array, parts: Any, arrange: Callable[[Any], Array] | None) -> None:
        """The result has each element of the nested parts once: in order, or by `arrange`."""
        items = [(self.slot_of(item), item) for item in items_in(parts)]
        if is_inexact(result) and any(slot for slot, _ in items):
            nest = arrange and _renested(parts, (item for _, item in items))
            self.notes.append((_join, items, nest, arrange, self.activate(result), result))

    def poison(self, value: Any, site: Site, reason: str, may_trace: bool = True) -> None:
        """The sweep stops with an error if the result depends on what this is now."""
        self.notes.append((_poison, self.activate(value), value, site, reason, may_trace))

    # ---- Backwards ----

    def stop(self) -> None:
        """From here on, a slot lives only until the sweep has passed its first note."""
        self.length = max(self.length, len(self.notes))
        self.active.clear()
        self.saved.clear()
        self.tainted.clear()

    def sweep(self) -> None:
        notes = self.notes
        while notes:
            note = notes.pop()
            note[0](note)

    def rewind(self) -> None:
        """Undoes for good the writes that were logged."""
        self.notes = [note for note in self.notes if note[0] is _undo]
        self.sweep()
        self._undone.clear()

    def redo(self) -> None:
        while self._undone:
            array, key, value = self._undone.pop()
            array[key] = value


def _frozen(key: Any) -> Any:
    """Safe from later writes."""
    kind = type(key)
    if kind is slice and np.ndarray in (type(key.start), type(key.stop), type(key.step)):
        return copy.deepcopy(key)
    if kind is tuple:
        return tuple([x if type(x) is int else _frozen(x) for x in key])
    return copy.deepcopy(key) if isinstance(key, list | np.ndarray) else key


def _renested(parts: Any, items: Iterator[Any]) -> Any:
    return [_renested(x, items) for x in parts] if isinstance(parts, list | tuple) else next(items)


def _formula(note: Note) -> None:
    _, formula, bits, item, operands, slots, slot, result = note
    if (g := slot.g) is None:
        return
    if type(slot) is Memory and result is not slot.root:
        g = slot.shadow(result)
    derivative = formula.derivatives.get(bits) or formula.derivative(bits, item, operands)
    try:
        found = derivative(*operands, g)
    except (TypeError, ValueError) as error:
        if reached(g).any():
            raise formula.crossing(reason_for(error)) from None
        return
    for source, at, part in zip(slots, _positions(bits), found):  # noqa: B905, which is slow
        source.add(operands[at], part)


@functools.lru_cache(maxsize=1024)
def _positions(bits: int) -> list[int]:
    return [at for at in range(bits.bit_length()) if bits >> at & 1]


def _element(note: Note) -> None:
    _, memory, array, key, slot = note
    if slot.g is not None:
        is_whole = array is memory.root and memory.g is not None
        (memory.g if is_whole else memory.shadow(array))[key] += slot.g


def _gather(note: Note) -> None:
    _, memory, array, key, slot, result = note
    if slot.g is not None:
        np.add.at(memory.shadow(array), key, slot.get(result))


def _write(note: Note) -> None:
    _, memory, array, key, slot, value = note
    if memory.g is None:
        return
    shadow = memory.shadow(array)
    g = shadow[key]
    if slot is not None and (type(g) is not type(value) or type(g) is np.ndarray):
        if type(g) is np.ndarray and root_of(g) is not root_of(shadow):
            g = np.where(_last_writes(shadow.shape, key, g.shape), g, unreached(g.dtype))
        g = fitted(g, value)
    shadow[key] = unreached(shadow.dtype)
    if slot is not None:
        slot.add(value, g)


def _added(note: Note) -> None:
    _, memory, array, key, slot, value = note
    if memory.g is not None:
        slot.add(value, fitted(memory.shadow(array)[key], value))


def _last_writes(shape: tuple[int, ...], key: Any, written: tuple[int, ...]) -> Array:
    """Which elements of a value stay, when an index is repeated."""
    target, numbers = np.empty(shape, np.intp), np.arange(np.prod(written, dtype=int))
    target[key] = numbers = numbers.reshape(written)
    stay: Array = target[key] == numbers
    return stay


def _undo(note: Note) -> None:
    _, undone, array, key, old = note
    undone.append((array, key, copy.copy(array[key])))
    array[key] = old


def _join(note: Note) -> None:
    _, items, nest, arrange, slot, result = note
    if slot.g is None:
        return
    g = slot.get(result).ravel()
    ends = np.cumsum([getattr(item, "size", 1) for _, item in items]).tolist()
    boxes = [
        (end - getattr(item, "size", 1), end, getattr(item, "shape", ()))
        for end, (_, item) in zip(ends, items, strict=True)
    ]
    if arrange is not None:
        numbers = (np.arange(start, end).reshape(shape) for start, end, shape in boxes)
        g, shuffled = np.empty_like(g), g
        g[arrange(_renested(nest, numbers)).ravel()] = shuffled
    for (source, item), (start, end, shape) in zip(items, boxes, strict=True):
        if source is not None:
            is_same = type(item) is g.dtype.type
            source.add(item, g[start] if is_same else fitted(g[start:end].reshape(shape), item))


def _poison(note: Note) -> None:
    _, slot, value, site, reason, may_trace = note
    if slot.g is not None and (not is_inexact(value) or reached(slot.get(value)).any()):
        raise site.crossing(reason, may_trace)
