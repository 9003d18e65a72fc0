"""Python's expressions, inside a kernel."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from weavepy.compiler.capture import kinds
from weavepy.compiler.dtypes import BOOL
from weavepy.compiler.scalar import (
    arrays,
    calling_out,
    functions,
    indexing,
    making,  # noqa: F401, for what it adds to `functions`
    numbers,
    proving,
    reductions,
    resuming,
    sampling,
    sequences,
)
from weavepy.compiler.scalar.frames import Frames
from weavepy.compiler.scalar.numbers import python_int
from weavepy.compiler.scalar.values import (
    NOTHING,
    UNBOUND,
    Built,
    Character,
    Known,
    Listed,
    Method,
    Number,
    Unsupported,
    as_kept,
    described,
    is_array,
)
from weavepy.compiler.scalar.words import LONGEST, Inside, Word
from weavepy.compiler.syntax import trees

UFUNCS: dict[type, np.ufunc] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.FloorDiv: np.floor_divide, ast.Mod: np.remainder, ast.Pow: np.power},
    **{ast.BitAnd: np.bitwise_and, ast.BitOr: np.bitwise_or, ast.BitXor: np.bitwise_xor},
    **{ast.LShift: np.left_shift, ast.RShift: np.right_shift, ast.Invert: np.invert},
    **{ast.USub: np.negative, ast.UAdd: np.positive, ast.Eq: np.equal, ast.NotEq: np.not_equal},
    **{ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal},
}
_FOLDS = (sum, min, max, any, all)
_LARGEST_FOLDED = 256  # of an exponent or a shift


class Expressions(Frames):
    def inline(
        self, node: ast.Call, function: Known, args: list[Any], kwargs: dict[str, Any]
    ) -> tuple[Any, bool]:
        """The result of a function of the user's, and whether it writes to what it did not make."""
        raise NotImplementedError

    def fold(self, real: Any, node: ast.Call) -> Any:
        """`sum` and its kin, of one iterable."""
        raise NotImplementedError

    def value(self, node: ast.expr | None) -> Any:
        if node is not None and node in self.frame.proven:
            return python_int(Inside(self, self._proven(node).value, 0, LONGEST))
        match node:
            case None:
                return NOTHING
            case ast.Constant(real):
                return self.literal(real)
            case ast.Name(name):
                return as_kept(self._variable(name))
            case ast.BinOp() | ast.UnaryOp() if (real := _folded(node)) is not None:
                return self.literal(real)
            case ast.BinOp(left, op, right):
                return self.combine(op, self.value(left), self.value(right))
            case ast.UnaryOp(ast.Not()):
                return Number(BOOL, self.condition(node), True)
            case ast.UnaryOp(op, operand):
                return self.apply(self._operator(op), self.value(operand))
            case ast.BoolOp(op, operands):
                return self._first_deciding(
                    op, [functools.partial(self.value, x) for x in operands]
                )
            case ast.Compare(left, ops, others):
                return self._chain(self.value(left), ops, others)
            case ast.IfExp(test, yes, no):
                return self.fork(
                    self.condition(test), lambda: self.value(yes), lambda: self.value(no)
                )
            case ast.Tuple(items) | ast.List(items):
                return Built(tuple if isinstance(node, ast.Tuple) else list, self._values(items))
            case ast.Slice(start, stop, step):
                return Built(slice, [self.value(x) for x in (start, stop, step)])
            case ast.Subscript(owner, key):
                return self.each(
                    self.item, self.without(self.value(owner), NOTHING), self.value(key)
                )
            case ast.Attribute(owner, name):
                return self.apply(functools.partial(self._attribute, name), self.value(owner))
            case ast.Call():
                return self._call(node)
        raise Unsupported(f"it has `{trees.excerpt(node)}`")

    def _proven(self, node: ast.expr) -> Word:
        if isinstance(node, ast.BinOp):
            opcode = proving.OPCODES[type(node.op)]
            return self._proven(node.left).arithmetic(opcode, self._proven(node.right))
        is_name = isinstance(node, ast.Name)
        number = self._variable(node.id) if is_name else self.literal(node.value)  # type: ignore[attr-defined]
        return numbers.integer(self, number).within(-proving.LARGEST, proving.LARGEST)

    def _values(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values = []
        for node in nodes:
            value = self.value(node.value if isinstance(node, ast.Starred) else node)
            if not isinstance(node, ast.Starred):
                values.append(value)
            elif isinstance(value, Built) and value.is_sequence:
                values += value.items
            elif is_array(value) and value.shape[0].known is not None:
                values += sequences.unpacked(self, value, value.shape[0].known)
            else:
                raise Unsupported(f"it unpacks {described(value)} with `*`")
        return values

    def _variable(self, name: str) -> Any:
        return self.without(self.unchecked(name), UNBOUND)

    def unchecked(self, name: str) -> Any:
        """What any variable holds, which may be UNBOUND."""
        frame, source = self.frame, self.frame.body.source
        if name in frame.private:
            return self.peek(frame.private[name])
        if frame.function is not NOTHING and name in source.code.co_freevars:
            return self.given(*self.operands.cell(frame.function, name))
        if name in source.variables or trees.is_hidden(name):
            return self.peek(frame.variable(name))
        return self.given(*self.operands.variable(frame.namespace, name))

    # ---- Operators ----

    def _operator(self, op: ast.AST) -> Callable[..., Any]:
        return functools.partial(arrays.operate, self, UFUNCS[type(op)], True)

    def combine(self, op: ast.operator, left: Any, right: Any) -> Any:
        if isinstance(op, ast.MatMult):
            return self.apply(functools.partial(reductions.product, self), left, right)
        return self.apply(self._operator(op), left, right)

    def condition(self, node: ast.expr) -> Word:
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return ~self.condition(operand)
            case ast.BoolOp(op, operands):
                tests = [functools.partial(self.condition, x) for x in operands]
                return self.truth(self._first_deciding(op, tests))
        return self.truth(self.value(node))

    def truth(self, value: Any) -> Word:
        def one(value: Any) -> Word:
            match value:
                case Word():
                    return value
                case Number():
                    return numbers.truth(self, value)
                case Built() | Listed() if not sequences.is_iterator(value):
                    return sequences.length(self, value) > 0
                case Known() if not isinstance(value.real, types.FunctionType):
                    return self.of(bool(self.operands.pinned(value)))
            raise Unsupported(f"it branches on {described(value)}")

        result: Word = self.each(one, value)
        return result

    def _first_deciding(self, op: ast.boolop, operands: Sequence[Callable[[], Any]]) -> Any:
        first = operands[0]()
        if len(operands) == 1:
            return first
        decides = self.truth(first) if isinstance(op, ast.Or) else ~self.truth(first)
        if isinstance(first, Word):
            first = self.of(isinstance(op, ast.Or))
        return self.fork(decides, lambda: first, lambda: self._first_deciding(op, operands[1:]))

    def _chain(self, left: Any, ops: Sequence[ast.cmpop], others: Sequence[ast.expr]) -> Any:
        right = self.value(others[0])
        first = functools.partial(self.each, functools.partial(self._compare, ops[0]), left, right)
        rest = functools.partial(self._chain, right, ops[1:], others[1:])
        return self._first_deciding(ast.And(), [first, rest][: len(ops)])

    def _compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        is_none = left is NOTHING or right is NOTHING
        is_object = any(isinstance(x, Known | Character) for x in (left, right))
        if isinstance(op, ast.In | ast.NotIn):
            holds = self._contains(right, left)
        elif isinstance(op, ast.Is | ast.IsNot):
            if not is_none:
                raise Unsupported("it uses `is` on other things than None")
            holds = self.of(left is right)
        elif (
            not (is_object and isinstance(op, ast.Eq | ast.NotEq))
            or is_array(left)
            or is_array(right)
        ):
            return self.apply(self._operator(op), left, right)
        elif isinstance(left, Known) and isinstance(right, Known):
            holds = self.of(bool(self.operands.pinned(left) == self.operands.pinned(right)))
        else:
            holds = self.of(False) if is_none else sequences.same_text(self, left, right)
        return Number(
            BOOL, ~holds if isinstance(op, ast.NotIn | ast.IsNot | ast.NotEq) else holds, True
        )

    def _contains(self, container: Any, value: Any) -> Word:
        if isinstance(container, Known) and type(container.real) in (dict, set, frozenset):
            return sequences.has_key(self, container, value)
        if sequences.is_text(container) and isinstance(value, Character):
            container = self.literal(tuple(self.operands.pinned(container)))
        if not isinstance(container, Built) or not container.is_sequence or is_array(value):
            raise Unsupported(f"it looks for something in {described(container)}")
        same = functools.partial(self._compare, ast.Eq(), value)
        tests = (self.truth(self.each(same, item)) for item in container.items)
        return functools.reduce(Word.__or__, tests, self.of(False))

    def _position_in(self, items: Sequence[Any], value: Any) -> Word:
        if not items:
            self.leave()
        is_first = self._contains(Built(tuple, items[:1]), value)
        found: Word = self.fork(
            is_first, lambda: self.of(0), lambda: self._position_in(items[1:], value) + 1
        )
        return found

    # ---- Items and attributes ----

    def item(self, owner: Any, key: Any) -> Any:
        if is_array(owner):
            return indexing.item(self, owner, key)
        if isinstance(owner, Known) and type(owner.real) is dict:
            if not sequences.is_text(key):
                return sequences.looked_up(self, owner, key)
            return self.without(
                self.given(*self.operands.item(owner, self.operands.pinned(key))), UNBOUND
            )
        return sequences.item(self, owner, key)

    def _attribute(self, name: str, owner: Any) -> Any:
        match owner:
            case Known() if sampling.is_generator(owner.real):
                return Method(owner, name)
            case Known(real=np.ufunc() as ufunc, source=None) if name == "outer":
                return Known(ufunc.outer)
            case Known():
                return self.without(self.attribute(owner, name), UNBOUND)
            case Built(maker=maker) if name in getattr(maker, "_fields", ()):
                return owner.items[maker._fields.index(name)]
        if not (is_array(owner) or isinstance(owner, Number)):
            return Method(owner, name)
        if name in ("real", "imag"):
            return indexing.complex_part(self, owner, name == "imag")
        match name if is_array(owner) else "":
            case "shape":
                return functions.shape_of(owner)
            case "size":
                return python_int(arrays.size_of(self, owner.shape))
            case "ndim":
                return self.literal(len(owner.shape))
            case "dtype":
                return Known(owner.dtype)
            case "T":
                return indexing.transposed(arrays.stored(self, owner))
        return Method(owner, name)

    # ---- Calls ----

    def _call(self, node: ast.Call) -> Any:
        reads = self.reads
        match node.func:
            case ast.Attribute(owner, name):  # A method cannot pass through a branch.
                callee = functools.partial(self._attribute, name)
                return self.apply(
                    lambda x: self._call_of(node, callee(x), reads), self.value(owner)
                )
        return self.apply(lambda x: self._call_of(node, x, reads), self.value(node.func))

    def _call_of(self, node: ast.Call, callee: Any, reads: int) -> Any:
        """`reads` are those that the statement made before the call."""
        real = callee.real if isinstance(callee, Known) else None
        is_fold = any(real is x for x in _FOLDS) and not node.keywords and node.args
        if is_fold and (len(node.args) == 1 or real is sum):
            return self.fold(real, node)
        if any(keyword.arg is None for keyword in node.keywords):
            raise Unsupported("it unpacks arguments with `**`")
        args = self._values(node.args)
        kwargs = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        if is_fold and real in (min, max):
            return functools.reduce(
                functools.partial(self.apply, functools.partial(functions.better, self, real)), args
            )
        is_fused = hasattr(type(real), "_inlined")
        if real is not None and is_fused and real._transform is None:
            callee = self.given(*self.operands.part(callee, "__wrapped__"))
        elif sampling.is_generator(getattr(real, "__self__", None)):
            name = self.operands.pinned(self.given(*self.operands.part(callee, "__name__")))
            callee = Method(self.given(*self.operands.part(callee, "__self__")), name)
        elif inspect.ismethod(real) and not kinds.is_library(real.__func__):
            args.insert(0, self.given(*self.operands.part(callee, "__self__")))
            callee = self.given(*self.operands.part(callee, "__func__"))

        match callee:
            case Known(real=types.FunctionType() as function) if not kinds.is_library(function):
                result, writes = self.inline(node, callee, args, kwargs)
                if (*self.frame.key, node, function.__code__) not in self.findings.effects:
                    return result
            case Known() if implementation := functions.find(real):
                return functions.call(self, implementation, described(callee), args, kwargs)
            case Known() if calling_out.is_callable(real):
                count = len(args)
                return self.each(
                    lambda *xs: calling_out.call_out(
                        self, real, [*xs[:count]], dict(zip(kwargs, xs[count:], strict=True))
                    ),
                    *args,
                    *kwargs.values(),
                )
            case Method(Known() as generator, name):
                result, writes = sampling.draw(self, generator, name, args, kwargs), False
            case Method(Built() as owner, "index") if owner.is_sequence and len(args) == 1:
                return python_int(self._position_in(owner.items, args[0]))
            case Method(Listed() as owner, "append") if len(args) == 1 and not kwargs:
                sequences.append(self, owner, args[0])
                result, writes = NOTHING, True
            case Method(owner, name) if name in functions.METHODS and (
                is_array(owner) or "conj" in name
            ):
                result = functions.call(
                    self, functions.METHODS[name], f"`{name}`", [owner, *args], kwargs
                )
                if not (writes := name == "fill"):
                    return result
            case _:
                raise Unsupported(f"it calls `{ast.unparse(node.func)}`")
        return self._made_once(node, result, writes and reads > 0, reads)

    def _made_once(self, node: ast.Call, result: Any, may_spoil_reads: bool, reads: int) -> Any:
        """Keeps the result of a call that has effects, in case Python has to do the statement."""
        if may_spoil_reads or self.frame.private:
            raise Unsupported(
                f"`{ast.unparse(node.func)}` has effects in the middle of a statement"
            )
        self.findings.effects.add((self.frame.key, node))
        self.assign(variable := (self.frame.key, resuming.result_name(node)), result)
        self.forget_exit()
        self.reads = reads
        return self.peek(variable)


def _folded(node: ast.expr) -> Any:
    """The value of arithmetic on literal numbers, or None."""
    for part in ast.walk(node):
        match part:
            case ast.BinOp(_, ast.Pow() | ast.LShift(), right):
                with contextlib.suppress(ValueError, TypeError):
                    if abs(ast.literal_eval(right)) <= _LARGEST_FOLDED:
                        continue
                return None
            case ast.Constant(int() | float() | complex()) | ast.BinOp() | ast.UnaryOp():
                pass
            case ast.expr():
                return None
    try:
        return eval(compile(ast.Expression(node), "", "eval"), {})
    except (ArithmeticError, TypeError, ValueError):
        return None
