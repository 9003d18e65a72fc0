"""Python's statements inside a kernel, and the kernel of a whole loop."""

from __future__ import annotations

import ast
import contextlib
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from weavepy.compiler.capture import bytecode
from weavepy.compiler.dtypes import BOOL, INT64
from weavepy.compiler.scalar import arrays, functions, indexing, reductions, resuming, sequences
from weavepy.compiler.scalar.expressions import Expressions
from weavepy.compiler.scalar.frames import Body, Findings, Frame
from weavepy.compiler.scalar.layout import MOST_FIXED_EXTENT
from weavepy.compiler.scalar.normal_form import is_names
from weavepy.compiler.scalar.numbers import python_int
from weavepy.compiler.scalar.operands import Found, Operands
from weavepy.compiler.scalar.proving import OPCODES, Proof, brief_trips, is_innermost
from weavepy.compiler.scalar.resuming import Step
from weavepy.compiler.scalar.slots import options_of
from weavepy.compiler.scalar.values import (
    NOTHING,
    UNBOUND,
    Built,
    Known,
    Listed,
    Number,
    Unreachable,
    Unsupported,
    View,
    described,
    is_array,
    require_unshared,
)
from weavepy.compiler.scalar.words import HIGHEST, Word
from weavepy.compiler.scalar.writer import POLL_TICKS, Junction
from weavepy.compiler.syntax import variables
from weavepy.compiler.syntax.newer import signature_of
from weavepy.compiler.syntax.source import NoSource, Source, source_of
from weavepy.compiler.syntax.trees import Statements, excerpt

_THOROUGHLY = "; thoroughly\n"  # see csrc/llvm/backend.h
# The outcome of a comparison that gives a lowest value, and how far that is above the bound.
_FLOORS = {ast.Gt: (True, 1), ast.GtE: (True, 0), ast.Lt: (False, 0), ast.LtE: (False, 1)}
_DEEPEST = 12  # of calls
# A call on a list or a dict takes longer from a kernel, by about what so many operators gain.
_OPERATORS_PER_CALL = 3
_OPERATORS = (ast.BinOp, ast.Compare, ast.AugAssign)


def write_kernel(
    source: Source,
    namespace: dict[str, Any],
    statements: Statements,
    inputs: Mapping[str, Found],
    outputs: Sequence[str],
    operands: Operands,
) -> tuple[str, Kernel]:
    """Its IR, and what else a call needs to know. Raises `Unsupported`."""
    body, findings, count = Body(source, statements, frozenset(outputs)), Findings(), -1
    while count < findings.count():
        count = findings.count()
        kernel = Kernel(operands, findings, outputs)
        kernel.write(Frame((), body, namespace), inputs)
    for owner, _ in findings.attributes.values():
        operands.keep_apart(owner)
    return _THOROUGHLY + kernel.finish(), kernel


