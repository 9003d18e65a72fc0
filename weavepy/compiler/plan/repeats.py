"""Recognises passes that differ only in which buffers they touch, as a model's layers do."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from weavepy.compiler.plan.nest import Nest, Operand, Product
from weavepy.compiler.program import Buffer, Call, MemoryUse, Stage, Step, Storage, Strided, Word
from weavepy.compiler.symbolic import substituted

_OWN = (Storage.TEMPORARY, Storage.SCRATCH)


class Pattern:
    """Passes with the same `key` are planned alike. `buffers` are theirs, in order of first use."""

    def __init__(self, passes: Iterable[Nest | Product]) -> None:
        self.buffers: dict[Any, int] = {}
        self._versions: dict[Any, int] = {}
        self.key: Any = tuple(map(self._of_pass, passes))

    def _of_pass(self, item: Nest | Product | None) -> Any:
        if item is None:
            return None
        if isinstance(item, Product):
            arrays = map(self._of_array, (item.left, item.right, item.out))
            return item.spec, item.lines, self._of_pass(item.epilogue), *arrays
        work = item.serial, item.body, item.results, item.kind, item.lines, item.in_turn
        return _named(item.extents), work, *map(self._of_array, item.operands)

    def _of_array(self, array: Operand | Strided) -> Any:
        buffer = array.buffer
        kind = buffer and (buffer.storage, self.buffers.setdefault(buffer, len(self.buffers)))
        version = array.version and self._versions.setdefault(array.version, len(self._versions))
        rest = array[1:5], array[6:], buffer and buffer.nbytes
        return kind, version, _named(rest)

    def rebound(self, steps: list[Step], first: Pattern) -> list[Step]:
        """The steps that were made for `first`, on this pattern's buffers."""
        buffers = dict(zip(first.buffers, self.buffers, strict=True))
        versions = dict(zip(first._versions, self._versions, strict=True))

        def own(buffer: Buffer) -> Buffer:
            if buffer not in buffers:
                buffers[buffer] = replace(buffer) if buffer.storage in _OWN else buffer
            return buffers[buffer]  # type: ignore[no-any-return]

        def call(old: Call) -> Call:
            words = [Word(x[0], own(x[1]), x[2], x[3]) if x[1] else x for x in old.words]
            return Call(old.source, tuple(words))

        def use(old: MemoryUse) -> MemoryUse:
            buffer, *layout, version = old.array
            return MemoryUse(Strided._make((own(buffer), *layout, versions.get(version))), *old[1:])

        return [
            replace(
                step,
                calls=list(map(call, step.calls)),
                stages=tuple(Stage(tuple(map(use, x.accesses)), x.cuts) for x in step.stages),
            )
            for step in steps
        ]


def _named(numbers: Any) -> Any:
    """A symbol's hash would pin it."""
    return substituted(numbers, lambda symbol: symbol.name)
