"""Programs that write to their arguments and to their own arrays, in every way that NumPy has."""

import functools

import numpy as np
from drafts import Unfit, drafted
from hypothesis import strategies as st
from write_drafts import TABLES, WriteDraft

# Reads


def view(p, x):
    shape = p.shape(x)
    kind = p.draw.choice(
        ["part", "turn", "reshape"] * 2 + ["part", "dtype", "other", "diagonal", "diagonal"]
    )
    if kind == "part":
        return p.let(f"{x}[{p.key(x)}]")
    if kind == "turn":
        turns = ["{}.T", "np.flip({})", "{}.swapaxes(0, -1)", "{}[None]", "np.rot90({})"]
        return p.let(p.draw.choice(turns).format(x))
    if kind == "diagonal" and len(shape) > 1:
        writeable = f"ravel()[::{shape[-1] + 1}]"
        return p.let(f"{x}.{p.draw.choice(['diagonal()', writeable, 'diagonal(1)', writeable])}")
    if kind in ("diagonal", "other"):
        others = [
            *("np.split({0}, 2)[1]", "{0}.ravel('K')", "np.moveaxis({0}, 0, -1)"),
            *("np.broadcast_to({0}, (2, *{0}.shape))", "{0}.reshape(2, -1, order='F')"),
            "np.lib.stride_tricks.sliding_window_view({0}, 2, 0)",
        ]
        return p.let(p.draw.choice(others).format(x))
    if kind == "reshape":
        shapes = [-1, (2, -1), (-1, 2), shape[::-1], (-1, 4), (2, 2, -1)]
        return p.let(f"{x}{p.draw.choice(['', '', '.T'])}.reshape({p.draw.choice(shapes)})")
    size = p[x].itemsize
    if p[x].dtype == bool:
        raise Unfit  # A bool whose byte is neither 0 nor 1 has no specified value.
    kinds = [kind for kind in ("iuf" if size > 1 else "iu") if kind != p[x].dtype.kind]
    order = ">" * (p[x].dtype.byteorder == ">")
    return p.let(f"{x}.view('{order}{p.draw.choice(kinds)}{size}')")


def save(p, x):
    place = p.place(x)
    p.saved[p.next_name] = place
    return p.let(p.draw.choice(["{}.copy()", "{}.copy()", "{}", "{} + False"]).format(place))


def copy(p, x):
    return p.let(p.draw.choice(["{0}.copy()", "{0}[::-1].copy()", "{0} + {0}"]).format(x))


def local(p, x):
    makers = [
        *("{0}.copy()", "{0} + {0}", "np.zeros_like({0})", "np.ones({0}.shape, {0}.dtype)"),
        *("{0}.copy('F')", "np.concatenate([{0}, {0}])", "np.roll({0}, 1, 0)", "{0}.flatten()"),
        *("np.arange({0}.size).reshape({0}.shape)", "np.pad({0}, 1)"),
        *("np.asfortranarray({0})", "np.ascontiguousarray({0})", "np.stack([{0}, {0}], -1)"),
        *("np.where({0} > 0, {0}, {0}[::-1])", "np.full_like({0}, 3)", "np.tile({0}, 2)"),
    ]
    return p.let(p.draw.choice(makers).format(x))


def arithmetic(p, x):
    place = p.place(x)
    return p.let(f"{place} {p.draw.choice('++*')} {p.value(place)}")


def difference(p, x):
    """What was saved is still needed after the writes that came since."""
    name = p.pick([name for name in p.saved if name in p.tags])
    return p.let(f"{name} {'^' if p[name].dtype == bool else '-'} {p.saved[name]}")


def _reduced(p, x):
    axis = p.draw.choice([None, p.axis(x), p.axis(x)])
    method = p.draw.choice(["sum", "sum", "sum", "max", "argmax", "cumsum", "cumsum"])
    if "sum" in method:
        p.require_exact_sums(x)
    p.require_unsigned_zeros(x)
    return f"{x}.{method}({axis})"


def _multiplied(p, x):
    other = p.part(p.shape(x)[-1:] * p.draw.choice([2, 1])) or f"{x}.T"
    p.require_exact_sums(x, other, power=2)
    p.require_unsigned_zeros(f"{x} @ {other}")
    return f"np.matmul({x}, {other})"


def reduction(p, x):
    return p.let(_reduced(p, p.place(x) if p.draw.chance(0.4) else x))


def product(p, x):
    return p.let(_multiplied(p, x))


