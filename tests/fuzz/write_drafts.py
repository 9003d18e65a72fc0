"""The arguments and operands of programs that write to a few small arrays.

Values start as small whole numbers, and a line is kept only if all stay finite. What NumPy leaves
unspecified is ruled out by looking at the values, so the comparison is exact. Shapes, keys and
arithmetic come from short lists: then writes often meet, and most kernels are already compiled.
"""

import math

import numpy as np
from drafts import Draft, Unfit
from layouts import strided

SHAPES = [
    (4,),
    (8,),
    (4, 4),
    (6,),
    (3, 4),
    (8,),
    (4, 4),
    (2, 3, 4),
    (8, 8),
    (40,),
    (20, 16),
    (300,),
]
TABLES = [(20, 16), (40,), (8, 8), (300,), (6, 8, 4)]  # much larger than most writes to them
RARE_SHAPES = [(), (1,), (0, 4), (4, 1), (2, 2, 2, 4), (5000,), (96, 64), (600, 3)]
LAYOUTS = ["C", "F", "any", "any", "field", "broadcast"]
DTYPES = ["f8", "i8", "f4", "i4", "u1", "?", "f2", "i1", "i2", "u2", "u4", "u8", ">f8", ">i4"]
SLICES = [":", "1:", ":-1", ":2", "2:", "1:-1", "-2:", "::2", "1::2", "::-1", "1:3", "-2::-2"]
ALIASES = ["{}", "{}[...]", "{}[::-1]", "{}.T", "{}[1:]", "{}[0, ...]"]
SPLITS = [("::2", "1::2"), (":2", "2:"), ("1:", ":-1"), ("..., ::2", "..., 1::2")]


