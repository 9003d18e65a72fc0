"""Splices instructions into a code object, and moves its jumps, handlers and positions to suit.

The formats are CPython's from 3.11 on, as its InternalDocs describe them. Addresses here count
code units of two bytes.
"""

import bisect
import dis
import functools
import itertools
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Edit = Sequence[tuple[str, Any]]
Position = tuple[int | None, int | None, int | None, int | None]

KEEP = ("KEEP", None)  # In an edit, the instruction that it replaces.

_MORE, _FIRST = 0x40, 0x80  # In both tables: another 6 bits follow; an entry starts here.
_LONG_POSITION, _NO_POSITION = _FIRST | 14 << 3, _FIRST | 15 << 3


class _Instruction(NamedTuple):
    origin: int  # the address of the instruction that it is or replaces, prefixes included
    opcode: int
    argument: int
    caches: int
    target: int | None = None  # the origin that it jumps to


@functools.lru_cache(maxsize=256)
def instructions(code: types.CodeType) -> list[dis.Instruction]:
    """Without their prefixes."""
    return [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]


def _decode(code: types.CodeType) -> Iterator[tuple[int, _Instruction]]:
    """Each instruction, with the offset that `dis` gives it."""
    opcodes, origin = code.co_code[::2], 0
    for this in instructions(code):
        end = after = this.offset // 2 + 1
        while end < len(opcodes) and opcodes[end] == dis.opmap["CACHE"]:
            end += 1
        target = this.argval // 2 if this.opcode in dis.hasjrel else None
        yield this.offset, _Instruction(origin, this.opcode, this.arg or 0, end - after, target)
        origin = end


_CACHES = {x.opcode: x.caches for _, x in _decode(compile("[c] = a in b", "", "exec"))}


def splice(code: types.CodeType, edits: Mapping[int, Edit]) -> types.CodeType:
    """Replaces the instructions at these offsets. A LOAD_CONST in an edit comes with its value.

    An edit may use two more places on the stack, and no instruction with a cache but CONTAINS_OP
    and UNPACK_SEQUENCE.
    """
    constants = list(code.co_consts)
    spliced = []
    for offset, old in _decode(code):
        for name, argument in edits.get(offset, [KEEP]):
            if name == "KEEP":
                spliced.append(old)
                continue
            if name == "LOAD_CONST":
                constants.append(argument)
            number = len(constants) - 1 if name == "LOAD_CONST" else argument
            opcode = dis.opmap[name]
            spliced.append(_Instruction(old.origin, opcode, number, _CACHES.get(opcode, 0)))

    origins = [x.origin for x in spliced]
    encoded, starts = _lay_out(spliced, origins)
    positions = list(code.co_positions())

    def move(offset: int) -> int:
        return starts[bisect.bisect_left(origins, offset // 2)]

    table = b"".join(
        _encode_handler(move(x.start), move(x.end), move(x.target), x.depth << 1 | x.lasti)
        for x in handlers(code)
    )
    return code.replace(
        co_code=b"".join(encoded),
        co_consts=tuple(constants),
        co_stacksize=code.co_stacksize + 2,
        co_exceptiontable=table,
        co_linetable=_encode_positions(
            code.co_firstlineno,
            [(positions[at], len(part) // 2) for at, part in zip(origins, encoded, strict=True)],
        ),
    )


def derived(code: types.CodeType, source: types.CodeType) -> types.CodeType:
    """Marks `code` as a version of `source`, which `original` and the guards then take it for."""
    return code.replace(co_consts=(*code.co_consts, (source,)))


def original(code: types.CodeType) -> types.CodeType:
    match code.co_consts:
        case (*_, (types.CodeType() as source,)):
            return source
    return code


def _lay_out(spliced: list[_Instruction], origins: list[int]) -> tuple[list[bytes], list[int]]:
    """The bytes and addresses of each. A jump that grows may need a prefix, which moves others."""
    encoded = [_encode(x, x.argument) for x in spliced]
    while True:
        starts = list(itertools.accumulate((len(part) // 2 for part in encoded), initial=0))
        for index, jump in enumerate(spliced):
            if jump.target is not None:
                target = starts[bisect.bisect_left(origins, jump.target)]
                encoded[index] = _encode(jump, abs(target - starts[index + 1]))
        if sum(map(len, encoded)) == 2 * starts[-1]:
            return encoded, starts


def _encode(instruction: _Instruction, argument: int) -> bytes:
    if argument < 256:
        return bytes((instruction.opcode, argument)) + bytes(2 * instruction.caches)
    *high, low = argument.to_bytes(max(1, (argument.bit_length() + 7) // 8))
    prefixes = (byte for part in high for byte in (dis.EXTENDED_ARG, part))
    return bytes([*prefixes, instruction.opcode, low]) + bytes(2 * instruction.caches)


def handlers(code: types.CodeType) -> Sequence[Any]:
    """The exception table as `dis` reads it, with offsets in bytes."""
    return dis.Bytecode(code).exception_entries if code.co_exceptiontable else ()  # type: ignore[attr-defined]


@functools.cache
def _varint(number: int, step: int) -> list[int]:
    """With the lowest bits first if `step` is 1, and the highest if it is -1."""
    digits = [number >> shift & 0x3F for shift in range(0, number.bit_length() or 1, 6)][::step]
    return [*(digit | _MORE for digit in digits[:-1]), digits[-1]]


def _encode_handler(start: int, stop: int, target: int, depth_and_flag: int) -> bytes:
    numbers = (start, stop - start, target, depth_and_flag)
    first, *rest = (byte for number in numbers for byte in _varint(number, -1))
    return bytes([first | _FIRST, *rest])


def _encode_positions(previous: int, runs: list[tuple[Position, int]]) -> bytes:
    """Each position comes with its number of code units, of which one entry covers up to eight."""
    table = bytearray()
    for (line, last_line, column, last_column), units in runs:
        for left in range(units, 0, -8):
            table.append((_NO_POSITION if line is None else _LONG_POSITION) | min(left, 8) - 1)
            if line is not None:
                table.extend(_varint(abs(line - previous) << 1 | (line < previous), 1))
                table.extend(_varint((last_line or line) - line, 1))
                table.extend(_varint(0 if column is None else column + 1, 1))
                table.extend(_varint(0 if last_column is None else last_column + 1, 1))
                previous = line
    return bytes(table)
