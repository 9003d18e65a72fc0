"""Traces one call of a fused function, and compiles it into a specialization."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from weavepy.compiler import graph, trace
from weavepy.compiler.call import overlap
from weavepy.compiler.call._entry import Specialization
from weavepy.compiler.call.differences import Warner
from weavepy.compiler.call.fused import Fused
from weavepy.compiler.call.link import link
from weavepy.compiler.call.results import Results
from weavepy.compiler.capture import arrays, counters, library
from weavepy.compiler.capture.active import active_binder, binding
from weavepy.compiler.capture.adapters import Delegate, Runner, Slot
from weavepy.compiler.capture.binder import Binder, Choices
from weavepy.compiler.capture.kinds import Place, Role
from weavepy.compiler.capture.lists import NeedsArray
from weavepy.compiler.capture.script import Script, Source
from weavepy.compiler.graph.strides import dense_strides
from weavepy.compiler.plan import current_tuning, explain, plan
from weavepy.compiler.program import Program
from weavepy.compiler.trace.context import leak_error
from weavepy.compiler.trace.errors import final_refusals
from weavepy.compiler.trace.origins import Form, observe
from weavepy.compiler.trace.tracer import constant_array

# ---- Inside a trace ----


def traced_copy(function: Callable[..., Any]) -> Any:
    binder = active_binder()
    if binder is None:
        return function
    # A bound method's `self` and a partial's arguments are arguments like any other.
    role = Role.CAPTURED if isinstance(function, types.FunctionType) else Role.ARGUMENT
    label = getattr(function, "__name__", "self") if role is Role.CAPTURED else "self"
    return binder.bind_constant(function, label, role)


def inline(fused: Fused, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Makes the call of a fused function part of the current trace."""
    signature = fused._signature
    out = None if signature.declares_out else kwargs.pop("out", None)
    if fused._runtime_ints:
        names = signature.labels(len(args))
        args = tuple(_int_argument(fused, *pair) for pair in zip(names, args, strict=True))
        kwargs = {name: _int_argument(fused, name, value) for name, value in kwargs.items()}
    # A function that was fused during this trace already has stand-ins for all that it holds.
    is_local = fused._made_in is not None and fused._made_in() is trace.active_trace()
    function = fused.__wrapped__ if is_local else traced_copy(fused.__wrapped__)
    if fused._transform is not None:
        function = fused._transform(function)
    result = observe(Form.FUSED, fused, args, kwargs, function(*args, **kwargs), depth=3)
    return result if out is None else _deliver(result, out)


def _int_argument(fused: Fused, name: str, value: Any) -> Any:
    if name not in fused._runtime_ints:
        return value
    if binder := active_binder():
        binder.wants_counters = True
    if type(value) is counters.Counter:
        return value.as_scalar()
    return trace.wrap(graph.constant(value, np.int64)) if counters.fits(value) else value


def _deliver(result: Any, out: Any) -> Any:
    several = isinstance(result, tuple | list)
    results, targets = result if several else (result,), out if type(out) is tuple else (out,)
    if result is None or isinstance(result, dict):
        raise TypeError("out= needs a function that returns an array or a tuple of arrays")
    if len(results) != len(targets):
        raise ValueError(f"out= must have one array for each of the {len(results)} results")
    # All are read before any is written, since a result may be a view of a target.
    values = [trace.lift(x) for x in results]
    values = [trace.Tracer(x.node, scalar=x.scalar, weak=x.weak) for x in values]
    for target in targets:
        if target is not None and not isinstance(target, np.ndarray):
            raise TypeError(f"out= must be an array, not {target.__class__.__name__}")
    delivered = [trace.deliver(*pair) for pair in zip(values, targets, strict=True)]
    return tuple(delivered) if several else delivered[0]


def _lift_concrete(array: np.ndarray) -> trace.Tracer:
    """For arrays that uncopied code made or read. `Frozen` guards those that it read."""
    arrays.require_plain_arithmetic(array, "An array")
    arrays.require_supported(array.dtype, "an array")
    if binder := active_binder():
        binder.frozen.lifted.append(array)
    return constant_array(array, "it was not made by the fused function")


# ---- A whole call ----


class Retry(BaseException):
    """The choices have changed."""


