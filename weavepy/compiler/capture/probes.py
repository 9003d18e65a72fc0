"""Makes users' code report what no stand-in can notice: `is`, `case`, some attribute reads.

A probe is a constant in the code, which is asked through the `in` operator: that needs the same
few instructions in every version of Python, where a call does not. Outside a trace, code with
probes does what it did without.
"""

from __future__ import annotations

import dis
import functools
import itertools
import pathlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from weavepy.compiler import trace
from weavepy.compiler.capture import bytecode, kinds, objects, reflection
from weavepy.compiler.capture.binding import Retry, active_binder
from weavepy.compiler.capture.bytecode import KEEP
from weavepy.compiler.capture.frozen import entry
from weavepy.compiler.capture.identity import StandIn, unwrap
from weavepy.compiler.loading import compiler_lock

Names = frozenset[str]

_BARE_EXCEPT = bytes([dis.opmap["PUSH_EXC_INFO"], dis.opmap["POP_TOP"]])
_CATCH_MISSING_ATTRIBUTES = frozenset({"AttributeError", "Exception"})
_ALWAYS_PROBED = frozenset(dis.opmap[name] for name in ("IS_OP", "MATCH_CLASS", "IMPORT_NAME"))


class _Probe(functools.partial[Any]):
    """`operand in probe` calls its function."""

    __contains__ = functools.partial.__call__


def _is(pair: tuple[Any, Any]) -> bool:
    binder = active_binder()
    return binder.identities.same(*pair) if binder else unwrap(pair[0]) is unwrap(pair[1])


def _before_attribute(name: str, is_tried: bool, owner: Any) -> None:
    if is_tried:
        reflection.require_attribute(owner, name)
    if (binder := active_binder()) is None:
        return
    binder.frozen.before_reading(owner, name)
    # Some libraries' objects reach traced code as they are, such as paths.
    if name in kinds.WATCHED_METHODS and not issubclass(kind := type(owner), StandIn):
        if issubclass(kind, pathlib.Path) and name in kinds.PATH_QUERIES:
            objects.ask(binder, getattr(owner, name), f"{owner}.{name}")
        elif advice := kinds.method_impurity(kind, name):
            raise trace.unsupported(f"{kind.__name__}.{name}", advice)


def _before_global(name: str) -> None:
    if binder := active_binder():
        binder.frozen.before_reading(sys._getframe(1).f_globals, name)


def _after_import(module: Any) -> None:
    # A copy's `import` gives a stand-in, which needs no more.
    if type(module) is types.ModuleType and (binder := active_binder()):
        binder.frozen.freeze_constant(module, module.__name__)


class Installation:
    """Probes in functions that cannot be copied, for as long as some trace needs them."""

    # Shared by all traces, as the functions are.
    _users: ClassVar[dict[types.FunctionType, set[Installation]]] = {}
    _watched: ClassVar[set[str]] = set(kinds.WATCHED_METHODS)

    def __init__(self) -> None:
        self._functions: set[types.FunctionType] = set()
        self._unwatched: set[str] = set()  # the names that this trace's copies read unseen

    def for_copy(self, code: types.CodeType) -> types.CodeType:
        names = {name for part in kinds.code_objects(code) for name in part.co_names}
        watched = frozenset(names & self._watched)
        self._unwatched |= names - watched
        return with_probes(code, watched)

    def add(self, function: types.FunctionType) -> None:
        with compiler_lock:
            self._functions.add(function)
            self._users.setdefault(function, set()).add(self)
            self._install(function)

    def watch(self, name: str) -> None:
        """From now on, each read of an attribute or a variable of this name is reported too."""
        with compiler_lock:
            if name not in self._watched:
                self._watched.add(name)
                for function in self._users:
                    self._install(function)
        if name in self._unwatched:
            raise Retry  # Code that is running cannot be changed.

    def _install(self, function: types.FunctionType) -> None:
        code = bytecode.original(function.__code__)
        names = {name for part in kinds.code_objects(code) for name in part.co_names}
        # Such a function has the real built-ins, so its code must bring their substitutes.
        builtins = (names & reflection.SUBSTITUTES.keys()) - function.__globals__.keys()
        watched = names.union(code.co_freevars, [entry(code)]) & self._watched
        _set_code(function, with_probes(code, frozenset(watched), frozenset(builtins)))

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
    code: types.CodeType, watched: Names, substituted: Names = frozenset()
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
    if edits := dict(_edits(code, watched, substituted)):
        code = bytecode.splice(code, edits)
    return code if code is source else bytecode.derived(code, source)


