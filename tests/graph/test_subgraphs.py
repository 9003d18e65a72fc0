"""Nodes with a body and several results."""

import numpy as np
import pytest
from support.linking import link

import weavepy as wp
from weavepy.compiler import graph as g
from weavepy.compiler.autodiff.backward import gradients
from weavepy.compiler.plan import current_tuning, plan
from weavepy.compiler.trace.evaluate import evaluate

A, B = np.random.default_rng(0).normal(size=(2, 5))
X, Y = g.parameter(0, (5,), float), g.parameter(1, (5,), float)


def as_call(function, *arguments):
    start = g.constant(0, float)
    return g.call(*g.outline("f", function(*arguments), arguments, start))


def in_line(function, *arguments):
    return function(*arguments)


def total(call):
    """Nested calls, which read from outside, hand on an argument and leave a result unused."""

    def inner(x):
        return g.elementwise("multiply", x, Y), g.elementwise("sin", x), x, g.iota(3)

    def outer(x):
        product, sine, same, _ = call(inner, g.elementwise("exp", x))
        return g.elementwise("add", product, same), sine

    product = g.elementwise("multiply", *call(outer, X))
    return g.reshape(g.reduce("add", product, [0]), ())


def planned(node):
    return plan(g.Graph([node]), [(8,), (8,)], current_tuning())


def test_a_call_is_evaluated_and_compiled_as_its_body_is():
    want = ((np.exp(A) * B + np.exp(A)) * np.sin(np.exp(A))).sum()
    assert evaluate([total(as_call)], {0: A, 1: B})[0] == pytest.approx(want)
    assert link(planned(total(as_call)), "total", 2)([A, B])[0] == pytest.approx(want)
    calls, plain = (planned(total(call)).steps for call in (as_call, in_line))
    assert [step.describe() for step in calls] == [step.describe() for step in plain]


def test_a_call_has_the_derivatives_of_its_body():
    def derivatives(call):
        first = gradients(total(call), [X, Y])
        return evaluate([*first, *gradients(first[0], [X, Y])], {0: A, 1: B})

    np.testing.assert_allclose(derivatives(as_call), derivatives(in_line), rtol=1e-12)


def test_a_rule_gets_the_cotangents_of_all_results_at_once():
    def backward(x, cotangents):
        return (cotangents[0] * np.cos(x) - cotangents[1] * np.sin(x),)

    both = wp.custom_vjp(lambda x: (np.sin(x), np.cos(x)))
    both.defvjp(lambda x: (both(x), x), backward)
    slope = wp.grad(lambda x: np.multiply(*both(x)).sum())
    np.testing.assert_allclose(slope(A), np.cos(2 * A))
