"""A formula that passes computes what Python would have, on any inputs."""

import math
import operator
import random
from array import array

import pytest

from weavepy.compiler.call._entry import Plans
from weavepy.compiler.symbolic import Scope, hint, least, less, most, table, varies, where
from weavepy.compiler.symbolic.formulas import bits_of, formula_for
from weavepy.compiler.symbolic.operations import Op

BINARY = [
    *[operator.add, operator.sub, operator.mul] * 2,
    *(operator.floordiv, operator.mod, least, most),
    lambda a, b: where(less(a, b), a + 1, b * 2),
    lambda a, b: a if a < b else b - a,
    lambda a, b: 3 if a == b else a,
    lambda a, b: abs(a) >> 1,
    lambda a, b: -(-a // 4) * 4,
    lambda a, b: math.floor(a / b * 1.5),
    lambda a, b: math.trunc(a * 0.3 - b % 2.5),
]
SMALL = [*range(-3, 20), 64, 100]
LARGE = [2**31, 2**32 + 1, 2**53 + 1, 2**62, -(2**62), 2**63 - 1, -(2**63)]


def compute(seed, inputs):
    draw, values = random.Random(seed), list(inputs)
    for _ in range(draw.randint(1, 7)):
        other = draw.choice(values if draw.random() < 0.6 else SMALL)
        values.append(draw.choice(BINARY)(*draw.sample([draw.choice(values), other], 2)))
    return values[-1]


def gives(formula, register, inputs, value):
    """Whether C passes it with one more guard: that the register holds `value`."""
    first = len(formula.limits) + len(formula.constants)
    moved = [(op, *(x + (x >= first) for x in rest)) for op, *rest in formula.instructions]
    guard = int(Op.WITHIN), register + (register >= first), first, first
    tested = formula._replace(constants=(*formula.constants, value), instructions=(*moved, guard))
    return passes(tested, inputs)


def passes(formula, inputs):
    return Plans.passes(formula.encode(), array("q", map(bits_of, inputs)).tobytes())


def test_formulas_agree_with_python():
    others = 0
    for seed in range(1500):
        draw = random.Random(-seed)
        first = draw.choices(SMALL, k=3)
        with Scope().entered() as scope:
            try:
                result = compute(seed, map(scope.input, first))
            except ZeroDivisionError:
                continue
            assert hint(result) == compute(seed, first)
            formula, (register,) = formula_for(scope, [result])
        assert passes(formula, first)
        for inputs in (first, *(draw.choices(SMALL + LARGE * (k % 2), k=3) for k in range(20))):
            if passes(formula, inputs):
                assert gives(formula, register, inputs, compute(seed, inputs)), (seed, inputs)
                others += 1
    assert others > 15_000


@pytest.mark.parametrize("use", [int, float, hash, str, range, operator.index, "ab".__mul__])
def test_what_needs_the_number_pins_it(use):
    with Scope().entered() as scope:
        assert use(scope.input(5) + 1) == use(6)
        formula, _ = formula_for(scope, [])
    assert [passes(formula, [n]) for n in (4, 5, 6)] == [False, True, False]


def test_a_table_guards_only_that_its_keys_differ():
    with Scope().entered() as scope:
        n, found = scope.input(5), table()
        found["a", n], found["a", 7], found["b", 9] = 1, 2, 3
        assert found["a", n + 1 - 1] == 1 and varies(n)
        formula, _ = formula_for(scope, [])
    assert [passes(formula, [n]) for n in (6, 7, 9)] == [True, False, True]
