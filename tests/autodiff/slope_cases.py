"""Functions to differentiate, one a line, and the points to do it at.

A line's arguments are `x`, a vector of four, which `s` is as a square; or the scalars `a`, `b`, `c`.
"""
# ruff: noqa: E501

import itertools
import re

import numpy as np

from weavepy.compiler.ops import OPS
from weavepy.compiler.trace.ufuncs import SCIPY_FORMULAS

INF, NAN = np.inf, np.nan


def lines(text):
    return [line for line in text.splitlines() if line]


def _call(module, name, ufunc):
    operands = "a, 3" if name == "ldexp" else ", ".join("abc"[: ufunc.nin])
    return f"{module}.{name}({operands})"


def ufunc_calls():
    """Every op that is a float ufunc of NumPy, and all of SciPy's that are traced."""
    from scipy import special

    ufuncs = {name: getattr(np, name, None) for name in [*OPS, "modf", "frexp", "divmod"]}
    return [
        *(
            _call("np", name, ufunc)
            for name, ufunc in ufuncs.items()
            if isinstance(ufunc, np.ufunc) and name != "spacing"
            if any("d" in loop.split("->")[1] for loop in ufunc.types)
        ),
        *(_call("special", name, getattr(special, name)) for name in SCIPY_FORMULAS),
    ]


# Each slope is held to its own size.
SCALAR = [
    *ufunc_calls(),
    *(f"a ** {p}" for p in (0, 1, 2, 3, 4, 7, -1, -2, -3, 0.5, -0.5, 1.5, -1.5, 2.5, 0.25)),
    *lines("""
2 ** a, 0.0 ** a
np.sinc(a)
np.clip(a, b, c)
np.clip(a, b, None), np.clip(a, None, b)
np.where(a > 0, np.sqrt(a), b), np.where(a > 0, np.log(a), 0)
np.maximum(np.log(a), -9), np.fmax(np.sqrt(a), b)
special.softplus(a)
norm.cdf(a), norm.sf(a)
norm.logpdf(a)
norm.logcdf(a), norm.logsf(a)
norm.ppf(a), norm.isf(a)
np.i0(a)
nn.relu(a), nn.leaky_relu(a)
nn.sigmoid(a), nn.tanh(a)
nn.mse_loss(a, b)
"""),
]

# Sums of terms that may cancel, so slopes are held to the size of the largest, or of 1.
BLENDED = lines("""
norm.pdf(a)
nn.silu(a)
nn.gelu(a)
nn.gelu(a, 'tanh')
nn.sigmoid_cross_entropy(a, b)
nn.sigmoid_cross_entropy(a, 0.25, weight=b, pos_weight=2.0)
nn.softmax(x), nn.log_softmax(s, 0)
nn.logsumexp(x), nn.logsumexp(s, 0)
nn.cross_entropy(s, np.array([1, -100])), nn.cross_entropy(x, np.array(0), label_smoothing=0.5)
nn.cross_entropy(x, np.array([0, 0.5, 0.5, 0], x.dtype)), nn.cross_entropy(x[:2], x[2:], x[2:])
nn.batch_norm(x[:, None], None, None, training=True)
special.softmax(x), special.log_softmax(s, 1)
special.logsumexp(x), special.logsumexp(s, 1)
special.entr(special.softmax(x)), special.rel_entr(np.array([0, 1, 0, 0], x.dtype), special.softmax(x))
np.logaddexp.reduce(x), np.logaddexp2.reduce(s), np.logaddexp.reduce(x, where=m)
np.logaddexp.accumulate(x), np.logaddexp2.accumulate(x[::-1])
np.unwrap(x)
""")

