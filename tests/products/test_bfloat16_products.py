"""Products of bfloat16 on each target, and on each unit that multiplies pairs of terms."""

import platform
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from dot_units import using
from support import run_child
from support.resizing import assert_same_at_any_size
from support.strict import fuse

import weavepy as wp
from weavepy import nn
from weavepy.compiler.call import planning, units
from weavepy.compiler.call.unit_trial import compare_products
from weavepy.compiler.kernels import bfloat16 as kernels
from weavepy.compiler.kernels.bfloat16 import amx_source
from weavepy.compiler.kernels.patches import Form, Patch
from weavepy.compiler.kernels.products import multiply_call
from weavepy.compiler.llvm import library, target
from weavepy.compiler.llvm.linker import link
from weavepy.compiler.llvm.target import DotUnit, current_target, dot_unit, host_levels
from weavepy.compiler.plan.products import bfloat16 as plans
from weavepy.compiler.program import Trips, Word
from weavepy.compiler.tuning import tuned

bfloat16 = pytest.importorskip("ml_dtypes").bfloat16

UNITS = [unit.name for unit in DotUnit]
BEST, *LOWER = host_levels() or [""]


def integers(*shape):
    """Their sums are exact in float32 in any order, and not in bfloat16."""
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(bfloat16)


def with_features(*names):
    features = ",".join(f"+{name}" for name in (*target._AVX512, *names))
    return current_target()._replace(name="avx512", features=features, vector_bytes=64)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("level", "unit"), [*((BEST, unit) for unit in UNITS), *((level, "NONE") for level in LOWER)]
)
def test_any_strides_give_exact_sums_without_stray_accesses(level, unit):
    code = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import ml_dtypes
        from contraction_rig import check_random_problems, check_random_sweeps, check_random_windows
        from contraction_rig import check_random_panels
        from dot_units import using

        with using({unit!r}):
            check_random_problems(1, 20, "bfloat16")
            check_random_problems(2, 4, "bfloat16", (2, 30, 30, 9000))
            check_random_windows(3, 8, "bfloat16")
            check_random_panels(6, 3, "bfloat16")
        if {unit!r} == "NONE":
            check_random_problems(4, 12, "float32", (3, 8, 300, 300), "bfloat16")
            check_random_problems(5, 8, "bfloat16", (3, 300, 8, 300), "float32")
            check_random_sweeps(1, 2, "float32", "bfloat16")
    """
    run_child(code, env={"WEAVEPY_TARGET": level})


@pytest.mark.parametrize("unit", UNITS)
def test_a_layer_reads_its_factors_as_they_are_and_rounds_once(unit):
    x, weight, bias = integers(70, 333), integers(45, 333), integers(45)
    layer = fuse(lambda *args: nn.relu(nn.linear(*args)))
    with using(unit):
        text, found = layer.explain(x, weight, bias), layer(x, weight, bias)
    assert "bfloat16 with an epilogue" in text and DotUnit[unit].value in text
    assert found.tobytes() == np.maximum(x @ weight.T + bias, 0).astype(bfloat16).tobytes()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("rows", "dtype"), [(1, bfloat16), (5, bfloat16), (3, np.float32)])
def test_a_few_rows_read_the_weights_in_place(rows, dtype, order):
    x, weight = integers(rows, 403).astype(dtype), np.asarray(integers(403, 701), order=order)
    product = fuse(lambda x, weight: x @ weight)
    np.testing.assert_array_equal(product(x, weight), x @ weight, strict=True)
    assert "contract" in (text := product.explain(x, weight))
    assert f"over {weight.size:,} elements" not in text


@pytest.mark.parametrize("unit", UNITS)
def test_a_convolution_and_its_gradients_are_rounded_exact_sums(unit):
    def weighted(x, weight, weights):
        y = nn.conv2d(x, weight, padding=1)
        return np.sum(y * weights), y

    args = integers(2, 16, 7, 9), integers(19, 16, 3, 3), integers(2, 19, 7, 9)
    expected = wp.grad(weighted, (0, 1), has_aux=True)(*(x.astype(np.float32) for x in args))
    with using(unit):
        found = wp.grad(weighted, (0, 1), has_aux=True)(*args)
    for ours, exact in zip((*found[0], found[1]), (*expected[0], expected[1]), strict=True):
        assert ours.dtype == bfloat16 and np.array_equal(ours, exact.astype(bfloat16))


def channels_last(x):
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("layout", "channels", "stride"),
    [(channels_last, 16, 1), (channels_last, 3, 2), (np.asarray, 11, 2)],
)
def test_a_convolution_in_pairs_reads_no_pixel_beyond_its_windows(layout, channels, stride):
    """An odd number of terms leaves half a pair, which must be zero in both factors."""
    x, weight = integers(2, channels, 11, 13) + 10, integers(20, channels, 3, 3) + 10
    x[1, -1, 4, 6] = x[0, 0, -1, -1] = np.inf
    convolve = fuse(lambda x, weight: layout(nn.conv2d(x, weight, stride=stride)))
    expected = nn.conv2d(x.astype(np.float32), weight.astype(np.float32), stride=stride)
    with using("VECTORS"):
        args = layout(x), layout(weight)
        text, found = convolve.explain(*args), convolve(*args)
    assert "first factor" in text and "bfloat16 with an epilogue" in text
    assert ("left_shift" in text) == (channels % 2 == 1)
    np.testing.assert_array_equal(found, expected.astype(bfloat16), strict=True)


@pytest.mark.parametrize("dtype", [bfloat16, np.float64])
def test_a_gram_matrix_in_pairs_is_mirrored_before_its_epilogue(dtype):
    a = integers(131, 140)
    gram = fuse(lambda a: (a @ a.T + np.arange(131, dtype=np.float32)).astype(dtype))
    with using("VECTORS"):
        assert "mirror" in gram.explain(a)
        np.testing.assert_array_equal(gram(a), gram.__wrapped__(a), strict=True)


@pytest.mark.parametrize("unit", UNITS)
def test_infinities_stay_in_their_own_row_and_column(unit):
    left, right = integers(17, 33) + 10, integers(33, 19) + 10
    left[16, 32], right[0, 18] = np.inf, np.nan
    with using(unit), np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(fuse(lambda a, b: a @ b)(left, right), left @ right)


@pytest.mark.slow
@pytest.mark.parametrize("unit", UNITS)
def test_neither_other_calls_nor_tiles_change_a_bit(unit):
    def product(a, b):
        return a @ b.T

    rng = np.random.default_rng(0)
    sizes = [(70, 90, 100), (71, 91, 101), (200, 65, 255), (66, 250, 66), (130, 140, 2500)]
    calls = [[rng.normal(size=(n, k)).astype(bfloat16) for n in sides] for *sides, k in sizes]
    with using(unit):
        usual = assert_same_at_any_size(product, calls)(*calls[-1])
        with tuned(cores=64, parallel_cycles=1, longest_tile_ns=1e3):
            assert np.array_equal(fuse(product)(*calls[-1]), usual)
    np.testing.assert_allclose(usual, product(*(x.astype(float) for x in calls[-1])), atol=1e-3)


def test_the_unit_follows_the_features_and_the_systems_consent(monkeypatch):
    monkeypatch.setattr(target, "_may_use_amx", lambda: True)
    assert dot_unit(with_features()) is DotUnit.NONE
    assert dot_unit(with_features("avx512bf16")) is DotUnit.VECTORS
    assert dot_unit(with_features("avx512bf16", "amx-bf16")) is DotUnit.AMX
    monkeypatch.setattr(target, "_may_use_amx", lambda: False)
    assert dot_unit(with_features("avx512bf16", "amx-bf16")) is DotUnit.NONE


def test_only_a_product_with_bfloat16_asks_for_a_unit(monkeypatch):
    asked = []
    monkeypatch.setattr(planning, "proven_unit", lambda *_: asked.append(1) or DotUnit.NONE)
    fuse(lambda x: x @ x)(np.ones((3, 3)))
    fuse(lambda x: x + 1)(integers(3))
    assert not asked
    fuse(lambda x: x @ x)(integers(3, 3))
    assert asked


@pytest.mark.slow
@pytest.mark.parametrize("unit", UNITS)
def test_each_unit_passes_its_trial(unit):
    with using(unit):
        compare_products(DotUnit[unit])


def test_the_trial_notices_wrong_sums(monkeypatch):
    as_words = kernels._as_words
    monkeypatch.setattr(kernels, "_as_words", lambda *args: as_words(*args)[::-1])
    monkeypatch.setattr(plans, "packing_source", kernels.packing_source.__wrapped__)
    monkeypatch.setenv("WEAVEPY_CACHE_DIR", "")
    with using("NONE"), pytest.raises(ArithmeticError):
        compare_products(DotUnit.NONE)


@pytest.mark.slow
def test_amx_that_only_claims_to_be_there_is_not_used(monkeypatch):
    unit = DotUnit.AMX
    if current_target().has("amx-bf16"):
        pytest.skip("this CPU has it")
    monkeypatch.setattr(units, "dot_unit", lambda _: unit)
    monkeypatch.setattr(planning, "proven_unit", units.proven_unit.__wrapped__)
    a, b = integers(40, 50), integers(50, 60)
    with pytest.warns(RuntimeWarning, match=f"trial of {unit.value} failed with status"):
        assert np.array_equal(fuse(lambda a, b: a @ b)(a, b), a @ b)


@pytest.mark.slow
def test_a_trial_reports_back_from_its_process(monkeypatch):
    assert units._try(dot_unit(current_target())) is None
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    assert "needs a Python interpreter" in units._try(DotUnit.NONE)


def test_the_unit_of_avx512_needs_no_trial(monkeypatch):
    monkeypatch.setattr(units, "dot_unit", lambda _: DotUnit.VECTORS)
    monkeypatch.setattr(units, "_try", lambda _: pytest.fail("a process was started"))
    assert units.proven_unit.__wrapped__(b"", current_target()) is DotUnit.VECTORS


def test_only_a_trial_that_passed_is_remembered(monkeypatch, tmp_path):
    verdicts = ["failed", None, "is never needed"]
    monkeypatch.setenv("WEAVEPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(units, "dot_unit", lambda _: DotUnit.AMX)
    monkeypatch.setattr(units, "_try", lambda _: verdicts.pop(0))
    ask = partial(units.proven_unit.__wrapped__, b"", current_target())
    with pytest.warns(RuntimeWarning, match="widens bfloat16"):
        assert ask() is DotUnit.NONE
    assert ask() is ask() is DotUnit.AMX and len(verdicts) == 1


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's instructions")
def test_the_real_instructions_compile_and_need_no_library():
    wide, words = with_features("avx512bf16", "amx-tile", "amx-bf16"), [Word(4)] * 18
    patch, trips = Patch(Form.OUTER, 6, 4), Trips(Word(70), 70, 70)
    call = multiply_call(
        wide, np.dtype(np.float32), patch, words, trips, False, pairs=True, panels=True
    )
    for source, cpu in (call.source, "znver4"), (amx_source(wide), "sapphirerapids"):
        image, imports = link(library.ask(source, cpu, wide.features).result())
        assert image and not imports
