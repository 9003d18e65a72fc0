"""Writes the control flow of one kernel: branches, loops, exits and calls of C."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from weavepy.compiler.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, DType
from weavepy.compiler.llvm.builder import Value
from weavepy.compiler.ops import from_memory, memory_type, register_type, to_memory
from weavepy.compiler.scalar import layout
from weavepy.compiler.scalar.layout import At, Form, Template
from weavepy.compiler.scalar.operands import Operands
from weavepy.compiler.scalar.slots import Slots, joined, options_of
from weavepy.compiler.scalar.values import (
    NOTHING,
    UNBOUND,
    Built,
    Character,
    Either,
    Known,
    Listed,
    Number,
    Unreachable,
    Unsupported,
    View,
    described,
)
from weavepy.compiler.scalar.words import HIGHEST, LOWEST, Word

# Larger loops would take LLVM seconds. They are split instead, and their parts compiled.
MOST_INSTRUCTIONS = 40_000
POLL_TICKS = 1 << 14  # A tick is a trip, or an element of an array: a microsecond at the very most.
PYTHON_DTYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}
_RARELY = ', !prof !{!"branch_weights", i32 1, i32 100000}'
_FIRST_OUT = 3 + 2 * layout.MOST_AXES  # after the template's number, and a record for C's answers
_TICKS_OF_A_CALL = 64
_MOST_ARGUMENTS = 7  # of a template's call

Types = dict[Hashable, Any]


class Junction:
    """A block that several others jump to."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.types: Types | None = None


