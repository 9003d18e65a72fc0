"""Snippets of NumPy code, one a line, over the arrays of `INPUTS`."""
# ruff: noqa: E501

import re

import numpy as np
from support.agreement import define

_rng = np.random.default_rng(0)


def _normal(*shape, dtype=np.float64):
    return _rng.standard_normal(shape).astype(dtype)


INPUTS = {
    "a": _normal(4, 5, dtype=np.float32),
    "b": _normal(4, 5, dtype=np.float32),
    "c": _normal(3, 4, 5),
    "f": np.asfortranarray(_normal(4, 5)),
    "h": _normal(4, 5, dtype=np.float16),
    "s": _normal(4, 4),
    "p": _normal(6, 3),
    "v": _normal(5),
    "w": _normal(40),
    "up": np.sort(_normal(40)),
    "n": np.array([[1, np.nan, -np.inf, 1], [np.nan] * 4, [-0.0, 0, np.inf, -2]], np.float32),
    "e": np.empty((0, 3)),
    "z": np.array(-1.5),
    "i": _rng.integers(-9, 9, (4, 5), dtype=np.int32),
    "u": _rng.integers(0, 256, (4, 5), dtype=np.uint8),
    "j": np.array([3, 0, -1, 2, 0]),
    "k": np.array([2, 0, 2, 3]),
    "m": _normal(4, 5) > 0,
    "r": np.array([True, False, True, True]),
    "t": 0.75,
    "g": np.float32(2.5),
    "q": np.int64(2),
}


def build(source):
    """The function for a snippet, and its arguments."""
    names = [name for name in INPUTS if re.search(rf"(?<![\w.'])\b{name}\b(?!'|=[^=])", source)]
    return define(source, names), [INPUTS[name] for name in names]


def _lines(text):
    return [line for line in text.splitlines() if line]


OPERATORS = _lines("""
a + b, a - 1, 2 * a, a / v, a // b, a % b, -a, +a, abs(a), divmod(i, 4), divmod(7.5, a)
i & u, i | 3, 5 ^ i, ~i, ~m, u << 2, i >> 1, m & (a > 0), m + m, m * 2, m / 2
a < b, a <= 0, 1 > a, a >= v, a == a, i != u, g < a, np.float32(1) >= a, np.float64(2) * a
u < 300, u == -1, -1 < u, i > 2**40, u >= 255, i.astype('i8') < u.astype('u8'), m == 1
u.astype('u8') >= i.astype('i8'), i < 2.5, u / 300
a**2, a**3, a**4, a**-1, a**-2, a**0, a**1, abs(a)**0.5, a**6, a**-7, f**5, abs(a)**1.5, 2**a
n**0.5, n**-0.5, n**-1.5, n**0, n**-2, n**3.0, np.float_power(i, 2), np.power(a, 2)
i**2, i**5, u**3, m**2, m**3, i**0, i**abs(i), i**2.0, q**2, 2**q, abs(a)**t, h**3
a * t, i * t, h + t, a * (1 - t), a / t**2, t * g, np.sqrt(t) * a, a * -t, t // 0.5, t % 0.5
t + 1, t > 0, abs(t), 2**t, t**0.5, np.where(t > 1, a, b), (t > 0) + (t > 0), divmod(t, 2)
a * g, i * g, u * q, g * 2, g + z, z * 2, z * a, -z, np.exp(z), z[()], z[...], z[None]
a + [1, 2, 3, 4, 5], (1.5,) * a[0], np.add([g, t], 1), np.maximum(t, 0), a == None, a != "x", a * True
a += b; a *= 2; a -= v; a /= 3; a **= 2; i //= 2; i %= 3; i <<= 1; m |= a > 1; m ^= True; a
x = g; x += 1; y = a.sum(); old = y; y *= 2; z += 1; x, g, y, old
x = a[0, 0]; x += 1; y = a[0, 0, ...]; y += 1; x
np.add(a, b, out=a), np.multiply(a, 2, b), np.sqrt(f, out=f, where=f > 0)
np.divide(a, i, out=np.zeros_like(a), where=i != 0), np.add(u, u, dtype='i4'), np.exp(u)
np.add(a, 0.5, out=i, casting='unsafe'), np.add(v, 1, out=f), np.less(a, b, out=a)
np.power(i, i, out=np.ones_like(i), where=(i >= 0)), np.logical_and(a, 300), np.logical_xor(u, t)
np.modf(a), np.frexp(f), np.ldexp(a, i), np.ldexp(f, 3), np.divmod(a, b, out=(a, None))
np.add(a[1:], a[:-1], out=a[1:]), np.negative(s.T, out=s), np.add(v[::-1], v, out=v)
np.add.reduce(a), np.multiply.reduce(i, 1), np.maximum.reduce([a, b, a * b]), np.add.reduce(z)
np.logical_or.reduce(m, 1), np.logical_and.reduce(a, None), np.logical_xor.reduce(m, (0, 1))
np.bitwise_or.reduce(i), np.bitwise_and.reduce(u, 1), np.bitwise_xor.reduce(i, 1, where=m)
np.logaddexp.reduce(c, (0, 2)), np.hypot.reduce(a, 1), np.gcd.reduce(i), np.fmax.reduce(n, 1)
np.subtract.reduce(a), np.divide.reduce(f, 1, initial=2), np.lcm.reduce(i), np.hypot.reduce(e)
np.add.accumulate(u), np.maximum.accumulate(n, 1), np.logical_or.accumulate(m), np.fmin.accumulate(n)
np.logaddexp.accumulate(w), np.subtract.accumulate(v), np.bitwise_xor.accumulate(i, 1)
np.add.outer(v, a), np.subtract.outer(j, k), np.multiply.outer(2, u), np.less.outer(v, v)
np.add.at(a, k, b), np.subtract.at(v, j, 1), np.maximum.at(i, (k, k), 3), np.multiply.at(f, k, v)
np.add.at(a, (slice(None), j), b), np.add.at(i, m, 2), np.negative.at(v, 0), np.add.at(u, k, u)
np.add.at(v, abs(i[m]) % 5, a[m]), np.minimum.at(a, k, f), np.logical_or.at(r, k, False)
np.bitwise_or.at(i, k, 6), np.bitwise_xor.at(u, k, u), np.bitwise_and.at(i, (k, k), 13), np.logical_xor.at(r, k, True)
np.logical_or.at(i, k[:2], False), np.logical_xor.at(u, k, 2), np.logical_xor.accumulate(m), np.logical_xor.reduce(m, None)
""")

