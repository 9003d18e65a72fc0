"""Writes the LLVM IR of one kernel, `void kernel(const int64_t *words)`, as text.

llvmlite's own IR layer builds an object graph and then prints it, which takes longer than LLVM
needs to compile a small kernel. Here an instruction is one formatted string, and LLVM's parser does
the type checking. Wherever a method takes an `Operand`, a Python number stands for a constant of
the type of the other operand.

The types 'c64' and 'c128' are complex. LLVM has none, so each such lane is two lanes of floats, as
in memory. They can be loaded, stored, shuffled, selected and added like any others.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from weavepy.compiler.llvm import system
from weavepy.compiler.llvm.jit import anticipate
from weavepy.compiler.llvm.target import Target, current_target

BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "float": 32, "double": 64}
BITS |= {"bfloat": 16, "c64": 64, "c128": 128}
PART_TYPES = {"c64": "float", "c128": "double"}
FLOAT_TYPES = frozenset({"float", "double"})
_MANGLED = {"float": "f32", "double": "f64", "ptr": "p0"}
_ATTRIBUTES = 'nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512"'
_UNLIKELY = ', !prof !{!"branch_weights", i32 1, i32 100000}'


def type_text(type: str, lanes: int = 1) -> str:
    """The IR type of `lanes` elements."""
    if type in PART_TYPES:
        type, lanes = PART_TYPES[type], 2 * lanes
    return type if lanes == 1 else f"<{lanes} x {type}>"


def mangle(type: str, lanes: int = 1) -> str:
    """How a type is spelt in the name of an overloaded intrinsic."""
    name = _MANGLED.get(type, type)
    return name if lanes == 1 else f"v{lanes}{name}"


class Value(NamedTuple):
    """An SSA value or a constant. `type` is the element type; one lane means a plain scalar."""

    ref: str
    type: str
    lanes: int = 1

    @property
    def full_type(self) -> str:
        return type_text(self.type, self.lanes)

    @property
    def typed(self) -> str:
        """The value as an operand that names its type: `<4 x float> %v7`."""
        return f"{type_text(self.type, self.lanes)} {self.ref}"


Operand = Value | int | float


def _flat(value: Value) -> Value:
    """Complex lanes as twice as many floats."""
    return Value(value.ref, PART_TYPES[value.type], 2 * value.lanes)


def _paired(value: Value) -> Value:
    return Value(value.ref, f"c{2 * BITS[value.type]}", value.lanes // 2)


def _literal(value: float, type: str) -> str:
    if type == "i1":
        return "true" if value else "false"
    if type in FLOAT_TYPES:
        number = float(value)
        if type == "float":
            try:
                (number,) = struct.unpack("f", struct.pack("f", number))
            except OverflowError:
                number *= float("inf")
        return "0x" + struct.pack(">d", number).hex()
    half = 1 << (BITS[type] - 1)
    return str((int(value) + half) % (2 * half) - half)


class Builder:
    """Collects the instructions of one kernel, in order."""

    def __init__(self, target: Target | None = None) -> None:
        self.target = target or current_target()
        self.block = "body"
        self._entry: list[str] = []
        self._body: list[str] = []
        self._globals: dict[str, str] = {}
        self._words: dict[tuple[int, str], Value] = {}
        self._numbers: dict[str, float] = {}
        self._parts: dict[str, tuple[Value, Value]] = {}
        self._count = 0

    # Raw text

    def fresh(self, prefix: str = "%v") -> str:
        """A name that nothing else in the kernel has."""
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, instruction: str, type: str, lanes: int = 1) -> Value:
        """Append an instruction that has a result."""
        self._count += 1
        ref = f"%v{self._count}"
        self._body.append(f"{ref} = {instruction}")
        return Value(ref, type, lanes)

    def statement(self, text: str) -> None:
        """Append an instruction that has no result."""
        self._body.append(text)

    def label(self, name: str) -> None:
        """Start a basic block. The previous one must have ended in a branch."""
        self._body.append(f"{name}:")
        self.block = name

    # Constants

    def constant(self, value: float, type: str, lanes: int = 1) -> Value:
        """`value` in every lane. Integers wrap to the type and floats round to it."""
        if part := PART_TYPES.get(type):
            return self.join(*(self.constant(x, part, lanes) for x in (value.real, value.imag)))
        text = _literal(value, type)
        ref = text if lanes == 1 else f"splat ({type} {text})"
        self._numbers[ref] = value
        return Value(ref, type, lanes)

    def vector(self, values: Sequence[float], type: str) -> Value:
        """A constant with one given number in each lane."""
        if len(values) == 1:
            return self.constant(values[0], type)
        items = ", ".join(f"{type} {_literal(value, type)}" for value in values)
        return Value(f"<{items}>", type, len(values))

    def known(self, value: Value) -> float | None:
        """The number that `constant` was given for `value`, or None for any other value."""
        return self._numbers.get(value.ref)

    def like(self, operand: Operand, model: Value) -> Value:
        """`operand` itself, or that number with the type and lanes of `model`."""
        if isinstance(operand, Value):
            return operand
        return self.constant(operand, model.type, model.lanes)

    # Arithmetic

    def binary(self, opcode: str, a: Operand, b: Operand) -> Value:
        """`opcode` is LLVM's, with any flags: 'fadd', 'add nsw', 'lshr'."""
        a, b = self._pair(a, b)
        return self.emit(f"{opcode} {a.typed}, {b.ref}", a.type, a.lanes)

    def compare(self, predicate: str, a: Operand, b: Operand) -> Value:
        """`predicate` is LLVM's: 'olt', 'une' for floats; 'slt', 'ult', 'eq' for integers."""
        a, b = self._pair(a, b)
        opcode = "fcmp" if a.type in FLOAT_TYPES else "icmp"
        return self.emit(f"{opcode} {predicate} {a.typed}, {b.ref}", "i1", a.lanes)

    def select(self, condition: Value, a: Operand, b: Operand) -> Value:
        a, b = self._pair(a, b)
        if a.type in PART_TYPES:
            condition = self._doubled(condition)
        return self.emit(f"select {condition.typed}, {a.typed}, {b.typed}", a.type, a.lanes)

    def convert(self, opcode: str, value: Value, type: str) -> Value:
        """A lane-wise conversion such as 'sext', 'trunc', 'fpext' or 'bitcast'."""
        if value.type == type:
            return value
        result = type_text(type, value.lanes)
        return self.emit(f"{opcode} {value.typed} to {result}", type, value.lanes)

    def reinterpret(self, value: Value, type: str) -> Value:
        """The same bits as lanes of `type`, however many that makes."""
        lanes = BITS[value.type] * value.lanes // BITS[type]
        return self.emit(f"bitcast {value.typed} to {type_text(type, lanes)}", type, lanes)

    def multiply_add(self, a: Value, b: Operand, c: Operand) -> Value:
        """a * b + c: rounded once where the target has FMA, twice elsewhere."""
        if self.target.has_fma:
            return self.intrinsic("fma", a, b, c)
        return self.binary("fadd", self.binary("fmul", a, b), c)

    def _pair(self, a: Operand, b: Operand) -> tuple[Value, Value]:
        if isinstance(a, Value):
            return a, self.like(b, a)
        assert isinstance(b, Value)
        return self.like(a, b), b

    # Lanes

    def splat(self, value: Value, lanes: int) -> Value:
        """A scalar in every lane. A value that has `lanes` already is returned as it is."""
        if value.lanes == lanes:
            return value
        if value.type in PART_TYPES:
            return self.join(*(self.splat(part, lanes) for part in self.parts(value)))
        number = self.known(value)
        if number is not None:
            return self.constant(number, value.type, lanes)
        first = self._in_first_lane(value, lanes)
        text = f"shufflevector {first}, {type_text(value.type, lanes)} poison, <{lanes} x i32> "
        return self.emit(text + "zeroinitializer", value.type, lanes)

    def extract(self, vector: Value, lane: Value | int) -> Value:
        if vector.lanes == 1:
            return vector
        return self.emit(f"extractelement {vector.typed}, {self._index(lane).typed}", vector.type)

    def shuffle(self, a: Value, b: Value | None, indices: Sequence[int]) -> Value:
        """Lanes picked from `a` followed by `b`. A negative index leaves that lane undefined."""
        if a.type in PART_TYPES:
            picks = [2 * index + k if index >= 0 else -1 for index in indices for k in (0, 1)]
            return _paired(self.shuffle(_flat(a), b and _flat(b), picks))
        if len(indices) == 1:
            source = b if b is not None and indices[0] >= a.lanes else a
            return self.extract(source, indices[0] % a.lanes)
        left, *right = (x.typed if x.lanes > 1 else self._in_first_lane(x, 1) for x in (a, b) if x)
        right = right or [f"<{a.lanes} x {a.type}> poison"]
        mask = ", ".join(f"i32 {index}" if index >= 0 else "i32 poison" for index in indices)
        text = f"shufflevector {left}, {right[0]}, <{len(indices)} x i32> <{mask}>"
        return self.emit(text, a.type, len(indices))

    def concatenate(self, parts: Sequence[Value]) -> Value:
        """Join a power-of-two number of equally wide values."""
        while len(parts) > 1:
            both = range(2 * parts[0].lanes)
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.shuffle(low, high, both) for low, high in pairs]
        return parts[0]

    def any(self, mask: Value) -> Value:
        """Whether any lane of an i1 value is set."""
        if mask.lanes == 1:
            return mask
        name = f"llvm.vector.reduce.or.{mangle('i1', mask.lanes)}"
        return self.call(name, [mask], "i1")

    def _in_first_lane(self, scalar: Value, lanes: int) -> str:
        type = f"<{lanes} x {scalar.type}>"
        return self.emit(f"insertelement {type} poison, {scalar.typed}, i64 0", type).typed

    def _index(self, index: Value | int) -> Value:
        return index if isinstance(index, Value) else Value(str(index), "i64")

    # Complex lanes

    def join(self, real: Value, imag: Value) -> Value:
        picks = [lane + k * real.lanes for lane in range(real.lanes) for k in (0, 1)]
        joined = _paired(self.shuffle(real, imag, picks))
        self._parts[joined.ref] = real, imag
        return joined

    def is_joined(self, value: Value) -> bool:
        """Whether its parts are at hand, so that a chain of ops shuffles only at its two ends."""
        return value.ref in self._parts

    def parts(self, value: Value) -> tuple[Value, Value]:
        if self.is_joined(value):
            return self._parts[value.ref]
        real, imag = (
            self.shuffle(_flat(value), None, range(k, 2 * value.lanes, 2)) for k in (0, 1)
        )
        return real, imag

    def _doubled(self, value: Value) -> Value:
        return self.shuffle(value, None, [lane // 2 for lane in range(2 * value.lanes)])

    def _for_parts(
        self, pointer: Value, type: str, mask: Value | None
    ) -> tuple[Value, Value | None]:
        """The pointers and the mask of a load or a store of complex lanes, as one of floats."""
        if pointer.lanes > 1:
            steps = self.vector([0, BITS[type] // 16] * pointer.lanes, "i32")
            pointer = self.offset(self._doubled(pointer), steps)
        return pointer, mask and self._doubled(mask)

    # Calls

    def call(self, name: str, arguments: Sequence[Value], type: str, lanes: int = 1) -> Value:
        """Call an intrinsic by its full name, or a libm function. `type` may be 'void'."""
        result = type_text(type, lanes)
        if name not in self._globals:
            parameters = ", ".join(argument.full_type for argument in arguments)
            self._globals[name] = f"declare {result} @{name}({parameters}) nounwind"
        text = f"call {result} @{name}({', '.join(argument.typed for argument in arguments)})"
        if type == "void":
            self.statement(text)
            return Value("", "void")
        return self.emit(text, type, lanes)

    def intrinsic(self, name: str, first: Value, *rest: Operand) -> Value:
        """Call `llvm.<name>` where it has the type of its first operand: 'sqrt', 'fma', 'smax'."""
        full_name = f"llvm.{name}.{mangle(first.type, first.lanes)}"
        arguments = [first, *(self.like(operand, first) for operand in rest)]
        return self.call(full_name, arguments, first.type, first.lanes)

    # Memory

    def word(self, index: int, type: str = "i64") -> Value:
        """Word `index` of the parameter block, as 'i64' or 'ptr'. Valid anywhere in the kernel."""
        if (index, type) not in self._words:
            place, ref = self.fresh(), self.fresh()
            self._entry.append(f"{place} = getelementptr i64, ptr %words, i64 {index}")
            self._entry.append(f"{ref} = load {type}, ptr {place}, align 8")
            self._words[index, type] = Value(ref, type)
        return self._words[index, type]

    def pointer(self, index: int) -> Value:
        """Word `index` of the parameter block as a pointer."""
        return self.word(index, "ptr")

    def variable(self, first: Value) -> Value:
        """A stack slot that holds `first`. With constant offsets alone it becomes registers."""
        slot = Value(self.fresh(), "ptr")
        alignment = 64 if first.lanes > 1 else 8
        self._entry.append(f"{slot.ref} = alloca {first.full_type}, align {alignment}")
        self.store(slot, first)
        return slot

    def offset(self, pointer: Value, bytes: Value | int) -> Value:
        """`pointer` moved by a number of bytes. A vector of offsets gives a vector of pointers."""
        if isinstance(bytes, int) and bytes == 0:
            return pointer
        step = self._index(bytes)
        lanes = max(pointer.lanes, step.lanes)
        return self.emit(f"getelementptr i8, {pointer.typed}, {step.typed}", "ptr", lanes)

    def load(self, pointer: Value, type: str, lanes: int = 1, mask: Value | None = None) -> Value:
        """Read at any alignment; a vector of pointers gathers. Masked-off lanes become zero."""
        if type in PART_TYPES:
            pointer, mask = self._for_parts(pointer, type, mask)
            return _paired(self.load(pointer, PART_TYPES[type], 2 * lanes, mask))
        if mask is None and pointer.lanes == 1:
            return self.emit(
                f"load {type_text(type, lanes)}, {pointer.typed}, align 1", type, lanes
            )
        zero = Value("zeroinitializer", type, lanes)
        mask = mask or self.constant(1, "i1", lanes)
        if lanes == 1:
            return self.replace_when(mask, zero, lambda: self.load(pointer, type))
        kind = "load" if pointer.lanes == 1 else "gather"
        name = f"llvm.masked.{kind}.{mangle(type, lanes)}.{mangle('ptr', pointer.lanes)}"
        return self.call(name, [pointer, Value("1", "i32"), mask, zero], type, lanes)

    def store(self, pointer: Value, value: Value, mask: Value | None = None) -> None:
        """Write at any alignment; a vector of pointers scatters, lowest lane first."""
        if value.type in PART_TYPES:
            (pointer, mask), value = self._for_parts(pointer, value.type, mask), _flat(value)
        if mask is None and pointer.lanes == 1:
            self.statement(f"store {value.typed}, {pointer.typed}, align 1")
            return
        mask = mask or self.constant(1, "i1", value.lanes)
        if value.lanes == 1:
            with self.when(mask):
                self.store(pointer, value)
            return
        kind = "store" if pointer.lanes == 1 else "scatter"
        types = f"{mangle(value.type, value.lanes)}.{mangle('ptr', pointer.lanes)}"
        self.call(f"llvm.masked.{kind}.{types}", [value, pointer, Value("1", "i32"), mask], "void")

    def prefetch(self, pointer: Value) -> None:
        """Ask for a cache line to be read into L2. Any address is safe."""
        flags = [Value(flag, "i32") for flag in ("0", "2", "1")]  # to read, its locality, as data
        self.call("llvm.prefetch.p0", [pointer, *flags], "void")

    # Control flow

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """`for index in range(start, stop, step)` with a positive step; it may run no times."""
        first, last = self._index(start), self._index(stop)
        name = self.fresh("loop")
        self._branch(self.compare("slt", first, last), name, f"{name}.end")
        before = self.block
        self.label(name)
        sources = f"[{first.ref}, %{before}], [%{name}.next, %{name}.latch]"
        index = self.emit(f"phi i64 {sources}", "i64")
        yield index
        self._jump(f"{name}.latch")
        self.statement(f"%{name}.next = add nsw {index.typed}, {self._index(step).ref}")
        self._branch(self.compare("slt", Value(f"%{name}.next", "i64"), last), name, f"{name}.end")
        self.label(f"{name}.end")

    @contextmanager
    def when(self, condition: Value, unlikely: bool = False) -> Iterator[None]:
        """Run the enclosed code if any lane of `condition` is set."""
        name = self.fresh("when")
        self._branch(self.any(condition), name, f"{name}.end", _UNLIKELY if unlikely else "")
        self.label(name)
        yield
        self._jump(f"{name}.end")

    @contextmanager
    def escapable(self) -> Iterator[Callable[[Value], None]]:
        """Gives a function that skips the rest of the enclosed code, if a scalar is true."""
        end = self.fresh("escape")

        def escape_if(condition: Value) -> None:
            self._branch(condition, end, otherwise := self.fresh("stay"))
            self.label(otherwise)

        yield escape_if
        self._jump(end)

    def replace_when(
        self, condition: Value, value: Value, make: Callable[[], Value], unlikely: bool = False
    ) -> Value:
        """What the code written by `make` gives if any lane of `condition` is set, else `value`."""
        before = self.block
        with self.when(condition, unlikely):
            other = make()
            inside = self.block
        sources = f"[{value.ref}, %{before}], [{other.ref}, %{inside}]"
        return self.emit(f"phi {value.full_type} {sources}", value.type, value.lanes)

    def _branch(self, condition: Value, yes: str, no: str, hint: str = "") -> None:
        self.statement(f"br {condition.typed}, label %{yes}, label %{no}{hint}")

    def _jump(self, name: str) -> None:
        self.statement(f"br label %{name}")
        self.label(name)

    def finish(self) -> str:
        """The whole module, which the pool may start to compile."""
        attributes = _ATTRIBUTES + system.CONVENTION.attributes
        head = f"define void @kernel(ptr noalias readonly %words) {attributes} {{"
        code = ["entry:", *self._entry, "br label %body", "body:", *self._body, "ret void"]
        source = "\n".join([*self._globals.values(), head, *code, "}", ""])
        anticipate(source)
        return source
