"""A write to a few elements of a table gives NumPy's result, and touches nothing like the table."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_child
from support.strict import fuse
from support.thresholds import lowered_thresholds

ROWS, COLUMNS, PICKED = 6000, 24, 8
UNITS = {"byte": 1, "bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}

# `t` and `u` are tables, `links` holds row numbers, `r` and `s` are a few rows, `i` and `j` are
# run-time integers, `v` has a row for each of `r`, and `m` picks some of `r`.
STATEMENTS = [
    "t[r] -= v; t[s] += v",
    "for k in range(6): t[r] = t[s] * 0.5 + k",
    "np.add.at(t, r, v); np.maximum.at(t, s, v); np.subtract.at(t, r, 1)",
    "np.maximum.at(links, r, 5); np.minimum.at(t, s, v.astype('d'))",
    "t[r], t[s] = t[s], t[r]",
    "x = t[i].copy(); t[i] = t[j]; t[j] = x",
    "x = t[0].copy(); t[0] = t[1]; t[1] = x",
    "t[i] += 1; t[j] *= 2; t[i, j] = 5",
    "t[:4] += 1; t[2:6] *= 2; t[r] = v; t[3:5] -= t[r[0]]",
    "t[0] = 1; x = t[r]; t[0] = 2; y = t[s]; t[0] = 3; return x, y",
    "old = t[r]; t[r] = 0; return old - t[s]",
    "t[r] = u[s]; u[s] = t[s]; u[r] += t[r]",
    "x = t[r]; t[r] = 0; y = u[links[s]]; u[s] = x; links[s] = r; return y",
    # Through views.
    "t.T[:, r] = v.T; t.T[3, s] += 1",
    "t.reshape(12, -1, 24)[:, i] = v[0]",
    "t.reshape(3, 4, -1, 24)[j, :, i] = v[:4]; t.reshape(3, 4, -1, 24)[1][:, j] += 1",
    "t[100:][r] = v; t[::-1][s] += v; t[5::2, 3:9][r // 3] *= 2",
    "t[:, 2][r] = 1; np.add.at(t[:, 5], s, v[:, 0]); t[r, 3:7] = v[:, :4]",
    "t.reshape(2, -1, 24)[j % 2][r // 2] += v; t.reshape(2, -1, 24)[j % 2][4:6, 1] = 0",
    "t.reshape(-1)[r] += 1; t.ravel()[50:60] = 2; t.reshape(-1, 4, 6)[s, 1] = 3",
    "t[10:].reshape(-1)[r] = 1; t[10:].reshape(-1)[20:70] += 2",
    "t.ravel()[7:7 + 5 * 6000].reshape(-1, 5)[r] -= v[:, :5]",
    "t.view('i')[r] ^= 1 << 20; np.add.at(t.view('I'), s, 1 << 22); t[:9].view('i')[2] = 0",
    "np.fill_diagonal(t, 3); np.fill_diagonal(t, v[0]); np.fill_diagonal(t[40:], 1)",
    "t[np.arange(6000) % 3000 == 1] = 9",
    # By flat position.
    "np.put(t, r, v[0]); t.put(s, 2, mode='wrap'); t.flat[i] = 4; t.flat[100:200:7] = 5",
    "t.T.flat[r] += 1; t[:, :5].flat[s] = 2; t.T.flat[5990:6010] = 3; return t.T.flat[s]",
    "np.put_along_axis(t, np.stack([r, s, r + 1] * 8, 1), v, 0)",
    # Under a mask of the indices.
    "t[r[m]] = v[m]; t[s[~m]] += 1; np.add.at(t, r[m], v[m]); t[r[r < 0]] = 7",
    # Indices that come from what was just written.
    "links[r] = s; t[links[r]] = v; links[links[s]] = 3; return t[links[r]]",
    "t[r] += v; np.add.at(u, t[r, 0].astype(int) % 50, 1); u[t[s, 1].astype(int)] = 0",
    "links[:3] = r[:3]; links[1:4] += 1; t[links[:5]] = 1",
]
IN_ANY_LAYOUT = [text for text in STATEMENTS if not re.search("reshape|ravel", text)]


def function_of(statements):
    scope = {"np": np}
    exec(f"def f(t, u, links, r, s, i, j, v, m):\n    {statements}", scope)
    return scope["f"]


def arguments(layout="C"):
    rng = np.random.default_rng(0)
    t, u = rng.integers(1, 40, (2, ROWS, COLUMNS)).astype("f")
    if layout == "F":
        t = np.asfortranarray(t)
    elif layout == "strided":
        t = np.repeat(t, 2, 0)[::-2]
    r, s = rng.integers(0, 60, (2, PICKED)) * 7
    s[:2] = r[3:5]
    v = rng.integers(1, 9, (PICKED, COLUMNS)).astype("f")
    links = rng.integers(0, ROWS, 40 * ROWS, np.int32)
    return t, u, links, r, s, np.int64(17), np.int64(2), v, np.arange(PICKED) % 3 > 0


def bytes_touched(text):
    found = re.findall(r"(?:reads|writes|temporaries:) ([\d.,]+) (bytes?|[KMG]iB)", text)
    return sum(float(number.replace(",", "")) * UNITS[unit] for number, unit in found)


def check(statements, layout):
    function, ours, theirs = function_of(statements), arguments(layout), arguments(layout)
    fused = fuse(function)
    text = fused.explain(*ours)
    assert bytes_touched(text) < ours[0].nbytes / 5, text
    np.testing.assert_equal((fused(*ours), ours), (function(*theirs), theirs))


@pytest.mark.parametrize("statements", STATEMENTS)
def test_a_write_costs_what_it_touches(statements):
    check(statements, "C")


@pytest.mark.parametrize("layout", ["F", "strided"])
def test_in_any_layout(layout):
    for statements in IN_ANY_LAYOUT[layout == "F" :: 2]:
        check(statements, layout)


VIEWS = ["", "", "[::-1]", "[7:]", ".reshape(2, -1, 24)[j % 2]", ".ravel()[48:].reshape(-1, 24)"]
# `x` and `y` have the shape of `v`, and `k` that of `r`.
TEMPLATES = [
    "{table}[{index}] {op} {value}",
    "{table}[{start}:{start} + 8] {op} {value}",
    "{table}[{row}] {op} {value}[1]",
    "{table}.T[:, {index}] {op} {value}.T",
    "{table}.flat[{index}] = {value}[:, 0]",
    "np.add.at({table}, {index}, {value})",
    "links[{index}] {op} k",
    "x = {table}[{index}]",
    "y = {table}[{start}:{start} + 8].copy()",
    "x = {value} - {table}[{row}]",
    "y = {value} @ {table}[:24] % 8",
    "k = {table}[{index}, 2].astype(int) % 400",
    "k = links[{index}] % 400",
    "k = {value}[:, 0].argmax() + r",
]
any_statement = st.builds(
    str.format,
    st.sampled_from(TEMPLATES),
    table=st.builds(str.__add__, st.sampled_from("ttu"), st.sampled_from(VIEWS)),
    index=st.sampled_from("rsk"),
    value=st.sampled_from("vxy"),
    row=st.sampled_from("ij03"),
    start=st.integers(0, 7),
    op=st.sampled_from(["=", "+=", "-="]),
)


@settings(max_examples=30)
@given(st.lists(any_statement, min_size=3, max_size=7))
def test_small_reads_and_writes_in_any_order_copy_no_table(statements):
    check("; ".join(["x, y, k = v, v, r", *statements, "return x + y, k + 0"]), "C")


def test_rows_that_a_mask_leaves_out_are_not_touched():
    run_child(
        """
        import ctypes, mmap
        import numpy as np, weavepy as wp

        @wp.fuse(strict=True)
        def scale(table, mask, factor):
            table[mask] *= factor

        table = np.frombuffer(mmap.mmap(-1, 64 * mmap.PAGESIZE)).reshape(64, -1)
        mask = np.arange(64) % 30 == 1
        table[mask] = 1
        for row in np.flatnonzero(~mask):
            page = ctypes.c_void_p(table[row].ctypes.data)
            assert ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, 0) == 0
        scale(table, mask, 3.0)
        assert (table[mask] == 3).all()
        """
    )


@pytest.mark.parametrize(
    "statements",
    [
        "t[r] = v; u[s] = 1; t[links[:1] + 6000] = 2",
        "links[r] = 6000; links[s] += 1; t[links[r]] = v",
        "links[:2] = 7; links[1:3] -= 9000; t[r] += v; u[t[r, 0].astype(int) + links[1]] = 0",
        "links[r] = 1; t[links[r]] += v; t[:, 3][s] = 1e6; u[t[s, 3].astype(int)] = 0",
        "links[r] = -7000; t[links[r]] = 1; u[t[r, 0].astype(int)] = 0",
    ],
)
def test_a_bad_index_leaves_every_argument_as_it_was(statements):
    fused, ours = fuse(function_of(statements)), arguments()
    assert bytes_touched(fused.explain(*ours)) < ours[0].nbytes / 10
    for _ in range(6):  # The first calls are timed, and later ones take a shorter way.
        with pytest.raises(IndexError, match="out of bounds"):
            fused(*ours)
        np.testing.assert_equal(ours, arguments())


@pytest.mark.parametrize(
    "statements",
    [
        "s = t.sum(0); t[r] = 0; return s - t.sum(0)",
        "t[0] = 1; s = t[1:].max(); t[r] = s + 1",
        "a = (t * u).max(); t[r] += v; return a, (t * u).max()",
        "t *= 2; t[r] += v; t[s] = 0",
        "t[r] += v; t *= 2",
    ],
)
def test_a_pass_over_the_table_between_writes_needs_no_copy_of_it(statements):
    function, ours, theirs = function_of(statements), arguments(), arguments()
    fused = fuse(function)
    temporaries = fused.explain(*ours).splitlines()[-1]
    assert bytes_touched(temporaries) < ours[0].nbytes / 10, temporaries
    np.testing.assert_equal((fused(*ours), ours), (function(*theirs), theirs))


@pytest.mark.parametrize("size", [6, 8, 100_000])
@pytest.mark.parametrize(
    "statements",
    [
        "a[-1] = 7; a[1:] += 7; a[:2] -= 7",
        "first = a[0]; a[:-1] += 1; a[0] = first",
        "a[:-1] += 7; a[2:] -= 7; a[:-1] += a[0]",
        "old = a.copy(); a[1::2] = 0; a[:3] = old[:3]",
        "a[:] = a[::-1]; a[0] += a[1]",
        "b = a.copy(); b[0] = 1; a[0] = 2; b[[1, 2]] = a[[0, 3]]; return b",
    ],
)
def test_each_write_lands_once(statements, size):
    scope = {}
    exec(f"def f(a):\n    {statements}", scope)
    ours, theirs = np.arange(size) + 1.0, np.arange(size) + 1.0
    np.testing.assert_equal((fuse(scope["f"])(ours), ours), (scope["f"](theirs), theirs))


def test_a_value_that_is_stored_halfway_through_a_run_is_read_from_there():
    def f(a):
        a += 7
        a[...] = a.T.reshape(a.shape)
        a[1:3] = 7

    ours, theirs = (np.arange(320.0).reshape(20, 16)[::2] for _ in range(2))
    with lowered_thresholds():
        fuse(f)(ours)
    f(theirs)
    np.testing.assert_array_equal(ours, theirs)


def test_a_view_of_a_bool_array_takes_no_other_byte():
    def add(flags, counts):
        flags.view(np.uint8)[1:] += counts

    flags = np.array([True, False, True])
    fuse(add)(flags, np.uint8([1, 0]))
    assert flags.all()
    with pytest.raises(ValueError, match="only 0 and 1"):
        fuse(add)(flags, np.uint8([1, 0]))


def test_strided_bytes_compile_in_finite_time():
    run_child(
        """
        import itertools
        import numpy as np, weavepy as wp

        def double(target, source):
            target[...] = source + source

        source = np.arange(3000).astype("i1")
        for to, step in itertools.product((2, -2, 3), (-1, 1, -2)):
            target = np.zeros(3000, "i1")[::to][:999]
            wp.fuse(double, strict=True)(target, source[::step][:999])
            assert (target == 2 * source[::step][:999]).all()
        """
    )
