"""Makes users' code report what no stand-in can notice: `is`, `with`, uses of real objects.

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
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from weavepy.compiler.capture import bytecode, effects, kinds, reflection
from weavepy.compiler.capture.binding import Retry, active_binder
from weavepy.compiler.capture.bytecode import KEEP
from weavepy.compiler.capture.frozen import entry
from weavepy.compiler.capture.identity import unwrap
from weavepy.compiler.loading import compiler_lock
from weavepy.compiler.trace import unrolling

Names = frozenset[str]

_BARE_EXCEPT = bytes([dis.opmap["PUSH_EXC_INFO"], dis.opmap["POP_TOP"]])
_CATCH_MISSING_ATTRIBUTES = frozenset({"AttributeError", "Exception"})
# Arrays' commonest attributes. No real object that a copy can reach has an impure one so named.
_HARMLESS = frozenset(
    """
    T all any argmax argmin astype clip cumsum dot dtype max mean min ndim prod ravel reshape shape
    size squeeze std sum swapaxes transpose var
    """.split()  # noqa: SIM905
)


class _Needs(NamedTuple):
    """What decides the probes of a function, besides its code."""

    watched: Names  # Reads of these are reported.
    substituted: Names = frozenset()  # built-in functions that are replaced
    modules: Names = frozenset()  # globals whose stand-ins see to their own attributes
    cells: Names | None = None  # for a function that is no copy, and so has real variables


class _Probe(functools.partial[Any]):
    """`operand in probe` calls its function."""

    __contains__ = functools.partial.__call__


def _is(pair: tuple[Any, Any]) -> bool:
    binder = active_binder()
    return binder.identities.same(*pair) if binder else unwrap(pair[0]) is unwrap(pair[1])


def _before_attribute(name: str, is_tried: bool, owner: list[Any]) -> None:
    if is_tried:
        reflection.require_attribute(owner[0], name)
    owner[0] = reflection.to_read_from(owner[0], name, sys._getframe(1))


def _before_match(operands: list[Any]) -> None:
    subject, kind, keywords = operands
    reflection.require_same_match(subject, unwrap(kind))
    operands[:] = keywords, unwrap(kind), subject


def _before_writing(target: Any) -> None:
    if binder := active_binder():
        binder.frozen.real_objects.before_changing(target)


def _before_variable(name: str) -> None:
    if not effects.may_run():
        effects.refuse(f"Assigning to `{name}` here")


def _before_with(manager: Any) -> None:
    if binder := active_binder():
        binder.surroundings.enter(manager, sys._getframe(1))


def _after_import_from(name: str, pair: list[Any]) -> None:
    module, value = pair
    holder = reflection.to_read_from(module, name, sys._getframe(1))
    pair[:] = value if holder is module else getattr(holder, name), module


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
    _watched: ClassVar[set[str]] = set()

    def __init__(self) -> None:
        self._functions: set[types.FunctionType] = set()
        self._unwatched: set[str] = set()  # the names that this trace's copies read unseen

    def for_copy(self, code: types.CodeType, namespace: Mapping[str, Any]) -> types.CodeType:
        names = {name for part in kinds.code_objects(code) for name in part.co_names}
        modules = frozenset(x for x in names if type(namespace.get(x)) is types.ModuleType)
        names.add(effects.WRITES)
        watched = frozenset(names & self._watched)
        self._unwatched |= names - watched
        return _with_probes(code, id(code), _Needs(watched, modules=modules))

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
        needs = _Needs(frozenset(watched), frozenset(builtins), cells=frozenset(code.co_freevars))
        _set_code(function, _with_probes(code, id(code), needs))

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


@functools.lru_cache(maxsize=256)
def _with_probes(source: types.CodeType, identity: int, needs: _Needs) -> types.CodeType:
    """Cached by identity, since equal code may come from another file."""
    code = source
    constants = [
        _with_probes(x, id(x), needs) if type(x) is types.CodeType else x for x in code.co_consts
    ]
    if any(new is not old for new, old in zip(constants, code.co_consts, strict=True)):
        code = code.replace(co_consts=tuple(constants))
    if edits := dict(_edits(code, needs)):
        code = bytecode.splice(code, edits)
    return code if code is source else bytecode.derived(code, source)


def _edits(code: types.CodeType, needs: _Needs) -> Iterator[tuple[int, bytecode.Edit]]:
    watched, substituted, modules, cells = needs
    tried, is_copy = _tried(code), cells is None
    sees_writes = not is_copy or effects.WRITES in watched
    if entry(code) in watched:
        start = next(x.offset for x in bytecode.instructions(code) if x.opname == "RESUME")
        yield start, [KEEP, ("LOAD_CONST", entry(code)), *_tell(_before_global)]
    elif code.co_name in (*code.co_names, *code.co_freevars):
        start = next(x.offset for x in bytecode.instructions(code) if x.opname == "RESUME")
        yield start, [KEEP, *_count(unrolling.MOST_TRIPS_IN_ALL)]
    for before, this in itertools.pairwise(bytecode.instructions(code)):
        at, name, is_tried = this.offset, this.argval, this.offset in tried
        match this.opname:
            case "IS_OP" if this.is_jump_target or not _loads_fixture(before):
                probe = _Probe(_is)
                yield at, [("BUILD_TUPLE", 2), ("LOAD_CONST", probe), ("CONTAINS_OP", this.arg)]
            case "MATCH_CLASS":
                yield at, [*_replace(3, _before_match), KEEP]
            case "LOAD_SUPER_ATTR":
                pair = [("COPY", 2), ("COPY", 2), ("BUILD_TUPLE", 2)]
                yield at, [*pair, *_tell(reflection.before_super, name), KEEP]
            case jump if "BACKWARD" in jump and "NO_INTERRUPT" not in jump:
                target = next(x for x in bytecode.instructions(code) if x.offset >= name)
                is_for = target.opname == "FOR_ITER"
                most = unrolling.MOST_TRIPS_IN_ALL if is_for else unrolling.MOST_TRIPS
                yield at, [*_count(most), KEEP]
            case "IMPORT_NAME":
                yield at, [KEEP, ("COPY", 1), *_tell(_after_import)]
            case "IMPORT_FROM":
                yield at, [KEEP, *_replace(2, _after_import_from, name)]
            case "LOAD_ATTR" | "LOAD_METHOD":
                is_of_module = before.opname == "LOAD_GLOBAL" and before.argval in modules
                is_harmless = (is_of_module and not this.is_jump_target) or name in _HARMLESS
                if is_tried or name in watched or not (is_copy and is_harmless):
                    yield at, [*_replace(1, _before_attribute, name, is_tried), KEEP]
            case "STORE_ATTR" | "DELETE_ATTR":
                yield at, [("COPY", 1), *_tell(reflection.before_assigning, name), KEEP]
            case "STORE_SUBSCR" | "DELETE_SUBSCR" | "STORE_SLICE" if sees_writes:
                depth = 3 if this.opname == "STORE_SLICE" else 2
                yield at, [("COPY", depth), *_tell(_before_writing), KEEP]
            case "BINARY_OP" if sees_writes and this.argrepr.endswith("="):
                yield at, [("COPY", 2), *_tell(_before_writing), KEEP]
            case "STORE_GLOBAL" | "DELETE_GLOBAL" if not is_copy:
                yield at, [("LOAD_CONST", name), *_tell(_before_variable), KEEP]
            case "STORE_DEREF" | "DELETE_DEREF" if (
                name in (cells or ()) and name in code.co_freevars
            ):
                yield at, [("LOAD_CONST", name), *_tell(_before_variable), KEEP]
            case "BEFORE_WITH" | "LOAD_SPECIAL" if this.argrepr in ("", "__exit__"):
                yield at, [("COPY", 1), *_tell(_before_with), KEEP]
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


def _count(most: int) -> bytecode.Edit:
    return [("LOAD_CONST", most), *_tell(unrolling.note_trip, object())]


def _replace(count: int, function: Callable[..., None], *args: Any) -> bytecode.Edit:
    """The same with a list of the top values, whose items take their places: the first on top."""
    return [("BUILD_LIST", count), ("COPY", 1), *_tell(function, *args), ("UNPACK_SEQUENCE", count)]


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
