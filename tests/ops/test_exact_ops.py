"""Arithmetic, comparisons and casts give NumPy's bits, on every target."""

import itertools

import numpy as np
import pytest
from support.lowering import assert_same_bits, operands_for, run_op, target  # noqa: F401

from weavepy.compiler.ops import OPS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

CODES = "?bBhHiIlLefd"
ELEMENTWISE = {
    ufunc.__name__: ufunc
    for ufunc in vars(np).values()
    if isinstance(ufunc, np.ufunc) and ufunc.signature is None and ufunc is not np.isnat
}
OUTPUTS = {
    "frexp": ["frexp_mantissa", "frexp_exponent"],
    "modf": ["modf_fraction", "modf_integer"],
    "divmod": ["floor_divide", "remainder"],
}
APPROXIMATE = """exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 sin cos tan arcsin arccos
    arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh cbrt hypot float_power"""
EXACT = sorted(ELEMENTWISE.keys() - {*APPROXIMATE.split(), "divmod"})
UNSIGNED_ZEROS = {"maximum", "minimum", "fmax", "fmin"}


def check_ufunc(name, codes):
    ufunc = ELEMENTWISE[name]
    for loop in dict.fromkeys(types.replace("q", "l").replace("Q", "L") for types in ufunc.types):
        inputs, outputs = loop.split("->")
        if inputs[0] not in codes or set(inputs + outputs) - set(CODES):
            continue
        operands = operands_for(inputs)
        if name == "power":
            if inputs[0] in "efd":
                continue
            operands[1] = np.maximum(operands[1], 0)
        if name == "reciprocal" and inputs not in "efd":
            operands[0] = operands[0][operands[0] != 0]
        results = ufunc(*operands) if ufunc.nout > 1 else [ufunc(*operands)]
        for op, expected in zip(OUTPUTS.get(name, [name]), results, strict=True):
            if op == "frexp_exponent":
                expected[~np.isfinite(operands[0])] = 0  # C leaves these open.
            actual = run_op(op, *operands, dtype=expected.dtype)
            assert_same_bits(actual, expected, operands, name not in UNSIGNED_ZEROS)


def test_the_table_has_every_ufunc():
    assert {op for name in ELEMENTWISE for op in OUTPUTS.get(name, [name])} <= OPS.keys()


@pytest.mark.parametrize("name", EXACT)
def test_common_dtypes(name):
    check_ufunc(name, "?lf")


@pytest.mark.slow
@pytest.mark.parametrize("name", EXACT)
def test_all_dtypes(name, target):  # noqa: F811
    check_ufunc(name, CODES)


def check_casts(pairs):
    for source, result in pairs:
        (x,) = operands_for(source)
        if source in "efd" and result not in "?efd":
            info = np.iinfo(result)
            x = np.append(x, np.array([info.min, info.max * 0.75]).astype(source))
            whole = np.trunc(x.astype(np.longdouble))
            x = x[(whole >= info.min) & (whole <= info.max)]
        assert_same_bits(run_op("cast", x, dtype=result), x.astype(result), [x])


def test_common_casts():
    check_casts(["fl", "lf", "dL", "Ld", "de", "f?", "?f", "bL", "lB"])


@pytest.mark.slow
def test_all_casts(target):  # noqa: F811
    check_casts(itertools.permutations(CODES, 2))


def test_casts_out_of_range_do_not_depend_on_lanes():
    (x,) = operands_for("f")
    for code in "BIlL":
        scalar, vector = (run_op("cast", x, dtype=code, lanes=lanes) for lanes in (1, 16))
        assert_same_bits(vector, scalar, [x])


def test_float16_conversions_round_once(target):  # noqa: F811
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert_same_bits(run_op("cast", halves, dtype="f"), halves.astype("f"), [halves])
    ties = (halves.astype("d") + np.nextafter(halves, np.float16(np.inf))) / 2
    for code in "fd":
        x = np.append(ties, [65520, -65520]).astype(code)
        x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
        assert_same_bits(run_op("cast", x, dtype="e"), x.astype("e"), [x])


def test_any_nonzero_byte_is_true():
    x = np.array([0, 1, 2, 128, 255], np.uint8).view(bool)
    assert run_op("cast", x, dtype="i").tolist() == [0, 1, 1, 1, 1]


@pytest.mark.parametrize(("source", "result"), ["fi", "Ld", "eH", "he"])
def test_bitcast(source, result):
    (x,) = operands_for(source)
    assert_same_bits(run_op("bitcast", x, dtype=result), x.view(result), [x])


@pytest.mark.parametrize("code", "?if")
def test_where_and_clip(code):
    operands = operands_for("?" + code * 2)
    assert_same_bits(run_op("where", *operands, dtype=code), np.where(*operands), operands)
    operands = operands_for(code * 3)
    assert_same_bits(run_op("clip", *operands), np.clip(*operands), operands, signed_zeros=False)


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "power", "right_shift"])
@pytest.mark.parametrize(
    "constant", [*np.int32([0, 1, -1, 7, -7, 8, -(2**31)]), *np.uint8([128, 255])], ids=repr
)
def test_constant_integer_operands(name, constant):
    (x,) = operands_for(constant.dtype.char)
    if name == "power":
        constant = np.maximum(constant, 0)
    assert_same_bits(run_op(name, x, constant), getattr(np, name)(x, constant), [x, constant])


@pytest.mark.parametrize("name", sorted(UNSIGNED_ZEROS))
def test_extremes_with_a_constant(name):
    (x,) = operands_for("f")
    for operands in [(x, np.float32(0)), (np.float32(1), x), (x, np.float32("nan"))]:
        assert_same_bits(run_op(name, *operands), getattr(np, name)(*operands), operands, False)
