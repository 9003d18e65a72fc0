"""Makes users' code report what no stand-in can notice: `is`, `case`, some attribute reads.

A probe is a constant in the code, which is asked through the `in` operator: that needs the same
few instructions in every version of Python, where a call does not. Outside a trace, code with
probes does what it did without.
"""

from __future__ import annotations

import dis
import functools
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any, ClassVar

from weavepy.compiler.capture import bytecode, kinds, library, reflection
from weavepy.compiler.capture.active import active_binder
from weavepy.compiler.loading import compiler_lock

Names = frozenset[str]

_BARE_EXCEPT = bytes([dis.opmap["PUSH_EXC_INFO"], dis.opmap["POP_TOP"]])
_CATCH_MISSING_ATTRIBUTES = frozenset({"AttributeError", "Exception"})


class _Identity:
    def __contains__(self, pair: tuple[Any, Any]) -> bool:
        if binder := active_binder():
            return binder.identities.same(*pair)
        return library.unwrap(pair[0]) is library.unwrap(pair[1])


class _Attribute:
    def __init__(self, name: str, is_tried: bool) -> None:
        self._name, self._is_tried = name, is_tried

    def __contains__(self, owner: Any) -> bool:
        if self._is_tried:
            reflection.require_attribute(owner, self._name)
        if binder := active_binder():
            binder.frozen.before_reading(owner, self._name)
            binder.outside.before_reading(owner, self._name)
        return True


class _Global:
    def __contains__(self, name: str) -> bool:
        if binder := active_binder():
            binder.frozen.before_reading(sys._getframe(1).f_globals, name)
        return True


class _ClassPattern:
    def __contains__(self, pair: tuple[Any, Any]) -> bool:
        reflection.require_same_match(*pair)
        return True


class _Import:
    def __contains__(self, module: Any) -> bool:
        # A copy's `import` gives a stand-in, which needs no more.
        if type(module) is types.ModuleType and (binder := active_binder()):
            binder.frozen.freeze_constant(module, module.__name__)
        return True


class Installation:
    """Probes in functions that cannot be copied, for as long as some trace needs them."""

    # Shared by all traces, as the functions are.
    _users: ClassVar[dict[types.FunctionType, set[Installation]]] = {}
    _watched: ClassVar[set[str]] = set(kinds.WATCHED_METHODS)

    def __init__(self) -> None:
        self._functions: set[types.FunctionType] = set()

    def add(self, function: types.FunctionType) -> None:
        with compiler_lock:
            self._functions.add(function)
            self._users.setdefault(function, set()).add(self)
            self._install(function)

    def watch(self, name: str) -> None:
        """From now on, each read of an attribute or a global of this name is reported too."""
        with compiler_lock:
            if name not in self._watched:
                self._watched.add(name)
                for function in self._users:
                    self._install(function)

    def _install(self, function: types.FunctionType) -> None:
        code = bytecode.original(function.__code__)
        names = {name for part in kinds.code_objects(code) for name in part.co_names}
        # Such a function has the real built-ins, so its code must bring their substitutes.
        builtins = (names & reflection.SUBSTITUTES.keys()) - function.__globals__.keys()
        _set_code(
            function, with_probes(code, frozenset(names & self._watched), frozenset(builtins))
        )

    def remove(self) -> None:
        for function in self._functions:
            with compiler_lock:
                users = self._users.get(function, set())
                users.discard(self)
                if not users:
                    self._users.pop(function, None)
                    _set_code(function, bytecode.original(function.__code__))


def _set_code(function: types.FunctionType, code: types.CodeType) -> None:
    if function.__code__ is not code:  # Python drops its optimisations even for the same code.
        function.__code__ = code


def with_probes(
    code: types.CodeType, watched: Names = kinds.WATCHED_METHODS, substituted: Names = frozenset()
) -> types.CodeType:
    """Reads of the `watched` names are reported, and `substituted` built-ins replaced."""
    return _with_probes(code, id(code), watched, substituted)