def _fancy_key(p, x):
    axis = p.axis(x)
    first = p.index(x, axis)
    items = [p.draw.choice([":", ":", "1:", "::-1"]) for _ in range(axis)] + [first]
    if axis + 1 < p[x].ndim and p.draw.chance(0.4):
        second = p.index(x, axis + 1, p[first].size)
        items.append(p.draw.choice([second, f"{second}[:, None]", second, "1:", "0"]))
    elif axis + 2 < p[x].ndim:
        items += [":", p.index(x, axis + 2, p[first].size)]
    elif axis and p.draw.chance(0.2):
        items[0] = p.row(len(p[x]))
    return ", ".join(items)


def _picked_shape(p, x, key):
    """That of `x[key]`, even if an index is out of range."""
    items = (
        0 * item if isinstance(item, np.ndarray) else item for item in p[f"np.index_exp[{key}]"]
    )
    return p[x][tuple(items)].shape


def gather(p, x):
    place = f"{x}[{_fancy_key(p, x)}]"
    p.saved[p.next_name] = place
    return p.let(place)


def bad_index(p, x):
    """It shows only once the earlier writes to `x` are done, so those must be undone."""
    p.may_fail = True
    count = p.draw.choice([f"({x} > 0).sum()", f"({x}[{p.index(x, 0)}] > 0).sum()"])
    return p.let(f"{x}[{count} + {len(p[x])}]")


# Writes to slices


def _assigned(p, target, value):
    """NumPy copies an overlapping vector first only if it runs the other way."""
    ours, theirs = p[target], p[value]
    if np.ndim(ours) == 1 and np.ndim(theirs) and ours.strides[0] * theirs.strides[-1] >= 0:
        alike = (ours.strides, ours.dtype) == (theirs.strides, theirs.dtype)
        return value if alike else p.apart(value, target)
    return value


def _operator(p, target):
    return p.draw.choice("|^&" if p[target].dtype == bool else "++-+-*")


def assign(p, x):
    target = p.target(x)
    return f"{target} = {_assigned(p, target, p.value(target))}"


def update(p, x):
    target = p.target(x)
    return f"{target} {_operator(p, target)}= {p.operand(target)}"


def update_all(p, x):
    if not p[x].flags.writeable:
        p.may_fail = True
        return f"{x}[...] = 0"
    p.writes_to(x)
    return f"{x} {_operator(p, x)}= {p.operand(x)}"


def rearrange(p, x):
    """An array takes its own elements in another order."""
    p.writes_to(x)
    turned = p.draw.choice([f"{x}.T", f"{x}.T", f"{x}[::-1]", f"np.roll({x}, 1, -1)"])
    if p.shape(turned) != p.shape(x):
        turned = f"{x}.T.reshape({x}.shape)"
    return f"{x}[...] = {turned}.copy()"


def restore(p, x):
    """Puts back what was saved, or saves, overwrites and puts back."""
    saved = [name for name in p.saved if name in p.tags and p.shape(name) == p.shape(p.saved[name])]
    if not saved or p.draw.chance(0.2):
        place = p.target(x)
        between = p.draw.choice([assign, update, update_all, scatter])(p, x)
        return f"{p.let(f'{place}.copy()')}; {between}; {place} = {p.next_name}"
    name = p.pick(saved)
    place = p.saved[name]
    p.writes_to(place.partition("[")[0])
    return f"{place} = {_assigned(p, place, name) if p.fits(name, p[place].dtype) else 0}"


def swap(p, x):
    first = p.target(x)
    second = p.part(p.shape(first))
    if second is None or "[" not in second or p[first].dtype != p[second].dtype:
        raise Unfit
    p.writes_to(second.partition("[")[0])
    left = p.draw.choice([f"{second}.copy()", _assigned(p, first, second)])
    right = p.draw.choice([f"{first}.copy()", f"{first}.copy()", _assigned(p, second, first)])
    return f"{first}, {second} = {left}, {right}"


def exchange(p, x):
    p.writes_to(x)
    if p.draw.chance(0.5):
        lead = ":, " * p.axis(x)
        return f"{x}[{lead}[0, -1]] = {x}[{lead}[-1, 0]]"
    first, second = (f"{x}[{p.row(len(p[x]))}]" for _ in range(2))
    return f"{first}, {second} = {second}.copy(), {first}.copy()"


def sweep(p, x):
    """A Python loop, in which each row takes from the one before."""
    p.writes_to(x)
    lead, step = ":, " * p.axis(x), p.draw.choice([1, -1])
    target, source = f"{x}[{lead}{step} * n]", f"{x}[{lead}{step} * (n - 1)]"
    return f"for n in range(1, {p.draw.choice([3, 4])}): {target} {_operator(p, x)}= {source}"


