"""Every method and function that can be traced, against real tensors, frames and lists.

Each use agrees with the undecorated function, or warns, or is refused; and none warns in vain.
"""

import array
import re

import numpy as np
import pytest
from differences_rig import faults, verdict

from weavepy.compiler import trace
from weavepy.compiler.loading import load

VECTOR, OTHER = [0.5, 2.25, -1.5, 4.0], [3.0, 1.0, 0.0, 8.5]
SQUARE = [[1.5, -2.0, 7.0], [4.0, 0.0, 6.5], [-3.0, 8.0, 9.25]]
HOLES = [[1.5, 0.0, 7.0], [4.0, np.nan, 6.5], [-3.0, 0.0, 9.25]]

METHODS = [name for name in dir(trace.Tracer) if hasattr(np.ndarray, name) and name[0] != "_"]
# These describe memory, or give no particular values: the data here are not sorted.
UNDEFINED = {"strides", "flags", "dtype", "device", "empty", "empty_like", "searchsorted"}
METHODS = [name for name in METHODS if name not in UNDEFINED]
# These return their argument, take it for a dtype, skip a product by zero, or are of no one type.
POINTLESS = re.compile(r"np\.((diff|rollaxis|dot|inner)\(X, 0|(as\w+|require)\(X, X|ediff1d\(X,)")
ARGUMENTS = ["", "0", "1", "-1", "2", "None", "()", "0, 1", "1, 0", "2, 1", "[2, 0]", "axis=0"]
ARGUMENTS += ["axis=1", "axis=None", "-1, keepdims=True", "ddof=1", "correction=1", "float", "X"]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "@", "&", "|", "^", "<", "==", "!="]
KEYS = ["0", "2", "-1", "1:", "::-1", "[2, 0]", "[0, 1]", "...", "None", "0, 1", ":, 0", "X > 1"]
KEYS += ["np.array([1, 2])", "[[0, 1], [1, 0]]"]


def method_uses(*names):
    uses = [f"X.{method}" for method in METHODS]
    uses += [f"X.{method}({arguments})" for method in METHODS for arguments in ARGUMENTS]
    return [use.replace("X", name) for name in names for use in uses]


def function_uses(*names):
    """Each is followed by `std`, which tells whether the result is still the library's."""
    load("compiler.call.specialize")
    functions = {f.__name__ for f in trace.IMPLEMENTATIONS if f is vars(np).get(f.__name__)}
    functions = sorted(functions - UNDEFINED | {"exp", "maximum"})
    calls = [f"np.{f}({x})" for f in functions for x in ("X", "X, 0", "X, X")]
    calls = [call for call in calls if not POINTLESS.match(call)]
    calls += [f"np.add.{f}" for f in ("reduce(X)", "accumulate(X)", "outer(X, X)")]
    return [f"({call} * 1.0).std()".replace("X", name) for name in names for call in calls]


def operator_uses(*pairs):
    return [f"{a} {operator} {b}" for a, b in pairs for operator in OPERATORS]


def index_uses(*names):
    uses = [f"X[{key}]" for key in KEYS] + [f"y = X * 1; y[{key}] = 7; y" for key in KEYS]
    uses += ["sum(X)", "max(X)", "len(X)", "[x * 2 for x in X][1]", "abs(X)", "-X"]
    return [use.replace("X", name) for name in names for use in uses]


def tensors():
    torch = pytest.importorskip("torch")
    cube = np.arange(27.0).reshape(3, 3, 3) ** 2
    values = {"v": VECTOR, "w": OTHER, "m": SQUARE, "h": HOLES, "c": cube, "i": [2, 0, -1, 3]}
    return {name: torch.from_numpy(np.array(value)) for name, value in values.items()} | {
        "u": torch.tensor([1, 0, 1, 1], dtype=torch.uint8)
    }