class Writer(Slots):
    """`types` has those of the variables at the present point, or is None where none can get."""

    def __init__(self, operands: Operands) -> None:
        super().__init__()
        self.operands = operands
        self.types: Types | None = {}
        self.first_types: Types = {}  # of the variables that have a value on entry
        self.templates: list[Template] = []
        self.costs: set[tuple[int, ...]] = set()
        self.out_words, self.keeps_gil = _FIRST_OUT, False
        self.may_end = self.has_left = False  # whether it can finish, and has an exit it must take
        self.operators: set[object] = set()  # the nodes that compute
        self.object_calls: set[object] = set()  # the statements that call on Python's objects
        self.statement_at: object = None
        self.uses_numpy = False
        self.depth = 0  # of calls
        self.reads = 0  # of memory that a call could change
        self._exit: list[str] = []  # the label of the present statement's, once it is written
        self._cursor = 0
        self._heads: dict[Hashable, Types] = {}

    def write_exit(self) -> Template:
        """Has Python go on at the start of the present statement."""
        raise NotImplementedError

    def note_effect(self, born: int = 0, writes: bool = True) -> None:
        """Something has changed that was made when `born` calls were under way.

        A generator's state is not among what the kernel reads, so a draw `writes` nothing.
        """
        raise NotImplementedError

    def note_python(self, name: str) -> None:
        """The statement calls this function of a library's."""
        raise NotImplementedError

    def held(self, value: Any) -> Any:
        """The same in a form that a variable can hold."""
        raise NotImplementedError

    # ---- Numbers ----

    def of(self, number: int) -> Word:
        return Word.of(self, number)

    def literal(self, real: Any) -> Any:
        dtype = PYTHON_DTYPES.get(type(real))
        if type(real) is tuple:
            return Built(tuple, [self.literal(item) for item in real])
        if dtype is None or (type(real) is int and not LOWEST <= real <= HIGHEST):
            return NOTHING if real is None else Known(real)
        if dtype.kind in "bi":
            return Number(dtype, self.of(real), True)
        return Number(dtype, Word(self, self.constant(real, register_type(dtype))), True)

    def read_number(self, address: Value, dtype: DType, is_python: Word | bool) -> Number:
        value = from_memory(self, self.load(address, memory_type(dtype)), dtype)
        return Number(dtype, Word(self, value), is_python)

    # ---- Variables ----

    def type_of(self, variable: Hashable, types: Types | None = None) -> Any:
        types = self.types if types is None else types
        assert types is not None
        return types[variable] if variable in types else self.first_types.get(variable, UNBOUND)

    def assign(self, variable: Hashable, value: Any) -> None:
        assert self.types is not None
        self.put(variable, value := self.held(value))
        self.types[variable] = value

    def peek(self, variable: Hashable) -> Any:
        """Its value, which may be UNBOUND."""
        return self.get(variable, self.type_of(variable))

    def without(self, value: Any, unwanted: Known) -> Any:
        """Exits if it is that."""
        options = dict(options_of(value)) if isinstance(value, Either | Known) else {}
        if options.pop(unwanted.key, None) is None:
            return value
        if not options:
            self.leave()
        self.require(~value.tag.equals(self.tag_of(unwanted.key)))
        return Either(value.tag, options) if len(options) > 1 else options.popitem()[1]

    # ---- Branches ----

    def junction(self) -> Junction:
        return Junction(self.fresh("join"))

    def jump(self, to: Junction) -> None:
        if self.types is not None:
            self.statement(f"br label %{to.label}")
            to.types = self.types if to.types is None else self._merged(to.types, self.types)
            self.types = None

    def arrive(self, at: Junction) -> None:
        self.jump(at)
        if at.types is not None:
            self.label(at.label)
            self.types = dict(at.types)

    def _merged(self, old: Types, new: Types, widely: bool = False) -> Types:
        return {
            variable: joined(self.type_of(variable, old), self.type_of(variable, new), widely)
            for variable in {**old, **new}
        }

    def fork(
        self, condition: Word, yes: Callable[[], Any], no: Callable[[], Any], rarely: bool = False
    ) -> Any:
        """Gives what either of them does. Each returns a value or a word, or both None."""
        if condition.known is not None:
            result = yes() if condition.known else no()
            if self.types is None:
                raise Unreachable
            return result
        name, end, before, model = self.fresh("fork"), self.junction(), self.types, None
        assert before is not None
        known_exit = self._exit
        self._branch(condition.value, f"{name}.yes", f"{name}.no", _RARELY if rarely else "")
        for label, arm in ((f"{name}.yes", yes), (f"{name}.no", no)):
            self.label(label)
            self.types = dict(before)
            with contextlib.suppress(Unreachable):
                if (value := arm()) is not None:
                    self.put(name, value := self.held(value))
                    model = value if model is None else joined(model, value)
                self.jump(end)
            if self._exit is not known_exit:
                self.forget_exit()
        self.arrive(end)
        if self.types is None:
            raise Unreachable
        return None if model is None else self.get(name, model)

    def each(self, function: Callable[..., Any], *values: Any) -> Any:
        """Calls it on values of one type each, in a branch for each combination."""
        at = next((at for at, value in enumerate(values) if isinstance(value, Either)), None)
        if at is None:
            return function(*values)
        (key, first), *others = values[at].options.items()
        rest = Either(values[at].tag, dict(others)) if len(others) > 1 else others[0][1]
        return self.fork(
            values[at].tag.equals(self.tag_of(key)),
            lambda: self.each(function, *values[:at], first, *values[at + 1 :]),
            lambda: self.each(function, *values[:at], rest, *values[at + 1 :]),
        )

    def apply(self, function: Callable[..., Any], *values: Any) -> Any:
        """The same for an operation that None has no part in."""
        return self.each(function, *(self.without(value, NOTHING) for value in values))

    # ---- Loops ----

    def repeat(self, site: Hashable, trip: Callable[[Junction, Junction], None]) -> None:
        """A loop. `trip` writes its body, and may jump to the next trip or to the end.

        The body is written again until the types at its head cover those that come round.
        """
        assert self.types is not None
        head = self._merged(self._heads.get(site, self.types), self.types)
        mark, block = (len(self._body), len(self.templates)), self.block
        while True:
            name, again, end = self.fresh("trip"), self.junction(), self.junction()
            self._jump(name)
            self.types = dict(head)
            self.forget_exit()
            with contextlib.suppress(Unreachable):
                trip(again, end)
            self.arrive(again)
            wider = head if self.types is None else self._merged(head, self.types, widely=True)
            if all(model is self.type_of(variable, head) for variable, model in wider.items()):
                break
            head, self.block = wider, block
            del self._body[mark[0] :], self.templates[mark[1] :]
        if self.types is not None:
            self.statement(f"br label %{name}")
        self._heads[site], self.types = head, None
        self.forget_exit()
        self.arrive(end)
        if self.types is None:
            raise Unreachable

    def tick(self, amount: Word | int = 1, may_wait: bool = False) -> None:
        """Lets signals' handlers run now and then. Unless it `may_wait`, loads can pass it."""
        slot = self.slot("ticks", "i64", self.constant(POLL_TICKS, "i64"))
        left = Word(self, self.load(slot, "i64")) - amount
        self.store(slot, left.value)
        with self.when((left < 0).value, unlikely=True):
            self.store(slot, self.constant(POLL_TICKS, "i64"))
            effects = "" if may_wait else " memory(inaccessiblemem: readwrite)"
            text = f"call i64 {self.pointer(At.POLL).ref}({self.pointer(At.RUN).typed}) nounwind"
            self.require(Word(self, self.emit(text + effects, "i64")).equals(0))

    # ---- Exits ----

    def forget_exit(self) -> None:
        """Python would now have to go on from another place, or with other variables."""
        self._exit = []

    def require(self, holds: Word) -> None:
        if holds.known == 1:
            return
        if len(self._body) > MOST_INSTRUCTIONS:
            raise Unsupported("it is too long")
        is_new, passed = not self._exit, self.fresh("ok")
        self._exit += [self.fresh("exit")] * is_new
        self._branch((~holds).value, self._exit[0], passed, _RARELY)
        if is_new:
            self.label(self._exit[0])
            self.finish_with(self.write_exit)
        self.label(passed)

    def leave(self) -> None:
        """Exits, whatever the data."""
        self.require(self.of(False))
        self.statement("unreachable")
        self.types, self.has_left = None, True
        raise Unreachable

    def finish_with(self, write: Callable[[], Template]) -> None:
        self.store(self.pointer(At.OUT), self._numbered(write))
        self.statement("ret void")

    def _numbered(self, write: Callable[[], Template]) -> Value:
        self._cursor = _FIRST_OUT
        self.templates.append(write())
        self.out_words = max(self.out_words, self._cursor)
        return self.constant(len(self.templates) - 1, "i64")

    def template(self, value: Any, copies: bool = False) -> Template:
        """Writes the value's records."""
        match value:
            case Number():
                address = self.offset(self.pointer(At.OUT), 8 * self._cursor)
                self.store(address, to_memory(self, value.word.value, value.dtype))
                self._cursor += 2
                return Form.NUMBER, self._records(value.is_python) - 2, value.dtype
            case View():
                head = self.of(len(value.shape)), value.writable, value.data, value.owner
                place = self._records(*head, *value.shape, *value.strides)
                return Form.COPY if copies else Form.ARRAY, place, value.dtype
            case Built(maker=maker) if value.is_sequence:
                items = layout.tuple_of(*(self.template(x, copies) for x in value.items))
                return (
                    items
                    if maker is tuple
                    else layout.calling(getattr(maker, "_make", maker), items)
                )
            case Built(maker=maker) if len(value.items) <= _MOST_ARGUMENTS:
                return layout.calling(maker, *map(self.template, value.items))
            case Known(source=None):
                return layout.constant(value.real)
            case Known(source=int(source)):
                self.operands.record(value.real, source)
                return Form.OPERAND, self.operands.sources.index(source), None
            case Listed():
                found: Template = Form.OBJECT, self._records(value.address), None
                for row in value.rows:
                    index = self.template(Number(INT64, row, True))
                    found = layout.calling(operator.getitem, found, index)
                return found
            case Character():
                return layout.calling(chr, self.template(Number(INT64, value.code, True)))
            case Either():
                options = {self.tag_of(key): self.template(x) for key, x in value.options.items()}
                by_tag = tuple(options.get(tag) for tag in range(max(options) + 1))
                return Form.CHOICE, self._records(value.tag), by_tag
        raise Unsupported(f"{described(value)} is kept in a variable")

    def _records(self, *words: Word) -> int:
        for at, word in enumerate(words, self._cursor):
            value = (
                self.convert("zext", word.value, "i64") if word.value.type == "i1" else word.value
            )
            self.store(self.offset(self.pointer(At.OUT), 8 * at), value)
        self._cursor += len(words)
        return self._cursor - len(words)

    # ---- Calls of C ----

    def libm(self, name: str, *operands: Value) -> Value:
        """Nothing here reads `errno`."""
        types = ", ".join(x.type for x in operands)
        self._globals[name] = f"declare double @{name}({types}) nounwind willreturn memory(none)"
        return self.call(name, operands, "double")

    def call_address(self, address: Value, result: str, *arguments: Value) -> Value:
        text = f"call {result} {address.ref}({', '.join(x.typed for x in arguments)}) nounwind"
        if result != "void":
            return self.emit(text, result)
        self.statement(text)
        return Value("", "void")

    def service(self, which: At, result: str, *arguments: Value) -> Value:
        first = () if which is At.LOOK else (self.pointer(At.RUN),)
        return self.call_address(self.pointer(which), result, *first, *arguments)

    @property
    def answer(self) -> Value:
        """Where C puts a record."""
        return self.offset(self.pointer(At.OUT), 8)

    def call_python(self, function: Any, arguments: Sequence[Any], copies: bool = False) -> Word:
        """Gives the code of its result. If it raises, it must have had no effect.

        With `copies`, it gets those of arrays, so that their memory stays the kernel's.
        """
        self.keeps_gil = True
        self.object_calls.add(self.statement_at)
        self.tick(_TICKS_OF_A_CALL)
        values = [self.held(value) for value in (function, *arguments)]
        number = self._numbered(
            lambda: (Form.CALL, 0, tuple(self.template(x, copies) for x in values))
        )
        code = Word(self, self.service(At.CALL, "i64", number, self.answer))
        self.require(code >= 0)
        return code

    @contextlib.contextmanager
    def counting(self, stop: Word, step: int = 1) -> Iterator[Word]:
        """A plain loop, in which no variable of the user's changes."""
        if stop.known is not None and 0 < stop.known <= step:
            yield self.of(0)
            return
        with self.loop(0, stop.value, step) as index:
            yield Word(self, index, 0, max(stop.high, 1))