# Likewise, but without NaNs, infinities and squares out of range. In a matrix product those spoil
# the slopes of other elements, and in a quotient of sums they overflow the chain rule's own terms.
MODERATE = lines("""
nn.group_norm(s[None], 1)
nn.layer_norm(x, 4), nn.rms_norm(x, 4, x, 1e-6)
nn.scaled_dot_product_attention(s, s, s, is_causal=True)
nn.modulated_conv2d(s[None], s[None, None], np.ones(1, x.dtype)), nn.modulated_conv2d(np.ones((2, 1, 1), x.dtype), s[..., None, None], x[:2], demodulate=False)
special.logsumexp(x[:2], b=x[2:]), special.logsumexp(x[2:], b=x[:2], return_sign=True)
np.corrcoef(x, [1, 2, 4, 8])
np.corrcoef(x[m], x[m] ** 2)
np.average(x[:2], weights=x[2:])
np.cov(x), np.cov(x[m])
np.matmul(s, s), np.linalg.matmul(s, x[:2]), np.linalg.matrix_power(s, 2), np.linalg.multi_dot([s, s])
np.tensordot(s, s), np.linalg.tensordot(s, s), np.einsum('ij,ji', s, s)
(np.sqrt(s) @ np.ones((2, 3), x.dtype))[0], (np.sqrt(s) @ np.ones(2, x.dtype))[m[:2]].sum()
nn.linear(x[:2], s, x[2:]), nn.conv2d(s[None], s[None, None])
nn.conv1d(s, s[None]), nn.conv_transpose1d(s, s[:, None]), nn.conv_transpose2d(s[None], s[None, None]), nn.interpolate(s[None], 3, mode='linear'), nn.adaptive_avg_pool1d(x[None], 2), nn.adaptive_avg_pool2d(s[None], 1)
""")

# Slopes are held to the size of the largest.
NONLINEAR = lines("""
np.prod(x), np.prod(s, 0), np.prod(x, where=m, initial=2)
np.cumprod(x), np.cumprod(s, 1)
np.nanprod(x), np.nancumprod(x)
x[m].prod(), x[m].cumprod().sum()
t = x[:2].copy(); np.multiply.at(t, [0, 0], x[2:]); t
t = np.ones(2, x.dtype); np.multiply.at(t, [1, 1, 1, 1], x); t
t = x[:2].copy(); np.maximum.at(t, [0, 0], x[2:]); np.minimum.at(t, [1], x[3:]); t
t = np.log(x[:2]); np.add.at(t, [0, 0], np.sqrt(x[2:])); np.subtract.at(t, [0], x[1:2]); t
np.max(x), np.min(s, 0), np.amax(s, 1), np.amin(x, where=m, initial=9), np.ptp(x)
np.nanmax(x), np.nanmin(s, 0), np.fmax.accumulate(x)
np.maximum.accumulate(x), np.minimum.accumulate(s, 1), x[m].max(), np.ptp(x[m])
np.hypot.reduce(x), np.hypot.accumulate(x)
np.subtract.reduce(x), np.subtract.accumulate(x), np.multiply.outer(x[:2], x[2:])
np.var(x), np.var(x, where=m, ddof=1), np.nanvar(x), x[m].var()
np.std(x), np.std(s, 1, ddof=1)
np.nanstd(x), x[m].std()
np.average(x[m], weights=np.arange(4)[m])
np.linalg.norm(x), np.linalg.vector_norm(s, axis=0), np.linalg.matrix_norm(s)
[np.linalg.norm(x, order) for order in (0, 1, np.inf, -np.inf)], np.linalg.norm(s, 1)
np.linalg.norm(x, 3)
np.linalg.norm(x, 1.5)
np.linalg.norm(x, 0.5)
np.linalg.norm(x, -1)
np.linalg.norm(x[m]), np.linalg.norm(x[m], 3), np.linalg.norm(s[m[:2]], axis=1).sum()
np.linalg.norm(x[m], -2), np.linalg.norm(x[m], 0.5)
np.interp(x, [0, 1, 2], [0, 1, 4])
np.interp(x[:2], [-1, 0, 3], x[1:]), np.interp(x[0], [1], x[1:2])
np.interp(0.5, x[:2], x[2:])
np.polyval(x[:3], x[3]), np.polynomial.polynomial.polyval(x[0], x[1:]), np.vander(x, 3)
np.trapezoid(x[:2], x[2:]), np.trapezoid(x)
np.gradient(x[:2], x[2]), np.gradient(x, edge_order=2)
np.convolve(x, x[:2]), np.correlate(x, x[2:]), np.cross(x[:3], x[1:]), np.linalg.cross(x[1:], x[:3])
np.outer(x, x), np.linalg.outer(x, x), np.kron(x[:2], x[2:])
np.dot(x, x), np.vdot(s, s), np.inner(x[:2], x[2:]), np.vecdot(x, x), np.linalg.vecdot(x, x), x[m] @ x[m]
np.logspace(x[0], x[1], 3)
np.sqrt(x[m]).sum(), np.log(x[x > 0] - 1).sum(), np.sqrt(x)[m].sum(), np.sqrt(x * m)
np.sqrt(x, out=np.zeros_like(x), where=x > 0), np.divide(1, x, out=np.ones_like(x), where=m)
np.piecewise(x, [x > 0, x < -1], [np.log, np.arctan, 1]), np.select([x > 0], [np.sqrt(x)], 2)
nn.max_pool2d(s[None], 2), nn.avg_pool2d(s[None], 2), nn.adaptive_max_pool1d(s, 1), nn.adaptive_max_pool2d(s[None], 1)
""")

