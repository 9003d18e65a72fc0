"""Random arrays in random layouts, optionally against pages that cannot be touched."""

import ctypes
import math
import mmap

import numpy as np

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", *["f4", "f8"] * 4]
_SHORT = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9]
_MEDIUM = [15, 16, 17, 31, 32, 33, 63, 64, 65, 100, 129]
_LONG = [255, 256, 1000, 1025, 4096, 4099, 10_000, 70_001]

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def ordinary_bytes(count):
    return np.zeros(count, np.uint8)


def bytes_before_a_guard(count):
    return _guarded(count)[-count:]


def bytes_after_a_guard(count):
    return _guarded(count)[:count]


def _guarded(count):
    """Whole pages, between two that fault when they are read or written."""
    page = mmap.PAGESIZE
    size = -(-count // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for offset in (0, page + size):
        if _mprotect(memory.ctypes.data + offset, page, 0):
            raise OSError(ctypes.get_errno(), "mprotect")
    return np.frombuffer(memory.data[page:-page], np.uint8)


def moved(array, allocate):
    """A copy with the same strides, whose first and last bytes are those of what is allocated."""
    if not isinstance(array, np.ndarray) or array.size == 0:
        return array
    low, high = np.lib.array_utils.byte_bounds(array)
    offset = array.ctypes.data - low
    result = np.ndarray(array.shape, array.dtype, allocate(high - low), offset, array.strides)
    result[...] = array
    result.flags.writeable = array.flags.writeable
    return result


def random_shape(random, most):
    pools = random.choices([_SHORT, _MEDIUM, _LONG], [3, 2, 1], k=random.randint(1, 4))
    shape = [random.choice(pool) for pool in pools]
    while math.prod(shape) > most:
        shape[shape.index(max(shape))] //= 3
    if random.random() > 0.98:
        shape[0] = 0
    return tuple(shape)


def random_array(random, shape):
    dtype = np.dtype(random.choice(DTYPES))
    values = _values(np.random.default_rng(random.randrange(1 << 16)), shape, dtype)
    layout = random.choice(["C", "C", "C", "F", "any", "any", "broadcast"])
    if layout in ("C", "F") or values.size == 0 or not shape:
        return np.array(values, order="F" if layout == "F" else "C")
    if layout == "broadcast":
        return np.broadcast_to(values.take([0], random.randrange(len(shape))), shape)
    order = random.sample(range(len(shape)), len(shape))
    steps = [random.choice([1, 1, 1, -1, 2, -3]) for _ in shape]
    room = [shape[axis] * abs(steps[axis]) + random.randint(0, 1) for axis in order]
    array = np.zeros(room, dtype).transpose(np.argsort(order))
    array = array[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]
    array[...] = values
    return array


def _values(rng, shape, dtype):
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < rng.choice([0.5, 0.01, 0.99]))
    style = rng.integers(4)
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        low, high = (max(limits.min, -9), 9) if style else (limits.min, limits.max)
        return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
    values = np.asarray(rng.normal(0, 4, shape))
    if style == 0:
        rare = rng.random(shape) < max(2 / max(values.size, 10), 0.001)
        values = np.where(rare, rng.choice([np.nan, np.inf, -np.inf, -0.0], shape), values)
    return np.asarray(values.round() if style == 1 else values, dtype)
