"""Code with instructions spliced in is otherwise the code that it was."""

import _pydecimal
import argparse
import asyncio.base_events
import dis
import inspect
import traceback

import pytest

from weavepy.compiler.capture import bytecode, kinds, probes

PADDING = [("NOP", 0)] * 70  # A few of these make a jump need a prefix.


def described(code):
    """Each instruction with its position, its handler and its target, the last two by number."""
    kept, numbers = [], {}
    for instruction in dis.get_instructions(code):
        numbers[instruction.offset] = len(kept)
        if instruction.opname not in ("NOP", "EXTENDED_ARG"):
            kept.append(instruction)
    entries = dis.Bytecode(code).exception_entries
    return [
        (
            x.opname,
            numbers[x.argval] if x.opcode in dis.hasjrel else x.arg,
            x.positions,
            [(numbers[e.target], e.depth, e.lasti) for e in entries if e.start <= x.offset < e.end],
        )
        for x in kept
    ]


@pytest.mark.parametrize("module", [argparse, asyncio.base_events, _pydecimal])
def test_jumps_handlers_and_positions_move_with_their_instructions(module):
    parts = kinds.code_objects(compile(inspect.getsource(module), "", "exec"))
    largest = sorted(parts, key=lambda x: len(x.co_exceptiontable) * 20 + len(x.co_code))[-6:]
    for code in largest:
        loads = [x.offset for x in dis.get_instructions(code) if x.opname.startswith("LOAD")]
        spliced = bytecode.splice(code, dict.fromkeys(loads[::15], (*PADDING, bytecode.KEEP)))
        assert len(spliced.co_code) > len(code.co_code)
        assert described(spliced) == described(code)


def test_code_with_probes_runs_as_before_outside_a_trace():
    def function(items, marker):
        def matches():
            for item in items:
                try:
                    yield item.real is not marker
                except AttributeError:
                    yield item is (marker if marker else None)

        return [*matches(), 1 / len(items)]

    cases = [([1, 2, None, "a"] * 50, marker) for marker in (1, None, "a")]
    expected = [function(*case) for case in cases]
    line = function.__code__.co_firstlineno + 8
    function.__code__ = probes.Installation().for_copy(function.__code__, {})
    parts = kinds.code_objects(function.__code__)
    assert "IS_OP" not in {x.opname for part in parts for x in dis.get_instructions(part)}
    assert [function(*case) for case in cases] == expected
    with pytest.raises(ZeroDivisionError) as error:
        function([], None)
    assert traceback.extract_tb(error.tb)[-1].lineno == line