class TracedCall:
    """One attempt at a trace."""

    def __init__(self, name: str, script: Script, choices: Choices, warner: Warner) -> None:
        self._name = name
        self.warner = warner
        self._script = script
        self.binder = Binder(self._script, choices)

    def run(self, fused: Fused, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        binder = self.binder
        with trace.tracing(_lift_concrete) as current, contextlib.ExitStack() as cleanup:
            cleanup.callback(binding.reset, binding.set((current, binder)))
            current.namespace = library.stand_in(np)
            # Before the arguments, among which may be functions whose attributes it reads.
            if code := getattr(fused.__wrapped__, "__code__", None):
                binder.frozen.note_names(code)
            labels = [*fused._signature.labels(len(args)), *kwargs]
            bound = [
                binder.bind(value, Place(source, labels[source], Role.ARGUMENT))
                for source, value in enumerate((*args, *kwargs.values()))
            ]
            keywords = dict(zip(kwargs, bound[len(args) :], strict=True))
            out = None if fused._signature.declares_out else keywords.get("out")
            delegate = binder.choices.delegate
            with delegate.context() if delegate and delegate.context else contextlib.nullcontext():
                try:
                    with final_refusals():
                        result = inline(fused, tuple(bound[: len(args)]), keywords)
                except (AttributeError, IndexError, TypeError) as error:
                    _note_foreign_arrays(error, binder.slots)
                    raise
                finally:
                    binder.frozen.refuse_assignments()
            if binder.choices.delegate is not delegate:
                raise Retry  # A global or an attribute brought it in.
            binder.finish()
            results = Results(binder)
            self._result = results.source_of(result)
            results.replay_updates()
            if current.origins is not None:
                # A lazy result cannot be looked at.
                is_lazy = any(slot.adapter and slot.adapter.lazy for slot in binder.slots)
                output = None if is_lazy else results.output
                self.warner.prepare(current.origins, self._script, output)
            updates = {
                slot.node.attr: slot.tracer.node
                for slot in binder.slots
                if slot.tracer is not None and slot.tracer.node is not slot.node
            }
            self.graph = graph.Graph(results.outputs, updates, list(current.checks), results.orders)
            self._runner = delegate and self._make_runner(delegate)
        targets = out if type(out) is tuple else (out,)
        destinations = (binder.slot_of[id(x)] for x in targets if id(x) in binder.slot_of)
        self._writes = overlap.Writes(frozenset(updates), frozenset(destinations))
        self._check_writes()

    def _make_runner(self, delegate: Delegate) -> Runner:
        for slot in self.graph.updates:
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
            if overlap.overlaps_itself(memory[index]):
                label = slots[index].place.label
                raise ValueError(f"cannot write to `{label}`: its elements overlap in memory")
        pairs = list(self._writes.pairs(memory))
        self._merge([slots[at] for a, b in pairs if _are_one(slots[a], slots[b]) for at in (a, b)])
        for written, other in pairs:
            if not self._writes.copy_helps(written, other):
                raise ValueError(
                    f"{self._name} writes to `{slots[written].place.label}`, which shares memory "
                    f"with `{slots[other].place.label}`. Pass a copy of one, or pass the whole "
                    "array and slice it inside the function."
                )

    def _merge(self, slots: list[Slot]) -> None:
        merged = self.binder.choices.merged
        if labels := {slot.place.label for slot in slots} - merged:
            merged |= labels
            raise Retry

    def _plan(self) -> Program:
        return plan(self.graph, [_strides(slot) for slot in self.binder.slots], current_tuning())

    def explain(self) -> str:
        return explain(self._plan())

    def compile(self) -> Specialization:
        script, slots = self._script, self.binder.slots
        adapted = [(slot, slot.adapter) for slot in slots if slot.adapter is not None]
        for agree in {adapter.agree for _, adapter in adapted if adapter.agree}:
            group = [slot for slot, adapter in adapted if adapter.agree is agree]
            if len(group) > 1:
                agree(*(slot.original for slot in group))
                script.convert(agree, *(slot.place.source for slot in group))
        if self._runner and (delegate := self.binder.choices.delegate):
            sources = [self._source_for(delegate, slot) for slot in slots]
            return script.assemble_delegated(
                self._result, self._runner, sources, len(self.graph.outputs)
            )
        self._guard_copies()
        for slot, adapter in adapted:
            if adapter.after_write and slot.node.attr in self.graph.updates:
                script.call(adapter.after_write, slot.place.source, slot.array_source)
        executable = link(self._plan(), self._name, len(slots))
        output_count, written = len(self.graph.outputs), set(self.graph.updates)
        return script.assemble(
            self._result, executable, len(slots), output_count, written, self._writes.resolve
        )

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
    return first.original is second.original or overlap.are_twins(first.array, second.array)


def _strides(slot: Slot) -> tuple[int, ...]:
    if slot.array is None or (slot.adapter and slot.adapter.lazy):
        return dense_strides(slot.node.shape, slot.node.dtype.itemsize)
    return slot.array.strides


@contextlib.contextmanager
def traced_call(
    fused: Fused, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[TracedCall]:
    """Traces again for as long as an attempt finds that some argument needs other treatment."""
    choices = Choices(counters={*fused._runtime_ints, *fused._history.counters})
    while True:
        script = Script(len(args), list(kwargs))
        call = TracedCall(fused.__name__, script, choices, Warner(fused._warned))
        with contextlib.closing(call.binder):
            if _attempt(call, fused, args, kwargs):
                yield call
                return


def _attempt(call: TracedCall, fused: Fused, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Returns False, having changed the choices, if the call must be traced again."""
    history, choices = fused._history, call.binder.choices
    try:
        call.run(fused, args, kwargs)
    except trace.NeedsValue as need:
        labels = {call.binder.slots[slot].place.label for slot in need.slots}
        if labels <= choices.static:
            raise leak_error() from None
        choices.static |= labels
        history.demote(labels & choices.counters)
    except NeedsArray as need:
        choices.as_array.add(need.label)
    except Retry:
        pass
    except Exception:
        # A counter is not quite an int. If that is not the cause, the error comes again.
        if wrong := history.withdraw_guesses():
            choices.counters -= wrong
            return False
        tried = (choices.counters & history.counters) - choices.static
        if not tried:
            raise
        choices.static |= tried
    else:
        history.demote(choices.static & choices.counters)
        promoted = history.promote(call.binder.ints) if call.binder.wants_counters else set()
        choices.counters |= promoted
        return not promoted
    return False
