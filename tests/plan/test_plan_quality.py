"""What the planner promises beside values: few passes, and nothing large stored on the way."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.strict import fuse

import weavepy as wp

UNITS = {"byte": 1, "bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def blank(*shape, dtype=np.float32):
    """Planning looks at no values, and untouched pages cost nothing."""
    return np.zeros(shape, dtype)


def sizes(pattern, text):
    found = re.findall(pattern + r" ([\d.,]+) (bytes?|[KMG]iB)", text)
    return [float(number.replace(",", "")) * UNITS[unit] for number, unit in found]


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def demodulate(weight, styles):
    modulated = weight * styles[:, None, None]
    return modulated / np.sqrt((modulated**2).sum((1, 2, 3), keepdims=True))


def nearest(points, centres):
    return ((points[:, None] - centres) ** 2).sum(-1).argmin(1)


def halves(x):
    left, right = np.split(np.tanh(x), 2, axis=1)
    return left * right


# The function, its arguments, and how many times it may read them.
CASES = {
    "siblings": (lambda x: (x.min(), x.max(), x.mean()), [blank(2**22)], 1),
    "statistics": (lambda x: (x.min(), x.mean(), x.std()), [blank(2**24 + 1)], 1),
    "softmax": (softmax, [blank(4096, 1024)], 1),
    "flat softmax": (softmax, [blank(2**22)], 3),
    "variance of rows": (lambda x: x.var(1), [blank(4096, 1000)], 1),
    "demodulation": (demodulate, [blank(512, 512, 3, 3), blank(512)], 1),
    "nearest centroid": (nearest, [blank(2**19, 8), blank(10, 8)], 1),
    "argmax": (lambda x: x.argmax(), [blank(2**22 + 3)], 1),
    "stencil": (lambda u: u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:], [blank(2048, 2048)], 1),
    "windows": (lambda x: sliding_window_view(x, 20).mean(1), [blank(2**22)], 1),
    "halves": (halves, [blank(2048, 2048)], 1),
    "transposed": (lambda x: np.exp(x).T.sum(1), [blank(2048, 2048)], 1),
    "squares": (lambda x: (x.astype(np.int64) ** 2).sum(), [blank(10**7, dtype=np.uint8)], 1),
    "tessellation": (lambda g: wp.tessellate_backward(g, (512, 1, 1)), [blank(2**18, 3, 3)], 1),
}


@pytest.mark.parametrize("name", CASES)
def test_memory_is_read_few_times_and_little_is_stored(name):
    function, arguments, times = CASES[name]
    text, nbytes = fuse(function).explain(*arguments), arguments[0].nbytes
    assert 0.9 * nbytes < sum(sizes("reads", text)) < (times + 0.15) * nbytes, text
    assert sum(sizes("temporaries:", text) + sizes("and", text)) < nbytes / 10, text


def test_a_broadcast_is_never_stored():
    text = fuse(lambda a, b: np.exp(np.outer(a, b)).sum()).explain(blank(10**5), blank(10**5))
    assert "10,000,000,000 elements" in text
    assert sum(sizes("temporaries:", text)) < 2**20, text


def test_work_between_two_products_is_an_epilogue_of_the_first():
    layers = fuse(lambda x, w, b: np.tanh(x @ w + b) @ w)
    text = layers.explain(blank(256, 256), blank(256, 256), blank(256))
    assert text.count("with an epilogue") == 1 and "tanh over" not in text, text


@pytest.mark.parametrize("columns", [17, 48, 100, 190])
@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
def test_short_rows_reduced_whole_give_each_column_its_own_total(columns, dtype):
    x = np.random.default_rng(0).integers(-9, 9, (3, 1001, columns)).astype(dtype)
    total, least = fuse(lambda x: (x.sum(1), x.min(1)))(x)
    np.testing.assert_array_equal(total, x.sum(1))
    np.testing.assert_array_equal(least, x.min(1))


def test_a_repeated_operand_gives_the_same_values():
    rng = np.random.default_rng(0)
    weight, styles = rng.random((64, 37, 3, 3)), rng.random(37)
    np.testing.assert_allclose(fuse(demodulate)(weight, styles), demodulate(weight, styles))


@pytest.mark.parametrize("shape", [(1001, 130), (5003, 7), (1290, 700)])
def test_sums_over_the_rows_share_the_pass_that_works_along_them(shape):
    def function(x):
        y = softmax(x)
        return y, (y * x).sum(0), (y * y).sum(), (y - x).max(0)

    x, fused = np.random.default_rng(0).normal(size=shape), fuse(function)
    for actual, expected in zip(fused(x), function(x), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-12)
    assert sum(sizes("reads", fused.explain(x))) < 1.3 * x.nbytes


@pytest.mark.parametrize(
    ("first", "centre", "scale"),
    [(0, 0, 1), (2000, 2000, 0.1), (1e6, 0, 1), (3, 3, 0), (np.inf, 0, 1), (np.nan, 0, 1)],
)
def test_a_variance_in_one_pass_survives_offsets_and_outliers(first, centre, scale):
    x = centre + scale * np.random.default_rng(0).standard_normal((2**23, 2), np.float32)
    x[0] = first
    fused = fuse(lambda x: (x.var(), x.std(0, ddof=1)))
    with np.errstate(invalid="ignore"):
        expected = fused.__wrapped__(x.astype(np.float64))
    for pair in zip(fused(x), expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=2e-5)


def test_a_transposed_result_is_computed_in_its_own_memory():
    def function(a, b, bias):
        y = (a @ b + bias).reshape(200, 1, 24)
        return y[:, 0].T.copy(), np.tanh(y).sum()

    rng, fused = np.random.default_rng(0), fuse(function)
    arguments = [rng.random(shape, np.float32) for shape in [(200, 40), (40, 24), 24]]
    for actual, expected in zip(fused(*arguments), function(*arguments), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5)
    assert fused(*arguments)[0].flags.c_contiguous
    assert "with an epilogue" in fused.explain(*arguments)


def test_many_small_stages_are_not_cut_into_single_lanes():
    def function(x):
        results = []
        for _ in range(8):
            x = x / x.sum(1, keepdims=True) + 1
            results.append(x.T.copy())
        return results

    assert "in 96 tiles" not in fuse(function).explain(blank(96, 2048))


def test_a_batch_is_padded_in_cache_between_two_convolutions():
    def block(x, widening, scale, filters):
        wide = np.clip(wp.nn.conv2d(x, widening) * scale, 0, 6)
        return wp.nn.conv2d(wide, filters, None, 2, 1, groups=len(filters)) + scale

    rng, fused = np.random.default_rng(0), fuse(block)
    shapes = (3, 8, 96, 96), (48, 8, 1, 1), (48, 1, 1), (48, 1, 3, 3)
    x, widening, scale, filters = (rng.standard_normal(shape, np.float32) for shape in shapes)
    assert fused.explain(x, widening, scale, filters).startswith("2 passes")
    each = [block(image, widening, scale, filters) for image in x]
    np.testing.assert_allclose(fused(x, widening, scale, filters), each, atol=1e-4)


def test_every_tile_of_a_batch_is_padded_when_sizes_vary():
    """The margins are data, so that those of the tile before cannot pass for them."""

    def function(x, filters, fill):
        padded = np.pad(x, [(0, 0), (0, 0), (2, 2), (0, 0)])
        margin = np.broadcast_to(fill, (*padded.shape[:3], 2))
        return wp.nn.conv2d(np.concatenate([padded, margin], -1), filters, groups=48) + 1

    rng, fused = np.random.default_rng(0), fuse(function)
    filters = rng.standard_normal((48, 1, 5, 5), np.float32)
    for images, side in (4, 80), (5, 77):
        x = rng.standard_normal((images, 48, side, side), np.float32)
        fill = rng.standard_normal((images, 48, side + 4, 1), np.float32)
        expected = [function(x[[at]], filters, fill[[at]])[0] for at in range(images)]
        np.testing.assert_allclose(fused(x, filters, fill), expected, atol=1e-4)
    assert fused.explain(x, filters, fill).startswith("1 pass")
