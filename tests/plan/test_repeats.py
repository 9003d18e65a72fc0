"""Equal layers are scheduled once, to the very program that scheduling each would give."""

import numpy as np
import pytest
from support.strict import fuse

import weavepy as wp
from weavepy import nn
from weavepy.compiler.call import encoding
from weavepy.compiler.plan import repeats
from weavepy.compiler.plan.products import steps


def layers(x, weights):
    kept = []
    for number, w in enumerate(weights):
        x = nn.layer_norm(x + nn.softmax(x @ w, -1), 40)
        if number == 2:
            kept.append(x.sum(0))
    return x, kept


@pytest.mark.parametrize("function", [layers, wp.grad(lambda *a: layers(*a)[0].var(), argnums=1)])
def test_the_program_is_the_same(function, monkeypatch):
    programs, products, encode, alone = [], [], encoding.encode, steps.ProductPlan.alone
    monkeypatch.setenv("WEAVEPY_VERIFY", "1")
    monkeypatch.setattr(encoding, "encode", lambda *a: programs.append(encode(*a)) or programs[-1])
    monkeypatch.setattr(steps.ProductPlan, "alone", lambda x: products.append(x) or alone(x))
    args = np.ones((300, 40)), [np.ones((40, 40)) for _ in range(6)]

    fuse(lambda *a: function(*a))(*args)
    shared = len(products)
    monkeypatch.setattr(repeats, "_named", lambda numbers: object())
    fuse(lambda *a: function(*a))(*args)
    assert programs[0] == programs[1]
    assert 2 * shared <= len(products) - shared