# These move and add elements. `x` and `s` are square roots here, with poles and NaNs to leave out.
LINEAR = lines("""
np.sum(x), np.sum(s, 0), np.sum(x, where=m), np.nansum(x), np.cumsum(x), np.nancumsum(x), x[m].sum()
np.mean(s, 1), np.nanmean(x), x[m].mean(), np.trace(s), np.linalg.trace(s), np.diff(x), np.ediff1d(x)
x[1:], x[::-2], x[[2, 2, 0]], np.take(x, [3]), np.take_along_axis(s, np.array([[1], [1]]), 1), x[m][0]
np.compress(m, x).sum(), np.extract(m, x).sum(), np.choose([0, 1], s), np.delete(x, 1), np.insert(x, 1, x[3])
np.diagonal(s), np.linalg.diagonal(s), np.diag(x[:2]), np.diagflat(x[2:]), np.tril(s), np.triu(s)
np.reshape(x, (2, 2), order='F'), np.ravel(s.T), s.flatten(), np.squeeze(x[:1]), np.expand_dims(x, 0)
np.transpose(s), np.matrix_transpose(s), np.linalg.matrix_transpose(s), np.swapaxes(s, 0, 1)
np.moveaxis(s, 0, 1), np.rollaxis(s, 1), np.flip(x), np.fliplr(s), np.flipud(s), np.rot90(s), np.roll(x, 1)
np.atleast_1d(x[0]), np.atleast_2d(x), np.atleast_3d(x), np.broadcast_to(x[1], 2), np.broadcast_arrays(x[:1], x[2:])
np.split(x, 2)[0], np.array_split(x, 3)[1], np.hsplit(s, 2), np.vsplit(s, 2)[1], np.dsplit(s[None], 2)[0]
np.concatenate([x, x[:1]]), np.stack([x[0], x[2]]), np.hstack([x[3], 1]), np.vstack([s, x[:2]]), np.append(x, 1)
np.dstack([x[:2], x[2:]]), np.column_stack([x[:1], x[3:]]), np.block([x[1], x[2:]]), np.meshgrid(x[:2], x[3:])
np.tile(x[:2], 2), np.repeat(x, [0, 2, 1, 0]), np.resize(x, 6), np.pad(x, 1, 'reflect'), np.pad(x[1:], 1, 'mean')
np.lib.stride_tricks.sliding_window_view(x, 2), np.lib.stride_tricks.as_strided(x, (2,), (2 * x.itemsize,))
np.array(x), np.asarray(x[0]), np.asanyarray(x[1]), np.ascontiguousarray(s.T), np.asfortranarray(s)
np.require(s, requirements="F"), np.copy(x), x.copy(), x.view(), np.astype(x, float), x[:1].astype(float), np.real(x), np.imag(x), np.angle(x)
np.asarray_chkfinite(np.nan_to_num(x)), np.round(x, 1), np.around(x), np.fix(x)
np.full(2, x[0]), np.full_like(x, x[1]), np.linspace(x[2], x[3], 3), np.fromiter([x[0]], float)
np.fromfunction(lambda i: i + x[1], (2,)), np.apply_along_axis(np.sum, 0, s)
t = x.copy(); t[1:3] = x[3]; t[[0, 0]] = x[1:3]; u = x.copy(); u[m] = x[1]; t, u
t = x.copy(); np.put(t, [0], x[3]); np.putmask(t, ~m, x[2]); u = x.copy(); np.place(u, m, x[:2]); t, u
t = s.copy(); np.fill_diagonal(t, x[1]); u = x.copy(); np.copyto(u, x[3], where=m); np.put_along_axis(u, np.array([0]), 1, 0); t, u
np.bincount([0, 2, 2, 0], x), np.histogram([0.0, 1, 1, 5], 2, (0, 2), weights=x)[0]
wp.tessellate(x[:2], (3,)), wp.tessellate_backward(x, (2,))
nn.embedding(np.array([1, 1]), s), nn.dropout(x, seed=3)
""")

