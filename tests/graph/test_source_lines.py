"""Nodes know the user's lines, and `explain`, errors and dumps show them."""

import re

import numpy as np
import pytest
from support.strict import fuse

import weavepy as wp
from weavepy.compiler import graph as g
from weavepy.compiler import plan as planner
from weavepy.compiler.plan import current_tuning
from weavepy.compiler.plan.simplify import simplify

X = np.ones((6, 5))


def sources(text):
    """For each pass or check, the statements that it names."""
    parts = re.split(r"^(?:pass|check)", text, flags=re.M)[1:]
    return [re.findall(r"^    line \d+ in \w+: (.*)", part, re.M) for part in parts]


def squash(x):
    return np.tanh(x)


def two_passes(x):
    running = np.cumsum(x, 0)
    return squash(running.T)


def layer(x, w):
    scores = x @ w
    return np.maximum(scores, 0)


def writes(x, rows):
    x[0] = 2
    np.add.at(x, rows, 1.5)


def loss(x):
    running = np.cumsum(x, 0)
    soft = wp.nn.softmax(running[::2])
    return np.sinc(soft).sum()


def test_each_pass_names_the_lines_that_it_computes():
    text = fuse(two_passes).explain(X)
    assert sources(text) == [["running = np.cumsum(x, 0)"], ["return np.tanh(x)"]]
    assert f"line {squash.__code__.co_firstlineno + 1} in squash" in text


def test_a_product_names_its_epilogue():
    found = sources(fuse(layer).explain(np.ones((64, 64)), np.ones((64, 64))))
    assert found[-1] == ["scores = x @ w", "return np.maximum(scores, 0)"]


def test_writes_and_checks_name_their_lines():
    found = sources(fuse(writes).explain(np.ones((60, 5)), np.arange(3)))
    assert found[:2] == [["np.add.at(x, rows, 1.5)"]] * 2
    assert ["x[0] = 2"] in found and found[-1] == ["np.add.at(x, rows, 1.5)"]


def test_both_halves_of_a_long_sum_name_it():
    def total(x):
        return x.sum()

    assert sources(fuse(total).explain(np.zeros(1 << 22))) == [["return x.sum()"]] * 2


@pytest.mark.parametrize("is_nested", [False, True])
def test_every_node_keeps_a_line_through_autodiff_and_simplify(is_nested, monkeypatch):
    graphs, plan, slope = [], planner.plan, wp.grad(loss)
    monkeypatch.setattr(planner, "plan", lambda *args: graphs.append(args[0]) or plan(*args))
    (fuse(lambda x: slope(x)) if is_nested else slope).explain(X)
    nodes = g.topological_order(simplify(graphs[0], current_tuning()).roots())
    assert all(node.line for node in nodes)
    assert {node.line.function for node in nodes if node.kind is g.Kind.MAP} == {"loss"}
    scans = [node.line.text for node in nodes if node.kind is g.Kind.SCAN]
    assert scans == ["running = np.cumsum(x, 0)"] * 2


def test_an_error_names_the_check_and_not_an_equal_value():
    def powers(n):
        is_negative = n < 0
        return is_negative, 2**n

    with pytest.raises(ValueError, match=r"\n  at .*lines.py:\d+: return is_negative, 2\*\*n$"):
        fuse(powers)(np.int64(-1))


@pytest.mark.parametrize("value", ["1", " 1 ", "true"])
def test_a_dump_has_the_graph_after_each_pass_and_then_the_program(value, monkeypatch, capsys):
    monkeypatch.setenv("WEAVEPY_DUMP", value)
    explained = wp.grad(loss).explain(X)
    text = capsys.readouterr().err
    names = re.findall(r"^==== after (\w+)", text, re.M)
    assert names == ["tracing", "autodiff", "tracing", "simplify", "fusion", "scheduling"]
    assert "running = np.cumsum(x, 0)\nv1: float64[6, 5] = mark(v0) copy\n" in text
    assert "v2: float64[6, 5] = scan(v1) add along 0\n" in text
    assert "v3: float64[3, 5] = view(v2) at [2*i0, i1]\n" in text and "at [5 - i0, i1]" in text
    assert text.endswith(explained + "\n")


@pytest.mark.parametrize("value", ["", "0", "False"])
def test_nothing_is_dumped_unless_asked(value, monkeypatch, capsys):
    monkeypatch.setenv("WEAVEPY_DUMP", value)
    fuse(squash)(X)
    assert capsys.readouterr() == ("", "")


def test_the_users_text_stays_text(monkeypatch, capsys):
    name = "f\npass 9: \x1b[2J"
    rule = wp.custom_vjp(lambda x: np.exp(x))
    rule.__name__ = name
    rule.defvjp(lambda x: (rule(x), x), lambda x, part: (part * np.exp(x),))

    def function(x):
        return np.sin(rule(x)).sum()

    function.__code__ = function.__code__.replace(co_name=name, co_filename=name)
    monkeypatch.setenv("WEAVEPY_DUMP", "1")
    explained = wp.grad(function).explain(X)
    dumped = capsys.readouterr().err
    assert r"call(v2) f\npass 9: \x1b[2J, with its own derivative:" in dumped
    for text in (explained, dumped):
        assert r"f\npass 9" in text and "\npass 9" not in text and "\x1b" not in text
