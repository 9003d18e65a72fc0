"""A numba body, compiled again for the loop that it serves.

numba tests each `x[i]` for a negative `i`, which turns a vector loop from `start` into gathers and
scatters. The twin's code knows that its bounds are not negative, so LLVM drops those tests. Their
type is still int64: as unsigned numbers, `start - 1` would wrap and `start + n` might be a float.

The twin is never `parallel=True`. The pool supplies the threads, and `prange` is `range`.
"""

import sys
from types import FunctionType, ModuleType
from typing import Any

import numba
from numba.core import caching, compiler, ir, lowering, typed_passes
from numba.core.compiler_machinery import register_pass

from weavepy.interop.numba_reads import outer_values

types: Any = numba.types  # its stubs lack most of its names

_TWINS = "_weavepy_twins"
_RANGE_ITERATOR = types.range_iter64_type
_SETTLED_PACKAGES = {"numba", "numpy", "scipy", *sys.stdlib_module_names}


def twin_of(body: Any, form: str | int) -> Any:
    """The twin, or `body` itself if that is as good, or if a twin might compute something else.

    `form` is as in `BodyCompiler.driver`. Loops of one form share a twin, until `forget_twins`.
    """
    twins = vars(body).setdefault(_TWINS, {})
    pipeline = {"range": compiler.Compiler, "unit range": _UnitSteps}.get(str(form), _FromZero)
    if pipeline not in twins:
        gains = pipeline is not compiler.Compiler or body.targetoptions.get("parallel")
        usual = body._compiler.pipeline_class is compiler.Compiler
        same = usual and not _may_have_moved_on(body)
        twins[pipeline] = _compile_again(body, pipeline) if gains and same else body
    return twins[pipeline]


def forget_twins(body: Any) -> None:
    vars(body).pop(_TWINS, None)


def _compile_again(body: Any, pipeline: type) -> Any:
    options = {**body.targetoptions, "parallel": False, "inline": "never", "nopython": True}
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    twin: Any = numba.jit(locals=body.locals, pipeline_class=pipeline, **options)(
        _copy(body.py_func)
    )
    if isinstance(body._cache, caching.FunctionCache):
        twin._cache = _Cache(body.py_func, pipeline.__name__)
    if not body._can_compile:
        for signature in body.nopython_signatures:
            twin.compile(signature)
        twin.disable_compile()
    return twin


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """Other entries in the body's own index on disk, so that they go stale along with its own."""

    def __init__(self, function: Any, label: str) -> None:
        super().__init__(function)
        self._label = label

    def _index_key(self, *args: Any) -> tuple[Any, ...]:
        return *super()._index_key(*args), "weavepy", self._label


def _copy(function: Any) -> Any:
    """Another function, so that a recursive call, with any bounds, goes to the original."""
    code, defaults = function.__code__, function.__defaults__
    copy = FunctionType(code, function.__globals__, None, defaults, function.__closure__)
    copy.__qualname__ = function.__qualname__
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _may_have_moved_on(body: Any) -> bool:
    """numba freezes what a function reads when it compiles it. Might that have changed since?"""
    now = outer_values(body.py_func)
    for compiled in body.overloads.values():
        blocks = getattr(compiled.type_annotation, "blocks", None)  # None if it came from disk
        frozen = {
            statement.value.name: statement.value.value
            for block in (blocks or {}).values()
            for statement in block.find_insts(ir.Assign)
            if isinstance(statement.value, ir.Global | ir.FreeVar)
        }
        for name, value in now.items():
            if name in frozen and frozen[name] is not value:
                return True
            # What is missing may be an attribute's name, or a constant that pruned a branch.
            if not (_is_code(value) or (name in frozen and _is_immutable(value))):
                return True
    return False


def _is_code(value: object) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in _SETTLED_PACKAGES
    return callable(value)


def _is_immutable(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return not (isinstance(value, ModuleType) or hasattr(value, "__setitem__"))


class _Lower(lowering.Lower):  # type: ignore[misc]
    unit_steps = False

    def lower_assign(self, kind: Any, statement: Any) -> Any:
        value, source = super().lower_assign(kind, statement), statement.value
        named = self.func_ir.func_id.code.co_argcount
        if not isinstance(source, ir.Arg) or source.index >= named:
            return value
        if self.fndesc.argtypes[source.index] != kind:
            return value
        if source.index == 2 and self.unit_steps and kind == types.int64:
            return value.type(1)
        return self._not_negative(kind, value) if source.index < 2 else value

    def lower_expr(self, kind: Any, expression: Any) -> Any:
        """Tells LLVM that the counter of a range does not wrap round. At worst it does so after
        its last value, where nothing reads it."""
        blocks = self.builder.function.blocks
        before = len(blocks)
        value = super().lower_expr(kind, expression)
        if expression.op == "iternext" and self.typeof(expression.value.name) == _RANGE_ITERATOR:
            for block in blocks[before:]:
                for instruction in block.instructions:
                    if instruction.opname == "add":
                        instruction.flags = ["nsw"]
        return value

    def _not_negative(self, kind: Any, value: Any) -> Any:
        """Clears a sign bit that is clear already. LLVM then knows that it is."""
        if kind == types.int64:
            return self.builder.and_(value, value.type(2**63 - 1))
        for axis, member in enumerate(kind if isinstance(kind, types.UniTuple) else ()):
            bound = self._not_negative(member, self.builder.extract_value(value, axis))
            value = self.builder.insert_value(value, bound, axis)
        return value


class _LowerUnitSteps(_Lower):
    unit_steps = True


def _compiler_with(lower: type) -> type:
    """numba's own pipeline, but for the class that lowers."""

    @register_pass(mutates_CFG=True, analysis_only=False)
    class Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
        _name = f"weavepy{lower.__name__}"
        lowering_class = lower

    def define_pipelines(self: Any) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (Lowering if step is typed_passes.NativeLowering else step, description)
            for step, description in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]

    return type(lower.__name__, (compiler.CompilerBase,), {"define_pipelines": define_pipelines})


_FromZero, _UnitSteps = _compiler_with(_Lower), _compiler_with(_LowerUnitSteps)
