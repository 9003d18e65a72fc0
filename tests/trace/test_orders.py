"""Results have NumPy's memory order and byte order, and dtypes that we lack are refused."""
# ruff: noqa: E501

import copy

import numpy as np
import pytest
from support.agreement import assert_same, define
from support.strict import fuse

import weavepy as wp

BLOCK = np.arange(24.0).reshape(2, 3, 4)
LAYOUTS = {
    "C": BLOCK,
    "F": np.asfortranarray(BLOCK),
    "permuted": BLOCK.transpose(1, 2, 0).copy().transpose(2, 0, 1),
}

ORDERS = """
np.ascontiguousarray(x.T, 'f4'), np.asfortranarray(x + 1), np.asfortranarray(x) * 2, (x.T * 2).copy()
x.copy('F'), x.copy('A'), x.copy('K'), x.copy(None), np.copy(x), copy.copy(x), np.array(x, order='f')
x.astype('f4'), x.T.astype('f4', order='C'), np.float32(x), np.array([[1, 2], [3, 4]], order='F')
np.zeros_like(x), np.ones_like(x, order='F'), np.full_like(x, 2, order='A', shape=(2, 5)), np.eye(3, order='F')
np.require(x.T, None, 'C'), np.require(x, 'f4', ['F_CONTIGUOUS', 'W', 'O']), np.require(x, 'i4')
np.add(x, 1, order='F'), np.exp(x, order='C'), np.add(x, x.copy(), order='A'), (x + 1).T, x[:, ::2]
x.reshape(6, 4, order='F'), np.broadcast_to(x, (2, 2, 3, 4)).ravel('K'), np.hanning(6).reshape(2, 3).T
x.sum(0), x.sum(1, keepdims=True).copy('F'), x.argmax(0), x.cumsum(1), np.count_nonzero(x, 0)
x @ x.mT, np.matmul(x, x.mT, order='F'), np.vecdot(x, x), x[0].T @ x[0] + 1
np.einsum('bij,bkj->kbi', x, x), np.einsum('bij,bkj->bik', x, x, order='F'), np.einsum('ijk->kj', x)
np.stack([x, x], 1), np.block([x, x]), np.tile(x, 1), np.repeat(x, [1, 2], 0), np.delete(x, 1, 1), x[:, [2, 0]]
np.gradient(x, axis=1), np.round(x, 1), np.select([x > 3], [x]), np.cross(x[..., :3], x[..., 1:])
""".strip().splitlines()


def axes_in_memory(array):
    long_axes = [axis for axis, extent in enumerate(array.shape) if extent > 1]
    return sorted(long_axes, key=lambda axis: -abs(array.strides[axis]))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("source", ORDERS)
def test_results_have_numpys_memory_order(source, layout):
    function, x = define(source, "x", copy=copy), LAYOUTS[layout]
    actual, expected = fuse(function)(x), function(x)
    assert_same(actual, expected, ulps=4)
    assert list(map(axes_in_memory, actual)) == list(map(axes_in_memory, expected))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_gradient_lies_like_its_argument(layout):
    x = LAYOUTS[layout]
    assert wp.grad(lambda x: (x * x).sum())(x).strides == x.strides


def test_one_value_is_returned_in_two_orders():
    def both(a, b):
        product = a @ b
        return product, np.asfortranarray(product), np.ascontiguousarray(product.T)

    a, b = np.arange(1200.0).reshape(40, 30), np.arange(1500.0).reshape(30, 50)
    actual, expected = fuse(both)(a, b), both(a, b)
    assert_same(actual, expected)
    assert [x.strides for x in actual] == [x.strides for x in expected]


SWAPPED = """
x.astype('>u2'), x.astype('>f4') * 2, np.zeros(2, '>i4'), np.array([1, 2], '>u2'), np.arange(3, dtype='>f8')
z.copy(), z[::2], z[[0, 1]], z.flat[1:], np.roll(z, 1), np.zeros_like(z), np.concatenate([z, z]), z + 1
z.view('>i2'), z.astype('u2').view('i2'), (z + 0).view('i2'), np.split(z, 3)[1], TABLE.copy(), TABLE + x
y = np.asarray(z, 'u2'); y += 1; w = np.zeros(3, '>u2'); w += y; y, w, z + 0
z.view(z.dtype), np.zeros(2, z.dtype), x.astype(z[1:].dtype), x + z.dtype.isnative, x + z[0].dtype.isnative
np.asarray(z, z.dtype).fill(3); y = z.astype(z.dtype, copy=False); y += 1; z + 0, y
""".strip().splitlines()


def with_swapped(source):
    table = np.array([4, 5, 6], ">u2")
    return define(source, "xz", TABLE=table), np.uint16([1, 2, 3]), np.array([7, 8, 9], ">u2")


@pytest.mark.parametrize("source", SWAPPED)
def test_results_have_numpys_byte_order(source):
    function, *args = with_swapped(source)
    actual, expected = fuse(function)(*args), function(*with_swapped(source)[1:])
    assert [(x.dtype, x.tobytes()) for x in actual] == [(x.dtype, x.tobytes()) for x in expected]


@pytest.mark.parametrize(
    "array", ["z", "z[::-1]", "z.copy()", "np.tile(z, 2)", "x.astype('>u2')", "TABLE", "z.flat[:]"]
)
def test_swapped_bytes_are_not_viewed_as_native(array):
    function, *args = with_swapped(f"{array}.view('u2')")
    with pytest.raises(TypeError, match="Viewing >u2 as uint16"):
        fuse(function)(*args)


def test_a_view_in_the_opposite_of_its_own_byte_order_is_refused():
    with pytest.raises(TypeError, match="Viewing >i4 as"):
        fuse(lambda x: x.view(x.dtype.newbyteorder()) + 0)(np.arange(6, dtype=">i4"))


@pytest.mark.parametrize(
    "name", ["float8_e5m2", "float8_e4m3fn", "int4", "longdouble", "m8[s]", "f4,f4"]
)
def test_other_dtypes_are_refused(name):
    is_numpys = not name.startswith(("float8", "int4"))
    dtype = np.dtype(name if is_numpys else getattr(pytest.importorskip("ml_dtypes"), name))
    foreign, x = np.ones(3, dtype), np.ones(3, "u1")
    uses = (
        "x + foreign",
        "x * foreign[0]",
        "x.astype(dtype)",
        "x.view(dtype)",
        "np.ones_like(x, dtype)",
    )
    for source in uses:
        with pytest.raises(TypeError):
            fuse(define(source, "x", foreign=foreign, dtype=dtype))(x)
    double = fuse(lambda x: x * 2)
    double(x)
    with pytest.raises(TypeError, match="of dtype"):
        double(foreign)