def fill(p, x):
    target = p.whole_or_part(x)
    return f"{target}.fill({p.value(target, ())})"


def ufunc_out(p, x):
    target = p.whole_or_part(x)
    where = f", where={p.mask(p.shape(target))}" if p.draw.chance(0.3) else ""
    operands = f"{p.part(p.shape(target)) or target}, {p.operand(target)}"
    return f"np.{p.draw.choice(['add', 'add', 'multiply'])}({operands}, out={target}{where})"


def _room_for(p, result):
    target = p.part(p.shape(result))
    if target is None or not np.ndim(p[target]) or not p.fits(result, p[target].dtype):
        raise Unfit
    p.writes_to(target)
    return target


def store(p, x):
    """A reduction, a scan or a product goes straight to a place, perhaps in its own operand."""
    result = p.draw.choice([_reduced, _reduced, _multiplied])(p, x)
    target = _room_for(p, result)
    if p.draw.chance(0.5) and p[target].dtype == p[result].dtype:
        return f"{result.removesuffix(')')}, out={target})"
    return f"{target}[...] {p.draw.choice(['=', '+='])} {result}"


def function_out(p, x):
    source = p.place(x)
    if not p.shape(source):
        raise Unfit
    # Not np.negative: NumPy 2.4's own is wrong for some strides of the operand and of `out`.
    calls = [
        *("np.clip({0}, 1, 9)", "np.invert({0})", "np.absolute({0})", "np.greater({0}, 0)"),
        *("np.take({0}, [-1, 0], 0)", "np.maximum.accumulate(abs({0}))"),
        "np.concatenate([{0}[1:].copy(), {0}[:1].copy()])",
    ]
    result = p.draw.choice(calls).format(source)
    p.require_unsigned_zeros(source)
    target = _room_for(p, result)
    if not np.can_cast(p[result].dtype, p[target].dtype, "no" if "take" in result else "safe"):
        raise Unfit
    return f"{result.removesuffix(')')}, out={target})"


# Writes under a mask


def masked(p, x):
    target = p.whole_or_part(x)
    shape = p.shape(target)
    mask = p.mask(shape[: p.draw.choice([None, None, 1])])
    place, source = f"{target}[{mask}]", p.part(shape)
    if p.draw.chance(0.4) and source and p[source].dtype == p[target].dtype:
        value = f"{source}[{mask}]"
    elif p.draw.chance(0.2) and p[mask].any():
        return f"{place} = {p.apart(p.value(target, p.shape(place)), target)}"
    else:
        value = p.number(p[target].dtype)
    return f"{place} {p.draw.choice(['=', '+='])} {value}"


def masked_axis(p, x):
    target = p.whole_or_part(x)
    axis = p.axis(target)
    place = f"{target}[{':, ' * axis}{p.mask(p.shape(target)[axis : axis + 1])}]"
    return f"{place} {p.draw.choice(['=', '+='])} {p.number(p[target].dtype)}"


def _operand_of_at(p, target, shape):
    """`ufunc.at` takes a Python int for an int64, and adds that to a uint64 as floats."""
    value = p.operand(target, shape)
    return f"np.uint64({value})" if value.isdigit() and p[target].dtype == "u8" else value


def masked_index(p, x):
    """The indices are those that a mask selects, so their number depends on the data."""
    target = p.whole_or_part(x)
    value = p.number(p[target].dtype)
    if p.draw.chance(0.4):
        return f"{target}[np.nonzero({p.mask(p.shape(target))})] = {value}"
    index = p.index(target, 0)
    selected = f"{index}[{p.mask(p.shape(index))}]"
    if p.draw.chance(0.5):
        return f"{target}[{selected}] = {value}"
    value = _operand_of_at(p, target, ())
    p.require_exact_sums(target, f"np.full({index}.size, {value}, {target}.dtype)")
    p.require_unsigned_zeros(target, value)
    return f"np.add.at({target}, {selected}, {value})"


def masked_call(p, x):
    target = p.whole_or_part(x)
    mask = p.mask(p.shape(target))
    if p.draw.chance(0.5):
        return f"np.copyto({target}, {_assigned(p, target, p.operand(target))}, where={mask})"
    value = p.operand(target, p.draw.choice([p.shape(target), (3,)]))
    name = p.draw.choice(["putmask", "putmask", "place"])
    return f"np.{name}({target}, {mask}, {p.apart(value, target)})"


def copy_to(p, x):
    target = p.whole_or_part(x)
    return f"np.copyto({target}, {_assigned(p, target, p.operand(target))})"


# Writes by index


