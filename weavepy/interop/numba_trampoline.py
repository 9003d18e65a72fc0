"""Runs a numba function on the pool with no GIL and no Python for each chunk.

A driver is itself a numba function, so numba types and unboxes the arguments. It puts them in a
frame, and hands the frame and a trampoline to a receiver in C (csrc/python/loop.h), which has the
pool call the trampoline for each piece.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, imputils
from numba.core.errors import NumbaError
from numba.cpython.listobj import ListInstance
from numba.extending import intrinsic, overload

from weavepy.interop.numba_sharing import refuse_shared_generators

types: Any = numba.types  # its stubs lack most of its names

_INT = ir.IntType(32)
_INT64 = ir.IntType(64)
_POINTER = cgutils.voidptr_t
_CALL = ir.FunctionType(_INT, [_POINTER, _POINTER])
_RELEASE = ir.FunctionType(ir.VoidType(), [_POINTER])
_RECEIVE = ir.FunctionType(_INT, [_POINTER, _POINTER])
# Positions in a `piece`.
_CELL, _BOUNDS = 0, 2
_SCALARS = (types.Number, types.Boolean, types.NoneType)


def make_driver(body: Any, form: str | int, combine: object) -> Callable[..., Any]:
    """Returns `drive(receiver, leaves, *args)`. See `numba_bodies.driver`.

    In a reduction it returns a list of partials in index order, already combined if it could be.
    """
    if isinstance(form, int):
        bounds = types.UniTuple(types.UniTuple(types.int64, form) if form else types.Tuple(()), 2)
    else:
        bounds = types.UniTuple(types.int64, 2 if form == "int" else 3)
    reducing = combine not in (None, "staged")

    # Through this call numba handles defaults, declared signatures and conversions.
    @_internal
    def call_body(bounds: Any, args: Any) -> Any:
        return body(*(bounds + args))

    def type_launch(_: Any, receiver: Any, leaves: Any, args: Any) -> Any:
        _refuse_copied_containers(args)
        compiled = _compile(call_body, bounds, args)
        partial = types.unliteral(compiled.signature.return_type)
        if reducing and partial == types.none:
            raise _Refusal(TypeError(f"{body.__name__} returns nothing, so it cannot be reduced"))
        table = types.List(partial) if reducing else types.none
        return table(receiver, leaves, args), _Launch(compiled, table).emit

    launch = intrinsic(type_launch)
    fold = _native_fold(combine) if reducing and combine != "python" else None

    def drive(receiver: int, leaves: int, *args: Any) -> Any:
        return launch(receiver, leaves, args)

    def drive_and_fold(receiver: int, leaves: int, *args: Any) -> Any:
        return fold(launch(receiver, leaves, args))  # type: ignore[misc]

    driver = numba.njit(nogil=True, no_cfunc_wrapper=True)(drive_and_fold if fold else drive)
    return _with_plain_errors(driver, first_shared=int(combine == "staged"))


class _Refusal(Exception):
    """Carries an error out of numba's type inference, which would retry it and then bury it in a
    report on our own functions."""


def _with_plain_errors(driver: Any, first_shared: int) -> Callable[..., Any]:
    compile_for_args = driver._compile_for_args

    def compile_or_refuse(*args: Any) -> Any:
        refuse_shared_generators(args[-1][first_shared:])  # numba has packed the *args
        try:
            return compile_for_args(*args)
        except _Refusal as refusal:
            raise refusal.args[0].with_traceback(None) from None

    driver._compile_for_args = compile_or_refuse
    return driver  # type: ignore[no-any-return]


def _internal(function: Callable[..., Any]) -> Any:
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


def _compile(function: Any, *parameters: Any) -> Any:
    try:
        function.compile(parameters)
    except (NumbaError, TypeError) as error:
        raise _Refusal(error) from None
    return function.overloads[parameters]


def _members(kind: Any) -> list[Any]:
    """The types in a nest of tuples."""
    if isinstance(kind, types.BaseTuple):
        return [member for part in kind for member in _members(part)]
    return [kind]


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """`value` with arrays that own nothing, so that counting their references does nothing."""
    if isinstance(kind, types.BaseTuple):
        parts = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [_borrowed(context, builder, *p) for p in parts])
    if not isinstance(kind, types.Array):
        return value
    array = context.make_array(kind)(context, builder, value)
    array.meminfo = cgutils.get_null_value(array.meminfo.type)
    return array._getvalue()


def _refuse_copied_containers(args: Any) -> None:
    """numba copies a list or a set in, and back out when it returns: too soon in a staged loop,
    and unsafely with many writers."""
    if any(getattr(kind, "reflected", False) for kind in _members(args)):
        advice = "pass an array or a numba.typed.List"
        raise _Refusal(TypeError(f"a numba body cannot take a Python list or set: {advice}"))


def _native_fold(combine: Any) -> Callable[[Any], Any]:
    """Reduces a list to one partial, in weavepy.runtime.tree's order, if `combine` keeps the type
    of the partials. Otherwise it leaves the list to Python."""

    @_internal
    def call_combine(left: Any, right: Any) -> Any:
        return combine(left, right)

    def in_place(table: Any) -> Any:
        count, gap = len(table), 1
        while gap < count:
            for left in range(0, count - gap, 2 * gap):
                table[left] = call_combine(table[left], table[left + gap])
            gap *= 2
        return [table[0]] if count else table

    def unchanged(table: Any) -> Any:
        return table

    def choose(table: Any) -> Any:
        result = _compile(call_combine, table.dtype, table.dtype).signature.return_type
        return in_place if result == table.dtype else unchanged

    def fold(table: Any) -> Any:
        """Stands for whichever `choose` picks."""

    overload(fold)(choose)
    return fold


class _Launch:
    """The code of one specialisation of a driver. Its frame is (args, table of partials)."""

    def __init__(self, compiled: Any, table: Any) -> None:
        self.compiled = compiled
        self.table = table
        self.reducing = table != types.none
        self.bounds, self.args = compiled.signature.args
        self.frame = types.Tuple((self.args, table))

    def emit(self, context: Any, builder: Any, _: Any, values: Any) -> Any:
        receiver, leaves, args = values
        table = context.get_dummy_value()
        if self.reducing:
            partials = ListInstance.allocate(context, builder, self.table, leaves)  # zeroed
            partials.size = leaves
            table = partials.value
        if self._may_borrow():
            args = _borrowed(context, builder, self.args, args)
        frame = context.make_tuple(builder, self.frame, [args, table])
        context.nrt.incref(builder, self.frame, frame)  # the receiver releases it
        fields = [
            builder.bitcast(self._trampoline(context, builder.module), _POINTER),
            builder.bitcast(self._release(context, builder.module), _POINTER),
            builder.bitcast(cgutils.alloca_once_value(builder, frame), _POINTER),
            cgutils.intp_t(context.get_abi_sizeof(frame.type)),
        ]
        bound = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, fields))
        receive = builder.load(builder.inttoptr(receiver, _RECEIVE.as_pointer().as_pointer()))
        status = builder.call(
            receive, [builder.inttoptr(receiver, _POINTER), builder.bitcast(bound, _POINTER)]
        )
        if not self.reducing:
            return table
        # After a failure the table has holes, which must be neither combined nor boxed.
        result = cgutils.alloca_once_value(builder, table)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, status)):
            context.nrt.decref(builder, self.table, table)
            builder.store(ListInstance.allocate(context, builder, self.table, 0).value, result)
        return builder.load(result)

    def _may_borrow(self) -> bool:
        """Whether no view of an argument can outlive the loop: in a partial, in a container or as
        a Python object. If so, threads need not fight over the arrays' reference counts."""
        partial = self.table.dtype if self.reducing else types.none
        return (
            all(isinstance(kind, (types.Array, _SCALARS)) for kind in _members(self.args))
            and all(isinstance(kind, _SCALARS) for kind in _members(partial))
            and "NRT_adapt_ndarray_to_python" not in self.compiled.library.get_llvm_str()
        )

    def _begin(self, context: Any, module: Any, kind: Any, name: str) -> tuple[Any, Any]:
        """Starts a function whose last parameter is the frame. Returns a builder and the frame."""
        function = ir.Function(module, kind, module.get_unique_name(name))
        function.linkage = "internal"
        builder = ir.IRBuilder(function.append_basic_block())
        frame = builder.bitcast(function.args[-1], context.get_value_type(self.frame).as_pointer())
        return builder, builder.load(frame)

    def _release(self, context: Any, module: Any) -> Any:
        builder, frame = self._begin(context, module, _RELEASE, "weavepy_release")
        context.nrt.decref(builder, self.frame, frame)
        builder.ret_void()
        return builder.function

    def _trampoline(self, context: Any, module: Any) -> Any:
        builder, frame = self._begin(context, module, _CALL, "weavepy_trampoline")
        args, table = cgutils.unpack_tuple(builder, frame)
        piece = builder.bitcast(builder.function.args[0], _INT64.as_pointer())
        bounds = builder.bitcast(
            cgutils.gep(builder, piece, _BOUNDS), context.get_value_type(self.bounds).as_pointer()
        )
        # By address, so that the body is not linked in and optimised once more.
        returns, parameters = self.compiled.signature.return_type, (self.bounds, self.args)
        address = self.compiled.library.get_pointer_to_function(self.compiled.fndesc.llvm_func_name)
        kind = context.call_conv.get_function_type(returns, parameters)
        status, value = context.call_conv.call_function(
            builder,
            builder.inttoptr(_INT64(address), kind.as_pointer()),
            returns,
            parameters,
            [builder.load(bounds), args],
        )
        with cgutils.if_unlikely(builder, status.is_error):
            python = context.get_python_api(builder)
            gil = python.gil_ensure()
            context.call_conv.raise_error(builder, python, status)
            python.gil_release(gil)
            builder.ret(_INT(1))
        value = imputils.fix_returning_optional(
            context, builder, self.compiled.signature, status, value
        )
        if self.reducing:
            cell = builder.load(cgutils.gep(builder, piece, _CELL))
            partial = context.cast(builder, value, returns, self.table.dtype)
            ListInstance(context, builder, self.table, table).inititem(cell, partial, incref=False)
        else:
            context.nrt.decref(builder, returns, value)
        builder.ret(_INT(0))
        return builder.function