REDUCTIONS = _lines("""
a.sum(), a.sum(0), c.sum((0, -1), keepdims=True), u.sum(), m.sum(1), i.sum(dtype='i1'), h.sum(1)
np.sum(a, where=m), np.sum(a, 1, initial=3), np.sum([g, g]), np.sum(t), e.sum(0), z.sum(0)
np.sum(a, 0, out=v), np.sum(i, 0, out=j), c.sum(()), np.prod(a, 1), u.prod(0), e.prod(), m.prod()
a.min(), np.amax(c, (1, 2)), n.max(1), np.amin(n, 0), m.max(0), u.min(keepdims=True), e.max(1)
a.max(1, where=m, initial=-1), e.max(0, initial=2), np.ptp(i), np.ptp(a, 1, keepdims=True)
m.any(), m.all(0), np.any(a > 1, 1, keepdims=True), np.all(i, where=m), e.all(), n.any(1)
np.count_nonzero(a > 0, 1), np.count_nonzero(n, axis=0, keepdims=True), np.count_nonzero(i) + q
a.mean(), c.mean((0, 1)), u.mean(0), h.mean(1), m.mean(), a.mean(1, 'f8'), e.mean(0), z.mean()
np.mean(a, 0, where=m), np.mean(a, 0, out=v), i.mean(dtype='f4'), i.mean(0, int), np.mean([a, b], 0)
a.var(), c.std(1, ddof=1), i.var(0, keepdims=True), np.std(f, where=m), v.var(ddof=5), h.std()
np.var(f, 1, mean=f.mean(1, keepdims=True)), np.std(f, correction=1), f.var(ddof=0.5), m.var()
np.nansum(n, 1), np.nanprod(n, 0), np.nanmin(n, 1), np.nanmax(n), np.nanmean(n, 1), np.nanmax(i, 0)
np.nanvar(n, 0), np.nanstd(n[:, ::3], 1, ddof=1), np.nanmean(i), np.nanvar(n[:2], 0, ddof=1)
np.nancumsum(n, 1), np.nancumprod(n), np.nanargmax(n, 0), np.nanargmin(n), np.nanargmin(i, 1)
a.argmax(), a.argmin(1), f.argmax(), c.argmin(1, keepdims=True), h.argmax(0), m.argmax(1), z.argmax()
n.argmax(1), n.argmin(1), n.argmin(), n.astype(float).argmax(1), n.astype(float).argmin(0)
n[2, :2].argmax(), n[2, 1::-1].argmin(), i.argmin(0), i.astype('u4').argmax(), i.astype('u8').argmax()
a.cumsum(), c.cumsum(1), u.cumsum(0), m.cumsum(), np.cumprod(f, -1), i.cumsum(dtype='i1'), z.cumsum()
np.average(a), np.average(a, 1, v), np.average(i, weights=u), np.average(c, (2, 1), f.T**2, True)
np.linalg.norm(a), np.linalg.norm(c, axis=-1, keepdims=True), np.linalg.norm(i, 1, 0), np.linalg.norm(c)
[np.linalg.norm(v, order) for order in (0, 1, 2, 3, -1, np.inf, -np.inf)]
[np.linalg.norm(f, order) for order in ('fro', 1, -1, np.inf, -np.inf)]
np.linalg.vector_norm(c, axis=(0, 1), ord=1), np.linalg.matrix_norm(c, keepdims=True)
np.cov(a), np.cov(p, rowvar=False, bias=True), np.cov(w, up), np.cov(v), np.corrcoef(w, up)
sum(a), sum(x * x for x in v), max(a.shape), len(a), [x for x in a], list(reversed(v)), abs(g)
""")