def _edits(
    code: types.CodeType, watched: Names, substituted: Names
) -> Iterator[tuple[int, bytecode.Edit]]:
    tried = _tried(code)
    if not (tried or watched or substituted) and _ALWAYS_PROBED.isdisjoint(code.co_code[::2]):
        return
    if entry(code) in watched:
        start = next(x.offset for x in bytecode.instructions(code) if x.opname == "RESUME")
        yield start, [KEEP, ("LOAD_CONST", entry(code)), *_tell(_before_global)]
    for before, this in itertools.pairwise(bytecode.instructions(code)):
        at, name, is_tried = this.offset, this.argval, this.offset in tried
        match this.opname:
            case "IS_OP" if this.is_jump_target or not _loads_fixture(before):
                probe = _Probe(_is)
                yield at, [("BUILD_TUPLE", 2), ("LOAD_CONST", probe), ("CONTAINS_OP", this.arg)]
            case "MATCH_CLASS":  # The subject and the class lie beneath the pattern's keywords.
                pair = [("COPY", 3), ("COPY", 3), ("BUILD_TUPLE", 2)]
                yield at, [*pair, *_tell(reflection.require_same_match), KEEP]
            case "IMPORT_NAME":
                yield at, [KEEP, ("COPY", 1), *_tell(_after_import)]
            case "LOAD_ATTR" | "LOAD_METHOD" | "IMPORT_FROM" if is_tried or name in watched:
                yield at, [("COPY", 1), *_tell(_before_attribute, name, is_tried), KEEP]
            # The lowest bit asks for the NULL that goes beside a function that is to be called.
            case "LOAD_GLOBAL" if name in substituted and (this.arg or 0) & 1:
                edit = [("PUSH_NULL", 0), ("LOAD_CONST", reflection.SUBSTITUTES[name])]
                yield at, edit[::-1] if sys.version_info >= (3, 13) else edit
            case "LOAD_GLOBAL" if name in substituted and name in ("getattr", "hasattr"):
                yield at, [("LOAD_CONST", reflection.SUBSTITUTES[name])]
            case "LOAD_GLOBAL" | "LOAD_NAME" | "LOAD_DEREF" if name in watched:
                yield at, [("LOAD_CONST", name), *_tell(_before_global), KEEP]


def _tell(function: Callable[..., None], *args: Any) -> bytecode.Edit:
    """Calls it with these arguments and the top of the stack."""
    return [("LOAD_CONST", _Probe(function, *args)), ("CONTAINS_OP", 0), ("POP_TOP", 0)]


def _loads_fixture(load: dis.Instruction) -> bool:
    """`None`, or a built-in function that Python 3.14 looks for in order to inline it."""
    if load.opname == "LOAD_COMMON_CONSTANT":
        return not isinstance(load.argval, bool)
    return load.opname == "LOAD_CONST" and load.argval is None


def _tried(code: types.CodeType) -> set[int]:
    """The offsets at which a missing attribute may be caught."""
    names_error = not _CATCH_MISSING_ATTRIBUTES.isdisjoint(code.co_names)
    return {
        offset
        for handler in bytecode.handlers(code)
        if names_error or code.co_code[handler.target :: 2].startswith(_BARE_EXCEPT)
        for offset in range(handler.start, handler.end, 2)
    }
