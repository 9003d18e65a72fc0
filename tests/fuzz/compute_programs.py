"""Programs that compute, with exact results, so that any difference from NumPy is a fault.

Floats are made whole and small before they are summed, so the order of a sum does not matter, and
zeros lose their sign wherever that is unspecified.
"""

import functools
import math

import numpy as np
from compute_drafts import DTYPES, ComputeDraft
from drafts import drafted
from hypothesis import strategies as st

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


def unary(p, x):
    return f"np.{p.draw.choice(UNARY)}({x})"


def costly(p, x):
    """Fused on their own, these give the same bits as they do inside a program."""
    return f"wp.fuse(np.{p.draw.choice(COSTLY)})({x}).copy()"


def binary(p, x):
    operands = p.draw.sample([x, p.fitting(p.shape(x), grow=True)], 2)
    return f"np.{p.draw.choice(BINARY)}({', '.join(operands)})"


def choice(p, x):
    y, z = p.fitting(p.shape(x), grow=True), p.fitting(p.shape(x))
    extreme = p.draw.choice(["maximum", "minimum", "fmax"])
    return p.draw.choice([f"np.where({p.mask(x)}, {y}, {z})", f"np.{extreme}({x}, {y}) + False"])


def cast(p, x):
    dtype = p.draw.choice(DTYPES)
    if p[x].dtype.kind == "f" and dtype[0] in "iu":
        x = f"np.nan_to_num({x}).clip({0 if dtype[0] == 'u' else -100}, 100)"
    return f"{x}.astype('{dtype}')"


def view(p, x):
    return f"{x}[{p.key(x)}]"


def stencil(p, x):
    lead = ":, " * p.axis(x)
    return f"{x}[{lead}2:] + {x}[{lead}:-2] * {x}[{lead}1:-1]"


def rearrangement(p, x):
    shape, axis = p.shape(x), p.axis(x)
    factor = p.draw.choice([2, 3, 4, 5, 16])
    return p.draw.choice(
        [
            f"{x}.transpose({p.draw.sample(range(len(shape)), len(shape))})",
            f"{x}.reshape({(*shape[:axis], -1)})",
            f"{x}.reshape({(*shape[:axis], -1, factor, *shape[axis + 1 :])})",
            f"{x}.reshape({shape[::-1]})",
            f"{x}.ravel('{p.draw.choice('CFK')}')",
            f"np.flip({x}, {p.axes(x)})",
            f"np.lib.stride_tricks.sliding_window_view({x}, {min(factor, 3)}, {axis})",
            f"np.broadcast_to({x}, {(2, *shape)})",
            f"{x}.diagonal({p.draw.between(-1, 1)})",
        ]
    )


def copies(p, x):
    shape, axis = p.shape(x), p.axis(x)
    other = f"np.broadcast_to({p.fitting(shape)}, {shape})"
    widths = [(p.draw.between(0, 2), p.draw.between(0, 2)) for _ in shape]
    mode = p.draw.choice(["constant", "edge", "wrap", "reflect"])
    return p.draw.choice(
        [
            f"np.concatenate([{x}, {other}], {axis})",
            f"np.stack([{other}, {x}], {p.draw.between(0, len(shape))})",
            f"np.roll({x}, {p.draw.between(-3, 3)}, {p.draw.choice([axis, None])})",
            f"np.pad({x}, {widths}, '{mode}')",
            f"np.tile({x}, {[1 + (k == axis) for k in range(len(shape))]})",
            f"np.repeat({x}, {p.draw.between(2, 3)}, {axis})",
            f"np.diff({x}, axis={axis})",
            f"np.triu({x})" if len(shape) > 1 else f"np.outer({x}, {x}[:3])",
            f"np.zeros_like({x})",
            f"np.full({shape}, {p.fitting(shape)})",
            f"np.arange({math.prod(shape)}).reshape({shape})",
        ]
    )


