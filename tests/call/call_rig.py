"""What the tests of calls share."""

import numpy as np

X = np.arange(1.0, 5.0)
X.flags.writeable = False


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def traces(function):
    return len(function._specializations)


def follows(function, *changes, args=(X,)):
    """The fused function agrees with the plain one at first, and again after each change."""
    same(before := function(*args), function.__wrapped__(*args))
    for change in changes:
        change()
        expected = function.__wrapped__(*args)
        assert not np.array_equal(expected, before), "the change must make a difference"
        same(before := function(*args), expected)
