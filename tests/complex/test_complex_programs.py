"""Whole functions on complex numbers: arguments, layouts, writes, reductions and products."""
# ruff: noqa: E501

import re

import numpy as np
import pytest
from complex_rig import assert_agrees, assert_close, normal
from support.agreement import define, fused
from support.resizing import assert_same_at_any_size, outcome, plans
from support.strict import fuse
from support.thresholds import lowered_thresholds

import weavepy as wp
from weavepy.compiler.llvm.target import host_levels
from weavepy.compiler.trace import TraceError


def inputs(dtype, n=19, m=37):
    real = np.finfo(dtype).dtype
    return {
        "a": normal(n, m, dtype=dtype),
        "b": normal(m, n, dtype=dtype, seed=1),
        "c": normal(3, n, n, dtype=dtype),
        "v": normal(m, dtype=dtype),
        "w": normal(2 * m, dtype=dtype)[::-2],
        "x": normal(n, m, seed=2).real.astype(real),
        "k": np.arange(m) * 7 % n,
        "s": 0.5 - 1.25j,
        "g": dtype(2 + 1j),
        "t": 0.25,
        "q": np.int64(2),
    }


def build(source, values):
    names = [name for name in values if re.search(rf"(?<![\w.'])\b{name}\b", source)]
    return define(source, names), [values[name] for name in names]


PROGRAMS = """
a * np.exp(-1j * x * t), np.abs(a)**2, a * a + s, a + b.T, w / v, np.where(x > 0, a, 1j), a[k, 3]
s * g, s + t, abs(s), s / 2, s**2, s.real, s.conjugate(), s == 1, complex(t, -t), g.imag, v[1].item()
a.sum(), a.sum(0), a.mean(1), a.var(), a.std(0), a.prod(1), a.cumsum(0), v.cumprod(), np.linalg.norm(b)
a @ b, b.conj().T @ b, a @ v, v @ b, np.vdot(v, w), x @ b, c @ a, a[:2] @ b, np.outer(v, w)
a.real *= 2; a.imag[1:, ::2] = x[1:, ::2]; v.real[q] = 7; v[3:].imag += 1; b[k, 0] += w; b.T.imag
np.add.at(a.real, k, 1); np.add.at(v, k, w); np.multiply.at(w, k, g); a.imag[x > 0] = 0; a[q].imag = 3; a
r = a.real; a *= 1j; e = np.empty(a.shape, a.dtype); e.real, e.imag = x, r; e, r.T, r.strides
a.astype('c8'), a.astype('c16'), x.astype(complex), k * 1j, a.astype(bool), np.complex64(t), 1j**k
np.concatenate([a, x]), np.roll(a, 1, 1), np.pad(v, 2), a.T.copy(), a[x > 0].sum(), np.array([s, 1])
c[0] = c[1] @ c[0]; a[:] = c[2] @ a; np.einsum('bij,bkj->bik', c, c.conj()), np.einsum('ij,ji', a, b)
np.convolve(v, w[:3]), np.correlate(v[:4], w, 'full'), np.cov(a), np.corrcoef(a), np.vecdot(a, v)
np.angle(a, deg=True), np.round(a, 1), np.isclose(a, s), np.nan_to_num(a / 0), np.polyval(v[:3], a)
""".strip().splitlines()


@pytest.mark.parametrize("source", PROGRAMS)
def test_agrees_with_numpy(source):
    function, args = build(source, inputs(np.complex64))
    assert_agrees(function, *args, ulps=64)


@pytest.mark.slow
@pytest.mark.parametrize("target", host_levels())
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_in_many_tiles_on_each_target(target, dtype, monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", target)
    with lowered_thresholds():
        for source in PROGRAMS:
            function, args = build(source, inputs(dtype, 45, 70))
            assert_agrees(function, *args, ulps=128)


@pytest.mark.parametrize(
    "source", [PROGRAMS[0], *(pytest.param(x, marks=pytest.mark.slow) for x in PROGRAMS[1:])]
)
def test_bits_do_not_depend_on_earlier_sizes(source):
    calls = [build(source, inputs(np.complex128, n, n + 9)) for n in (20, 23, 27)]
    assert_same_at_any_size(calls[0][0], [args for _, args in calls])


def test_new_sizes_and_scalars_need_no_new_program():
    def mean_wave(z, c, g):
        return (z * np.exp(c * 1j) + g).sum() / len(z)

    function = fuse(mean_wave)
    for n in range(300, 310):
        args = normal(n), complex(n, -1), np.complex64(n * 1j)
        assert_close(function(*args), mean_wave(*args))
    assert plans(function) == 2


def test_bits_do_not_depend_on_threads():
    function, args = fuse(lambda a: (a.sum(), a @ a, np.vdot(a, a))), [normal(400, 400)]
    with wp.threads(1):
        alone = outcome(function, args)
    assert outcome(function, args) == alone


def test_odd_arrays():
    records = np.zeros(21, [("pad", "u1"), ("z", "c16")])
    records["z"] = normal(21)
    for z in records["z"], normal(21).astype(">c16"), normal(0, 3), normal(1).reshape(()):
        assert_agrees(lambda z: (np.multiply(z, 1j, out=z), z.imag, z.sum()), z)


def test_a_product_is_taken_in_order():
    z = np.tile([1e200j, 1e-200], 64)
    assert_close(fused(np.prod, z), z.prod())


def test_a_branch_on_a_python_complex_number():
    function = fuse(lambda z, c: z if abs(c) > 1 else z * c)
    assert [function(np.ones(1), c)[0] for c in (2j, 0.5j)] == [1, 0.5j]


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("1 / (s - s)", ZeroDivisionError),
        ("(s - s) ** -1", ZeroDivisionError),
        ("(s * 1e200) ** 2.5", OverflowError),
        ("s < 1", TypeError),
        ("a // 2", TypeError),
        ("x += a; x", TypeError),
        ("x.imag = 1; x", TypeError),
        ("a[v]", IndexError),
    ],
)
def test_fails_as_python_and_numpy_do(source, error):
    function, args = build(source, inputs(np.complex128))
    for run in function, fuse(function):
        with pytest.raises(error):
            run(*args)


@pytest.mark.parametrize(
    "source",
    ["a < 1", "a.max()", "a.astype(float)", "x[0] = v; x", "a.view(float)", "a.real.view(int)"],
)
def test_is_refused(source):
    function, args = build(source, inputs(np.complex128))
    with pytest.raises(TraceError, match="complex"):
        fused(function, *args)