if hasattr(np, "unstack"):
    LINEAR.append("np.unstack(s)[1], np.cumulative_sum(x, include_initial=True)")
    NONLINEAR.append("np.cumulative_prod(x, include_initial=True)")
if hasattr(np, "matvec"):
    MODERATE.append("np.matvec(s, x[:2]), np.vecmat(x[2:], s)")
if hasattr(np, "trapz"):
    NONLINEAR.append("np.trapz(x)")

BLENDED += MODERATE

# No float that these give depends on the value of an argument that can be differentiated.
WITHOUT_SLOPES = [
    "topk",  # It ranks by bits, which exact numbers lack. tests/nn holds its gradient to PyTorch's.
    "all",
    "allclose",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argwhere",
    "array_equal",
    "broadcast",
    "can_cast",
    "common_type",
    "count_nonzero",
    "diag_indices_from",
    "digitize",
    "empty",
    "empty_like",
    "eye",
    "finfo",
    "flatnonzero",
    "identity",
    "iinfo",
    "indices",
    "isclose",
    "iscomplex",
    "iscomplexobj",
    "isin",
    "isneginf",
    "isposinf",
    "isreal",
    "isrealobj",
    "isscalar",
    "iterable",
    "ix_",
    "nanargmax",
    "nanargmin",
    "ndim",
    "nonzero",
    "ones",
    "ones_like",
    "ravel_multi_index",
    "result_type",
    "searchsorted",
    "shape",
    "size",
    "tri",
    "tril_indices_from",
    "triu_indices_from",
    "unravel_index",
    "zeros",
    "zeros_like",
    "adam_update",
    "sgd_update",
    # These work in place. `tests/nn` has their gradients.
    "clip_grad_norm_",
    "clip_grad_value_",
]


def scalars_in(source):
    return [name for name in "abc" if re.search(rf"(?<![\w.'])\b{name}\b(?!=)", source)]


def points(source, dtype):
    """Zeros, ties, the ends of domains, and sizes whose squares underflow and overflow."""
    limits = np.finfo(dtype)
    tiny, huge = 2.0 ** (limits.minexp * 0.55 // 1), 2.0 ** (limits.maxexp * 0.55 // 1)
    if source in MODERATE:
        tiny, huge = tiny**0.25, huge**0.25
    count = len(scalars_in(source))
    if count == 1:
        sizes = [tiny, tiny**0.5, 0.375, 1, 1 - limits.eps, 2.5, 12, huge**0.5, huge]
        found = [[x] for x in (0, *sizes, *(-x for x in sizes), limits.tiny, limits.max / 2)]
    elif count:
        values = [0, 1, -2, *([0.375, tiny, huge] if count == 2 else [])]
        found = [*itertools.product(values, repeat=count)]
        # Between equal bounds, clip follows PyTorch's convention.
        found = [point for point in found if count == 2 or len(set(point)) > 1]
    elif source in LINEAR:
        found = [[4, 0, 2, -1], [-1, 3, 0, 1], [4, 1, 2, 9]]
    else:
        found = [
            *([0.5, 1.5, -0.75, 2], [0, 2, 3, 0.5], [3, 2, 0, 0], [0, 0, 0, 0], [2, 2, 2, 1]),
            *([tiny, 2 * tiny, 3 * tiny, 0.5 * tiny], [huge, 2 * huge, 3 * huge, -huge]),
            *([tiny, huge, huge, tiny], [1, NAN, 2, 3], [0.5, -INF, 1, -INF], [0, -1000, 40, 1]),
        ]
    return np.array([x for x in found if source not in MODERATE or np.isfinite(x).all()], dtype)
