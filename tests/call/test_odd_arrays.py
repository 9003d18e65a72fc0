"""Arrays of any layout act as a contiguous native copy would. Other arithmetic is refused."""

import numpy as np
import pytest
from call_rig import X, same, traces
from support.strict import fuse

BASE = np.arange(70 * 50, dtype=np.float32).reshape(70, 50) % 97


def unaligned(array):
    result = np.ndarray(array.shape, array.dtype, np.zeros(array.nbytes + 1, np.uint8), 1)
    result[...] = array
    return result


def field(array):
    records = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


class Tagged(np.ndarray):
    pass


LAYOUTS = {
    "reversed": lambda a: a[::-1, ::-1],
    "stepped": lambda a: a[::3, 1::2],
    "transposed": lambda a: a.T,
    "0-d": lambda a: a[3, 4, ...],
    "empty": lambda a: a[:0],
    "unaligned": unaligned,
    "field": field,
    "big-endian": lambda a: a.astype(">f4")[::-1],
    "plain subclass": lambda a: a.view(Tagged),
}
READ_ONLY = {
    "zero-stride": lambda a: np.broadcast_to(a[1], a.shape),
    "list": lambda a: a.tolist(),
    "short list": lambda a: a[:2, :3].tolist(),
    "list of ints": lambda a: a[0, :5].astype(int).tolist(),
    "empty list": lambda a: [],
}


@fuse
def read(x):
    return x * 2 + 1, np.sum(x), x.sum(0) if np.ndim(x) else 0


@fuse
def write(x):
    x *= 3


@pytest.mark.filterwarnings("ignore:Undecorated")
@pytest.mark.parametrize("name", LAYOUTS | READ_ONLY)
def test_odd_arrays_are_read(name):
    for shift in (0, 1):
        x = (LAYOUTS | READ_ONLY)[name](BASE + shift)
        plain = np.array(x, np.asarray(x).dtype.newbyteorder("="), order="C")
        for actual, expected in zip(read(x), read.__wrapped__(plain), strict=True):
            same(actual, expected)


@pytest.mark.parametrize("name", LAYOUTS)
def test_odd_arrays_are_written(name):
    for _ in range(2):
        x = LAYOUTS[name](BASE.copy())
        write(x)
        np.testing.assert_array_equal(x, LAYOUTS[name](BASE * 3))


@pytest.mark.parametrize("name", ["zero-stride", "list", "short list"])
def test_the_rest_are_not_written(name):
    with pytest.raises(ValueError, match="read-only: `x`"):
        write(READ_ONLY[name](BASE))


@pytest.mark.parametrize(
    "part", [np.s_[:], np.s_[:, :2], np.s_[::-1], np.s_[:, ::2], np.s_[1, ::3]]
)
@pytest.mark.parametrize("view_or_copy", [np.ascontiguousarray, np.ravel, lambda a: a.reshape(-1)])
def test_a_part_of_a_big_endian_array_is_viewed_or_copied_as_in_numpy(part, view_or_copy):
    def function(a):
        other = view_or_copy(a)
        other += 1

    ours, theirs = np.zeros((2, 3, 6), ">f8")
    fuse(function)(ours[part])
    function(theirs[part])
    np.testing.assert_array_equal(ours, theirs)


def test_memory_maps(tmp_path):
    np.save(tmp_path / "data.npy", BASE)
    write(np.load(tmp_path / "data.npy", mmap_mode="r+"))
    mapped = np.load(tmp_path / "data.npy", mmap_mode="r")
    same(read(mapped)[0], BASE * 6 + 1)
    with pytest.raises(ValueError, match="not writeable"):
        write(mapped)


@pytest.mark.filterwarnings("error", "ignore:Undecorated")
@pytest.mark.parametrize(("kind", "length"), [(float, 3), (float, 64), (int, 65)])
@pytest.mark.parametrize("function", [lambda a, b: a + b, lambda a, b: np.maximum(a, b).sum()])
def test_lists_of_data_do_not_retrace(function, kind, length):
    fused = fuse(function)
    for seed in range(12):
        a, b = np.random.default_rng(seed).integers(0, 4, (2, length)).astype(kind)
        same(fused(a.tolist(), b.tolist()), function(a, b))
    assert traces(fused) == 1


def test_lists_of_options_stay_lists():
    @fuse
    def function(x, shape, axes):
        return np.pad(x.reshape([-1, *shape]).transpose([0] + axes), shape)  # noqa: RUF005

    for options in [([1, 2], [2, 1]), ([2, 1], [1, 2])]:
        same(function(X, *options), function.__wrapped__(X, *options))


def test_a_list_is_checked_on_every_call():
    function = fuse(lambda x: np.sum(x))
    rows = [[1.0] * 50] * 2
    assert function(rows) == 100
    with pytest.raises(TypeError, match="MaskedArray"):
        function([np.ma.masked_all(50)] * 2)
    with pytest.raises(ValueError, match="inhomogeneous"):
        function([rows[0], [1.0]])


class Metres(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("kind", [np.ma.MaskedArray, np.matrix, Metres])
def test_subclasses_with_their_own_arithmetic_are_refused(kind):
    read(BASE)
    special = BASE.view(kind)
    for call in (lambda: read(special), fuse(lambda: special + 1)):
        with pytest.raises(TypeError, match=f"a {kind.__name__}.*would be lost"):
            call()


@pytest.mark.parametrize("dtype", ["G", object, "U1", "M8[s]", np.longdouble, "i4,i4"])
def test_other_dtypes_are_refused(dtype):
    with pytest.raises(TypeError, match="`x`, of dtype"):
        read(np.zeros(2, dtype))
