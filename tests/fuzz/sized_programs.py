"""Generated functions that name no size, so that each can be called at any."""

import random
import warnings

import numpy as np
from support.agreement import clone
from support.resizing import ERRORS, assert_same_at_any_size, outcome

import weavepy as wp

# {x} and {y} are variables, {a} is an axis of {x}, {s} a slice, and {c} a small number.
EXPRESSIONS = """
{x} + {y}; {x} * {y}; {x} - {y}.T; np.tanh({x}); np.maximum({x}, {y}); {x} * k; {x} / (len({x}) + 1)
{x}[{s}]; {x}[..., {s}]; {x}[{s}] + {x}[{s}]; {x}[k]; {x}[..., -1]; {x}[:, None]; {x}.T
np.flip({x}, {a}); {x}.ravel(); {x}.reshape(len({x}), -1); {x}.reshape(-1, {c})
{x}.reshape({x}.shape[::-1]); np.triu({x})
{x}.sum({a}); {x}.sum(); {x}.sum({a}, keepdims=True) * {y}; {x} - {x}.mean({a}, keepdims=True)
{x}.max({a}); {x}.var({a}); np.cumsum({x}, {a}); np.diff({x}, axis={a}); np.exp(-{x}**2).mean({a})
np.concatenate([{x}, {y}], {a}); np.stack([{x}, {y}], {a}); np.roll({x}, {c}, {a}); np.roll({x}, k)
np.pad({x}, {c}); np.pad({x}, (k, 1), 'edge'); np.tile({x}, 2); np.repeat({x}, {c}, {a})
windows({x}, {c}, {a}).sum(-1); np.convolve({x}, {y}[:{c}]); {x} @ {y}; {x} @ {x}.T; {x}.T @ {y}
{x} * np.arange({x}.shape[-1]); np.ones({x}.shape); np.linspace(0, 1, len({x})); np.diagonal({x})
{x}[np.arange(len({x}))[::-1]]; {x}[i % len({x})]; v[v > 0].sum() + {x}; v[v.argmax():].sum() + {x}
{x} if len({x}) > {c} * 5 else -{x}; {x}[:len({x}) // 2]; {x}[:{c}] if k % 2 else {x}[1:]
wp.grad(lambda z: np.tanh(z[{s}]).sum() + (z * z).mean())({x})
"""
WRITES = """
{x}[{s}] = 1; {x}[{s}] += {x}[{s}]; {x}[..., {s}] *= 2; {x}[1:] = {x}[:-1]; {x}[k] = 0; {x} += {y}
{x}[i % len({x})] = 3; np.add.at({x}, i % len({x}), 1)
"""
SLICES = ["1:", ":-1", "1:-1", "2:", "::2", "1::3", "::-1", ":3", "-2:", "k:", ":k", "k:k + 2"]
PARAMETERS = ["a", "b", "u", "v", "i", "k"]


def _split(text):
    return [part for line in text.strip().splitlines() for part in line.split("; ")]


class SizedProgram:
    def __init__(self, seed):
        self._random = draw = random.Random(seed)
        self._layouts = [draw.choice("CCCFS") for _ in range(4)]
        self._third = draw.choice([(), (), (3,)])
        self._lines, self._names = [], PARAMETERS[:4]
        wanted = draw.randint(1, 6)
        while len(self._lines) < wanted or len(self._names) == 4:
            self._add_statement()
        self.source = self._source()

    def _add_statement(self):
        draw, is_write = self._random, self._random.random() < 0.15
        x, y = draw.choice(self._names[-3:] + self._names), draw.choice(self._names)
        text = draw.choice(_split(WRITES if is_write else EXPRESSIONS))
        text = text.format(x=x, y=y, a=draw.choice([0, -1]), s="{s}", c=draw.randint(1, 4))
        while "{s}" in text:
            text = text.replace("{s}", draw.choice(SLICES), 1)
        name = f"t{len(self._lines)}"
        before = self._lines, self._names
        self._lines = [*self._lines, text if is_write else f"{name} = {text}"]
        self._names = self._names + [name] * (not is_write)
        results = _attempt(_define(self._source()), self.arguments(12, 7, 2))
        if isinstance(results, Exception) or any(np.size(each) > 3000 for each in results):
            self._lines, self._names = before

    def _source(self):
        lines = [*self._lines, f"return [{', '.join(self._names[4:])}]"]
        return "\n    ".join([f"def f({', '.join(PARAMETERS)}):", *lines])

    def arguments(self, n, m, k):
        rng, made = np.random.default_rng([n, m]), []
        shapes = (*self._third, n, m), (n, m), (n,), (m,)
        for shape, layout in zip(shapes, self._layouts, strict=True):
            if layout == "S":
                made.append(rng.standard_normal((*shape[:-1], 2 * shape[-1] + 1))[..., 1::2])
            else:
                made.append(np.asarray(rng.standard_normal(shape), order=layout))
        return [*made, rng.integers(0, 1000, n), k]

    def check(self, largest=40, calls=8):
        draw, function = self._random, _define(self.source)
        sizes = [(draw.randint(2, largest), draw.randint(2, 40)) for _ in range(calls - 2)]
        sizes += [(draw.choice([0, 1, 9]), draw.choice([0, 1, 9])) for _ in range(2)]
        draw.shuffle(sizes)
        made = [self.arguments(n, m, draw.randint(0, 5)) for n, m in sizes]
        try:
            fused = assert_same_at_any_size(function, made)
            for args in made:
                _assert_numpys(fused, function, args)
        except Exception as error:
            error.add_note(f"{self.source}\nat {sizes}, laid out {self._layouts} {self._third}")
            raise


def _define(source):
    scope = {"np": np, "wp": wp, "windows": np.lib.stride_tricks.sliding_window_view}
    exec(source, scope)
    return scope["f"]


def _attempt(function, args):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*args)
    except ERRORS as error:
        return error


def _assert_numpys(fused, function, args):
    ours, theirs = [clone(x) for x in args], [clone(x) for x in args]
    found, expected = _attempt(fused, ours), _attempt(function, theirs)
    if isinstance(expected, Exception):
        # An index from the data is checked only by a call that has passed all other checks.
        kinds = IndexError | ValueError if isinstance(expected, IndexError) else type(expected)
        assert isinstance(found, kinds), found
        assert outcome(lambda *_: None, ours) == outcome(lambda *_: None, args), "it wrote"
        return
    if isinstance(found, Exception):
        raise found
    for actual, wanted in zip([*found, *ours], [*expected, *theirs], strict=True):
        scale = np.max(np.abs(wanted), initial=1, where=np.isfinite(wanted))
        np.testing.assert_allclose(actual, wanted, 1e-7, 1e-9 * scale, strict=True)
