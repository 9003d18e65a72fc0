"""Every op and traced function against its true first and second slopes, at the edges."""

import re

import numpy as np
import pytest
from slope_cases import BLENDED, LINEAR, NONLINEAR, SCALAR, WITHOUT_SLOPES, scalars_in
from slope_rig import as_vector_function, faults, nodes_of
from support.strict import fuse

import weavepy as wp
from weavepy.compiler import graph
from weavepy.compiler.ops import OPS
from weavepy.compiler.trace import IMPLEMENTATIONS
from weavepy.compiler.trace.scipy import NORMAL_METHODS, SPECIAL_FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
CASES = [*SCALAR, *BLENDED, *NONLINEAR, *LINEAR]
QUICK = ("np.sinc(a)", "np.arctan2(a, b)", "special.xlogy(a, b)", "np.cumprod(x)", "x[1:]")
COMPILED = (*QUICK, "np.power(a, b)", "t = x[:2].copy(); np.mul", "np.nanstd", "(np.sqrt(s) @")


def check(source, dtype, **options):
    found, compared = faults(source, np.dtype(dtype), **options)
    assert not found, "\n".join(found)
    assert compared >= 50


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        pytest.param(x, dtype, marks=() if x.startswith(QUICK) else pytest.mark.slow)
        for x in CASES
        # The others are made of the scalar ones, and overflow soonest in float32.
        for dtype in (("float32", "float64") if x in SCALAR else ("float32",))
    ],
)
def test_slopes_are_the_true_ones(source, dtype):
    check(source, dtype)


@pytest.mark.slow
@pytest.mark.parametrize("source", [x for x in CASES if x.startswith(COMPILED)])
def test_compiled_slopes_are_the_true_ones(source):
    check(source, "float32", run=fuse)


def test_a_wrong_rule_is_caught(monkeypatch):
    sloppy = (lambda g, y, x: g * (1 - y * y),)
    monkeypatch.setitem(OPS, "tanh", OPS["tanh"]._replace(derivatives=sloppy))
    assert any("order 1 at [12.]" in line for line in faults("np.tanh(a)", np.dtype("f4"))[0])


def test_every_traced_function_has_a_case():
    fuse(lambda x: x @ x)(np.ones(2))  # Contractions register themselves on first use.
    names = {
        ("linalg." if getattr(function, "__module__", "") == "numpy.linalg" else ".")
        + function.__name__
        for function in IMPLEMENTATIONS
    }
    names |= {f"special.{name}" for name in SPECIAL_FUNCTIONS}
    names |= {f"norm.{name}" for name in NORMAL_METHODS}
    names |= {f"nn.{name}" for name in wp.nn.__all__}
    excused = {*WITHOUT_SLOPES, "getitem", "setitem"}
    text = "\n".join(CASES)
    missing = {x for x in names if f"{x}(" not in text and x.split(".")[-1] not in excused}
    assert not missing


def test_every_op_with_a_derivative_has_a_case():
    named = set(re.findall(r"np\.(\w+)\(", "\n".join(SCALAR)))
    for source in (
        "np.modf(a)",
        "np.frexp(a)",
        "special.erf(a)",
        "special.erfc(a)",
        "special.expit(a)",
        *(f"special.{name}(a)" for name in ("gammaln", "digamma", "ndtri", "log_ndtr")),
        *(f"special.{name}(a)" for name in ("i0", "i1", "i0e", "i1e")),
        "special.betaln(a, b)",
    ):
        assert source in SCALAR
        point = np.zeros(len(scalars_in(source)))
        nodes = graph.topological_order(nodes_of(as_vector_function(source), point)[0])
        named |= {node.attr for node in nodes if node.kind is graph.Kind.MAP}
    assert {name for name, op in OPS.items() if any(op.derivatives)} <= {*named, "cast"}
