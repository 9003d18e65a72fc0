"""Complex inputs, and comparisons with NumPy that look at each part."""

import warnings

import numpy as np
from support.agreement import assert_same, clone, fused


def normal(*shape, dtype=np.complex128, seed=0):
    rng = np.random.default_rng([seed, *shape])
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(dtype)


def assert_close(actual, expected, ulps=16):
    """As `assert_same`, with the two parts of each complex number side by side."""
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, ulps)
    elif isinstance(expected, np.ndarray | np.generic | complex) and np.iscomplexobj(expected):
        assert type(actual) is type(expected)
        pairs = (np.stack([np.real(z), np.imag(z)]) for z in (actual, expected))
        assert_same(*pairs, ulps, floor=1)
    else:
        assert_same(actual, expected, ulps, floor=1)


def assert_agrees(function, *args, run=fused, ulps=16):
    ours, theirs = [clone(arg) for arg in args], [clone(arg) for arg in args]
    with warnings.catch_warnings(action="ignore"):
        expected = function(*theirs)
    assert_close(run(function, *ours), expected, ulps)
    assert_close(ours, theirs, ulps)
