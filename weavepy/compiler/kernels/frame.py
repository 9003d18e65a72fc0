"""Evaluates a kernel's body as its loops open.

Each instruction is emitted as soon as every loop that it depends on is open, which hoists it out
of the rest. What does not depend on the vector loop stays scalar.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import ops
from weavepy.compiler.kernels import body as instructions
from weavepy.compiler.kernels.body import Instruction, sources_of
from weavepy.compiler.kernels.patterns import load_lanes, store_lanes, stream_lanes
from weavepy.compiler.kernels.spec import CACHE_LINE, Code, Effect, Need, Result, Spec, WordNeed
from weavepy.compiler.llvm.builder import Builder, Value


class Window(NamedTuple):
    """The lanes in hand: one vector for each mask, from step `start` of the vector loop."""

    start: Value
    width: int
    masks: tuple[Value | None, ...]


class Frame:
    """The state of code generation at one point of the loop nest."""

    def __init__(self, spec: Spec) -> None:
        self.b = Builder()
        self.spec = spec
        self.window = Window(self.b.constant(0, "i64"), 1, (None,))
        self._needs: dict[WordNeed, int] = {}
        self._open = 0
        self._loops = self._find_dependences()
        self._values: dict[int, list[Value]] = {}
        # What can leave a loop does so, rather than wait for its branch.
        self._arms = {
            where: [number for number in arm if self._loops[number] == self._loops[where]]
            for where, arm in spec.branches
            if self._loops[where] >> spec.vector_loop & 1
        }
        self._deferred = {number for arm in self._arms.values() for number in arm}
        self._cursors = [
            self.word(Need.START, number, type="i64" if access.is_index else "ptr")
            for number, access in enumerate(spec.accesses)
        ]
        self.evaluate()

    def word(self, need: Need, first: int = 0, second: int = 0, type: str = "i64") -> Value:
        position = self._needs.setdefault(WordNeed(need, first, second), len(self._needs))
        return self.b.word(position, type)

    def extent(self, loop: int) -> Value:
        return self.word(Need.EXTENT, loop)

    def finish(self) -> Code:
        return Code(self.b.finish(), tuple(self._needs))

    @contextmanager
    def loop(self, loop: int, start: Value | int = 0, stop: Value | None = None) -> Iterator[None]:
        """Opens a loop other than the vector loop."""
        with self.b.loop(start, stop or self.extent(loop)) as index, self._scope(loop):
            for number, access in enumerate(self.spec.accesses):
                if access.moves[loop]:
                    self._advance(number, index, self.word(Need.STRIDE, number, loop))
            self.evaluate()
            yield

    @contextmanager
    def vector_loop(
        self, start: Value | int, stop: Value, unroll: int, masked: bool, evaluate: bool = True
    ) -> Iterator[Window]:
        """Opens the vector loop. Unless it is masked, the range must be whole steps."""
        lanes, loop = self.spec.lanes, self.spec.vector_loop
        width, parts = lanes.unrolled(unroll)
        with self.b.loop(start, stop, lanes.rows * unroll) as index, self._scope(loop):
            if lanes.overlaps:
                index = self.b.intrinsic("smin", index, self.b.binary("sub", stop, lanes.rows))
            masks = self._masks(index, stop, width, parts) if masked else (None,) * parts
            self.window = Window(index, width, masks)
            for number, access in enumerate(self.spec.accesses):
                if access.pattern is None:
                    self._advance(number, index, self.word(Need.STRIDE, number, loop))
                elif access.pattern[0]:
                    self._advance(number, index, access.pattern[0] * access.dtype.itemsize)
            if evaluate:
                self.evaluate()
            yield self.window

    def evaluate(self, last: int | None = None) -> None:
        """All that the open loops allow, or only what instruction `last` needs."""
        body = self.spec.body
        numbers = range(len(body)) if last is None else sorted(sources_of(body, [last]))
        self._compute(number for number in numbers if number not in self._deferred)

    def holds_anywhere(self, condition: int) -> Value:
        """Whether it is true in some lane of the window, masked or not."""
        first, *others = self._values[condition]
        for other in others:
            first = self.b.binary("or", first, other)
        return self.b.any(first)

    def cursor(self, access: int) -> Value:
        """The address, or the count, at the start of the loops that are still to open."""
        return self._cursors[access]

    def steps_to_line(self, access: int) -> Value:
        """The steps of the vector loop that take a contiguous access to the next cache line."""
        b = self.b
        address = b.convert("ptrtoint", self._cursors[access], "i64")
        distance = b.binary("and", b.binary("sub", 0, address), CACHE_LINE - 1)
        return b.binary("udiv", distance, self.spec.accesses[access].dtype.itemsize)

    def known_now(self, instruction: int | None) -> Value | None:
        """The value of an instruction that depends on no loop still to open."""
        return self._values[instruction][0] if instruction in self._values else None

    def vectors(self, instruction: int) -> list[Value]:
        """An instruction's value, as one vector for each part of the window."""
        values = self._values[instruction]
        if self._loops[instruction] >> self.spec.vector_loop & 1:
            return values
        return [self.b.splat(values[0], self.window.width)] * len(self.window.masks)

    def convert(self, value: Value, source: np.dtype[Any], target: np.dtype[Any]) -> Value:
        return value if source == target else ops.lower(self.b, "cast", [value], [source], target)

    def combine(self, combiner: str, dtype: np.dtype[Any], left: Value, right: Value) -> Value:
        return ops.lower(self.b, combiner, [left, right], [dtype, dtype], dtype)

    def store(self, result: Result, values: Sequence[Value], dtype: np.dtype[Any]) -> None:
        """Writes one vector of `dtype` for each part of the window.

        A scatter's indices are the same in all lanes, so lanes never collide.
        """
        b, number, access = self.b, result.access, self.spec.accesses[result.access]
        pointer = self._address(number, result.indices)
        if result.kind is Effect.SCATTER and result.combiner != "set":
            pairs = zip(self._read(number, pointer), values, strict=True)
            values = [self.combine(result.combiner, dtype, old, new) for old, new in pairs]
        for part, (value, mask) in enumerate(zip(values, self.window.masks, strict=True)):
            stored = ops.to_memory(b, self.convert(value, dtype, access.dtype), access.dtype)
            if access.pattern is None:
                b.store(b.offset(pointer, self._lane_bytes(number, part)), stored, mask)
            elif access.streamed and mask is None:
                stream_lanes(b, pointer, stored)
            else:
                store_lanes(b, pointer, stored, self._lane_elements(access.pattern, part), mask)

    def store_run(self, result: Result, value: Value, dtype: np.dtype[Any], at: int = 0) -> None:
        """Writes consecutive elements, outside the vector loop."""
        target = self.spec.accesses[result.access].dtype
        stored = ops.to_memory(self.b, self.convert(value, dtype, target), target)
        self.b.store(self.b.offset(self._cursors[result.access], at * target.itemsize), stored)

    def _find_dependences(self) -> list[int]:
        """For each instruction, a bit for each loop that its value changes with."""
        found: list[int] = []
        for step in self.spec.body:
            loops = 0
            for arg in step.args:
                loops |= found[arg]
            if step.op in (instructions.LOAD, instructions.INDEX, instructions.GATHER):
                access = self.spec.accesses[step.data]
                for loop, moves in enumerate((*access.moves, access.pattern != (0, 0))):
                    loops |= moves << loop
            found.append(loops)
        return found

    @contextmanager
    def _scope(self, loop: int) -> Iterator[None]:
        outside = self._open, self._values, self._cursors, self.window
        self._open |= 1 << loop
        self._values, self._cursors = dict(self._values), list(self._cursors)
        yield
        self._open, self._values, self._cursors, self.window = outside

    def _advance(self, access: int, index: Value, stride: Value | int) -> None:
        distance, cursor = self.b.binary("mul", index, stride), self._cursors[access]
        if cursor.type == "ptr":
            self._cursors[access] = self.b.offset(cursor, distance)
        else:
            self._cursors[access] = self.b.binary("add", cursor, distance)

    def _masks(self, index: Value, stop: Value, width: int, parts: int) -> tuple[Value, ...]:
        b, type = self.b, "i32" if width <= 16 else "i16"
        left = b.binary("mul", b.binary("sub", stop, index), self.spec.lanes.fold)
        count = b.splat(b.convert("trunc", b.intrinsic("smin", left, width * parts), type), width)
        numbers = [b.vector(range(p * width, (p + 1) * width), type) for p in range(parts)]
        return tuple(b.compare("slt", lane_numbers, count) for lane_numbers in numbers)

    def _compute(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            step, loops = self.spec.body[number], self._loops[number]
            if number in self._values or loops & ~self._open:
                continue
            if number in self._arms:
                self._values[number] = self._branch(step, self._arms[number])
            elif loops >> self.spec.vector_loop & 1:
                self._values[number] = self._vector(step)
            else:
                self._values[number] = [self._scalar(step)]

    def _branch(self, where: Instruction, arm: list[int]) -> list[Value]:
        b, others = self.b, self.vectors(where.args[2])
        slots = [b.variable(value) for value in others]
        with b.when(self.holds_anywhere(where.args[0])):
            self._compute(arm)
            for slot, value in zip(slots, self._vector(where), strict=True):
                b.store(slot, value)
        return [b.load(slot, others[0].type, others[0].lanes) for slot in slots]

    def _scalar(self, step: Instruction) -> Value:
        b = self.b
        if step.op == instructions.IMMEDIATE:
            number = np.frombuffer(step.data, step.dtype)[0].item()
            return b.constant(number, ops.register_type(step.dtype))
        if step.op == instructions.INDEX:
            return self._cursors[int(step.data)]
        if step.op in (instructions.LOAD, instructions.GATHER):
            pointer = self._address(step.data, step.args)
            return ops.from_memory(b, b.load(pointer, ops.memory_type(step.dtype)), step.dtype)
        return self._apply(step, [self._values[arg][0] for arg in step.args])

    def _vector(self, step: Instruction) -> list[Value]:
        b, parts = self.b, range(len(self.window.masks))
        if step.op == instructions.INDEX:
            start = b.splat(self._cursors[step.data], self.window.width)
            return [b.binary("add", start, self._lane_bytes(step.data, part)) for part in parts]
        if step.op in (instructions.LOAD, instructions.GATHER):
            if any(self._loops[arg] >> self.spec.vector_loop & 1 for arg in step.args):
                return self._gather(step)
            return self._read(step.data, self._address(step.data, step.args))
        operands = zip(*(self.vectors(arg) for arg in step.args), strict=True)
        return [self._apply(step, part) for part in operands]

    def _apply(self, step: Instruction, operands: Sequence[Value]) -> Value:
        dtypes = [self.spec.body[arg].dtype for arg in step.args]
        return ops.lower(self.b, step.op, operands, dtypes, step.dtype)

    def _gather(self, step: Instruction) -> list[Value]:
        b, values = self.b, []
        indices = zip(*(self.vectors(arg) for arg in step.args), strict=True)
        for part, (mask, index) in enumerate(zip(self.window.masks, indices, strict=True)):
            distance = self._index_offset(step.data, index)
            distance = b.binary("add", self._lane_bytes(step.data, part), distance)
            pointers = b.offset(self._cursors[step.data], distance)
            loaded = b.load(pointers, ops.memory_type(step.dtype), self.window.width, mask)
            values.append(ops.from_memory(b, loaded, step.dtype))
        return values

    def _address(self, access: int, indices: Sequence[int]) -> Value:
        """`indices` are instructions that have one value for all lanes."""
        distance = self._index_offset(access, [self._values[index][0] for index in indices])
        return self.b.offset(self._cursors[access], distance)

    def _index_offset(self, access: int, indices: Sequence[Value]) -> Value | int:
        """Clamping keeps every access inside the array, whatever the data."""
        b = self.b
        total: Value | int = 0
        for which, index in enumerate(indices):
            limit = b.splat(self.word(Need.INDEX_LIMIT, access, which), index.lanes)
            stride = b.splat(self.word(Need.INDEX_STRIDE, access, which), index.lanes)
            distance = b.binary("mul", b.intrinsic("umin", index, limit), stride)
            total = b.binary("add", distance, total) if which else distance
        return total

    def _positions(self, part: int) -> list[tuple[int, int]]:
        """Each lane's step of the vector loop, from the window's start, and of the folded loop."""
        width = self.window.width
        return [divmod(part * width + lane, self.spec.lanes.fold) for lane in range(width)]

    def _lane_elements(self, pattern: tuple[int, int], part: int) -> list[int]:
        return [row * pattern[0] + column * pattern[1] for row, column in self._positions(part)]

    def _lane_bytes(self, number: int, part: int) -> Value:
        b, access = self.b, self.spec.accesses[number]
        if access.pattern is not None:
            elements = self._lane_elements(access.pattern, part)
            return b.vector([count * access.dtype.itemsize for count in elements], "i64")

        def term(loop: int, steps: Sequence[int]) -> Value:
            stride = b.splat(self.word(Need.STRIDE, number, loop), self.window.width)
            return b.binary("mul", stride, b.vector(steps, "i64"))

        rows, columns = zip(*self._positions(part), strict=True)
        total = term(self.spec.vector_loop, rows)
        if self.spec.lanes.fold > 1:
            total = b.binary("add", total, term(self.spec.vector_loop + 1, columns))
        return total

    def _read(self, number: int, pointer: Value) -> list[Value]:
        b, access, values = self.b, self.spec.accesses[number], []
        type = ops.memory_type(access.dtype)
        for part, mask in enumerate(self.window.masks):
            if access.pattern is None:
                pointers = b.offset(pointer, self._lane_bytes(number, part))
                loaded = b.load(pointers, type, self.window.width, mask)
            else:
                # What does not move with the vector loop is there for masked lanes too.
                offsets = self._lane_elements(access.pattern, part)
                loaded = load_lanes(b, pointer, type, offsets, mask if access.pattern[0] else None)
                if access.prefetched and (mask is None or not self.spec.lanes.unroll):
                    self._prefetch(number, pointer, offsets)
            values.append(ops.from_memory(b, loaded, access.dtype))
        return values

    def _prefetch(self, number: int, pointer: Value, offsets: Sequence[int]) -> None:
        """Into the second level, which keeps more misses in flight and has room for a tile."""
        b, size = self.b, self.spec.accesses[number].dtype.itemsize
        ahead = b.offset(pointer, self.word(Need.AHEAD, number))
        for distance in range(min(offsets) * size, max(offsets) * size + 1, CACHE_LINE):
            b.prefetch(b.offset(ahead, distance))
