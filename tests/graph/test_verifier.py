"""Each pass is broken on purpose, and the verifier has to say which it was."""

import dataclasses
import sys

import numpy as np
import pytest
from support.strict import fuse

import weavepy as wp
from weavepy.compiler import graph as g
from weavepy.compiler.autodiff.rules import DERIVATIVES
from weavepy.compiler.graph import Box, Contraction, Graph, IndexMap, Kind, Node
from weavepy.compiler.graph.shapes import SHAPE_RULES, Miscompiled
from weavepy.compiler.ops import OPS
from weavepy.compiler.plan import memory, ordering, results
from weavepy.compiler.plan.lowerings import LOWERINGS
from weavepy.compiler.trace.evaluate import EVALUATIONS
from weavepy.compiler.verify.graphs import verify_graph

F4, F8 = np.dtype("f4"), np.dtype("f8")
X, ROW = g.parameter(0, (4, 3), F4), g.parameter(1, (3,), F4)
WIDE, INDEX = g.parameter(2, (4, 3), F8), g.parameter(3, (2,), np.int64)
FORMAL = g.parameter(0, (4, 3), F4)
BODY = g.Subgraph("f", (FORMAL,), (g.elementwise("exp", FORMAL),))
(CALL,) = g.call(BODY, [X])[0].inputs


@pytest.fixture(autouse=True)
def verifying(monkeypatch):
    monkeypatch.setenv("WEAVEPY_VERIFY", "1")


@pytest.mark.parametrize("table", [SHAPE_RULES, EVALUATIONS, DERIVATIVES, LOWERINGS])
def test_every_kind_is_in_each_table(table):
    assert set(table) == set(Kind)


def like_x(kind, inputs, attr=None, shape=X.shape):
    return Node(kind, inputs, shape, F4, attr)


def called(results, *arguments):
    return g.call(dataclasses.replace(BODY, results=results), arguments)[0]


BROKEN = {
    "should be float64": Node(Kind.CONSTANT, (), (), F4, np.float64(1)),
    "should be int64": like_x(Kind.IOTA, (), shape=(3,)),
    "not contiguous": like_x(Kind.LITERAL, (), np.ones((3, 4), F4).T),
    "another type": g.elementwise("add", X, g.parameter(0, (3,), F4)),
    "has no row": g.parameter(0, (), "U1"),
    "differ in shape": like_x(Kind.MAP, (X, ROW), "add"),
    "no op 'plus'": like_x(Kind.MAP, (X, X), "plus"),
    "add takes 2": like_x(Kind.MAP, (X,), "add"),
    "add mixes": like_x(Kind.MAP, (X, WIDE), "add"),
    "where mixes": like_x(Kind.MAP, (X, X, X), "where"),
    "size of an element": like_x(Kind.MAP, (WIDE,), "bitcast"),
    "outside axis 0": like_x(Kind.VIEW, (X,), IndexMap((1, 0), ((1, 0), (0, 1)))),
    "outside axis 1": like_x(Kind.VIEW, (X,), IndexMap((0, 1), ((1, 0), (0, -1)))),
    "wrong rank": like_x(Kind.VIEW, (X,), IndexMap((0,), ((1,), (0,)))),
    "unpack": like_x(Kind.VIEW, (X,)),
    "number of elements": like_x(Kind.RESHAPE, (ROW,)),
    "positional argument": like_x(Kind.RESHAPE, (X, X)),
    "box is outside": like_x(Kind.PLACE, (ROW, ROW), Box((1,), (1,)), (3,)),
    r"should be float32\[1, 3\]": like_x(Kind.REDUCE, (X,), ("add", (0,))),
    "combiner is unknown": like_x(Kind.SCAN, (X,), ("subtract", 0)),
    "its axes": like_x(Kind.SCAN, (X,), ("add", 2)),
    "not int64": like_x(Kind.GATHER, (X, ROW)),
    "values do not fit": like_x(Kind.SCATTER, (X, X, INDEX), "add"),
    "factors do not fit": like_x(Kind.CONTRACT, (X, WIDE), Contraction(0, 1), (4, 4)),
    "arguments do not fit": called(BODY.results, ROW),
    "reads from outside": called((X,), X),
    "exp takes 1": called((like_x(Kind.MAP, (FORMAL, FORMAL), "exp"),), X),
    "is no result": like_x(Kind.RESULT, (CALL,), 1),
    "whole call": like_x(Kind.MARK, (CALL,)),
    "older than": dataclasses.replace(g.elementwise("exp", WIDE), serial=0),
}