SHAPES = _lines("""
a.reshape(5, 4), a.reshape(-1), np.reshape(c, (-1, 2), order='F'), f.reshape(2, 10, order='A')
a.ravel(), f.ravel('K'), f.flatten('F'), c.T.ravel('A'), (f * 2).ravel('K'), g.reshape(1), z.ravel()
a.T, c.transpose(1, 0, 2), c.transpose((2, 0, 1)), np.transpose(c), c.mT, np.swapaxes(c, 0, -1), g.T
np.moveaxis(c, 0, -1), np.moveaxis(c, (0, 1), (2, 0)), np.rollaxis(c, 2), np.linalg.matrix_transpose(c)
a[None, :, :1].squeeze(), np.squeeze(a[:1], 0), np.expand_dims(a, (0, -1)), a[:1, :1].squeeze()
np.atleast_1d(t), np.atleast_2d(v), np.atleast_3d(a, v), np.atleast_1d(a) is a, e.reshape(3, 0)
np.broadcast_to(v, (2, 3, 5)), np.broadcast_arrays(v, a[:, :1]), np.broadcast(a, c).shape
np.flip(c), np.flip(c, 1), np.flipud(a), np.fliplr(a), np.rot90(a), np.rot90(c, 3, (2, 0))
view = np.lib.stride_tricks.sliding_window_view; view(w, 7), view(a, (2, 3)), view(c, 2, -1).sum(-1)
a.diagonal(), a.diagonal(2), np.diagonal(c, -1, 2, 0), np.linalg.diagonal(c), a.diagonal(9)
np.split(a, 2), np.split(w, [3, 9, 50]), np.array_split(a, 3, 1), np.hsplit(s, 2), np.vsplit(a, [1])
view = np.lib.stride_tricks.as_strided; view(w, (5, 3), (56, 8)), view(f, (3, 2), (8, 32)), view(v, (2, 5), (0, 8))
np.dsplit(c, 5), np.hsplit(v, np.array([1, 2])), np.array_split(v, 7)
np.shape(a), np.ndim(t), np.size(c, 1), a.size, a.nbytes, a.itemsize, f.strides, a[::2].T.strides
np.isscalar(t), np.isscalar(g), np.isscalar(z), np.iterable(v), np.iscomplexobj(a), np.isrealobj(a)
isinstance(a, np.ndarray), isinstance(t, float), isinstance(g, np.floating), isinstance(g, np.ndarray)
np.result_type(a, t).name, np.result_type(i, 'f4').name, np.can_cast(u, 'i2'), np.common_type(a).__name__
a * np.finfo(a.dtype).eps, np.iinfo(i.dtype).max, f.flags.f_contiguous, a.flags['C_CONTIGUOUS']
s[np.diag_indices_from(s)], s[np.tril_indices_from(s)], s[np.triu_indices_from(s, 1)]
np.concatenate([a, b]), np.concatenate((a, i), -1), np.concatenate([a, v], None), np.concatenate(c)
np.concatenate([[0], v, [t]]), np.concatenate([e, p]), np.concatenate([a, b], dtype='f2')
np.stack([a, b], -1), np.stack([g, t]), np.hstack([v, 1, j]), np.hstack((a, b)), np.vstack([a, v])
np.dstack([a, b]), np.column_stack([k, a]), np.block([[a, s], [v, k]]), np.block([g, v])
np.append(v, t), np.append(a, b, 0), np.append(a, 1.0), np.r_[0, v, 1:3], np.r_[a, b], np.c_[v, j]
np.r_[t, a[0]], np.c_[a, k], np.r_[1:4] * g, np.mgrid[:2, 0:1:3j] * g, np.ogrid[:2, :3], np.mgrid[:3]
np.delete(a, 1, 0), np.delete(w, slice(0, None, 3)), np.delete(a, [0, 7]), np.insert(v, 0, t)
np.insert(a, 1, k, 1), np.insert(a, [1, 3], 0, 0), np.insert(v, 2, [1, 2]), np.insert(v, [4, 0], [7, 8])
np.tile(v, 3), np.tile(a, (2, 1, 3)), np.tile(c, 2), np.tile(g, 2), np.tile(a, 0), np.resize(a, (3, 9))
np.repeat(a, 2), a.repeat(3, 0), np.repeat(v, [1, 0, 2, 3, 1]), np.repeat(t, 3), a.repeat(0, 1)
np.roll(v, -v.argmax()), np.roll(a, k[0] + 9, 1), np.roll(a, i.sum())
[x.ravel('K') for x in (np.concatenate([f, f]), np.stack([f, f]), np.roll(f, 1, 0), np.pad(f, 1), np.diff(f), a[:, j], c.T[k])]
np.roll(a, 3), np.roll(c, -1, 1), np.roll(a, (1, 7), (0, 1)), np.roll(a, 1, (0, 0)), np.roll(e, 1)
np.pad(a, 1), np.pad(i, ((0, 1), (2, 0)), constant_values=7), np.pad(v, (1, 2), constant_values=(t, 2))
[np.pad(a, ((1, 2), (3, 0)), mode) for mode in ('edge', 'wrap', 'reflect', 'symmetric')]
[np.pad(v, (11, 7), mode) for mode in ('wrap', 'reflect', 'symmetric', 'maximum', 'minimum')]
[np.pad(x, 1, mode, reflect_type='odd') for x in (a, i, a[:1]) for mode in ('reflect', 'symmetric')]
np.pad(f, 1, 'mean'), np.pad(i[0], 2, 'mean'), np.pad(e, 1), np.pad(a[:1], 2, 'reflect')
""")

