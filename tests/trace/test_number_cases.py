"""The corners in which array compilers are known to part from NumPy."""

import itertools

import numpy as np
import pytest
from support import run_child
from support.agreement import assert_agrees, assert_same, fused
from support.lowering import edge_values, target  # noqa: F401
from support.strict import fuse

DTYPES = [np.dtype(code) for code in "?bBhHiIlLefd"]
UFUNCS = sorted(
    {x for x in vars(np).values() if isinstance(x, np.ufunc) and not x.signature} - {np.isnat},
    key=lambda ufunc: ufunc.__name__,
)


@pytest.mark.parametrize("order", "CF")
def test_float32_sums_count_past_two_to_the_24(order):
    ones = np.ones((20_000_000, 2), np.float32, order)
    total, mean = fused(lambda x: (x.sum(axis=0), x.mean(axis=0)), ones)
    assert_same((total, mean), (np.float32([2e7, 2e7]), np.float32([1, 1])))


def test_float16_sums_are_rounded_once():
    x = np.full(1 << 20, 0.01, np.float16)
    assert_same(fused(np.sum, x), np.float16(x.sum(dtype=float)))


def extremes(x, axis):
    return x.min(axis), x.max(axis), x.argmin(axis), x.argmax(axis)


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize(
    ("shape", "axis"), [((37,), None), ((70_003,), None), ((9001, 3), 0), ((3, 9001), 1)]
)
def test_nans_and_ties_at_every_edge(shape, axis, dtype):
    function, length = fuse(extremes), max(shape)
    edges = {0, 1, length - 2, length - 1, *(2**k + d for k in range(3, 17) for d in (-1, 0))}
    edges = sorted(edge for edge in edges if edge < length)
    base = np.random.default_rng(0).random(shape).astype(dtype)
    for value, (at, first) in itertools.product([np.nan, 2, -2], enumerate(edges)):
        for places in ([first], edges[at:]):
            x = base.copy()
            np.moveaxis(x, axis or 0, 0)[places] = value
            assert_same(function(x, axis), extremes(x, axis))


@pytest.mark.parametrize("name", ["min", "max", "ptp", "argmin", "argmax", "nanmax", "nanargmin"])
def test_extremes_of_nothing_raise(name):
    with pytest.raises(ValueError, match=r"zero-size|empty"):
        fused(getattr(np, name), np.empty((3, 0)), 1)
    assert fused(getattr(np, name), np.empty((0, 3)), 1).shape == (0,)


def test_sums_of_bytes_are_exact():
    x = np.full(10_000_000, 255, np.uint8)
    function = fuse(lambda x: (x.sum(), (x.astype(np.int64) ** 2).sum()))
    assert_same(function(x), (np.uint64(255 * x.size), np.int64(255**2 * x.size)))


@pytest.mark.parametrize(
    ("expression", "shapes"),
    [
        ("(a.astype(np.int64) ** 2).sum() + b.sum()", "10**7, 1"),
        ("np.exp(np.outer(a, b)).sum()", "10**4, 10**4"),
        ("((a[:, None] - b) ** 2).sum(-1).argmin(1)", "(10**5, 4), (300, 4)"),
    ],
)
def test_nothing_of_the_broadcast_size_is_allocated(expression, shapes):
    code = f"""
        import resource, numpy as np, weavepy as wp
        function = wp.fuse(lambda a, b: {expression}, strict=True)
        a, b = (np.ones(shape, np.float32) for shape in ({shapes}))
        function(a[:100], b[:100])
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        function(a, b)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """
    assert int(run_child(code).stdout) < 30_000  # KiB; the least of the temporaries has 78,000.


def result_dtypes(ufunc, operands):
    outcomes = []
    for chosen in itertools.product(operands, repeat=ufunc.nin):
        try:
            results = ufunc(*chosen)
        except (TypeError, OverflowError) as error:
            outcomes.append(isinstance(error, TypeError))
        else:
            outcomes.append([x.dtype for x in (results if ufunc.nout > 1 else [results])])
    return outcomes


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_result_dtypes_of_every_pair(ufunc):
    operands = [np.ones(2, dtype) for dtype in DTYPES]
    operands += [True, 1, 300, 1.5, np.float32(1), np.float64(1), np.int8(1), np.uint64(1)]
    assert fused(result_dtypes, ufunc, operands) == result_dtypes(ufunc, operands)


@pytest.mark.slow
@pytest.mark.parametrize("first", DTYPES, ids=str)
def test_values_of_every_pair(first):
    def combine(x, others):
        return [(x + y, x < y, x // y, np.where(y, x, y)) for y in others]

    others = [edge_values(dtype) for dtype in DTYPES]
    assert assert_agrees(fused, combine, edge_values(first)[:, None], others) is None


@pytest.mark.parametrize("dtype", "bilL")
def test_integer_division_never_traps(dtype, target):  # noqa: F811
    def divide(x, y):
        return x // y, x % y, np.fmod(x, y)

    values = edge_values(dtype)
    assert assert_agrees(fused, divide, values[:, None], values) is None


def test_integer_division_by_constants_and_scalars():
    def divide(x, minus_one, zero):
        return [divmod(x, y) for y in (0, -1, -7, 8, minus_one, zero)]

    assert assert_agrees(fused, divide, edge_values("i"), np.int32(-1), np.int32(0)) is None


@pytest.mark.parametrize("dtypes", ["hb", "ll", "fd"])
def test_membership_in_many(dtypes):
    rng = np.random.default_rng(0)
    x, members = (
        np.append(rng.integers(-500, 500, count).astype(dtype), edge_values(dtype))
        for count, dtype in zip((50_000, 100), dtypes, strict=True)
    )

    def function(x, members):
        return np.isin(x, members), np.isin(x, np.arange(0, 900, 3), invert=True)

    assert assert_agrees(fused, function, x, members) is None


def test_python_rounding_of_run_time_floats():
    function = fuse(lambda x: [round(float(x[0]), digits) for digits in (0, 1, 2, 7, 15)])
    rng = np.random.default_rng(0)
    for value in [*np.arange(-2000, 2000) / 200, *rng.normal(0, 9, 2000), 1e300, np.inf]:
        assert function(np.array([value])) == [round(float(value), k) for k in (0, 1, 2, 7, 15)]


@pytest.mark.slow
def test_more_than_two_to_the_31_elements():
    count = (1 << 31) + 1001
    x = np.zeros(count, np.uint8)  # Pages that are never written take no memory.
    x[[5, count - 3]] = 1, 7
    picks = np.array([count - 3, -3, 5])

    def survey(x, picks):
        return (x == 0).sum(), x.argmax(), x[::-1].argmax(), x[picks], x.reshape(-1, 1)[2:].sum(0)

    expected = np.int64(count - 2), np.int64(count - 3), np.int64(2)
    assert_same(fused(survey, x, picks), (*expected, np.uint8([7, 7, 1]), np.uint64([8])))
    assert fused(lambda x: (np.arange(x.size) * x).sum(), x) == 5 + 7 * (count - 3)
    shifted = fused(lambda x: x + 1, x)
    assert (shifted[-4:].tolist(), np.count_nonzero(shifted)) == ([1, 8, 1, 1], count)