class WriteDraft(Draft):
    def __init__(self, draw, shapes=SHAPES, favourite="a0"):
        """`favourite` is the variable that takes the most writes."""
        super().__init__(most=13_000)
        self.usual_shape = draw.choice(RARE_SHAPES[3:] if draw.chance(0.06) else shapes)
        self.usual_dtype = draw.choice(DTYPES if draw.chance(0.3) else DTYPES[:2])
        self.usual_layout = draw.choice(["C", "C", "C", "C", "F", "any"])
        self.places = []  # expressions for the views that were read or written so far
        self.saved = {}  # by variable, the place that it was taken from
        self.indices = []
        self.favourite = favourite

    def add_argument(self):
        draw = self.draw
        if self.tags and draw.chance(0.12):
            return self._add_alias(self.pick())
        shape = draw.choice(SHAPES + RARE_SHAPES) if draw.chance(0.15) else self.usual_shape
        dtype = draw.choice(DTYPES) if draw.chance(0.1) else self.usual_dtype
        layout = draw.choice(LAYOUTS) if draw.chance(0.15) else self.usual_layout
        return self.array(self._new(shape, dtype, layout))

    def _new(self, shape, dtype, layout):
        start = 5 * len(self.memory)
        spread = "% 5 % 2" if dtype == "?" else "% 37" if dtype[0] == "u" else "% 37 - 9"

        def values(count):
            return f"np.arange({start}, {start + count}) * 11 {spread}"

        return strided(self, shape, dtype, values, layout)

    def _add_alias(self, x):
        if not self[x].ndim:
            return self.array(x)
        if self.draw.chance(0.4):
            first, second = self.draw.choice(SPLITS)
            self.array(f"{x}[{second}]")
            return self.prepare(f"{x} = {x}[{first}]")
        return self.array(self.draw.choice(ALIASES if self[x].size else ALIASES[:2]).format(x))

    def results(self):
        """Often few, and only read, since a value that is not returned need not be stored."""
        share = self.draw.choice([1, 0.5, 0.5, 0])
        odds = {name: share if name[0] == "v" else 0.05 for name in self.tags}
        names = [name for name in self.tags if self.draw.chance(odds[name])]
        results = [f"{name} + {name}" if self.draw.chance(0.3) else name for name in names]
        if self.favourite in self.tags and self.favourite not in (*self.parameters, *names):
            results.append(f"{self.favourite} + True")
        return results

    def destination(self, result):
        """New memory, or part of an argument."""
        value = self[result]
        if not self.draw.chance(0.1) or not np.ndim(value):
            return None
        part = self.part(value.shape, [name for name in self.parameters if name in self.tags])
        if part and self[part].dtype == value.dtype and self[part].flags.writeable:
            return part
        return self._new(
            value.shape, value.dtype.str.lstrip("<|"), self.draw.choice(["C", "F", "any"])
        )

    def subject(self):
        """Most often the favourite, so that it takes several writes."""
        arrays = [name for name in self.tags if np.ndim(self[name]) and self[name].size]
        chosen = self.pick(arrays)
        return chosen if self.draw.chance(0.35) or self.favourite not in arrays else self.favourite

    def is_acceptable(self):
        """A NaN's bits are unspecified, and a view as integers would show them."""
        values = (x for x in self.scope.values() if isinstance(x, np.ndarray | np.generic))
        finite = all(np.isfinite(x).all() for x in values if x.dtype.kind == "f")
        return finite and super().is_acceptable()

    # Places

    def axis(self, x):
        return self.draw.choice(range(self[x].ndim))

    def position(self, extent):
        """An index along an axis. Now and then it is out of range, and the program must raise."""
        if self.draw.chance(0.02):
            self.may_fail = True
            return self.draw.choice([extent, -extent - 1])
        return self.draw.choice([0, -1, 1, 2, -2, extent // 2, -extent]) % (2 * extent) - extent

    def row(self, extent):
        """An integer that is known only when the function runs."""
        if self.draw.chance(0.25) and extent:
            if self.draw.chance(0.5) and self.indices:
                return f"{self.draw.choice(self.indices)}[0] % {extent}"
            return f"{self.pick()}.argmax() % {extent}"
        return self.parameter("k", f"np.int64({self.position(extent)})")

    def key(self, x):
        def item(extent):
            kind = self.draw.choice(["slice"] * 8 + ["int", "int", "row"])
            if kind == "slice":
                return self.draw.choice(SLICES)
            return self.row(extent) if kind == "row" else str(self.draw.choice([0, -1, 1]))

        shape = self.shape(x)
        axis = self.axis(x)
        if len(shape) > 1 and self.draw.chance(0.3):
            return ", ".join(map(item, shape))
        return ":, " * axis + item(shape[axis])

    def place(self, x):
        """An expression for a part of `x`, or for a part that was used before."""
        if self.draw.chance(0.25) and self.places:
            return self.draw.choice(self.places)
        place = f"{x}[{self.key(x)}]"
        self.places.append(self.checked(place))
        return place

    def checked(self, expression):
        self[expression]
        return expression

    def target(self, x):
        place = self.place(x)
        self.writes_to(place.partition("[")[0])
        return place

    def whole_or_part(self, x):
        """An array to write to."""
        place = self.target(x) if self.draw.chance(0.4) else x
        place = place if np.ndim(self[place]) and self[place].size else x
        self.writes_to(place)
        return place

    def index(self, x, axis, count=None):
        """A vector of indices, often with duplicates: an argument, a list, or from an array."""
        extent = self.shape(x)[axis]
        count = count or self.draw.choice([3, 3, 3, 2, 1, 8, 40])
        kind = self.draw.choice(
            ["argument", "argument", "again", "again", "constant", *["computed"] * 2]
        )
        if kind == "computed":
            source = self.subject()
            if self[source].size >= count and self.fits(source, np.dtype(int)):
                # If these are out of range, that shows only once the earlier writes are done.
                self.may_fail |= (is_wild := self.draw.chance(0.15))
                end = f"% {extent} + {extent - 1}" if is_wild else f"% {extent}"
                return f"({source}.ravel()[:{count}].astype(int) {end})"
        for name in self.indices if kind == "again" else ():
            if (
                self[name].size == count
                and -extent <= self[name].min() <= self[name].max() < extent
            ):
                return name
        values = [self.position(extent) for _ in range(min(count, 3))]
        values += [(values[0] + 7 * n * n // 3) % extent for n in range(3, count)]
        if kind == "constant":
            return f"np.array({values})"
        narrow = self.draw.choice(["i4", "i2", "u4" if min(values) >= 0 else "i4"])
        dtype = f", '{narrow}'" if self.draw.chance(0.05) else ""
        self.indices.append(self.parameter("i", f"np.array({values}{dtype})"))
        return self.indices[-1]

    def mask(self, shape):
        """One that depends on the data, or on nothing."""
        if self.draw.chance(0.15):
            return f"(np.arange({math.prod(shape)}).reshape({shape}) % 3 == 0)"
        source = self.part(shape)
        if source is None:
            return self.parameter("c", f"np.arange({math.prod(shape)}).reshape({shape}) % 3 > 0")
        return f"({source} > {0 if self[source].dtype == bool else self.draw.choice([7, 0])})"

    # Values

    def part(self, shape, names=None):
        """A variable or a view of one, of exactly this shape; None if the one picked has none."""
        x = self.pick(names)
        if self.shape(x) == shape and not self.draw.chance(0.25):
            return x
        if self.draw.chance(0.15) and self[x].ndim > 1:
            x += ".T"
        extents = self.shape(x)
        extra = len(extents) - len(shape)
        pairs = list(zip(extents[extra:], shape, strict=False))
        if extra < 0 or not extents or 0 in extents or any(have < need for have, need in pairs):
            return None
        rows = [self.draw.choice(["0", "-1", "1" if n > 1 else "0"]) for n in extents[:extra]]
        return f"{x}[{', '.join([*rows, *(self._window(*pair) for pair in pairs)])}]"

    def _window(self, extent, count):
        spare = extent - count
        options = [f":{count}", f"{spare}:", f"{spare // 2}:{spare // 2 + count}"]
        options.append(f":{-count - 1}:-1")
        if extent >= 2 * count:
            options.append(f"1:{2 * count}:2")
        return self.draw.choice(options if spare else [":", "::-1"])

    def number(self, dtype):
        if dtype.kind == "b":
            return self.draw.choice(["True", "False"])
        value = self.draw.choice([7, 3, 1, 0, 7, 2])
        if not self.draw.chance(0.1):
            return str(value)
        is_python = self.draw.chance(0.5) and dtype.kind == "f"
        return self.parameter("s", f"{value}.0" if is_python else f"np.{dtype.name}({value})")

    def value(self, target, shape=None):
        """What can be assigned to `target`, or to a `shape` of its elements."""
        shape = self.shape(target) if shape is None else shape
        dtype = self[target].dtype
        kind = self.draw.choice(["number", "part", "part", "part", "sum", "sum", "smaller"])
        value = None if kind == "number" else self.part(shape[kind == "smaller" :])
        if value is None:
            return self.number(dtype)
        if kind == "sum":
            other = self.draw.chance(0.5) and self.part(shape)
            value = f"({value} + {other or self.number(dtype)})"
        return value if self.fits(value, dtype) else f"({value} > 0)"

    def operand(self, target, shape=None):
        """A value that an in-place operator can combine with `target`."""
        value, dtype = self.value(target, shape), self[target].dtype.newbyteorder("=")
        if np.result_type(self[value], dtype) == dtype:
            return value
        if dtype.kind != "f" or self[value].dtype.kind != "f":
            return f"{value}.astype('{dtype.name}')"
        return value

    def apart(self, value, target):
        """For NumPy's routines that do not guard against an operand that overlaps their target."""
        return f"{value}.copy()" if np.shares_memory(self[value], self[target]) else value

    def fits(self, x, dtype):
        """Whether casting is specified: it is not for a float outside an integer's range."""
        values = np.asarray(self[x])
        if dtype.kind not in "iu" or not values.size:
            return True
        if values.dtype.kind != "f" and values.ndim:
            return True
        limits = np.iinfo(dtype)
        return limits.min <= values.min().item() and values.max().item() <= limits.max

    def require_exact_sums(self, *operands, power=1):
        """Any order of adding them, or their products by `power`, must give the same floats."""
        dtype = np.result_type(*(self[x] for x in operands))
        if dtype.kind == "f":
            sizes = np.concatenate([np.ravel(self[x]) for x in operands], dtype=float)
            total = (abs(sizes) ** power).sum()
            if (sizes % 1).any() or total > 2.0 ** np.finfo(dtype).nmant:
                raise Unfit

    def require_unsigned_zeros(self, *operands):
        """Which of 0.0 and -0.0 is the larger is unspecified."""
        if any((np.signbit(self[x]) & (self[x] == 0)).any() for x in operands):
            raise Unfit