CREATION = _lines("""
np.zeros(3) + g, np.ones((2, 3), int) * q, np.full((2, 5), v), np.full(2, t), np.full(3, 7, 'u1') + q
np.zeros_like(a), np.ones_like(i, float), np.full_like(i, 2.7), np.zeros_like(a, shape=3), np.ones_like(t)
x = np.empty((4, 5), 'f4'); x[:2] = a[:2]; x[2:] = 1; y = np.empty_like(f); y.fill(t); x, y
np.array([g, t]), np.array([[g, 0], [1, g]], 'f4'), np.array([a, b]), np.array(v, ndmin=2), np.array(t)
x = np.asarray(a); x is a
np.asarray(i, float), np.asanyarray([q, 1]), np.array([1, 2]) * g, np.asarray(g)
np.ascontiguousarray(f), np.asfortranarray(a).strides, np.copy(f).strides, f.copy().strides, g.copy()
a.astype(int), i.astype('f2'), a.astype(bool), m.astype('u1'), np.astype(f, 'f4'), g.astype(int)
a.astype('f4', copy=False) is a, f.astype('f4').strides, a.view('i4'), m.view('u1'), g.view('u4')
np.zeros(3, like=a), np.empty_like(prototype=a).shape, np.fromiter((x * 2 for x in v), float), np.asarray_chkfinite(a)
np.arange(5) * v, np.arange(2, 20, 3) + q, np.arange(0, 1, 0.1) * t, np.arange(5, 0, -1, 'f4') * g
np.arange(0.3, 7, 0.7, 'f4'), np.arange(q), np.arange(3, 1), np.arange(t, 5), np.arange(4, dtype='u1')
np.linspace(0, 1, 5) * v, np.linspace(t, g, 7), np.linspace(v, 2, 4, False, axis=1), np.linspace(0, t, 1)
np.linspace(0, 9, 4, dtype=int), np.linspace(a.min(), a.max(), 6, retstep=True), np.logspace(0, t, 4)
np.eye(4) * s, np.eye(3, 5, 1, int), np.identity(2) * g, np.tri(4, 5, -1) * a, np.indices((2, 3))
np.indices((4, 5), sparse=True), np.fromfunction(lambda y, x: y * t + x, (2, 3)), a[np.ix_(k, [0, 2])]
np.meshgrid(v, k), np.meshgrid(v, k, j, indexing='ij'), np.meshgrid(v, w, sparse=True)
[a[x] for x in np.arange(3)], np.zeros(np.array([1, 2]) * 2), a * np.sqrt(2 / np.pi), a[: np.prod([1, 2])]
x = np.ones(3); (a if x.sum() > 2 and x.all() else b), int(x[0]), x.tolist(), {np.arange(2)[1]: 1}[1]
np.hanning(5) * v, np.linalg.inv(np.eye(4) * 2) * s, np.sort(np.array([3, 1])), s[np.triu_indices(4)]
x = np.hanning(5); x[0] = t; x
np.diag(v), np.diag(j, -2), np.diag(a, 1), np.diagflat(a[:2, :2], 1), np.tril(c), np.triu(i, 1), np.tril(v)
""")

