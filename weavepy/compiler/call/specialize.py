"""Traces one call of a fused function, and compiles it into a specialization.

The steps stand in the order in which a call takes them.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from weavepy.compiler import graph, trace
from weavepy.compiler.call import overlap
from weavepy.compiler.call._entry import Specialization, outline
from weavepy.compiler.call.definition import Definition, Function
from weavepy.compiler.call.differences import warn_once, watch
from weavepy.compiler.call.history import History
from weavepy.compiler.call.inline import deliver, inline
from weavepy.compiler.call.keeping import keep
from weavepy.compiler.call.planning import runner_for, tuning_for
from weavepy.compiler.call.recipes import may_multiply_bfloat16
from weavepy.compiler.call.results import Results
from weavepy.compiler.capture import Declined, arrays, library
from weavepy.compiler.capture.adapters import Delegate, Runner, Slot
from weavepy.compiler.capture.binder import Binder, Choices
from weavepy.compiler.capture.binding import Retry
from weavepy.compiler.capture.kinds import Place, Role
from weavepy.compiler.capture.script import Instruction, Opcode, Script, Source
from weavepy.compiler.graph.strides import overlaps_itself
from weavepy.compiler.loading import compiler_lock, load
from weavepy.compiler.symbolic import Scope, unguarded
from weavepy.compiler.trace.context import Effects, Trace, leak_error
from weavepy.compiler.trace.errors import ReadOnly, Splits, final_refusals
from weavepy.compiler.trace.origins import Difference

Args = tuple[Any, ...]
_REFUSALS = TypeError, AttributeError
# Checking more values than this, to see whether a call might trace whole, costs more than it gains.
_MOST_FACTS = 2000
_MOST_NEEDED = 8  # numbers that are made static, each of which may cost another attempt


class Final(Exception):
    """Holds an error that a split does not mend.

    It is the planner's, or NumPy would raise it too, but only after writing to an argument.
    """


def specialize(
    fused: Definition, args: Args, kwargs: dict[str, Any], may_roll: bool = True
) -> tuple[Specialization, str | None]:
    """The function keeps it. With a warning, if the function has been traced too often."""
    history = fused._history = fused._history or History(fused._runtime_ints)
    choices = Choices(history.variation, may_roll and not fused._strict, may_roll)
    with traced(fused, args, kwargs, choices) as call, compiler_lock:
        try:
            specialization = call.compile()
        except Exception as error:
            raise Final(error) from None
        warning = history.record(fused.__name__, call.binder.facts, call.binder.callees)
        history.keeps_changing |= warning is not None and not call.has_foreign_arrays
        reports = call.binder.held
    try:
        for report in reports:
            report()
        for difference in call.differences:
            warn_once(fused._warned, difference)
    except Warning as error:
        raise Final(error) from None
    with compiler_lock:
        keep(fused, specialization, call.constant_bytes)
    return specialization, warning


def explain_call(fused: Definition, args: Args, kwargs: dict[str, Any], may_roll: bool) -> str:
    choices = Choices(None, may_roll and not fused._strict, may_roll)
    with traced(fused, args, kwargs, choices) as call:
        return call.explain()


def outlined(args: Args, kwargs: dict[str, Any]) -> Script:
    """Its test is passed by arguments of the same types, dtypes and ranks."""
    script, values = Script(len(args), list(kwargs)), (*args, *kwargs.values())
    if values:
        script.test(Opcode.EQUAL, script.convert(outline, *range(len(values))), outline(*values))
    return script


def forwarding(
    script: Script, scope: Scope | None = None, slots: int = 0
) -> Callable[[Function], Specialization]:
    """Makes one that hands the calls which pass the script's tests to a Python function."""
    parts = script.assemble(script.constant(None), (), None, scope or Scope())
    return lambda function: Specialization(*parts, slots, function, None)


