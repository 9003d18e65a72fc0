"""NumPy's values where a formula is easy to get almost right: at NaNs, ends and extremes."""
# ruff: noqa: E501

import numpy as np
import pytest
from support import interpreter
from support.agreement import assert_agrees, define, fused

from weavepy.compiler.trace import TraceError

NOT_FINITE = """
[np.convolve(x, y[:n], mode) for n in (2, 5) for mode in ('full', 'same', 'valid')]
[np.correlate(y[:4], x, mode) for mode in ('full', 'same')], np.convolve(np.tile(x, 4), np.tile(y, 3))
np.gradient(x, np.arange(6.0)), np.gradient(x, np.arange(6) * 2, edge_order=2), np.gradient(x, y)
np.gradient(x, np.arange(6) ** 2), np.gradient(x, np.arange(6.0) ** 2, edge_order=2)
np.cross(x[:3], y[3:]), np.kron(x, y), np.vander(x, 3)
np.triu(np.outer(x, y)), np.diag(x, 1), np.trace(np.outer(x, y), 2), np.polyval(y[:3], x), np.unwrap(x)
np.interp(np.arange(-1, 7, 0.5), np.arange(6), x), np.interp(x, np.arange(6), y), np.trapezoid(x[:3], y[:3])
x[y > 2].sum(), x[y > 2] @ y[y > 2], np.bincount([0, 1, 1, 2, 3, 3], x), np.cumsum(x), np.pad(x, 2, 'reflect')
""".strip().splitlines()
if np.lib.NumpyVersion(np.__version__) < "2.5.0":  # which takes no vectors of two elements
    NOT_FINITE.append("np.cross(x[:2], y[:3]), np.cross(x[3:], y[4:])")


@pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")
@pytest.mark.parametrize("source", NOT_FINITE)
def test_a_nan_or_an_infinity_spoils_what_it_spoils_in_numpy(source):
    function = define(source, "xy")
    for value in (np.nan, np.inf):
        for at in np.ndindex(2, 6):
            pair = np.array([[3.0, -1, 4, 0, 5, 9], [1, 2, 4, 5, 8, 9]])
            pair[at] = value
            run = fused if at == (1, 1) and value == np.inf else interpreter.run
            assert assert_agrees(run, function, *pair, ulps=16) is None


INPUTS = {
    "x": np.array([-1, 0.5, 1, 1.5, 9, np.nan]),
    "u": np.uint8([[0, 7], [200, 255]]),
    "big": np.array([10**17, 3, 10**17 + 1, -5, 2**63 - 1, 1]),
    "edges": np.array([1, 2, np.nan]),
}
EXACT = """
np.digitize(x, [1, 1, 0]), np.digitize(x, [])
np.histogram(x, [0, 1, 2], weights=big), np.histogram(x, [0, 2, 9], weights=big.astype('u8'))
np.histogram(x, edges), np.histogram(x, [1]), np.histogram(x[:5], 2, weights=big[:5] % 99)
np.searchsorted(np.array([0, 2**63 - 2, 2**63 - 1]), big.astype('u8') + 2)
np.mgrid[-1:1:0.1, 0:1.1:0.1], np.ogrid[-1:1:0.1, 0:1:3j], np.mgrid[-1:1:0.1], np.mgrid[: np.float32(2), :2]
np.ogrid[[slice(n) for n in u.shape]], np.mgrid[[slice(0, 1, 3j), slice(2)]], np.r_['1,2,0', x, x]
np.pad(u, 1, constant_values=-1), np.pad(u, 1, constant_values=(300, -2)), np.pad(u, 1, constant_values=big[3])
np.where(u > 7, u, 300)
np.where(u > 7, -1, u)
np.pad(u.astype('i1'), 1, constant_values=300)
np.putmask(x, x > 0, []), np.putmask(big, big > 0, big[:0]), np.fill_diagonal(u, [])
np.logspace(0, 2, 3, base=edges[:2]), np.logspace(0, edges[:2], 3, axis=-1), np.insert(x, [], 1)
np.compress([1, 0, 0], u, 0), np.take(x[0], [0, 0], 0), np.hypot.reduce(x, ())
np.compress([1, 0, 1], u, 0)
np.unravel_index(u % 6, (2, 3), 'f'), np.ravel_multi_index(u % 2, (2, 3), order='f')
np.lib.stride_tricks.as_strided(u.T), np.ptp(big, out=np.zeros(()))
np.polynomial.polynomial.polyval(2, edges[:2].astype('f4'))
np.signbit((x[:1] * 0).sum()), np.signbit(np.convolve(x[:1] * 0, [1])), np.signbit(np.interp(0, [0, 1], [-0.0, 1]))
np.add(u, 1, dtype=np.dtypes.Float32DType), u.sum(dtype=np.dtypes.Int16DType)
np.add.outer(u, 1), np.add.outer(1.5, x.astype('f4')), np.add.outer(np.int64(1), u), np.append(u, 1)
np.moveaxis(u.sum(), (), ()), np.moveaxis(x[0, ...], (), ()), np.moveaxis(float(x[0]), (), ()), np.flip(u.sum())
y = np.moveaxis(u.sum(), (), ()); z = y; y += 1; z
""".strip().splitlines()
if np.lib.NumpyVersion(np.__version__) < "2.6.0":  # which takes no NaN for an edge
    EXACT.append("np.digitize(x, edges), np.digitize(x, edges[::-1], True)")