INDEXING = _lines("""
a[1], a[-1, 2], a[1:, ::-2], a[..., None, 1], a[3:1], c[1, ..., ::2], a[()], a[-9:9], a[np.int8(1)]
a[q], a[q, q], c[:, q], c[q, :, 1], a[:q], v[q - 3], a[j[0]], a[q, ..., q], a[np.array(1)]
a[k], a[:, j], a[k, k], a[k[:, None], j], a[[0, 2]], a[[]], a[:, [[0], [-1]]], v[abs(i) % 5], w[u % 40]
c[:, k, k], c[0, :, j], c[[0, 1], :, [1, 2]], c[..., j], c[:, None, k], c[1, k], c[:, k, ..., k]
a[np.arange(4), k], a[range(4), k], a[[q, 0]], a[np.array([True, False, True, False])], s[np.eye(4) > 0]
a[1] = 0; a[:, 2] = k; a[::-2, 1::2] = b[:2, :2]; a[0, 0] = t; a[None, 3] = v[None, None]; i[0] = 2.7; a
a[k] = b; f[:, j] = v; i[k, k] = 7; c[0, :, j] = f.T; c[:, k, k] = 1; u[[0, 1]] += 1; a
a[q] = 1; a[q, 1] += 2; b[q][1:] = 0; row = f[q]; row *= 2; f[q, 0] = 9; row
x = np.zeros((4, 5)); x[np.arange(4), k] = 1; x[1:-1, 1:-1] += a[2:, 2:]; x
x = a[1:]; x += 1; y = a.T[::2]; y[0] = 5; a[2] *= 2; x, y
x = a.reshape(2, 10); x[1, ::3] = 0; y = a.ravel(); y[3] = 1; a[0] += 1; x, y
x = f.reshape(-1); x[0] = 9; y = a[:, 1:].reshape(-1); y[0] = 9; f.T.reshape(-1)[1] = 8; x, y
x = a[:, ::2].reshape(2, 2, 3); x += 1; w[::2].ravel()[0] = 5; w[::2].reshape(-1)[1] = 6; x
x = f * 2; x.reshape(-1)[0] = 9; y = f + a; y.reshape(-1)[0] = 9; o = c.T.sum(1); o.ravel()[0] = 9; x, y, o
x = a.copy(); x += 1; y = a[k]; y += 1; o = a.flatten(); o += 1; np.array(a)[0] = 1; np.asarray(b)[0] = 1; x
x, y = np.split(a, 2); x += y; np.flip(b)[0] = 1; np.atleast_2d(v)[0, 1] = 3; np.moveaxis(c, 0, 2)[1] = 0; y
a[1:] = a[:-1]; v[:] = v[::-1]; s[...] = s.T; b[0], b[1] = b[1], b[0]; f[[0, 1]] = f[[1, 0]]; a
bits = a.view('u4'); bits &= 0x7FFFFFFF; x = b.view(); x += 1; f.real[0] = 1; a
a.flat[3], a.flat[::6], list(v.flat), np.sum(b.flat)
a.flat = 1; s.flat[::5] = 1; f.flat[j] = [1, 2]; s
np.take(a, j), a.take(j, 1), np.take(v, i, mode='wrap'), np.take(a, i, 0, mode='clip'), a.take(2), a.take(q, 0)
np.take_along_axis(a, k[:, None], 1), np.take_along_axis(c, c.argmax(0)[None], 0), np.take_along_axis(a, j, None)
np.put_along_axis(a, k[:, None], 0, 1), np.put(f, j, [1, 2]), b.put(40, t, 'clip'), np.put_along_axis(s, k, 1, None)
np.putmask(a, m, b), np.putmask(f, m, [1, 2, 3]), np.copyto(b, v, where=m), np.copyto(u, 3), np.copyto(h, t)
x = s * 2; np.fill_diagonal(x, t); x
np.fill_diagonal(s, np.inf), np.fill_diagonal(a, [1, 2]), np.fill_diagonal(p, 0, wrap=True)
np.bincount(k, minlength=6), np.bincount(k, a[:, 0], 4), np.bincount(u.ravel(), minlength=256)
np.bincount([0, 3, 3, 1, 0], v), np.bincount(abs(i[m]), a[m], minlength=10), np.bincount(r, minlength=2)
np.searchsorted(up, a), up.searchsorted(up, 'right'), np.searchsorted([0, 1], n), np.searchsorted(up, n, 'right')
np.digitize(a, [-1, 0, 1]), np.digitize(w, up[::-1], True), np.searchsorted(up, t), np.digitize(t, up)
np.interp(c * 2, up, w), np.interp(n, [0, 1, 2], [3, 1, 2], -1, t), np.interp(up, up, w), np.interp(t, [1], [2])
np.histogram(w), np.histogram(a, 4, (-1, 1)), np.histogram(w, [-1, 0, 2], weights=up), np.histogram(i, 3, density=True)
np.unravel_index(c.argmax(), c.shape), np.unravel_index(k, (2, 3), 'F'), np.ravel_multi_index((k, k), (4, 5))
""")