def frames():
    pd = pytest.importorskip("pandas")
    holes = [1.0, np.nan, 0.0, 3.0]
    return {
        "v": pd.Series(VECTOR),
        "w": pd.Series(OTHER),
        "s": pd.Series(VECTOR, [1, 2, 0, -1]),
        "n": pd.Series(holes, list("abcd")),
        "i": pd.Series([2, 0, 1, 3]),
        "m": pd.DataFrame(SQUARE),
        "h": pd.DataFrame(HOLES, list("xyz"), list("abc")),
        "r": pd.Series([2.0, 5.0, 3.0]),
        "k": pd.Index(holes),
        "e": pd.array(np.array(holes), np.dtype(float)),
        "a": np.array(OTHER),
    }


def lists():
    long = [float(n * n % 11) for n in range(70)]
    return {
        "v": list(VECTOR),
        "w": list(OTHER),
        "m": [list(row) for row in SQUARE],
        "g": long,
        "p": [[x, x + 1] for x in long],
        "b": array.array("d", VECTOR),
        "a": np.array(OTHER),
    }


def labelled_by_name():
    xr = pytest.importorskip("xarray")
    return {"v": xr.DataArray(VECTOR, dims="x"), "m": xr.DataArray(SQUARE, dims=("x", "y"))}


TENSOR_USES = [
    *("v.std()", "m.var(0)", "m.std(axis=-1, keepdims=True)", "v.std(correction=1)", "v.mean()"),
    *("m.max(0)", "m.min(axis=1)[0]", "a, b, *_ = m.max(1); a", "m.max()", "m.argmax(1)"),
    *("m @ m.transpose(0, 1)", "m.transpose(1, 0)", "m.transpose(-2, -1)", "m.swapaxes(0, 1)"),
    *("v.repeat(2)", "v.repeat(1)", "m.repeat(2, 1)", "np.tile(v, 2)", "np.repeat(v, 2)"),
    *("np.exp(v * 2)[1:].std()", "[row.var() for row in m][0]", "np.asarray(v).std()"),
    *("np.where(v > 0, v, w).std()", "v[v > 0].std()", "np.asarray(v[v > 0]).std()"),
    *("wp.nn.softmax(v).std()", "wp.nn.layer_norm(m)", "y = np.ones(4); y[:] = v; y.std()"),
    *("c[0, :, [0, 1]]", "c[:, 0, [0, 1]]", "c[[0, 1], :, 0]", "c[0, ..., [0, 1]]", "c[0, [0, 1]]"),
    *("u.sum() - 9", "u.sum() - 1", "v.std(False)"),
    *("v[u]", "v[i]", "m[[[0, 1], [1, 0]]]", "w[v.nonzero()[0]].sum()", "m.sum(())"),
    *("y = v * 1; y.put(i, w); y", "np.asarray(m).max(0)", "v.median()", "v.sort()", "m.size(0)"),
]
FRAME_USES = [
    *("m.mean()", "m.mean(axis=0)", "m.sum(axis=None)", "np.sum(m)", "np.cumsum(m)", "m.std()"),
    *("v.std()", "v.var(ddof=1)", "np.std(v)", "m.std(axis=0, ddof=1)", "np.asarray(m).mean()"),
    *("v.mean()", "n.mean()", "np.max(n)", "np.nanmax(n)", "n.cumsum()", "n[:2].cumsum()"),
    *("n.argmax()", "h.any(axis=0)", "h.all(axis=0)", "h.sum(axis=1)", "np.log(v).sum()"),
    *("n[n > 0].sum()", "sum(n)", "k.max()", "(k * 2).min()", "e.mean()", "e[:1].sum()"),
    *("v[0]", "s[0]", "v[1:][1]", "v[::-1][0]", "s[[0, 1]]", "v[i]", "s[i]", "v[v > 1][1]"),
    *("v[v > 0][0]", "m[0]", "m[1:]", "m[[1, 0]]", "m[m > 1].sum()", "m[r > 2].sum(axis=0)"),
    *("np.asarray(s)[0]", "m.take([1, 0])", "m.take([1, 0], axis=0)", "sum(m)", "m.sum(axis=1)[1]"),
    *("y = v * 1; y[-1] = 9; y", "y = v * 1; y[0] = 9; y", "y = m * 1; y[0] = 9; y"),
    *("y = m * 1; y[0, 1] = 9; y", "y = v * 1; y[1:] = w[:-1]; y", "y = m * 1; y[m < 0] = 0; y"),
    *("y = v * 1; y[v > 1] = w[v > 1]; y", "y = v * 1; y[v > 1] = w[::-1][v > 1]; y"),
    *("v[1:] - v[:-1]", "v[1:] - w[1:]", "v + v[::-1]", "v[1:] - np.asarray(v)[:-1]", "v + a"),
    *("np.maximum(v, np.flip(w))", "v @ w[::-1]", "v @ w", "m + m.T", "m @ r[::-1]", "m.T @ m"),
    *("v[i] * w[i]", "v[i] * w", "v[v > 1] @ w[v > 1]", "m - m.mean(axis=0)", "v[:1] + w"),
    *("y = v * 1; y += w[::-1]; y", "y = a * 1; y += v; y.std()", "(m @ np.ones(3)).std()"),
    *("(v + a).std()", "(a + v).std()", "np.where(v > 0, v, 0).std()", "wp.nn.relu(v).std()"),
    *("i // i", "i // 2", "7 % i", "7 % (i + 1)", "v // 0", "n.clip(n[::-1], 9)", "v.clip(0, 1)"),
    *("v.clip(np.asarray(n), 9)", "v.median()", "v.sort_values()", "m.iloc[0]", "h['a']"),
]
LIST_USES = [
    *("v + w", "v + [1.0]", "[*v, *w]", "np.add(v, w)", "v * 2", "2 * v", "v * 1", "v + a"),
    *("v == w", "v < w", "v == 0", "g + g", "g[:2] + g[2:4]", "g * 2", "g == g", "g[3] + g[4]"),
    *("p[0] + p[1]", "[x + x for x in p][0]", "m[0] + m[1]", "m + m", "np.multiply(g, 2)"),
    *("np.asarray(g) * 2", "np.array(g) + g", "g[:4] * a", "g.copy() + g", "b + b", "b * 2"),
    *("v[1:]", "g[:4] + [1.0]", "[1.0] + g[:4]", "sum(g)", "g * np.int64(2)"),
]