@functools.lru_cache(maxsize=256)
def _with_probes(
    source: types.CodeType, identity: int, watched: Names, substituted: Names
) -> types.CodeType:
    """Cached by identity, since equal code may come from another file."""
    code = source
    constants = [
        with_probes(x, watched, substituted) if type(x) is types.CodeType else x
        for x in code.co_consts
    ]
    if any(new is not old for new, old in zip(constants, code.co_consts, strict=True)):
        code = code.replace(co_consts=tuple(constants))
    edits = dict(
        (
            *_read_edits(code, watched),
            *_builtin_edits(code, substituted),
            *_pattern_edits(code),
            *_import_edits(code),
        )
    )
    for test in _identity_tests(code):
        edits[test.offset] = [
            ("BUILD_TUPLE", 2),
            ("LOAD_CONST", _Identity()),
            ("CONTAINS_OP", test.arg),
        ]
    code = bytecode.splice(code, edits) if edits else code
    return code if code is source else bytecode.derived(code, source)


def _builtin_edits(code: types.CodeType, names: Names) -> Iterator[tuple[int, bytecode.Edit]]:
    for load in () if names.isdisjoint(code.co_names) else dis.get_instructions(code):
        if load.opname == "LOAD_GLOBAL" and load.argval in names and (load.arg or 0) & 1:
            # The lowest bit asks for the NULL that goes beside a function that is to be called.
            edit = [("PUSH_NULL", 0), ("LOAD_CONST", reflection.SUBSTITUTES[load.argval])]
            yield load.offset, edit[::-1] if sys.version_info >= (3, 13) else edit


def _pattern_edits(code: types.CodeType) -> Iterator[tuple[int, bytecode.Edit]]:
    if dis.opmap["MATCH_CLASS"] in code.co_code[::2]:
        # The subject and the class lie beneath the pattern's keywords.
        pair = [("COPY", 3), ("COPY", 3), ("BUILD_TUPLE", 2)]
        for match in dis.get_instructions(code):
            if match.opname == "MATCH_CLASS":
                yield match.offset, [*pair, *_tell(_ClassPattern()), bytecode.KEEP]


def _import_edits(code: types.CodeType) -> Iterator[tuple[int, bytecode.Edit]]:
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        for load in dis.get_instructions(code):
            if load.opname == "IMPORT_NAME":
                yield load.offset, [bytecode.KEEP, ("COPY", 1), *_tell(_Import())]


def _tell(probe: object) -> bytecode.Edit:
    """Hands it the top of the stack."""
    return [("LOAD_CONST", probe), ("CONTAINS_OP", 0), ("POP_TOP", 0)]


def _identity_tests(code: types.CodeType) -> list[dis.Instruction]:
    """Each `is` whose answer a stand-in could change."""
    if dis.opmap["IS_OP"] not in code.co_code[::2]:
        return []
    return [
        this
        for before, this in itertools.pairwise(dis.get_instructions(code))
        if this.opname == "IS_OP" and (this.is_jump_target or not _loads_fixture(before))
    ]


def _loads_fixture(load: dis.Instruction) -> bool:
    """`None`, or a built-in function that Python 3.14 looks for in order to inline it."""
    if load.opname == "LOAD_COMMON_CONSTANT":
        return not isinstance(load.argval, bool)
    return load.opname == "LOAD_CONST" and load.argval is None


def _read_edits(code: types.CodeType, watched: Names) -> Iterator[tuple[int, bytecode.Edit]]:
    names_error = not _CATCH_MISSING_ATTRIBUTES.isdisjoint(code.co_names)
    tried = {
        address
        for handler in bytecode.handlers(code)
        if names_error or code.co_code[2 * handler.target :: 2].startswith(_BARE_EXCEPT)
        for address in range(handler.start, handler.stop)
    }
    if not tried and watched.isdisjoint(code.co_names):
        return
    for load in dis.get_instructions(code):
        is_tried = load.offset // 2 in tried
        is_read = load.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
        if is_read and (is_tried or load.argval in watched):
            probe = _Attribute(load.argval, is_tried)
            yield load.offset, [("COPY", 1), *_tell(probe), bytecode.KEEP]
        elif load.opname in ("LOAD_GLOBAL", "LOAD_NAME") and load.argval in watched:
            yield load.offset, [("LOAD_CONST", load.argval), *_tell(_Global()), bytecode.KEEP]