MASKS = _lines("""
a[m] = 0; b[b < 0] = t; f[r] = v; c[:, m] = 1; i[i > 2] = 2.5; z[z < 0] = 3; c[0, r, 1:] = 2; a
a[m] = np.log(abs(b[m])); f[f > 0] = f[f > 0] ** 2 + i[f > 0]; i[m] += 1; b[~m] *= b[~m]; a
a[r] = b[r] * v; f[:, v > 0] = a[:, v > 0] - k[:, None]; c[1, :, v > 0] = b.T[v > 0]; c[:, m] += 1; a
x = a[m]; x += 1; x[x > 1] = 0; np.exp(x, out=x); b[m] = x; y = f[r]; y[:, 0] = 1; f[r] = y; b
a[r] = b[:3]; f[:, v > -9] = b; k[r] = [7, 8, 9]; s[np.eye(4, dtype=bool)] = k; a
a[m].sum(), a[m].mean(), a[m].std(), a[m].min(), f[m].max(), u[m].prod(), i[m].var(ddof=1), (a[m] > 0).all()
a[r].mean(0), a[r].max(), a[r].sum(0, keepdims=True), c[:, m].min(1), a[r].sum(1).max(), c[:, m].sum(keepdims=True)
a[a > 9].sum(), a[a > 9].mean(), a[a > 9].max(initial=0), np.ptp(a[m]), np.count_nonzero(i[m]), np.add.reduce(a[m])
a[m].size, a[r].shape, a[m].sum() / a[m].size, len(a[r]), a[r].ndim, np.size(a[r]), np.take(v, np.where(m)[1]).sum(), np.ndim(a[m]), np.shape(a[r])[1]
np.nanmax(n[n != 1]), np.nanmean(n[n != 0]), n[np.isfinite(n)].mean(), np.nanmin(n[n != n])
a[m].argmax(), f[m].argmin(), a[r].argmax(), a[r].argmin(1).sum(), a[m].cumsum().max(), a[r].ravel().cumprod().sum()
(a[m] - a[m].mean()).max(), (a[m] * np.log(abs(b[m]))).sum(), np.where(a[m] > 0, b[m], 0).sum(), a[m].clip(0, 1).sum()
np.average(a[m], weights=u[m]), np.average(a[r], 0, k[r] + 1), np.linalg.norm(a[m]), np.linalg.norm(a[r], 1, 1).sum()
np.dot(a[m], b[m]), a[m] @ b[m], a[m].astype(int).sum(), np.polyval(v, a[m]).sum(), np.allclose(a[m], a[m]) & r
a[r][:, 1].sum(), (a[r] / a[r].sum(1)[:, None]).sum(0), a[m][a[m] > 0].sum(), (2 ** i[i >= 0]).sum()
v[i[(i >= 0) & (i < 5)]].sum(), a[k[r], 1:].sum(0), a[np.where(r)[0], k[r]].sum(), np.asarray(a[m]).sum()
a[m].T.sum(), a[m].reshape(-1).max(), a[m].reshape(-1, 1).sum(0), a[r].T.sum(1), a[r].reshape(1, -1).cumsum().max()
a[r].T @ b[r], np.dot(a[r].T, k[r]), k[r] @ a[r], c[:, m] @ f[m], np.outer(a[m], v).sum(0), np.expand_dims(a[r], 1).max(0)
np.stack([a[m], b[m]], -1).sum(0), np.column_stack([k[r], b[r]]).mean(0), np.vstack([a[m], i[m]]).max(1), np.argwhere(m).mean(0)
f[r] = np.hstack([a[r][:, 3:], b[r][:, :3]]); x = a[r]; x.T[0] = 1; x.ravel()[...] *= 2; b[r] = x; f
np.histogram(a[m], 4, (-1, 1)), np.histogram(f[m], weights=f[m]), np.histogram(i[i > 99], 2), np.histogram(n[np.isfinite(n)], 3)
np.corrcoef(a[m], b[m]), np.cov(a[r], rowvar=False), np.cov(f[m], bias=True)
np.where(r)[0][0], np.flatnonzero(m)[-1], a[m][0], a[m][3], a[r][-2], np.argwhere(m)[1]
np.place(a, m, 0), np.place(b, m, [1, 2]), np.place(f, f > 9, [])
at = np.where(m); a[at] = b[at] + 1; f[np.nonzero(r)] = 0; rows, cols = m.nonzero(); b[rows, 4 - cols] = 1; rows.mean()
np.flatnonzero(m).max(), np.compress(r, a, 0).sum(0), np.extract(m, a).sum(), a.compress([0, 1], 1), np.where(i)[1].sum()
""")

