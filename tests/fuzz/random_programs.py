"""Writes random NumPy programs whose results are exact, so that any difference is a fault.

NumPy runs each statement as it is written. That gives the next one its shapes and dtypes, and
weeds out those that NumPy refuses. Floats are made whole and small before they are summed, so the
order of a sum does not matter, and zeros lose their sign wherever that is unspecified.
"""

import math
import warnings

import numpy as np
from random_arrays import DTYPES, moved, ordinary_bytes, random_array, random_shape
from support.agreement import assert_same, define, fused

import weavepy as wp

UNARY = [
    *("negative", "absolute", "square", "sqrt", "sign", "floor", "ceil", "rint", "trunc", "copy"),
    *("isnan", "isfinite", "invert", "logical_not", "nan_to_num", "bitwise_count"),
]
BINARY = [
    *("add", "subtract", "multiply") * 2,
    *("divide", "floor_divide", "remainder", "fmod", "heaviside", "gcd"),
    *("less", "greater_equal", "equal", "not_equal", "logical_and", "logical_xor"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"),
]
COSTLY = ["tanh", "exp", "sin", "log1p"]
NUMBERS = [
    "t",
    "t",
    "0",
    "1",
    "2",
    "-3",
    "7",
    "0.5",
    "-1.25",
    "True",
    "np.float32(3)",
    "np.int8(-2)",
]


class Program:
    def __init__(self, random, most):
        """`most` bounds the elements of an argument."""
        self.random, self.most = random, most
        shape = random_shape(random, most)
        self.arguments = {"a0": random_array(random, shape)}
        for number in range(1, random.randint(2, 4)):
            kept = shape[random.choice([0, 0, 0, 1, len(shape)]) :]
            smaller = tuple(1 if random.random() > 0.8 else extent for extent in kept)
            self.arguments[f"a{number}"] = random_array(random, smaller)
        self.values = {name: moved(x, ordinary_bytes) for name, x in self.arguments.items()}
        self.arguments["t"] = random.choice([0.0, 1.25, -3.0])
        # Fused on their own, costly functions give the same bits as they do inside a program.
        self.helpers = {name: wp.fuse(getattr(np, name)) for name in COSTLY}
        self.lines = []
        for _ in range(random.randint(1, random.choice([6, 12, 24]))):
            self._add(random.choice(STATEMENTS))
        names = list(self.values)
        results = {names[-1], *random.sample(names, random.randint(0, 2))}
        self.source = "\n".join([*self.lines, ", ".join(sorted(results)) + ","])

    def __repr__(self):
        *arrays, (_, number) = self.arguments.items()
        layouts = (f"# {name}: {x.dtype}{x.shape} {x.strides}" for name, x in arrays)
        return "\n".join(["", *layouts, f"# t: {number}", self.source])

    def check(self, allocate=ordinary_bytes):
        function = define(self.source, self.arguments, **self.helpers)
        ours = [moved(x, allocate) for x in self.arguments.values()]
        theirs = [moved(x, ordinary_bytes) for x in self.arguments.values()]
        with warnings.catch_warnings(action="ignore"):
            expected = function(*theirs)
        assert_same(fused(function, *ours), expected)
        assert_same(ours, theirs)
        for array in ours[:-1]:
            if array.size and array.flags.writeable:
                array[...] = 0
                assert not array.base.any(), "a byte between the elements was written"

    def _add(self, statement):
        name = f"v{len(self.lines)}"
        try:
            with warnings.catch_warnings(action="ignore"):
                line = statement(self, self.pick())
                line = line if statement in WRITES else f"{name} = {line}"
                scope = self.scope()
                exec(line, scope)
        except (ArithmeticError, IndexError, TypeError, ValueError):
            return
        if name in scope:
            if scope[name].size > 4 * self.most:
                return
            self.values[name] = scope[name]
        self.lines.append(line)

    def scope(self):
        return {"np": np, "t": self.arguments["t"], **self.helpers, **self.values}

    # Choices

    def pick(self):
        """A variable, most often a recent one."""
        names = list(self.values)
        return self.random.choice(names[-self.random.choice([1, 2, len(names)]) :])

    def shape(self, x):
        return np.shape(eval(x, self.scope()))

    def fitting(self, shape, grow=False):
        """An operand that broadcasts to `shape` or, if it may `grow`, with it."""

        def fits(other):
            pairs = zip(other[::-1], shape[::-1], strict=False)
            agree = all(a in (1, b) or (grow and b == 1) for a, b in pairs)
            if not agree or not (grow or len(other) <= len(shape)):
                return False
            return math.prod(np.broadcast_shapes(other, shape)) <= 4 * self.most

        names = [name for name, value in self.values.items() if fits(value.shape)]
        if names and self.random.random() < 0.8:
            return self.random.choice(names)
        return self.random.choice(NUMBERS)

    def axis(self, x):
        return self.random.randrange(len(self.shape(x)))

    def axes(self, x):
        rank = len(self.shape(x))
        return tuple(self.random.sample(range(rank), self.random.randint(min(rank, 1), rank)))

    def key(self, x):
        def item(extent):
            start, step = self.random.randint(0, 2), self.random.choice([2, 3, -1, -2])
            cut = self.random.randint(-extent, max(extent - 1, 0))
            options = [":", ":", "1:", ":-1", "1:-1", f"{start}::{abs(step)}", f"::{step}"]
            return self.random.choice([*options, f"{cut}", f"{cut}:", f":{cut}", "None, :"])

        return ", ".join(map(item, self.shape(x))) or "..."

    def mask(self, x):
        return f"({x} {self.random.choice(['>', '<=', '!='])} {self.random.choice([0, 1, 3])})"

    def whole(self, x):
        """Small whole numbers, in a dtype that sums them exactly."""
        if self.values[x].dtype.kind != "f":
            return x
        return f"np.rint(np.clip({x}, -3, 3)).astype(np.result_type({x}, 'f4'))"

    def indices(self, x, axis):
        """A vector of valid indices along an axis, computed from an array."""
        source, extent = self.pick(), self.shape(x)[axis]
        room = 4 * self.most * extent // max(self.values[x].size, 1)
        count = min(self.random.choice([1, 5, 40, self.most]), room)
        numbers = f"np.nan_to_num({source}.ravel()[:{count}] * 7.0).clip(-999, 999).astype(int)"
        return f"({numbers} * 37 % {2 * extent} - {extent})"


def unary(p, x):
    return f"np.{p.random.choice(UNARY)}({x})"


def costly(p, x):
    return f"{p.random.choice(COSTLY)}({x}).copy()"


def binary(p, x):
    operands = p.random.sample([x, p.fitting(p.shape(x), grow=True)], 2)
    return f"np.{p.random.choice(BINARY)}({', '.join(operands)})"


def choice(p, x):
    y, z = p.fitting(p.shape(x), grow=True), p.fitting(p.shape(x))
    extreme = p.random.choice(["maximum", "minimum", "fmax"])
    return p.random.choice([f"np.where({p.mask(x)}, {y}, {z})", f"np.{extreme}({x}, {y}) + False"])


def cast(p, x):
    dtype = p.random.choice(DTYPES)
    if p.values[x].dtype.kind == "f" and dtype[0] in "iu":
        x = f"np.nan_to_num({x}).clip({0 if dtype[0] == 'u' else -100}, 100)"
    return f"{x}.astype('{dtype}')"


def view(p, x):
    return f"{x}[{p.key(x)}]"


def stencil(p, x):
    lead = ":, " * p.axis(x)
    return f"{x}[{lead}2:] + {x}[{lead}:-2] * {x}[{lead}1:-1]"


def rearrangement(p, x):
    shape, axis = p.shape(x), p.axis(x)
    factor = p.random.choice([2, 3, 4, 5, 16])
    return p.random.choice(
        [
            f"{x}.transpose({p.random.sample(range(len(shape)), len(shape))})",
            f"{x}.reshape({(*shape[:axis], -1)})",
            f"{x}.reshape({(*shape[:axis], -1, factor, *shape[axis + 1 :])})",
            f"{x}.reshape({shape[::-1]})",
            f"{x}.ravel('{p.random.choice('CFK')}')",
            f"np.flip({x}, {p.axes(x)})",
            f"np.lib.stride_tricks.sliding_window_view({x}, {min(factor, 3)}, {axis})",
            f"np.broadcast_to({x}, {(2, *shape)})",
            f"{x}.diagonal({p.random.randint(-1, 1)})",
        ]
    )


def copies(p, x):
    shape, axis = p.shape(x), p.axis(x)
    other = f"np.broadcast_to({p.fitting(shape)}, {shape})"
    widths = [(p.random.randint(0, 2), p.random.randint(0, 2)) for _ in shape]
    mode = p.random.choice(["constant", "edge", "wrap", "reflect"])
    return p.random.choice(
        [
            f"np.concatenate([{x}, {other}], {axis})",
            f"np.stack([{other}, {x}], {p.random.randint(0, len(shape))})",
            f"np.roll({x}, {p.random.randint(-3, 3)}, {p.random.choice([axis, None])})",
            f"np.pad({x}, {widths}, '{mode}')",
            f"np.tile({x}, {[1 + (k == axis) for k in range(len(shape))]})",
            f"np.repeat({x}, {p.random.randint(2, 3)}, {axis})",
            f"np.diff({x}, axis={axis})",
            f"np.triu({x})" if len(shape) > 1 else f"np.outer({x}, {x}[:3])",
            f"np.zeros_like({x})",
            f"np.full({shape}, {p.fitting(shape)})",
            f"np.arange({math.prod(shape)}).reshape({shape})",
        ]
    )


def reduction(p, x):
    axes, keep = p.axes(x), f"keepdims={p.random.random() < 0.5}"
    position = f"{p.random.choice([None, *axes])}, {keep}"
    return p.random.choice(
        [
            *[f"{p.whole(x)}.sum({axes}, {keep}) + False"] * 3,
            f"np.nansum({p.whole(x)}, {axes}, where={p.mask(x)}) + False",
            f"{p.whole(x)}.astype('f4').clip(-9, 9).mean({axes}, {keep}) + False",
            f"np.sign({x}).prod({axes}, {keep}) + False",
            f"{x}.{p.random.choice(['min', 'max'])}({axes}, {keep}) + False",
            f"np.nanmax({x}, {axes}, {keep}) + False",
            f"{x}.{p.random.choice(['argmin', 'argmax'])}({position})",
            f"{p.mask(x)}.{p.random.choice(['any', 'all', 'sum'])}({axes}, {keep})",
            f"{p.whole(x)}[{p.mask(x)}].sum() + False",
            f"{x} - ({x}.max({axes}, keepdims=True) + False)",
        ]
    )


def scan(p, x):
    axis = p.axis(x)
    sums = f"{p.whole(x)}.cumsum({p.random.choice([axis, axis, None])}) + False"
    return p.random.choice([sums, sums, f"np.maximum.accumulate({x}, {axis}) + False"])


def product(p, x):
    finite = f"np.nan_to_num({p.whole(x)})"
    return f"{finite} @ {finite}[..., :{p.random.choice([1, 3, 20])}, :].mT + False"


def gather(p, x):
    axis = p.axis(x)
    return f"{x}[{':, ' * axis}{p.indices(x, axis)}]"


def _value_for(p, x, shape):
    value = p.fitting(shape)
    if np.result_type(eval(value, p.scope())).kind == "f" != p.values[x].dtype.kind:
        return f"np.greater({value}, 0)"
    return f"np.copy({value})"


def assignment(p, x):
    target = f"{x}[{p.key(x)}]"
    return f"{target} = {_value_for(p, x, p.shape(target))}"


def shift(p, x):
    lead = ":, " * p.axis(x)
    to, source = p.random.choice([("1:", ":-1"), (":-1", "1:"), (":", "::-1"), ("0", "-1")])
    return f"{x}[{lead}{to}] {p.random.choice(['=', '+='])} {x}[{lead}{source}]"


def update(p, x):
    target = f"{x}[{p.random.choice(['...', p.key(x)])}]"
    return f"{target} {p.random.choice('+-*')}= {p.fitting(p.shape(target))}"


def masked_assignment(p, x):
    mask = p.mask(f"np.broadcast_to({p.fitting(p.shape(x))}, {p.shape(x)})")
    return f"{x}[{mask}] = " + p.random.choice(["1", f"{x}[{mask}] * {x}[{mask}]"])


def scatter(p, x):
    axis = p.axis(x)
    key = f"np.s_[{':, ' * axis}{p.indices(x, axis)}]"
    value = _value_for(p, x, p.shape(f"{x}[{key}]"))
    if p.values[x].dtype.kind in "iu" and p.values[x].flags.writeable and p.random.random() < 0.6:
        return f"np.add.at({x}, {key}, {value}.astype({x}.dtype))"
    return f"{x}[{key}] = {value}"


WRITES = [assignment, assignment, shift, update, masked_assignment, scatter]
STATEMENTS = [
    *[binary] * 4,
    *[view, rearrangement, copies, reduction] * 2,
    *(unary, costly, costly, choice, cast, stencil, reduction, scan, product, gather),
    *WRITES,
]