def scatter(p, x):
    target = p.whole_or_part(x)
    key = _fancy_key(p, target)
    value = p.operand(target, _picked_shape(p, target, key))
    return f"{target}[{key}] {p.draw.choice(['=', '=', '+='])} {value}"


def ufunc_at(p, x):
    target = p.whole_or_part(x)
    key = _fancy_key(p, target)
    shape = _picked_shape(p, target, key)
    value = _operand_of_at(p, target, shape)
    name = p.draw.choice(["add", "add", "add", "subtract", "maximum", "minimum", "multiply"])
    if name == "multiply" and p[target].dtype.kind == "f":
        value = "2"
    p.require_exact_sums(target, f"np.broadcast_to({value}, {shape}).astype({target}.dtype)")
    p.require_unsigned_zeros(target, value)
    return f"np.{name}.at({target}, np.s_[{key}], {value})"


def reindex(p, x):
    """Earlier statements have used these indices, and later ones may."""
    name = p.draw.choice(p.indices or [None])
    if name is None:
        raise Unfit
    return p.draw.choice(["{0}[:] = {0}[::-1]", "{0}[0] = 1", "{0} //= 2"]).format(name)


def put(p, x):
    target = p.whole_or_part(x)
    index = p.index(f"{target}.ravel()", 0)
    value = p.apart(p.operand(target, p.draw.choice([p.shape(index), (2,)])), target)
    mode = p.draw.choice(["", "", ", mode='wrap'", ", mode='clip'"])
    if mode and p.draw.chance(0.5):
        index = f"{index} * 3"
    return f"np.put({target}, {index}, {value}{mode})"


def flat(p, x):
    target = p.whole_or_part(x)
    size = p[target].size
    kind = p.draw.choice(["slice", "int", "row", "index"])
    if kind == "slice":
        key = p.draw.choice([":", "1:3", "::3", "2:", "::-2"])
        shape = (len(p[f"range({size})[{key}]"]),)
    elif kind == "index":
        key = p.index(f"{target}.ravel()", 0)
        shape = p.shape(key)
    else:
        key, shape = p.row(size) if kind == "row" else p.position(size), ()
    return f"{target}.flat[{key}] = {p.apart(p.value(target, shape), target)}"


def diagonal(p, x):
    target = p.whole_or_part(x)
    value = p.value(target, (min(p.shape(target)),))
    wrap = ", wrap=True" if p.draw.chance(0.2) else ""
    return f"np.fill_diagonal({target}, {p.apart(value, target)}{wrap})"


def along_axis(p, x):
    target = p.whole_or_part(x)
    axis, shape = p.axis(target), p.shape(target)
    if p.draw.chance(0.5):
        index = f"{target}.argmax({axis}, keepdims=True)"
    else:
        lengths = tuple(-1 if other == axis else 1 for other in range(len(shape)))
        index = f"{p.index(target, axis)}.reshape({lengths})"
    picked = (*shape[:axis], p.shape(index)[axis], *shape[axis + 1 :])
    return f"np.put_along_axis({target}, {index}, {p.value(target, picked)}, {axis})"


SLICES = [assign, update, assign, update, update_all, save, restore, view, swap, arithmetic]
INDICES = [scatter, scatter, ufunc_at, gather, put, flat, along_axis, exchange, reindex]
OTHERS = [
    *(local, reduction, product, store, ufunc_out, function_out, fill, copy_to, diagonal, sweep),
    *(masked, masked_axis, masked_index, masked_call, rearrange, difference),
]


def write_programs(lowered, longest=12):
    """Some keep to a few kinds of statement, which makes long runs of those likely."""
    on_tables = functools.partial(WriteDraft, shapes=TABLES)
    sparse = [assign, update, save, restore, view, view, local, reduction, gather, *INDICES]
    on_squares = functools.partial(WriteDraft, shapes=[(4, 4), (8, 8)])
    on_a_copy = functools.partial(WriteDraft, favourite="v0")
    draft = functools.partial(drafted, lowered=lowered, longest=longest)
    return st.one_of(
        draft(WriteDraft, SLICES),
        draft(WriteDraft, [*SLICES, difference, local, reduction]),
        draft(on_squares, [assign, assign, update, rearrange, difference], first=save),
        draft(on_a_copy, [*SLICES, scatter, ufunc_at, gather, reduction], first=copy),
        draft(WriteDraft, SLICES + INDICES),
        draft(on_tables, sparse),
        draft(on_tables, [assign, update, scatter, ufunc_at, put, save, bad_index]),
        draft(WriteDraft, SLICES + INDICES + OTHERS * 2),
        draft(WriteDraft, SLICES + INDICES + OTHERS, runs=2),
    )
