"""The arguments and operands of programs that compute, on any shapes, dtypes and strides."""

import functools
import math

import numpy as np
from drafts import Draft
from layouts import strided

DTYPES = [*["f8", "f4"] * 4, "i8", "u8", "i4", "u4", "i2", "u2", "i1", "u1", "?", "f2"]
SHORT = [2, 3, 1, 1, 2, 3, 4, 5, 7, 8, 9]
MEDIUM = [15, 16, 17, 31, 32, 33, 63, 64, 65, 100, 129]
LONG = [255, 256, 1000, 1025, 4096, 4099, 10_000, 70_001]
NUMBERS = [
    "1",
    "t",
    "t",
    "0",
    "2",
    "-3",
    "7",
    "0.5",
    "-1.25",
    "True",
    "np.float32(3)",
    "np.int8(-2)",
]


class ComputeDraft(Draft):
    def __init__(self, draw, most):
        """`most` bounds the elements of an argument."""
        super().__init__(4 * most)
        pools = [SHORT, SHORT, SHORT, MEDIUM, MEDIUM, LONG]
        shape = [draw.choice(draw.choice(pools)) for _ in range(draw.between(1, 4))]
        while math.prod(shape) > most:
            shape[shape.index(max(shape))] //= 3
        self.first_shape = (0, *shape[1:]) if draw.chance(0.02) else tuple(shape)
        self.prepare(f"t = {draw.choice([1.25, 0.0, -3.0])}")
        self.parameters.append("t")

    def add_argument(self):
        """Each broadcasts to the first."""
        draw, shape = self.draw, self.first_shape
        if self.tags:
            kept = shape[draw.choice([0, 0, 0, 1, len(shape)]) :]
            shape = tuple(1 if draw.chance(0.2) else extent for extent in kept)
        dtype = draw.choice(DTYPES)
        layout = draw.choice(["C", "C", "C", "F", "any", "any", "broadcast"])
        self.array(strided(self, shape, dtype, functools.partial(self._values, dtype), layout))

    def _values(self, dtype, count):
        rng = f"np.random.default_rng({self.draw.byte()})"
        if dtype == "?":
            return f"{rng}.random({count}) < {self.draw.choice([0.5, 0.01, 0.99])}"
        is_extreme = self.draw.chance(0.25)
        if dtype[0] != "f":
            limits = np.iinfo(dtype)
            low, high = (limits.min, limits.max) if is_extreme else (max(limits.min, -9), 9)
            return f"{rng}.integers({low}, {high}, {count}, '{dtype}', endpoint=True)"
        values = f"{rng}.normal(0, 4, {count})"
        if is_extreme:
            rare = f"{rng}.random({count}) < {max(2 / max(count, 10), 0.001):.3f}"
            specials = f"np.resize([np.nan, np.inf, -np.inf, -0.0], {count})"
            return f"np.where({rare}, {specials}, {values})"
        return values if self.draw.chance(0.67) else f"{values}.round()"

    def results(self):
        *others, last = self.tags
        return [*(name for name in others if self.draw.chance(1 / len(self.tags))), last]

    def subject(self):
        """Most often a recent variable."""
        return self.pick(list(self.tags)[-self.draw.choice([1, 2, len(self.tags)]) :])

    def fitting(self, shape, grow=False):
        """An operand that broadcasts to `shape` or, if it may `grow`, with it."""

        def fits(other):
            pairs = zip(other[::-1], shape[::-1], strict=False)
            agree = all(a in (1, b) or (grow and b == 1) for a, b in pairs)
            if not agree or not (grow or len(other) <= len(shape)):
                return False
            return math.prod(np.broadcast_shapes(other, shape)) <= self.most

        names = [name for name in self.tags if fits(self.shape(name))]
        if names and not self.draw.chance(0.2):
            return self.pick(names)
        return self.draw.choice(NUMBERS)

    def axis(self, x):
        return self.draw.choice(range(len(self.shape(x))))

    def axes(self, x):
        rank = len(self.shape(x))
        return tuple(self.draw.sample(range(rank), self.draw.between(min(rank, 1), rank)))

    def key(self, x):
        def item(extent):
            start, step = self.draw.between(0, 2), self.draw.choice([2, 3, -1, -2])
            cut = self.draw.between(-extent, max(extent - 1, 0))
            options = [":", ":", "1:", ":-1", "1:-1", f"{start}::{abs(step)}", f"::{step}"]
            return self.draw.choice([*options, f"{cut}", f"{cut}:", f":{cut}", "None, :"])

        return ", ".join(map(item, self.shape(x))) or "..."

    def mask(self, x):
        return f"({x} {self.draw.choice(['>', '<=', '!='])} {self.draw.choice([0, 1, 3])})"

    def whole(self, x):
        """Small whole numbers, in a dtype that sums them exactly."""
        if self[x].dtype.kind != "f":
            return x
        return f"np.rint(np.clip({x}, -3, 3)).astype(np.result_type({x}, 'f4'))"

    def indices(self, x, axis):
        """A vector of valid indices along an axis, computed from an array."""
        source, extent = self.subject(), self.shape(x)[axis]
        room = self.most * extent // max(self[x].size, 1)
        count = min(self.draw.choice([1, 5, 40, self.most // 4]), room)
        numbers = f"np.nan_to_num({source}.ravel()[:{count}] * 7.0).clip(-999, 999).astype(int)"
        return f"({numbers} * 37 % {2 * extent} - {extent})"