@pytest.mark.parametrize(
    ("uses", "make"), [(TENSOR_USES, tensors), (FRAME_USES, frames), (LIST_USES, lists)]
)
def test_known_uses(uses, make):
    assert not (found := faults(uses, make)), str(found)


def test_xarray_is_refused():
    uses = ["v * 2", "m.std()", "np.sum(m)"]
    assert {verdict(use, labelled_by_name) for use in uses} == {"refused"}


SWEEPS = {
    "tensor methods": (tensors, lambda: method_uses("v", "m", "h", "i")),
    "tensor functions": (tensors, lambda: function_uses("v", "m")),
    "tensor operators": (tensors, lambda: operator_uses("vw", "mm", "ii", "i2", "2v", "vi")),
    "tensor indexing": (tensors, lambda: index_uses("v", "m", "c")),
    "Series methods": (frames, lambda: method_uses("s", "n", "i")),
    "frame methods": (frames, lambda: method_uses("m", "h")),
    "Index methods": (frames, lambda: method_uses("k", "e")),
    "Series functions": (frames, lambda: function_uses("v", "n")),
    "frame functions": (frames, lambda: function_uses("m", "h")),
    "pandas operators": (frames, lambda: operator_uses("vw", "mr", "rm", "ii", "i0", "av", "nn")),
    "pandas indexing": (frames, lambda: index_uses("v", "s", "n", "m", "h", "k")),
    "list operators": (lists, lambda: operator_uses("vw", "gg", "g2", "2v", "va", "mm", "bb")),
    "list indexing": (lists, lambda: index_uses("v", "g", "p")),
    "list functions": (lists, lambda: function_uses("v")),
}


@pytest.mark.slow
@pytest.mark.parametrize("sweep", SWEEPS)
def test_sweep(sweep):
    make, uses = SWEEPS[sweep]
    assert not (found := faults(uses(), make)), str(found)
