"""What a function that numba compiles reads from outside itself."""

import contextlib
import dis
from types import CodeType
from typing import Any


def _codes_in(function: Any) -> list[CodeType]:
    codes = [function.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return codes


def names_in(function: Any) -> set[str]:
    """The names of its globals and attributes, with those of the functions inside it."""
    return {name for code in _codes_in(function) for name in code.co_names}


def outer_values(function: Any) -> dict[str, Any]:
    """The globals and closure variables that it may read."""
    steps = (step for code in _codes_in(function) for step in dis.get_instructions(code))
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    values = {name: function.__globals__[name] for name in read & function.__globals__.keys()}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is not assigned yet, which numba will report
            values[name] = cell.cell_contents
    return values
