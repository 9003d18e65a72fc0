"""The functions that a kernel is inside, their variables, and the objects that they reach."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from weavepy.compiler.capture import ABSENT
from weavepy.compiler.capture.script import Source as Place
from weavepy.compiler.dtypes import COMPLEX128, FLOAT64, INT64
from weavepy.compiler.llvm.builder import Value
from weavepy.compiler.scalar import arrays, layout, resuming, sequences
from weavepy.compiler.scalar.layout import Form, Kind, Template
from weavepy.compiler.scalar.normal_form import normalised
from weavepy.compiler.scalar.operands import Operands
from weavepy.compiler.scalar.resuming import Step, Stop
from weavepy.compiler.scalar.values import (
    NOTHING,
    UNBOUND,
    Built,
    Either,
    Held,
    Known,
    Lazy,
    Listed,
    Method,
    Number,
    Unsupported,
    View,
)
from weavepy.compiler.scalar.words import LONGEST, Word
from weavepy.compiler.scalar.writer import Junction, Writer
from weavepy.compiler.syntax import variables
from weavepy.compiler.syntax.source import Source
from weavepy.compiler.syntax.trees import Statements
from weavepy.compiler.syntax.variables import After, Names


class Body:
    """The statements of a loop or of a function, with the variables that are live at each."""

    def __init__(self, source: Source, statements: Statements, outputs: Names) -> None:
        self.source, self.statements = source, normalised(statements)
        self.live: dict[ast.AST, Names] = {}
        self.inputs = variables.live_before(self.statements, After(always=outputs), self.live)
        self.written = variables.writes(*self.statements)


class Findings:
    """What the start of a kernel must know of its end. It is written again when these grow."""

    def __init__(self) -> None:
        self.bodies: dict[Hashable, Body] = {}
        self.effects: set[Hashable] = set()  # the calls that have any, by their frames' keys
        self.attributes: dict[Hashable, tuple[Known, str]] = {}  # those that are assigned

    def count(self) -> int:
        return len(self.effects) + len(self.attributes)


class Frame:
    def __init__(
        self,
        key: tuple[Any, ...],
        body: Body,
        namespace: dict[str, Any],
        function: Known = NOTHING,
        call: ast.AST | None = None,
    ) -> None:
        self.key, self.body, self.namespace = key, body, namespace
        self.function, self.call = function, call
        self.steps: list[Step] = []
        self.is_between_trips = False
        self.calls: list[ast.AST] = []  # those of the present statement that have effects
        self.loops: list[tuple[Junction, Junction]] = []
        self.private: dict[str, Hashable] = {}  # the variables of generator expressions
        self.proven: set[ast.AST] = set()  # as in `Proof`
        self.end: Junction | None = None
        self.writes = False

    def variable(self, name: str) -> Hashable:
        return self.private.get(name, (self.key, name))


class Frames(Writer):
    def __init__(self, operands: Operands, findings: Findings, outputs: Sequence[str]) -> None:
        super().__init__(operands)
        self.findings, self.outputs = findings, outputs
        self.frames: list[Frame] = []
        self.python_calls: dict[ast.stmt, str] = {}
        self._given: dict[Place, Any] = {}

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def held(self, value: Any) -> Any:
        if isinstance(value, Method):
            raise Unsupported("it keeps a method in a variable")
        if isinstance(value, Built):
            return value.rebuilt([self.held(item) for item in value.items])
        return arrays.copied(self, value) if isinstance(value, Lazy) else value

    def as_older(self, value: Any, born: int) -> Any:
        """For what a function gets from outside: a write to it is an effect of that function's."""
        if isinstance(value, View) and value.born.high > born:
            parts = list(value.parts)
            return value.rebuilt([*parts[:3], self.of(min(value.born.low, born)), *parts[4:]])
        if isinstance(value, Either):
            return value._replace(
                options={k: self.as_older(x, born) for k, x in value.options.items()}
            )
        is_tree = isinstance(value, Held) and not isinstance(value, View)
        return value.rebuilt([self.as_older(x, born) for x in value.parts]) if is_tree else value

    # ---- Effects and exits ----

    def note_effect(self, born: int = 0, writes: bool = True) -> None:
        for frame in self.frames[born + 1 :]:
            self.findings.effects.add(frame.key)
            frame.writes |= writes

    def note_python(self, name: str) -> None:
        block, at = self.frames[0].steps[-1]
        self.python_calls[block[at]] = name

    @property
    def resumed(self) -> list[Frame]:
        """The frames that Python would go on in. It makes a call without effects all over again."""
        pure = (at for at, x in enumerate(self.frames) if at and x.key not in self.findings.effects)
        return self.frames[: next(pure, None)]

    def write_exit(self) -> Template:
        stops, states = [], []
        for frame in self.resumed:
            nodes: list[Any] = [block[at] for block, at in frame.steps]
            point = variables.head_of(nodes[-1]) if frame.is_between_trips else nodes[-1]
            names = [*sorted(frame.body.live[point]), *map(resuming.result_name, frame.calls)]
            for loop in nodes if frame.is_between_trips else nodes[:-1]:
                names += (resuming.items_name(loop), resuming.trips_name(loop))
            values = {name: self.peek((frame.key, name)) for name in names}
            values = {name: value for name, value in values.items() if value is not UNBOUND}
            place = frame.body.source, frame.namespace, tuple(frame.steps), frame.is_between_trips
            stops.append(Stop(*place, list(values), frame.call))
            states.append(layout.tuple_of(*map(self.template, (frame.function, *values.values()))))
        going_on = functools.partial(resuming.resume, stops, self.outputs)
        return self._after_updates(
            layout.calling(going_on, (Form.INTERRUPT, 0, None), layout.tuple_of(*states))
        )

    def end_with(self, ending: Any) -> None:
        """The kernel gives None, or what the function returns in a tuple, and then the outputs."""

        def write() -> Template:
            outputs = (self.peek((self.frames[0].key, name)) for name in self.outputs)
            return self._after_updates(layout.tuple_of(*map(self.template, (ending, *outputs))))

        self.finish_with(write)
        self.types, self.may_end = None, True

    def _after_updates(self, result: Template) -> Template:
        updates = [
            layout.calling(
                setattr, self.template(owner), layout.constant(name), self.template(self.peek(key))
            )
            for key, (owner, name) in self.findings.attributes.items()
        ]
        if not updates:
            return result
        return layout.calling(
            operator.getitem, layout.tuple_of(*updates, result), layout.constant(-1)
        )

    # ---- What comes from outside ----

    def given(self, real: Any, place: Place) -> Any:
        """What the kernel has for an object that each call finds in this place."""
        if place not in self._given:
            with self.at_entry():
                self._given[place] = self._from_outside(real, place)
        return self._given[place]

    def _from_outside(self, real: Any, place: Place) -> Any:
        if place < 0 and type(real) in (int, float):
            return self.literal(real)
        is_named = isinstance(real, tuple) and hasattr(real, "_fields")
        if (type(real) is tuple or is_named) and len(real) <= sequences.MOST_ITEMS:
            return Built(
                type(real), [self._from_outside(*x) for x in self.operands.items(real, place)]
            )
        if callable(real) or real is None or real is ABSENT or type(real) is type(np):
            known = self.operands.known(real, place)
            return NOTHING if real is None else UNBOUND if real is ABSENT else known
        code, at = self.operands.record(real, place)
        record = self.offset(Value("%words", "ptr"), 8 * at)
        match code.kind:
            case Kind.FALSE | Kind.TRUE:
                return self.literal(real)
            case Kind.SMALL_INT:
                return Number(INT64, Word(self, self.word(at), 0, 2**31 - 1, frozenset([at])), True)
            case Kind.INT | Kind.FLOAT | Kind.COMPLEX:
                dtype = {Kind.INT: INT64, Kind.FLOAT: FLOAT64}.get(code.kind, COMPLEX128)
                return self.read_number(record, dtype, True)
            case Kind.SCALAR:
                return self.read_number(record, code.dtype, False)
            case Kind.ARRAY:
                return self._array(code, at)
            case Kind.LIST | Kind.TUPLE:
                self.keeps_gil = True
                return Listed(Word(self, self.pointer(at)), sequences.kinds_in(real))
        return self.operands.known(real, place)

    def _array(self, code: layout.Code, at: int) -> View:
        self.uses_numpy = True
        places = range(at + 2, at + 2 + len(code.extents))
        shape = [
            self.of(fixed)
            if fixed
            else Word(self, self.word(place), 0, LONGEST, frozenset([place]))
            for fixed, place in zip(code.extents, places, strict=True)
        ]
        strides = [Word(self, self.word(place + len(shape))) for place in places]
        if code.is_dense:
            strides[-1] = self.of(code.dtype.itemsize)
        data, owner = (Word(self, self.pointer(place)) for place in (at, at + 1))
        return View(code.dtype, data, owner, self.of(code.is_writable), self.of(0), shape, strides)

    def begin_with(self, variable: Hashable, value: Any) -> None:
        with self.at_entry():
            self.put(variable, value)
        self.first_types[variable] = value

    def attribute(self, owner: Known, name: str) -> Any:
        key = owner.key, name
        if key not in self.findings.attributes:
            return self.given(*self.operands.attribute(owner, name))
        self.reads += 1
        return self.as_older(self.peek(key), 0)

    def set_attribute(self, owner: Known, name: str, value: Any) -> None:
        """It is a variable of the kernel's, and is assigned when that ends."""
        self.operands.require_plain(owner, name, stored=True)
        self.findings.attributes[owner.key, name] = owner, name
        self.assign((owner.key, name), value)
        self.note_effect()

    def begin_attributes(self) -> None:
        for key, (owner, name) in self.findings.attributes.items():
            self.begin_with(key, self.given(*self.operands.attribute(owner, name)))
