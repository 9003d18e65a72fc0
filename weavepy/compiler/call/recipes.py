"""All that planning needs of a trace, as bytes: a key for its plans, and a source of more."""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from weavepy.compiler import graph as g
from weavepy.compiler.dtypes import is_bfloat16
from weavepy.compiler.graph import Graph, Kind, Node
from weavepy.compiler.graph.computed import Computed
from weavepy.compiler.symbolic import Scope, Symbol, exact, hint, varies
from weavepy.compiler.symbolic.formulas import formula_for

Strides = Sequence[tuple[int, ...]]

_INLINED = (Kind.CALL, Kind.MARK)
# Each plan serves the extents up to this, or else up to four times where the class below it ends.
_FIRST_CLASS, _CLASS_RATIO = 16, 4


def may_multiply_bfloat16(nodes: list[Node]) -> bool:
    has_product = any(node.kind in (Kind.CONTRACT, Kind.CALL) for node in nodes)
    return has_product and any(is_bfloat16(node.dtype) for node in nodes)


class Recipe:
    def __init__(self, graph: Graph, strides: Strides, scope: Scope) -> None:
        self.errors = [(check.error, check.message) for check in graph.checks]
        self.dtypes = [node.dtype for node in graph.outputs]
        self.parameter_count = len(strides)
        self.literals: list[Any] = []
        self.block: Any = None  # the literals as its latest program has them, for the next to share
        self._symbols: dict[str, tuple[int, Symbol]] = {}

        roots = graph.roots()
        nodes = g.topological_order(roots)
        if any(node.kind in _INLINED for node in nodes):
            nodes = g.topological_order(roots := g.rewrite(roots, lambda node: node, {}))
        nodes.sort(key=lambda node: node.serial)
        self.node_count = len(nodes)
        numbers = {node: number for number, node in enumerate(nodes)}
        self._dtypes = list(dict.fromkeys(node.dtype for node in nodes))
        self.may_multiply_bfloat16 = may_multiply_bfloat16(nodes)
        rows = [self._row(node, numbers) for node in nodes]
        self.literal_bytes = sum(array.nbytes for array in self.literals)
        sizes = [check.size for check in graph.checks]
        ends = [numbers[root] for root in roots], sizes, list(graph.updates), graph.orders

        file = io.BytesIO()
        pickler = pickle.Pickler(file)
        pickler.fast = True  # With no memo, equal values give equal bytes.
        pickler.dispatch_table = {Symbol: self._reduce}
        pickler.dump((rows, ends, strides))
        self._data = file.getvalue()
        symbols = [symbol for _, symbol in self._symbols.values()]
        found = formula_for(scope if symbols else Scope(), symbols, guarded=False)
        self._formula, self._registers = found
        self._are_floats = [type(symbol.value) is float for symbol in scope.inputs]
        self.has_symbols = bool(symbols)
        shapes: tuple[Any, ...] = (*(node.shape for node in nodes), *strides) if symbols else ()
        names = {x.name for shape in shapes for x in shape if type(x) is Symbol}
        own = [self._registers[at] for name, (at, _) in self._symbols.items() if name in names]
        self._sized = [at for at in self._formula.inputs_of(own) if not self._are_floats[at]]
        del self._symbols

    def _row(self, node: Node, numbers: dict[Node, int]) -> tuple[Any, ...]:
        attr = node.attr
        if node.kind is Kind.LITERAL:
            self.literals.append(attr)
            attr = len(self.literals) - 1
        elif node.kind is Kind.CONSTANT:
            attr = attr.number if type(attr) is Computed else attr.tobytes()
        elif isinstance(attr, tuple):
            attr = tuple(attr)
        inputs = [numbers[source] for source in node.inputs]
        return node.kind.value, inputs, node.shape, self._dtypes.index(node.dtype), attr

    def _reduce(self, symbol: Symbol) -> tuple[Any, ...]:
        if not varies(symbol):
            return type(symbol.value), (symbol.value,)
        return hint, (self._symbols.setdefault(symbol.name, (len(self._symbols), symbol))[0],)

    def parts(self, inputs: bytes, is_exact: bool) -> list[Any]:
        """Buffers which together tell it, and the classes of these inputs, from any other."""
        sizes = [memoryview(inputs).cast("q")[at] for at in self._sized]
        classes = is_exact, sizes if is_exact else list(map(_class_of, sizes))
        others = self._dtypes, self._formula, self._registers, classes, len(self._data)
        return [repr(others).encode(), self._data, *self.literals]

    def rebuild(self, scope: Scope, inputs: bytes, is_exact: bool) -> tuple[Graph, Strides]:
        """The graph for all calls with the very sizes of these inputs, or in their classes."""
        ints, floats = (memoryview(inputs).cast(code) for code in ("q", "d"))
        for at, is_float in enumerate(self._are_floats if self.has_symbols else ()):
            scope.input(floats[at] if is_float else ints[at])
        for at in self._sized:
            exact(scope.inputs[at]) if is_exact else _class_of(scope.inputs[at])
        registers = self._formula.rebuild(scope)
        symbols = [registers[at] for at in self._registers]
        symbols = [x if varies(x) else hint(x) for x in symbols]
        rows, (ends, sizes, slots, orders), strides = _Unpickler(self._data, symbols).load()

        nodes: list[Node] = []
        for number, sources, shape, dtype, attr in rows:
            kind, dtype = Kind(number), self._dtypes[dtype]
            attr = self._attr(kind, dtype, attr)
            nodes.append(Node(kind, tuple([nodes[at] for at in sources]), shape, dtype, attr))
        roots = (nodes[at] for at in ends)
        pairs = zip(self.errors, sizes, strict=True)
        checks = [g.Check(next(roots), *error, None, size) for error, size in pairs]
        outputs = [next(roots) for _ in self.dtypes]
        return Graph(outputs, dict(zip(slots, roots, strict=True)), checks, orders), strides

    def _attr(self, kind: Kind, dtype: Any, attr: Any) -> Any:
        match kind:
            case Kind.LITERAL:
                return self.literals[attr]
            case Kind.CONSTANT if type(attr) is bytes:
                return np.frombuffer(attr, dtype)[0]
            case Kind.CONSTANT:
                return Computed(attr, dtype) if varies(attr) else dtype.type(hint(attr))
            case Kind.VIEW:
                return g.IndexMap(*attr)
            case Kind.PLACE:
                return g.Box(*attr)
            case Kind.CONTRACT:
                return g.Contraction(*attr)
        return attr


def _class_of(number: Any) -> int:
    """Of a symbol, this guards the class. Choices that suit one call suit the rest well enough."""
    sign, ceiling = 1 if number > 0 else -1, _FIRST_CLASS
    while sign * number > ceiling:
        ceiling *= _CLASS_RATIO
    return sign * ceiling


class _Unpickler(pickle.Unpickler):
    """For a recipe's own bytes, which never leave the process."""

    def __init__(self, data: bytes, symbols: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._symbols = symbols

    def find_class(self, module: str, name: str) -> Any:
        is_symbol = name == hint.__name__
        return self._symbols.__getitem__ if is_symbol else super().find_class(module, name)
