"""Inputs for the replacements of NumPy's sorting functions, and a strict comparison with it."""

import warnings

import numpy as np

from weavepy.compiler import sorting
from weavepy.compiler.llvm.system import IS_ARM

# Just large enough for the pool, and a multiple of no block or word.
N = sorting.LARGE + 77
DTYPES = ["f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1"]


def spread(dtype, shape=N, seed=0):
    """Values over the whole range of an integer type, or normal ones."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.standard_normal(shape).astype(dtype)


def sprinkled(x, *values, share=0.01):
    x, rng = x.copy(), np.random.default_rng(1)
    for value in values:
        x.flat[rng.integers(0, x.size, int(share * x.size) + 1)] = value
    return x


PATTERNS = {
    "random": lambda x: x,
    "sorted": np.sort,
    "reversed": lambda x: np.sort(x)[::-1].copy(),
    "constant": np.ones_like,
    "few": lambda x: np.floor(x) % 3 + 1,
    "mostly one value": lambda x: np.where(x > 2, x, 1),
    "nans": lambda x: sprinkled(x, np.nan, np.inf, -np.inf),
    "mostly nans": lambda x: sprinkled(x, np.nan, share=2),
    "all nans": lambda x: x * np.nan,
    "signed zeros": np.round,
    "one negative zero": lambda x: np.append(np.round(x[1:]) + 0, x.dtype.type(-0.0)),
    "close, with outliers": lambda x: sprinkled(1 + x * 1e-13, 1e30, -1e30, share=0),
    "clusters": lambda x: sprinkled(np.round(x * 300) + 0.5 + x[::-1] * 1e-11, 1e30, share=0),
}
LAYOUTS = {
    "C": lambda x: x,
    "F": np.asfortranarray,
    "rolled": lambda x: np.moveaxis(np.moveaxis(x, 0, -1).copy(), -1, 0),
    "backwards": lambda x: x[::-1],
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
}


def assert_identical(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_identical(*pair)
    elif isinstance(theirs, np.ndarray | np.generic) and theirs.dtype != object:
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        for flag in "c_contiguous", "f_contiguous", "writeable":
            assert getattr(ours.flags, flag) == getattr(theirs.flags, flag)
        if theirs.size and 1 not in theirs.shape:
            assert ours.strides == theirs.strides
        if IS_ARM and theirs.dtype.kind == "f":  # NumPy's own sort shuffles the signs of zeros.
            assert np.signbit(ours).sum() == np.signbit(theirs).sum()
            ours, theirs = (np.where(x == 0, 0, x) for x in (ours, theirs))
        same_bits = ours.tobytes() == theirs.tobytes()
        assert same_bits
    else:
        np.testing.assert_array_equal(ours, theirs)


def outcome(function, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            result = f"{type(error)}: {error}"
    return result, [f"{each.category}: {each.message}" for each in caught]


def check(function, *args, **kwargs):
    """The replacement gives NumPy's bits, layout, warnings and error, and changes no input."""
    before = np.array(args[0]) if args else None
    ours = outcome(sorting.FUNCTIONS[function], *args, **kwargs)
    if args:
        assert_identical(np.array(args[0]), before)
    assert_identical(ours, outcome(function, *args, **kwargs))


def check_method(name, make, *args, **kwargs):
    ours, theirs = make(), make()
    assert_identical(
        outcome(sorting.METHODS[name], ours, *args, **kwargs),
        outcome(getattr(theirs, name), *args, **kwargs),
    )
    assert_identical(ours, theirs)