NUMERICS = _lines("""
np.where(m, a, 0), np.where(i, u, t), np.where(m, 1, 0.5), np.where(g > 0, g, 0), np.where(r[:, None], v, i)
np.select([a > 1, a > 0], [a, 2], -1), np.select([m], [i]), np.choose(k % 2, [k, 0.5]), (i % 4).choose(a)
np.piecewise(a, [a < 0, a > 1], [np.negative, lambda x: x * 2, 7]), np.choose(j, [1, 2], mode='wrap')
a.clip(0, 1), np.clip(i, -1, 2.5), np.clip(a, None, v), u.clip(0, 255), np.clip(n, t, 0), a.clip(min=b)
np.clip(a, -1, 1, out=a), np.clip(t, 0, 0.5), np.clip(2, a, 3), h.clip(max=g)
a.round(), np.round(f, 2), np.around(a * 99, -1), i.round(), np.round(u, -1), round(g, 1), np.fix(a)
np.nan_to_num(n), np.nan_to_num(n, nan=t, posinf=9, neginf=-9), np.nan_to_num(i), np.nan_to_num(n, False)
np.isclose(a, b, 1), np.isclose(n, n), np.isclose(n, n, equal_nan=True), np.isclose(i, 1), np.isclose(t, 0.75)
np.allclose(a, a + 1e-9), np.array_equal(a, b), np.array_equal(n, n, True) & r, np.array_equal(a, v)
np.isposinf(n), np.isneginf(n), np.real(a), a.imag, a.conj(), np.angle(a), np.isreal(a), np.iscomplex(a), np.sinc(i / 2), np.sinc(a)
np.polyval([1, -2, 3], a), np.polyval(v, t), np.isin(i, [1, 2]), np.isin(j, k, invert=True), np.vander(v, 3)
np.diff(a), np.diff(u, 2, 0), np.diff(m), np.diff(v, prepend=0, append=v[:2]), np.ediff1d(a, to_begin=g)
np.gradient(w), np.gradient(a, t), np.gradient(i, 2, axis=1), np.gradient(f, 0.5, 2, edge_order=2)
np.gradient(w, up), np.gradient(w, up, edge_order=2), np.gradient(c, up[:4], axis=1)
np.trapezoid(w), np.trapezoid(w, up), np.trapezoid(a, dx=t, axis=0), np.trapezoid(c, up[:4], axis=1)
[np.convolve(x, y, mode) for x, y in ((w, v), (k, w), (w, up[:20]), (j, k)) for mode in ('full', 'same', 'valid')]
[np.correlate(x, y, mode) for x, y in ((w, v), (k, w), (v, w), (w, k)) for mode in ('full', 'same', 'valid')]
np.outer(a, v), np.linalg.outer(j, k), np.kron(a, s), np.kron(v, i), np.trace(s), c.trace(1, 1, 2), np.linalg.trace(c)
np.cross(p, p[::-1]), np.cross(p[0], [0, 0, 1]), np.cross(p.T, p.T**2, axis=0), np.linalg.cross(p, p[1])
np.unwrap(w * 3), np.unwrap(c * 9, axis=1, period=4), np.apply_along_axis(lambda x: x[:2] * x.sum(), 1, c)
""")

PYTHON = _lines("""
float(a.min()), int(a.max() * 9), bool(m.any()), a[0, 0].item(), i.item(3), i.item(1, 2), m.item((0, 0)), z.item()
str(t), f'{g}', t.hex(), q.bit_count(), [1, 2] * q
float(t), int(t * 4), bool(t), float(g), int(q), float(z), int(u[0, 0]) * 300, v.tolist(), i[:2, :2].tolist()
x = int(i.sum()); x + 1, x * x, x // 4, x % -4, x / 3, -x, abs(x), x**2, x**-1, 2.0**x, x & 6, ~x, divmod(x, 5), x < 0.5
x = int(m.sum()); a * x, u + x, i // x, u < x * 99, np.where(m, u, x), v[x % 5], np.full(2, x), a**x, np.clip(u, 0, x)
x = bool(m.any()); y = float(a.max()) < 0; x & y, x ^ y, x + y, x * 2.5, x == y, a * x, isinstance(x, bool)
x = float(a.max()); h * x, abs(a) ** x, x**2, 1 / x, i + x, np.array([x, 1]), isinstance(x, float), type(x)(2)
round(a.sum()), round(float(f.sum())), round(float(f.sum()), 3), round(int(u.sum()), -2), round(t, 1), round(f.sum(), 2)
max(a.sum(), a.max()), min(float(a.max()), 1.0), min(t, 0.5), max(t, 0), max(x.sum() for x in a), min([i.max(), i.min()])
a / max(a.std(), 1e-8), max(int(m.sum()), 1), min(u.max(), 300) == u.max(), max(a.shape)
max(v), min(i[0]), max(n[0]), min(n[0, 1:]), max(n[0, 1], 0), max(g, n[0, 1]), min(a[m]), max(n[n != 1])
sum(w), sum(u.ravel()), sum(m.ravel()), sum(w.reshape(20, 2), 1), sum(a[m]), sum(a[r]), sum([[1], [2]], [])
any(v > 9), all(r), any(x.sum() > 0 for x in a), all([True, m.any()]), any([m.all(), 1]), all(a[m] > 0), any([])
x = abs(f).sum(); math.sqrt(x), math.log(x), math.log(x, 3), math.exp(-x), math.atan2(x, t), math.pow(x, 0.3), math.erf(t)
math.floor(a.sum()), math.ceil(f.sum()), math.trunc(f.min()), math.isnan(n.sum()), math.isfinite(g), math.floor(t)
a * math.sqrt(t), math.cos(t), math.hypot(t, 2), math.log10(q), math.gamma(t), math.sqrt(n[0, 1]), math.prod(v), math.pi
a.astype(float).dtype == float, np.zeros(2, int) + q, isinstance(t, int | float), list(map(float, [1, 2])), int('7')
""")

