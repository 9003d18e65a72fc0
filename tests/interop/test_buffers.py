"""Objects that lend their memory through DLPack, the buffer protocol or NumPy's interfaces."""

import array
import ctypes

import numpy as np
import pytest
from support.strict import fuse


class Lender:
    def __init__(self, values):
        self.values = values


class Packed(Lender):
    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


class Described(Lender):
    @property
    def __array_interface__(self):
        return self.values.__array_interface__


class Convertible(Lender):
    def __array__(self, dtype=None, copy=None):
        return self.values.copy()


@fuse
def double(x):
    x *= 2


@fuse
def squares(x):
    return x * x


@pytest.mark.parametrize(
    "lend", [Packed, Described, memoryview, lambda x: (ctypes.c_double * 3).from_buffer(x)]
)
def test_lent_memory_is_read_and_written_in_place(lend):
    if lend is Packed and not np.from_dlpack(np.ones(1)).flags.writeable:
        pytest.skip("this NumPy takes all DLPack memory as read-only")
    for start in (1, 5):
        values = np.arange(start, start + 3.0)
        double(lend(values))
        assert values[0] == 2 * start
        np.testing.assert_array_equal(squares(lend(values)), values**2, strict=True)


def test_the_standard_librarys_arrays_may_change_size_between_calls():
    numbers, raw = array.array("i", [1, 2]), bytearray([3, 100])
    double(numbers), double(raw)
    numbers.append(5), raw.clear()
    double(numbers), double(raw)
    assert numbers.tolist() == [4, 8, 10]


@pytest.mark.parametrize(
    "value",
    [memoryview(b"ab"), Convertible(np.ones(2)), memoryview(np.ones(2, ">f8"))],
    ids=["read-only", "copied", "byte-swapped"],
)
def test_what_cannot_be_written_can_still_be_read(value):
    np.testing.assert_array_equal(squares(value), np.square(value))
    with pytest.raises(ValueError, match="read-only: `x`"):
        double(value)


def test_other_devices_and_other_arithmetic_are_refused():
    class Remote(Packed):
        def __dlpack_device__(self):
            return 2, 0

    class Quantity(Described):
        def __array_ufunc__(self, *args, **kwargs):
            return NotImplemented

    with pytest.raises(TypeError, match="not in the CPU's memory"):
        squares(Remote(np.ones(2)))
    squares(Convertible(np.ones(2)))
    for value in (Quantity(np.ones(2)), Convertible(np.ma.ones(2))):
        with pytest.raises(TypeError, match="arithmetic would be lost"):
            squares(value)


@pytest.mark.slow
def test_jax_arrays_are_read_and_never_written():
    values = pytest.importorskip("jax.numpy").arange(3.0)
    np.testing.assert_array_equal(squares(values), np.float32([0, 1, 4]), strict=True)
    with pytest.raises(ValueError, match="read-only"):
        double(values)