@pytest.mark.filterwarnings("ignore:np.append converted")
@pytest.mark.parametrize("source", EXACT)
def test_edge_cases_are_numpys_exactly(source):
    assert_agrees(fused, define(source, INPUTS), *INPUTS.values())


def test_a_float16_sum_is_rounded_once():
    x = np.full(40_000, 3, np.float16)
    assert fused(lambda x: np.concatenate([x, -x]).sum(), x) == 0


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8"])
def test_negative_between_strided_arrays(dtype):
    """NumPy 2.4 is no reference here."""
    step = np.dtype(dtype).itemsize
    x, y = np.arange(9 * step, dtype=dtype), np.zeros(18, dtype)
    result = fused(lambda x, y: np.negative(x[::step], out=y[::2]), x, y)
    assert result.tolist() == [-k * step for k in range(9)]


@pytest.mark.parametrize("directive", "rc")
def test_a_directive_that_makes_a_matrix_is_refused_by_name(directive):
    with pytest.raises(TraceError, match="makes a matrix"):
        fused(lambda x: np.r_[directive, x, x], INPUTS["x"])


@pytest.mark.parametrize("source", ["np.triu(u, 1.5)", "np.tril(u, -0.5)", "np.tri(2, k=0.5) * u"])
def test_a_triangle_refuses_a_fractional_offset(source):
    with pytest.raises(TypeError, match=r"integer|whole number"):
        fused(define(source, "u"), INPUTS["u"])


def test_digitize_refuses_a_nan_among_the_edges():
    with pytest.raises(ValueError, match="monotonically"):
        fused(np.digitize, INPUTS["x"], np.array([1, np.nan, 3]))


VIEWS = """
np.flip(x), np.flip(m=x, axis=-1)
np.flipud(x), np.split(x, [1, -1, 9])
np.fliplr(x), np.hsplit(x, [1]), [np.rot90(x, k, (-1, 0)) for k in range(4)]
np.array_split(x, 3, axis=-1), np.split(ary=x, indices_or_sections=np.arange(2))
np.vsplit(x, 1), [np.diagonal(x, k, -1, 0) for k in (-5, -1, 0, 1, 5)], np.linalg.diagonal(x, offset=1)
np.dsplit(x, 2)
np.lib.stride_tricks.sliding_window_view(x, (2, 1, 2), (-1, 0, -1))
""".strip().splitlines()


@pytest.mark.parametrize("source", VIEWS)
@pytest.mark.parametrize("shape", [(), (0,), (5,), (1, 1), (3, 0), (3, 4), (2, 1, 4), (0, 3, 4)])
def test_views_pick_what_numpys_do_at_every_rank_and_when_empty(source, shape):
    x = np.arange(np.prod(shape)).reshape(shape)
    assert_agrees(interpreter.run, define(source, "x"), x)  # Or both refuse.