SCIPY = _lines("""
special.erf(a), special.erfc(f), special.expit(a), special.erf(i), special.expit(t), special.ndtr(a), special.ndtr(n)
special.expm1(a), special.log1p(abs(f)), special.cbrt(a), special.exp2(f), special.log_expit(n), special.log_expit(f * 99)
special.logit(special.expit(a)), special.logit(n), special.entr(f), special.entr(n), special.softplus(a)
special.xlogy(n, n[::-1]), special.xlogy(i, abs(f)), special.xlog1py(n, n[::-1]), special.xlogy(0, n), special.xlogy(a[m], 2).sum()
special.gammaln(a), special.gammaln(i), special.digamma(abs(f)), special.psi(n), special.betaln(abs(a), abs(b)), special.betaln(abs(f), 2), special.gammaln(a[m]).sum()
special.ndtri(special.expit(a)), special.ndtri(t), special.log_ndtr(f), special.log_ndtr(n), special.i0(a), special.i1(f), special.i0e(n), special.i1e(i)
np.i0(a), np.i0(f.T), np.i0(i), np.i0(h), np.i0(a[0, 0]), np.i0(a[m]).sum()
special.rel_entr(abs(a), abs(b)), special.rel_entr(n.ravel()[:, None], n.ravel()), special.rel_entr(f, v)
special.softmax(a), special.softmax(c, 1), special.softmax(i, axis=0), special.log_softmax(a, -1), special.log_softmax(n, 0)
special.logsumexp(a), special.logsumexp(c, (0, 2), keepdims=True), special.logsumexp(n, 0), special.logsumexp(i, 1), special.logsumexp(t)
special.logsumexp(f, 1, abs(v)), special.logsumexp(f, 0, b=f, return_sign=True), special.logsumexp([g, g]), special.logsumexp(e, 0)
np.polynomial.polynomial.polyval(a, [1, 2, 3]), np.polynomial.polynomial.polyval(v, p), np.polynomial.polynomial.polyval(t, v)
""")

# NumPy raises for each of these, and so must we.
ERRORS = _lines("""
a + k
u + 300
i += 0.5; i
v += a; v
a & 1
-m
m - m
i ** -1
i ** i
1 / (t - 0.75)
(t - 0.75) ** -1
(t * 1e200) ** 2
a[4]
a[0, 0, 0]
a[..., ...]
a[1.0]
a[v]
a[j + 1]
a[:, j - 5]
a[q + 2]
a[[0, 9]]
a[k, j]
a[:, r]
e[k]
t[0]
a[j * 2] = 0; a
a[0] = k; a
a[r] = b; a
u[0] = 256; u
i[0] = np.nan; i
g[...] = 1; g
np.broadcast_to(v, (2, 5))[0] = 1; v
s.diagonal()[0] = 1; s
np.add.at(v, k + 2, 1)
np.take(a, j * 9)
np.bincount(j, minlength=9)
np.choose(k, [1, 2])
a.sum(2)
a.sum((0, 0))
e.max()
e.argmin(0)
a.max(where=m)
a[a > 9].max()
a[a > 9].argmin()
np.nanargmax(n, 1)
np.average(v, weights=v * 0)
np.subtract.reduce(a, None)
a.reshape(3, -1)
a.transpose(0)
a.squeeze(0)
np.split(a, 3)
np.broadcast_to(a, (5,))
np.concatenate([a, s])
np.concatenate([g, g])
np.stack([a, s])
np.array([a, s])
np.zeros((-1, 2)) + g
np.pad(a, -1)
np.copyto(i, a)
a.astype(int, casting='safe')
np.add(a, b, out=v)
np.digitize(a, w)
np.unravel_index(j, (2, 2))
len(z)
list(g)
float(v)
a[m][20]
a[a > 9][-1]
np.asarray_chkfinite(n)
a.item()
int(n[0, 1])
int(n[0, 2])
1 / int((a > 9).sum())
u + int(u.sum())
math.sqrt(a.min())
math.log(t - 0.75)
math.exp(abs(a).sum() * 99)
math.pow(t - 0.75, -1)
math.sin(n[0, 2])
max(a[a > 9])
""")

if hasattr(np, "unstack"):
    SHAPES.append("np.unstack(c, axis=1), np.reshape(a, -1, copy=True)")
    REDUCTIONS.append("np.cumulative_sum(a, axis=1, include_initial=True), np.cumulative_prod(j)")

CASES = [*OPERATORS, *REDUCTIONS, *SHAPES, *CREATION, *INDEXING, *MASKS, *NUMERICS, *PYTHON, *SCIPY]