@contextlib.contextmanager
def traced(
    fused: Definition, args: Args, kwargs: dict[str, Any], choices: Choices
) -> Iterator[TracedCall]:
    """Traces again for as long as an attempt finds that some argument needs other treatment."""
    while True:
        scope = Scope()
        call = TracedCall(fused, scope, Binder(Script(len(args), list(kwargs)), choices, scope))
        with contextlib.closing(call.binder), scope.entered():
            try:
                call.run(args, kwargs)
            except trace.NeedsValue as need:
                labels = {call.binder.slots[slot].place.label for slot in need.slots}
                if labels <= choices.static:
                    raise leak_error() from None
                choices.static |= labels
                if (
                    choices.may_split
                    and len(choices.static) > _MOST_NEEDED
                    and not call.has_foreign_arrays
                ):
                    many = Splits("Python needs the very values of many of its numbers")
                    many.forwarding = forwarding(outlined(args, kwargs))
                    raise many from None
            except Retry:
                pass
            except Splits as split:
                if not call.has_foreign_arrays:
                    script = call.binder.script
                    facts = call.binder.facts.values()
                    if len(facts) > _MOST_FACTS or any(x == "contents" for x, _ in facts):
                        script, scope = outlined(args, kwargs), Scope()
                    split.forwarding = forwarding(script, scope, len(call.binder.slots))
                    raise
                choices.may_split = choices.may_roll = False
            except Exception as error:
                ran_setter = any(x.ran_setter for x in call.binder.subjects)
                if call.cut_at and choices.cuts_windows and isinstance(error, _REFUSALS):
                    choices.cuts_windows = False
                elif call.binder.sizes.are_used:
                    choices.variation = None
                elif scope.inputs:
                    choices.reads_scalars = False
                elif ran_setter and isinstance(error, _REFUSALS):
                    choices.traces_setters = False
                else:
                    if call.cut_at and isinstance(error, trace.TraceError):
                        error.add_note(
                            f"A slice at a place from the data is a selection:{call.cut_at}"
                        )
                    if call.is_final(error):
                        raise Final(error) from None
                    raise
            else:
                yield call
                return