class Kernel(Expressions):
    def write(self, frame: Frame, inputs: Mapping[str, Found]) -> None:
        self.frames.append(frame)
        for name, found in inputs.items():
            self.begin_with(frame.variable(name), self.given(*found))
        self.begin_attributes()
        with contextlib.suppress(Unreachable):
            self.run(frame.body.statements)
            self.end_with(NOTHING)
        if not self.may_end and self.has_left:
            raise Unsupported("it would hand each run back to Python")
        is_idle = len(self.operators) < _OPERATORS_PER_CALL * len(self.object_calls)
        if is_idle and not self.uses_numpy:
            raise Unsupported("it does little but fill or search Python's own containers")
        self.label(self.fresh("after"))

    def run(self, statements: Statements) -> None:
        """Raises Unreachable unless control can pass their end."""
        frame = self.frame
        for at, node in enumerate(statements):
            frame.steps.append(Step(statements, at))
            try:
                self._begin(node)
                self._statement(node)
            except Unsupported as refusal:
                refusal.line = (
                    node.lineno if len(self.frames) == 1 and not refusal.line else refusal.line
                )
                raise
            finally:
                frame.steps.pop()
            if self.types is None:
                raise Unreachable

    def _begin(self, node: ast.stmt) -> None:
        frame = self.frame
        own = (x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr))
        parts = list(variables.own_nodes(*own))
        self.operators.update(x for x in (node, *parts) if isinstance(x, _OPERATORS))
        self.statement_at = node
        frame.calls = [x for x in parts if (frame.key, x) in self.findings.effects]
        frame.is_between_trips, self.reads = False, 0
        for call in frame.calls:
            self.assign((frame.key, resuming.result_name(call)), UNBOUND)
        if self.resumed[-1] is frame:
            self.forget_exit()

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self.value(value)
            case ast.Assign([target], value):
                self._assign(target, self.value(value))
            case ast.AugAssign(ast.Name(name), op, step) if node in self.frame.proven:
                old, amount = self.value(node.target), self.value(step).word
                new = old.word.within(-(2**63) + 2**32, 2**63 - 2**32).arithmetic(
                    OPCODES[type(op)], amount
                )
                self._bind(name, Number(old.dtype, new, old.is_python))
            case ast.AugAssign():
                self._update(node)
            case ast.If(test, yes, no):
                self._if(test, yes, no)
            case ast.For(target) if is_names(target):
                self._for(node)
            case ast.While(orelse=[]):
                self._loop(node, functools.partial(self._trip, node, None))
            case ast.Break() | ast.Continue() if self.frame.loops:
                self.jump(self.frame.loops[-1][isinstance(node, ast.Break)])
            case ast.Return(value):
                self._return(self.value(value))
            case ast.Raise():
                self.leave()
            case ast.Assert(test):
                self.require(self.condition(test) if __debug__ else self.of(True))
            case _:
                raise Unsupported(f"it has `{excerpt(node)}`")

    # ---- Branches ----

    def _if(self, test: ast.expr, yes: Statements, no: Statements) -> None:
        arms, end = (self.junction(), self.junction()), self.junction()
        with contextlib.suppress(Unreachable):
            self._branch_on(test, *arms)
        for arm, statements in zip(arms, (yes, no), strict=True):
            self.arrive(arm)
            with contextlib.suppress(Unreachable):
                self.run(statements if self.types is not None else ())
            self.jump(end)
        self.arrive(end)

    def _branch_on(self, test: ast.expr, yes: Junction, no: Junction) -> None:
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                self._branch_on(operand, no, yes)
            case ast.BoolOp(op, [*earlier, last]):
                for operand in earlier:
                    going_on = self.junction()
                    ways = (going_on, no) if isinstance(op, ast.And) else (yes, going_on)
                    with contextlib.suppress(Unreachable):
                        self._branch_on(operand, *ways)
                    self.arrive(going_on)
                    if self.types is None:
                        return
                self._branch_on(last, yes, no)
            case _:
                self.fork(
                    self.condition(test),
                    lambda: self._take(test, True, yes),
                    lambda: self._take(test, False, no),
                )

    def _take(self, test: ast.expr, holds: bool, way: Junction) -> None:
        """An int that has just passed `> 0` or the like is known not to be negative."""
        assert self.types is not None
        match test:
            case ast.Compare(ast.Name(name), [op], [ast.Constant(int(bound))]) if (
                type(op) in _FLOORS
            ):
                variable, (when, above) = self.frame.variable(name), _FLOORS[type(op)]
                model = self.type_of(variable)
                if holds == when and isinstance(model, Number) and model.dtype == INT64:
                    self.types[variable] = Number(
                        INT64, model.word.within(bound + above, HIGHEST), model.is_python
                    )
                    self.forget_exit()
        self.jump(way)

    # ---- Assignments ----

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Subscript(owner, key):
                self._put_item(self.value(owner), self.value(key), value)
            case ast.Attribute(owner, name):
                self._set_attribute(self.value(owner), name, value)
            case _:
                for name, part in self._bindings(target, self.held(value)):
                    self._bind(name, part)

    def _bindings(self, target: ast.expr, value: Any) -> list[tuple[str, Any]]:
        """With all checks made."""
        if isinstance(target, ast.Name):
            return [(target.id, value)]
        if not isinstance(target, ast.Tuple | ast.List) or not is_names(target):
            raise Unsupported("it unpacks with `*`")
        count = len(target.elts)
        parts = self.apply(lambda x: Built(tuple, sequences.unpacked(self, x, count)), value).items
        return [x for pair in zip(target.elts, parts, strict=True) for x in self._bindings(*pair)]

    def _bind(self, name: str, value: Any) -> None:
        source = self.frame.body.source
        if name in source.global_names or (self.depth and name in source.code.co_freevars):
            raise Unsupported(f"it assigns to `{name}`, which is not its own")
        if any(sequences.is_iterator(x) for x in options_of(value).values()):
            raise Unsupported("it keeps an iterator in a variable")
        require_unshared(value)
        self.assign(self.frame.variable(name), value)

    def _put_item(self, owner: Any, key: Any, value: Any) -> None:
        self.each(self._set_item, self.without(owner, NOTHING), key, self.without(value, NOTHING))

    def _set_item(self, owner: Any, key: Any, value: Any) -> None:
        if isinstance(owner, View):
            indexing.set_item(self, owner, key, value)
        elif isinstance(owner, Listed):
            sequences.set_item(self, owner, key, value)
        else:
            raise Unsupported(f"it assigns to an item of {described(owner)}")

    def _set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if not isinstance(owner, Known):
            raise Unsupported(f"it assigns to an attribute of {described(owner)}")
        require_unshared(value)
        self.set_attribute(owner, name, value)

    def _update(self, node: ast.AugAssign) -> None:
        put: Callable[[Any], Any]
        match node.target:
            case ast.Subscript(owner_node, key_node):
                owner, key = self.value(owner_node), self.value(key_node)
                if indexing.is_fancy(key):
                    raise Unsupported("it updates elements that arrays pick")
                if isinstance(owner, Built) and owner.maker is not list:
                    raise Unsupported(f"it assigns to an item of {described(owner)}")
                old = self.each(self.item, self.without(owner, NOTHING), key)
                put = functools.partial(self._put_item, owner, key)
            case ast.Attribute(owner_node, name):
                owner = self.value(owner_node)
                if isinstance(owner, Built):
                    raise Unsupported(f"it assigns to an attribute of {described(owner)}")
                old = self.apply(functools.partial(self._attribute, name), owner)
                put = functools.partial(self._set_attribute, owner, name)
            case ast.Name(name):
                old, put = self.value(node.target), functools.partial(self._bind, name)

        def update(old: Any, operand: Any) -> None:
            new = self.combine(node.op, old, operand)
            if not isinstance(old, View):
                return self.each(lambda x: put(self.held(x)), new)  # type: ignore[no-any-return]
            if (
                not is_array(new)
                or isinstance(node.op, ast.MatMult)
                or not np.can_cast(new.dtype, old.dtype, "same_kind")
            ):
                raise Unsupported("it updates an array with what that cannot hold")
            return arrays.assign(self, old, new)

        self.apply(update, old, self.value(node.value))

    # ---- Loops ----

    def _loop(
        self, node: variables.Loop, trips: Callable[[Junction, Junction, Junction], None]
    ) -> None:
        """`trips` makes one or more, and may jump to the next, to the `else` or past the loop."""
        frame = self.frame
        self._forget_dead(frame.body.live[variables.head_of(node)])

        def once(again: Junction, end: Junction) -> None:
            frame.is_between_trips, frame.calls, finished = True, [], self.junction()
            with contextlib.suppress(Unreachable):
                trips(again, finished, end)
            self.jump(again)
            self.arrive(finished)
            if self.types is not None:
                self.run(node.orelse)
                self.jump(end)

        self.repeat((frame.key, node), once)

    def _trip(
        self,
        node: variables.Loop,
        limit: Word | None,
        again: Junction,
        finished: Junction,
        end: Junction,
    ) -> None:
        """With a `limit` on the count of trips, it need not tick."""
        frame = self.frame
        frame.is_between_trips, frame.calls = True, []
        if limit is None and not brief_trips(node):
            # A loop that stores nothing may be waiting for a handler or another thread to do so.
            self.tick(may_wait=not any(map(_is_store, variables.own_nodes(node))))
        if isinstance(node, ast.For):
            self._next_item(*self._iteration(node), node.target, finished, limit)
        frame.loops.append((again, end))
        try:
            self.run(node.body)
        finally:
            frame.loops.pop()

    def _many_trips(
        self, node: ast.For, again: Junction, finished: Junction, end: Junction
    ) -> None:
        """An inner loop that has no tick, nor the checks that can be made beforehand."""
        frame, (items, trips) = self.frame, self._iteration(node)
        iterable, first = self.peek(items), self.peek(trips).word.within(0, 2**62)
        count = sequences.length(self, iterable)
        self.fork(first >= count, functools.partial(self.jump, finished), lambda: None)
        limit = count.at_most(first + POLL_TICKS // 4)
        self.tick(limit - first)
        proof = Proof(self, node, self.unchecked)
        proof.prove(iterable, first, limit - 1)

        def run(proven: set[ast.AST]) -> None:
            frame.proven = proven
            try:
                trip = functools.partial(self._trip, node, limit)
                self.repeat((frame.key, node, bool(proven)), lambda a, b: trip(a, b, end))
            finally:
                frame.proven = set()

        holds = proof.holds if proof.nodes else self.of(False)
        self.fork(~holds, lambda: run(set()), lambda: run(proof.nodes))

    def _iteration(self, loop: ast.For) -> tuple[Any, Any]:
        """The variables of its items, and of the trips that it has begun."""
        return (self.frame.key, resuming.items_name(loop)), (
            self.frame.key,
            resuming.trips_name(loop),
        )

    def _forget_dead(self, live: variables.Names) -> None:
        """Their types need not settle."""
        assert self.types is not None
        for name in self.frame.body.written - live:
            self.types.pop(self.frame.variable(name), None)

    def _for(self, node: ast.For) -> None:
        items, trips = self._iteration(node)
        self._begin_iteration(items, trips, self.value(node.iter))
        is_plain = (
            _has_fixed_length(self.type_of(items)) and is_innermost(node) and not brief_trips(node)
        )
        if is_plain and sequences.length(self, self.peek(items)).high > MOST_FIXED_EXTENT:
            self._loop(node, functools.partial(self._many_trips, node))
        else:
            self._loop(node, functools.partial(self._trip, node, None))

    def _begin_iteration(self, items: Any, trips: Any, iterable: Any) -> None:
        self.assign(items, self.without(iterable, NOTHING))
        self.assign(trips, python_int(self.of(0)))

    def _next_item(
        self, items: Any, trips: Any, target: ast.expr, end: Junction, limit: Word | None = None
    ) -> None:
        iterable, index = self.peek(items), self.peek(trips).word.within(0, 2**62)
        count = (
            self.each(functools.partial(sequences.length, self), iterable)
            if limit is None
            else limit
        )
        self.fork(index >= count, functools.partial(self.jump, end), lambda: None)
        index = index.within(0, count.high - 1)
        item = self.each(lambda x: sequences.nth(self, x, index), iterable)
        for name, part in self._bindings(target, self.held(item)):
            self._bind(name, part)
        self.assign(trips, python_int(index + 1))

    def fold(self, real: Any, node: ast.Call) -> Any:
        frame, argument = self.frame, node.args[0]
        is_generator = isinstance(argument, ast.GeneratorExp | ast.ListComp)
        name = ".item"
        clauses: Any = getattr(argument, "generators", None) if is_generator else None
        clauses = clauses or [ast.comprehension(ast.Name(name, ast.Store()), argument, [], 0)]
        term = getattr(argument, "elt") if is_generator else ast.Name(name, ast.Load())  # noqa: B009
        if (
            len(clauses) > 1
            or len(node.args) > 2
            or (isinstance(argument, ast.ListComp) and real in (any, all))
        ):
            raise Unsupported(f"it calls `{real.__name__}` with such arguments")
        (clause,) = clauses
        parts = ("items", "trips", "total", "lost")
        items, trips, total, lost = ((frame.key, node, part) for part in parts)
        self._begin_iteration(items, trips, self.value(clause.iter))
        start = {sum: 0, any: False, all: True}.get(real)
        self.assign(total, self.value(node.args[1]) if node.args[1:] else self.literal(start))
        compensates = real is sum and sys.version_info >= (3, 12)
        if compensates:
            self.assign(lost, self.literal(0.0))

        def add(end: Junction) -> None:
            value, before = self.value(term), self.peek(total)
            if real is sum:
                self.assign(total, self.combine(ast.Add(), before, value))
                if compensates:
                    add_error = functools.partial(reductions.with_rounding_error, self)
                    self.assign(lost, self.each(add_error, self.peek(lost), before, value))
            elif real in (min, max):
                better = functools.partial(functions.better, self, real)
                self.assign(
                    total,
                    self.each(lambda a, b: b if a is NOTHING else better(a, b), before, value),
                )
            else:
                holds = self.truth(value)
                self.assign(total, Number(BOOL, holds, True))
                self.fork(
                    holds if real is any else ~holds,
                    functools.partial(self.jump, end),
                    lambda: None,
                )

        def trip(again: Junction, end: Junction) -> None:
            self.tick()
            self._next_item(items, trips, clause.target, end)
            for test in clause.ifs:
                self.fork(self.condition(test), lambda: None, functools.partial(self.jump, again))
            add(end)

        outer = frame.private
        own = variables.writes(clause.target)
        frame.private = {**outer, **{name: (frame.key, node, name) for name in own}}
        try:
            self.repeat((frame.key, node), trip)
        finally:
            frame.private = outer
        result = self.without(self.peek(total), NOTHING)
        if compensates:
            return self.each(
                functools.partial(reductions.compensated, self), self.peek(lost), result
            )
        return result

    # ---- Calls ----

    def inline(
        self, node: ast.Call, function: Known, args: list[Any], kwargs: dict[str, Any]
    ) -> tuple[Any, bool]:
        real, reads = function.real, self.reads
        body = self._body_of(real)
        if self.depth >= _DEEPEST or any(x.body is body for x in self.frames):
            raise Unsupported(f"`{real.__name__}` calls itself")
        if shared := self.frames[0].body.written.intersection(real.__code__.co_freevars):
            raise Unsupported(f"`{real.__name__}` reads `{min(shared)}`, which the loop assigns")
        arguments = {
            name: self.as_older(self.held(x), self.depth)
            for name, x in self._arguments(function, args, kwargs).items()
        }
        frame = Frame(
            (*self.frame.key, node, real.__code__), body, real.__globals__, function, node
        )
        frame.end = self.junction()
        for name in (body.inputs & body.written).union(arguments):
            self.assign(frame.variable(name), arguments.get(name, UNBOUND))
        self.frames.append(frame)
        self.depth += 1
        try:
            with contextlib.suppress(Unreachable):
                self.run(body.statements)
                self._return(NOTHING)
        finally:
            self.frames.pop()
            self.depth -= 1
        self.arrive(frame.end)
        if self.types is None:
            raise Unreachable
        result = self.peek((frame.key, ".result"))
        self.types = {
            k: x for k, x in self.types.items() if not (type(k) is tuple and k[0] == frame.key)
        }
        self.reads = reads + 1
        if frame.key in self.findings.effects:
            self.forget_exit()
        return result, frame.writes

    def _body_of(self, function: Any) -> Body:
        code = bytecode.original(function.__code__)
        if code not in self.findings.bodies:
            try:
                source = source_of(code, function.__globals__)
            except NoSource as reason:
                raise Unsupported(f"it calls `{function.__name__}`, and {reason}") from None
            self.findings.bodies[code] = Body(source, source.body, variables.NONE)
        return self.findings.bodies[code]

    def _arguments(
        self, function: Known, args: list[Any], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        real = function.real
        positional, by_keyword = self.operands.defaults(function)
        signature = signature_of(real, follow_wrapped=False)
        try:
            given = dict(signature.bind(*args, **kwargs).arguments)
        except TypeError:
            raise Unsupported(f"it calls `{real.__name__}` with wrong arguments") from None
        for at, (name, parameter) in enumerate(signature.parameters.items()):
            if parameter.kind is parameter.VAR_KEYWORD:
                raise Unsupported(f"`{real.__name__}` takes `**`")
            if parameter.kind is parameter.VAR_POSITIONAL:
                given[name] = Built(tuple, given.get(name, ()))
            elif name not in given and parameter.kind is parameter.KEYWORD_ONLY:
                given[name] = self.item(self.given(*by_keyword), Known(name))
            elif name not in given:
                given[name] = self.given(
                    *self.operands.items(*positional)[at - real.__code__.co_argcount]
                )
        return given

    def _return(self, value: Any) -> None:
        frame = self.frame
        if frame.end is None:
            self.end_with(Built(tuple, [self.held(value)]))
        else:
            self.assign((frame.key, ".result"), value)
            self.jump(frame.end)


def _is_store(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)


def _has_fixed_length(iterable: Any) -> bool:
    if sequences.is_iterator(iterable):
        return all(isinstance(x, Number) or _has_fixed_length(x) for x in iterable.items)
    return isinstance(iterable, View | Built | Known)
