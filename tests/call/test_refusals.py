"""What cannot be fused is an error that names its cause, and never another result."""

import contextlib

import numpy as np
import pytest
from call_rig import X, same
from support.strict import fuse

import weavepy as wp


def branch_or_zero(x):
    try:
        return x if x.sum() > 0 else -x
    except Exception:
        return 0 * x


def sorted_if_possible(x):
    with contextlib.suppress(TypeError):
        x = np.sort(x)
    return x


@pytest.mark.parametrize("function", [branch_or_zero, sorted_if_possible])
def test_catching_a_refusal_does_not_hide_it(function):
    with pytest.raises(TypeError, match=r"(?s)cannot be fused.*caught this error"):
        fuse(function)(X)


def test_catching_a_refusal_does_not_change_a_gradient():
    assert wp.grad(lambda x: branch_or_zero(x).sum())(-np.ones(2)).tolist() == [-1, -1]
    with pytest.raises(TypeError, match="sort has no derivative"):
        wp.grad(lambda x: sorted_if_possible(x).sum())(X)


def test_errors_that_numpy_raises_too_can_be_caught():
    @fuse
    def function(x):
        try:
            return float(x)
        except TypeError:
            with contextlib.suppress(ValueError):
                x = x.reshape(3)
            return x + 1

    same(function(X), X + 1)


def spectrum(x):
    return np.fft.fft(x + 1)


@pytest.mark.parametrize("function", [lambda x: x + 1, np.exp, spectrum, branch_or_zero])
def test_an_unknown_target_is_no_reason_to_run_in_python(function, monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", "avx3")
    with pytest.raises(ValueError, match="WEAVEPY_TARGET is 'avx3'"):
        wp.fuse(function)(X)


def test_text_cannot_hold_an_arrays_value():
    with pytest.raises(TypeError, match="format them outside"):
        fuse(lambda x: {"log": f"loss {x.sum()}"})(X)
    assert fuse(lambda x: f"{x.shape} {x.dtype}")(X) == "(4,) float64"


@pytest.mark.parametrize("decorator", [staticmethod, classmethod, property])
def test_decorators_in_the_wrong_order(decorator):
    with pytest.raises(TypeError, match=f"beneath @{decorator.__name__}"):
        fuse(decorator(lambda x: x))


def test_a_wrong_keyword_is_blamed_on_numpys_function():
    with pytest.raises(TypeError, match=r"^sum\(\) got an unexpected keyword argument 'dim'"):
        fuse(lambda x: x.sum(dim=0))(X)