@pytest.mark.parametrize("problem", BROKEN)
def test_a_broken_node_is_found(problem):
    with pytest.raises(Miscompiled, match=problem):
        verify_graph(Graph([BROKEN[problem]]))


def test_updates_and_checks_have_their_types():
    with pytest.raises(Miscompiled, match="another type"):
        verify_graph(Graph([X], {0: WIDE}))
    with pytest.raises(Miscompiled, match="one bool"):
        verify_graph(Graph([], checks=[g.Check(X, ValueError, "")]))


def softmax_loss(x):
    e = np.exp(x[::-1] - x.max(1, keepdims=True))
    return (np.cumsum(e, 0) / e.sum(0)).reshape(-1).sum()


def a_view_starts_too_late(patch):
    tidy = g.views._tidy
    patch.setattr(g.views, "_tidy", lambda n, origin, moves: tidy(n, [9] * len(origin), moves))


def a_cotangent_has_too_few_elements(patch):
    def rule(node, part, position):
        return Node(Kind.RESHAPE, (g.iota(2),), node.inputs[0].shape, part.dtype)

    patch.setitem(DERIVATIVES, Kind.RESHAPE, rule)


def an_op_loses_an_operand(patch):
    simplify = sys.modules["weavepy.compiler.plan.simplify"]
    patch.setattr(simplify, "compact", lambda node: node.with_inputs(node.inputs[0]))


def marks_stay(patch):
    patch.setattr(sys.modules["weavepy.compiler.plan"], "simplify", lambda graph, tuning: graph)


def passes_run_backwards(patch):
    of = ordering.Order.of
    patch.setattr(ordering.Order, "of", lambda self, wanted: list(of(self, wanted))[::-1])


def a_store_is_shifted(patch):
    at = results.operand_at
    patch.setattr(results, "operand_at", lambda *args: at(*args)._replace(offset=8))


def temporaries_share_a_place(patch):
    patch.setattr(memory, "most", lambda *numbers: 0)


@pytest.mark.parametrize(
    ("name", "plant"),
    [
        ("tracing", a_view_starts_too_late),
        ("autodiff", a_cotangent_has_too_few_elements),
        ("simplify", an_op_loses_an_operand),
        ("simplify", marks_stay),
        ("fusion", passes_run_backwards),
        ("lowering", a_store_is_shifted),
        ("scheduling", temporaries_share_a_place),
    ],
)
def test_the_pass_that_broke_an_invariant_is_named(name, plant, monkeypatch):
    x = np.ones((6, 5))
    wp.grad(softmax_loss).explain(x)
    plant(monkeypatch)
    with pytest.raises(Miscompiled, match=f"^{name} broke an invariant"):
        wp.grad(softmax_loss).explain(x)


def test_the_node_and_its_line_are_named(monkeypatch):
    an_op_loses_an_operand(monkeypatch)
    with pytest.raises(Miscompiled, match=r"subtract takes 2 operands\n  at .*: e = np.exp"):
        fuse(softmax_loss).explain(np.ones((6, 5)))


UFUNCS = [f for name, f in vars(np).items() if isinstance(f, np.ufunc) and name in OPS]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_loop_of_numpys_passes(ufunc):
    loops = [loop for loop in ufunc.types if set(loop) <= set("?bhilBHILefd->")]
    assert loops
    for loop in loops:
        *operands, _, _, result = loop
        inputs = [g.parameter(slot, (2,), np.dtype(code)) for slot, code in enumerate(operands)]
        verify_graph(Graph([g.elementwise(ufunc.__name__, *inputs, dtype=np.dtype(result))]))
