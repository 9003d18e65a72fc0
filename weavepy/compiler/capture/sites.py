"""What code does next with a value that it reads, judging by the instructions around the read.

Some values must be themselves in one use and need a stand-in in another: `float` is a dtype and a
conversion. Only this module looks at the code to tell which.
"""

from __future__ import annotations

import dis
import functools
import itertools
import types

from weavepy.compiler.capture import bytecode, kinds

_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF")
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")


@functools.lru_cache(maxsize=256)
def _attributes(code: types.CodeType) -> dict[int, str]:
    """By the offset of each instruction, the attribute that is read at once from its result."""
    steps, probes = bytecode.instructions(code), set[int]()
    for at, (this, following) in enumerate(itertools.pairwise(steps)):
        if this.opname == "COPY" and isinstance(following.argval, functools.partial):
            replaces = steps[at - 1].opname == "BUILD_LIST"
            probes.update(range(at - replaces, at + 4 + replaces))
    steps = [x for at, x in enumerate(steps) if at not in probes]
    return {
        this.offset: following.argval
        for this, following in itertools.pairwise(steps)
        if following.opname in ("LOAD_ATTR", "LOAD_METHOD")
    }


def next_attribute(frame: types.FrameType) -> str:
    """That of the value that the frame is loading, or ""."""
    return _attributes(frame.f_code).get(frame.f_lasti, "")


@functools.lru_cache(maxsize=256)
def only_appends(code: types.CodeType, variable: str) -> bool:
    uses = {
        _attributes(part).get(x.offset) if x.opname in _LOADS else None
        for part in kinds.code_objects(code)
        for x in bytecode.instructions(part)
        if x.opname in (*_LOADS, "STORE_DEREF", "STORE_GLOBAL") and x.argval == variable
    }
    return uses == {"append"}


def calls_builtin(frame: types.FrameType, name: str) -> bool:
    """Whether the frame is loading it in order to call it."""
    opcode, flags = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    # Python 3.14 loads `any` and `all` without that flag, to see whether it can inline them.
    return (dis.opname[opcode] == "LOAD_GLOBAL" and bool(flags & 1)) or name in ("any", "all")


@functools.lru_cache(maxsize=256)
def is_callee(code: types.CodeType, offset: int) -> bool:
    """Whether what is loaded at this offset starts an expression that is a call of it."""
    line, _, column, _ = own = next(itertools.islice(code.co_positions(), offset // 2, None))
    around = [
        x
        for x in bytecode.instructions(code)
        if x.offset > offset and x.positions and x.positions != own
        if (x.positions.lineno, x.positions.col_offset) == (line, column)
    ]
    return any(x.opname in _CALLS and x.positions == around[0].positions for x in around)