def reduction(p, x):
    axes, keep = p.axes(x), f"keepdims={p.draw.chance(0.5)}"
    position = f"{p.draw.choice([None, *axes])}, {keep}"
    return p.draw.choice(
        [
            *[f"{p.whole(x)}.sum({axes}, {keep}) + False"] * 3,
            f"np.nansum({p.whole(x)}, {axes}, where={p.mask(x)}) + False",
            f"{p.whole(x)}.astype('f4').clip(-9, 9).mean({axes}, {keep}) + False",
            f"np.sign({x}).prod({axes}, {keep}) + False",
            f"{x}.{p.draw.choice(['min', 'max'])}({axes}, {keep}) + False",
            f"np.nanmax({x}, {axes}, {keep}) + False",
            f"{x}.{p.draw.choice(['argmin', 'argmax'])}({position})",
            f"{p.mask(x)}.{p.draw.choice(['any', 'all', 'sum'])}({axes}, {keep})",
            f"{p.whole(x)}[{p.mask(x)}].sum() + False",
            f"{x} - ({x}.max({axes}, keepdims=True) + False)",
        ]
    )


def scan(p, x):
    axis = p.axis(x)
    sums = f"{p.whole(x)}.cumsum({p.draw.choice([axis, axis, None])}) + False"
    return p.draw.choice([sums, sums, f"np.maximum.accumulate({x}, {axis}) + False"])


def product(p, x):
    finite = f"np.nan_to_num({p.whole(x)})"
    return f"{finite} @ {finite}[..., :{p.draw.choice([1, 3, 20])}, :].mT + False"


def gather(p, x):
    axis = p.axis(x)
    return f"{x}[{':, ' * axis}{p.indices(x, axis)}]"


def _value_for(p, x, shape):
    value = p.fitting(shape)
    if np.result_type(p[value]).kind == "f" != p[x].dtype.kind:
        return f"np.greater({value}, 0)"
    return f"np.copy({value})"


def assignment(p, x):
    target = f"{x}[{p.key(x)}]"
    return f"{target} = {_value_for(p, x, p.shape(target))}"


def shift(p, x):
    lead = ":, " * p.axis(x)
    to, source = p.draw.choice([("1:", ":-1"), (":-1", "1:"), (":", "::-1"), ("0", "-1")])
    return f"{x}[{lead}{to}] {p.draw.choice(['=', '+='])} {x}[{lead}{source}]"


def update(p, x):
    target = f"{x}[{p.draw.choice(['...', p.key(x)])}]"
    return f"{target} {p.draw.choice('+-*')}= {p.fitting(p.shape(target))}"


def masked_assignment(p, x):
    mask = p.mask(f"np.broadcast_to({p.fitting(p.shape(x))}, {p.shape(x)})")
    return f"{x}[{mask}] = " + p.draw.choice(["1", f"{x}[{mask}] * {x}[{mask}]"])


def scatter(p, x):
    axis = p.axis(x)
    key = f"np.s_[{':, ' * axis}{p.indices(x, axis)}]"
    value = _value_for(p, x, p.shape(f"{x}[{key}]"))
    if p[x].dtype.kind in "iu" and p[x].flags.writeable and p.draw.chance(0.6):
        return f"np.add.at({x}, {key}, {value}.astype({x}.dtype))"
    return f"{x}[{key}] = {value}"


def _named(expression):
    return functools.wraps(expression)(lambda p, x: p.let(expression(p, x)))


EXPRESSIONS = [
    *[binary] * 4,
    *[view, rearrangement, copies, reduction] * 2,
    *(unary, costly, costly, choice, cast, stencil, reduction, scan, product, gather),
]
WRITES = [assignment, assignment, shift, update, masked_assignment, scatter]


def compute_programs(lowered, most=3000, longest=12):
    """`most` bounds the elements of an argument."""
    start = functools.partial(ComputeDraft, most=most)
    statements = [*map(_named, EXPRESSIONS), *WRITES]
    return st.one_of(
        [drafted(start, statements, lowered, runs, longest=longest) for runs in (1, 2)]
    )