class TracedCall:
    """One attempt at a trace."""

    def __init__(self, fused: Definition, scope: Scope, binder: Binder) -> None:
        self._fused, self._name, self._script = fused, fused.__name__, binder.script
        self._scope, self.binder = scope, binder
        self.differences: list[Difference] = []  # those that show whatever the data
        self.cut_at = ""
        self.constant_bytes = 0
        self._failed_after_writing = False

    @property
    def has_foreign_arrays(self) -> bool:
        """Those are NumPy's arrays in a trace alone, so the function may not run any other way."""
        return any(x.adapter and type(x.original) is not list for x in self.binder.slots)

    def is_final(self, error: Exception) -> bool:
        is_ours = isinstance(error, (*_REFUSALS, ReadOnly)) or self.has_foreign_arrays
        return self._failed_after_writing and not (
            is_ours or self._fused._strict or self._fused._part
        )

    def explain(self) -> str:
        planner = load("compiler.plan")
        with compiler_lock, unguarded():
            nodes = graph.topological_order(self.graph.roots())
            tuning = tuning_for(may_multiply_bfloat16(nodes))
            return str(planner.describe(self.graph, self.strides, tuning))

    def run(self, args: Args, kwargs: dict[str, Any]) -> None:
        binder = self.binder
        with trace.tracing() as current:
            current.binder = binder
            may_tape = self._fused._transform is not None and binder.choices.may_roll
            current.effects = Effects.RUN if self._fused._strict and not may_tape else Effects.HOLD
            current.effects = Effects.REFUSE if self._fused._part else current.effects
            current.may_split, current.may_roll = binder.choices.may_split, binder.choices.may_roll
            if self._fused._transform is not None:  # A gradient has no Python to fall back on.
                current.most_writes = trace.MAX_OPERATIONS
            current.namespace = library.stand_in(np)
            args, kwargs = self._bind(args, kwargs)
            current.cuts_windows = binder.choices.cuts_windows
            try:
                self.graph = self._collect(self._call(args, kwargs), current)
            finally:
                self.cut_at = current.cut_at
            if any(array.node is not value for array, value in current.copies):
                raise trace.unsupported(
                    "Writing to an array, or its slice, once it is sliced at a place from the data",
                    "Give the slice a fixed length, as in `x[i:i + 3]`, or slice a copy.",
                )
            delegate = binder.choices.delegate
            if delegate and self._scope.inputs:  # Another library can run only plain numbers.
                binder.choices.variation, binder.choices.reads_scalars = None, False
                raise Retry
            self._runner = delegate and self._make_runner(delegate)
        written = frozenset(self.graph.updates)
        self._writes = overlap.Writes(written, written - self._written_before_out)
        self._check_writes()

    def _bind(self, args: Args, kwargs: dict[str, Any]) -> tuple[Args, dict[str, Any]]:
        # Before the arguments, among which may be functions whose attributes it reads.
        if code := getattr(self._fused.__wrapped__, "__code__", None):
            self.binder.frozen.note_names(code)
        labels = [*self._fused._signature.labels(len(args)), *kwargs]
        bound = [
            self.binder.bind(value, Place(source, labels[source], Role.ARGUMENT))
            for source, value in enumerate((*args, *kwargs.values()))
        ]
        return tuple(bound[: len(args)]), dict(zip(kwargs, bound[len(args) :], strict=True))

    def _call(self, args: Args, kwargs: dict[str, Any]) -> Any:
        binder, delegate = self.binder, self.binder.choices.delegate
        out = None if self._fused._signature.declares_out else kwargs.pop("out", None)
        with delegate.context() if delegate and delegate.context else contextlib.nullcontext():
            try:
                with final_refusals():
                    result = inline(self._fused, args, kwargs)
                    self._written_before_out = set(self._updates())
                    result = deliver(result, out)
            except Exception as error:
                self._failed_after_writing = bool(self._updates())
                if isinstance(error, AttributeError | IndexError | TypeError):
                    _note_foreign_arrays(error, binder.slots)
                raise
            finally:
                binder.frozen.refuse_assignments()
        if binder.choices.delegate is not delegate:
            raise Retry  # A global or an attribute brought it in.
        binder.finish()
        return result

    def _collect(self, result: Any, current: Trace) -> graph.Graph:
        part, slots = self._fused._part, self.binder.slots
        results = Results(self.binder, is_part=part is not None)
        if part is not None:
            results.check_part(dict(zip(part.outputs, result, strict=True)))
        may_decline = not (self._fused._strict or self._fused._transform or self.has_foreign_arrays)
        declines = part and not current.is_lazy  # A lazy check fails long after the call.
        current.checks = [
            x._replace(error=Declined) if declines or (x.is_limit and may_decline) else x
            for x in current.checks
        ]
        self._result = results.source_of(result)
        results.replay_updates()
        if part and current.is_lazy:
            _require_lazy(results.outputs, slots)
        if current.origins is not None:
            # A lazy result cannot be looked at.
            output = None if current.is_lazy else results.output
            self.differences = watch(current.origins, self._fused._warned, self._script, output)
        is_idle = not (results.outputs or self._updates() or part)
        if is_idle and (self._fused._specializations or current.trips):
            trace.prefer_split("it does no array work, and would be traced for each value")
        return graph.Graph(results.outputs, self._updates(), list(current.checks), results.orders)

    def _updates(self) -> dict[int, graph.Node]:
        return {
            slot.node.attr: slot.tracer.node
            for slot in self.binder.slots
            if slot.tracer is not None and slot.tracer.node is not slot.node
        }

    def _make_runner(self, delegate: Delegate) -> Runner:
        for slot in () if delegate.writes else self.graph.updates:
            label = self.binder.slots[slot].place.label
            raise trace.unsupported(
                f"Writing to `{label}` in a call with {delegate.what}",
                "Return the new values instead.",
            )
        return delegate.make_runner(self._name, self.graph, self.binder.slots)

    def _check_writes(self) -> None:
        slots = self.binder.slots
        memory = {
            index: slot.original if isinstance(slot.original, np.ndarray) else slot.array
            for index, slot in enumerate(slots)
            if slot.array is not None
        }
        for index in self.graph.updates:
            slot, array = slots[index], memory[index]
            is_given = array is slot.array  # and not copied
            shape, strides = (
                (slot.node.shape, slot.strides) if is_given else (array.shape, array.strides)
            )
            if overlaps_itself(shape, strides, array.itemsize):
                label = slots[index].place.label
                raise ValueError(f"cannot write to `{label}`: its elements overlap in memory")
        pairs = list(self._writes.pairs(memory))
        twins = {
            slots[at].place.label for a, b in pairs if _are_one(slots[a], slots[b]) for at in (a, b)
        }
        if not twins <= self.binder.choices.merged:
            self.binder.choices.merged |= twins
            raise Retry
        for written, other in pairs:
            if not self._writes.copy_helps(written, other):
                raise ValueError(
                    f"{self._name} writes to `{slots[written].place.label}`, which shares memory "
                    f"with `{slots[other].place.label}`. Pass a copy of one, or pass the whole "
                    "array and slice it inside the function."
                )

    @property
    def strides(self) -> list[tuple[int, ...]]:
        return [slot.strides for slot in self.binder.slots]

    def compile(self) -> Specialization:
        script, slots = self._script, self.binder.slots
        adapted = [(slot, slot.adapter) for slot in slots if slot.adapter is not None]
        for agree in {adapter.agree for _, adapter in adapted if adapter.agree}:
            group = [slot for slot, adapter in adapted if adapter.agree is agree]
            if len(group) > 1:
                agree(*(slot.original for slot in group))
                script.convert(agree, *(slot.place.source for slot in group))
        if self._runner and (delegate := self.binder.choices.delegate):
            sources = tuple(self._source_for(delegate, slot) for slot in slots)
            runner = Instruction(Opcode.CALL, 0, self._runner, operands=sources)
            parts = script.assemble(self._result, self.graph.updates, runner, self._scope)
            return Specialization(*parts, len(slots), None, self._writes.resolve)
        self._guard_copies()
        for slot, adapter in adapted:
            if adapter.after_write and slot.node.attr in self.graph.updates:
                script.call(adapter.after_write, slot.place.source, slot.array_source)
        program, self.constant_bytes = runner_for(self._name, self.graph, self.strides, self._scope)
        parts = script.assemble(self._result, self.graph.updates, None, self._scope)
        operand_count = len(slots) + len(self.graph.outputs)
        return Specialization(*parts, operand_count, program, self._writes.resolve)

    def _guard_copies(self) -> None:
        """C looks for overlap among the arrays that it is given, which misses those copied."""
        slots = [slot for slot in self.binder.slots if isinstance(slot.original, np.ndarray)]
        if self.graph.updates and any(slot.adapter and slot.adapter.copies for slot in slots):
            test = functools.partial(self._writes.require_harmless, [s.node.attr for s in slots])
            self._script.convert(test, *(slot.place.source for slot in slots))

    def _source_for(self, delegate: Delegate, slot: Slot) -> Source:
        if slot.array is None:
            return self._script.convert(slot.node.dtype.type, slot.place.source)
        return slot.place.source if delegate.takes(slot.original) else slot.array_source


def _require_lazy(outputs: list[graph.Node], slots: list[Slot]) -> None:
    """The statements after a part would not expect a lazy array where Python makes a real one."""
    lazy = {slot.node for slot in slots if slot.adapter and slot.adapter.lazy}
    for node in graph.topological_order(outputs):
        if not lazy.isdisjoint(node.inputs):
            lazy.add(node)
    if not lazy.issuperset(outputs):
        raise trace.unsupported("A value that needs none of the lazy arrays beside it")


def _note_foreign_arrays(error: Exception, slots: list[Slot]) -> None:
    """For code that treats a tensor or a Series as one: `x.exp()`, `frame["a"]`, `torch.exp(x)`."""
    for slot in slots:
        if slot.array is not None and not isinstance(slot.original, np.ndarray):
            error.add_note(
                f"`{slot.place.label}` is a {type(slot.original).__name__}, but inside a fused "
                "function it is a NumPy array: use NumPy's functions, methods and indexing."
            )
            return


def _are_one(first: Slot, second: Slot) -> bool:
    assert first.array is not None and second.array is not None
    return first.original is second.original or arrays.are_twins(first.array, second.array)
