"""Wide products are made a band of rows at a time, stop at a mask, and keep NumPy's values."""

import re
from dataclasses import replace

import band_cases as cases
import numpy as np
import pytest
from support.strict import fuse

import weavepy as wp
from weavepy import nn
from weavepy.compiler.graph.shapes import Miscompiled
from weavepy.compiler.llvm.builder import Builder
from weavepy.compiler.llvm.target import current_target, host_levels
from weavepy.compiler.plan.bands.steps import BandPlan
from weavepy.compiler.program import Call, Word
from weavepy.compiler.tuning import tuned

QUICK = [cases.layer, cases.added_large_number, cases.merged_heads, cases.contrastive]


def small_bands(**changes):
    sizes = {"banded_bytes": 1, "band_rows": 16, "band_depth": 16, "repeated_elements": 1}
    return tuned(**sizes, repeated_depth=1000, enough_tiles=4, **changes)


def stored():
    return tuned(banded_bytes=1 << 60)


def arguments(rows=101, columns=119, dtype=np.float64, batch=(2, 3), width=4):
    rng = np.random.default_rng(rows)
    return [rng.standard_normal((*batch, n, width)).astype(dtype) for n in (rows, columns, columns)]


def gradient(function):
    return wp.grad(lambda q, k, v: (function(q, k, v) ** 2).sum(), argnums=(0, 1, 2))


def temporary_bytes(text):
    """Of the arena, and of one thread's scratch."""
    sizes = re.findall(r"([\d.]+) (?:([KMG])iB|byte)", text.split("temporaries: ")[1])
    return sum(float(number) * 1024 ** " KMG".index(unit or " ") for number, unit in sizes)


def assert_close(got, want, tolerance=1e-11):
    for a, b in zip(*(x if isinstance(x, tuple) else [x] for x in (got, want)), strict=True):
        size = np.abs(b[np.isfinite(b)]).max(initial=1)
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * size)


def changing_steps(monkeypatch, change):
    steps = BandPlan.steps
    monkeypatch.setattr(BandPlan, "steps", lambda self: list(map(change, steps(self))))


@pytest.fixture
def ran_again(monkeypatch):
    """A flag that is set in place of running bands again in full."""
    flag, builder = np.zeros(1, np.int64), Builder(current_target())
    builder.store(builder.pointer(0), builder.constant(1, "i64"))
    call = Call(builder.finish(), (Word(flag.ctypes.data),))
    changing_steps(monkeypatch, lambda x: replace(x, calls=[call]) if x.only_if else x)
    # The address is in the plans, so it must be in their key too.
    with small_bands(largest_temporary_bytes=flag.ctypes.data):
        yield flag


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow)
        for x in cases.TRIANGULAR + cases.FULL
    ],
)
def test_values_and_gradients(function, ran_again):
    inputs = arguments()
    fused, slopes = fuse(function), gradient(function)
    assert_close(fused(*inputs), np.asarray(function(*inputs)))
    got, texts = slopes(*inputs), [fused.explain(*inputs), slopes.explain(*inputs)]
    with stored():
        assert_close(got, gradient(function)(*inputs))
    assert not ran_again
    for text in texts:
        assert "each band" in text, text
        if function in cases.TRIANGULAR:
            assert text.count("each band") == text.count("mask's diagonal"), text


@pytest.mark.parametrize("function", [cases.layer, cases.where_tril, cases.cross])
def test_memory_grows_linearly(function):
    for fused in fuse(function), gradient(function):
        short, long = (
            temporary_bytes(fused.explain(*np.zeros((3, 1, 12, n, 64), np.float32)))
            for n in (2048, 8192)
        )
        assert long < 4.2 * short and long < 10 * 12 * 8192 * 64 * 4


@pytest.mark.parametrize(
    "function", [cases.kernel_regression, cases.contrastive_by_diagonal, cases.picked_labels]
)
def test_other_wide_products_are_not_stored(function):
    inputs = np.zeros((3, 1, 1, 20_000, 64), np.float32)
    assert temporary_bytes(gradient(function).explain(*inputs)) < 20_000**2 * 4 / 8


@pytest.mark.parametrize("function", [cases.layer, cases.added_large_number])
@pytest.mark.parametrize(
    ("position", "value"), [(0, np.nan), (1, np.nan), (1, np.inf), (1, 1e14), (2, np.inf)]
)
def test_what_a_mask_hides_still_counts_as_in_numpy(function, position, value):
    inputs = arguments()
    inputs[position][1, 2, -1, 0] = value
    with stored():
        want = fuse(function)(*inputs), *gradient(function)(*inputs)
    with small_bands():
        assert_close((fuse(function)(*inputs), *gradient(function)(*inputs)), want, 1e-6)


def test_a_row_that_is_all_masked_by_a_number_attends_to_every_key():
    inputs = arguments(119, 101)
    with small_bands():
        got = fuse(cases.after_a_cache)(*inputs)
    assert_close(got[..., 0, :], inputs[2].mean(-2))
    assert_close(got, cases.after_a_cache(*inputs))


def test_an_infinite_value_is_in_doubt(ran_again):
    q, k, v = arguments()
    v[0, 0, -1] = np.inf
    fuse(cases.layer)(q, k, v)
    assert ran_again


def test_lengths_stay_symbolic_and_keep_their_bits(monkeypatch):
    plans = []
    changing_steps(
        monkeypatch, lambda step: plans.append(step.in_turn and not step.only_if) or step
    )
    with small_bands(band_chains=14):
        shared = gradient(cases.layer)
        for n in 130, 140, 160, 161, 175, 150:
            got = shared(*(inputs := arguments(n, n + 9, np.float32)))
        assert 0 < sum(plans) <= 3
        assert all(map(np.array_equal, got, gradient(cases.layer)(*inputs)))


@pytest.mark.slow
@pytest.mark.parametrize("batch", [(), (5,)])
def test_no_machine_changes_the_bits(batch):
    inputs = arguments(801, 801, np.float32, batch, 24)
    inputs[1] = np.asfortranarray(inputs[1])
    results = []
    for threads, cores, cache in (1, 1, 1 << 16), (2, 64, 1 << 25):
        target = current_target()._replace(l2_bytes=cache, l3_bytes=4 * cache)
        with tuned(target=target, cores=cores, banded_bytes=1), wp.threads(threads):
            results.append(gradient(cases.layer)(*inputs))
    assert all(map(np.array_equal, *results))
    with stored():
        assert_close(results[0], gradient(cases.layer)(*inputs), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("level", host_levels())
def test_every_target(level, monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", level)
    q, k, v = arguments(700, 750, np.float32, (2,), 37)
    assert_close(fuse(cases.added_triu)(q, k, v), cases.added_triu(q, k, v), 1e-5)


def test_gradients_keep_the_layout_of_their_arguments():
    inputs = [np.asfortranarray(x) for x in arguments(batch=(1,))]
    with stored():
        want = gradient(cases.cross)(*inputs)
    with small_bands(band_chains=1):
        assert_close(got := gradient(cases.cross)(*inputs), want)
    assert [x.strides for x in got] == [x.strides for x in want]


def test_scores_that_are_returned_are_stored():
    def both(q, k, v):
        weights = cases.softmax(cases.scores(q, k))
        return weights @ v, weights

    with small_bands():
        assert "each band" not in fuse(both).explain(*arguments())


def test_arguments_can_be_overwritten():
    def step(q, k, v):
        mixed = nn.scaled_dot_product_attention(q, k, v, is_causal=True)
        k *= 2
        q[...] = mixed
        v += mixed[..., :1, :]

    got, want = arguments(), arguments()
    with small_bands():
        fuse(step)(*got)
    step(*want)
    assert_close(tuple(got), tuple(want))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: replace(x, in_turn=False), "races"),
        (lambda x: replace(x, stages=x.stages[:1] + x.stages[2:]) if x.in_turn else x, "wants"),
        (lambda x: replace(x, stages=()) if x.in_turn and not x.only_if else x, "left out"),
    ],
)
def test_the_verifier_follows_bands(monkeypatch, fault, message):
    changing_steps(monkeypatch, fault)
    with small_bands(band_chains=1), pytest.raises(Miscompiled, match=message):
        gradient(cases.layer).explain(*arguments())


def test_bfloat16_is_widened_for_bands():
    narrow = [x.astype(pytest.importorskip("ml_dtypes").bfloat16) for x in arguments(width=16)]
    with small_bands():
        fused = fuse(cases.layer)
        assert "mask's diagonal" in fused.explain(*narrow)
        got = fused(*narrow)
    assert_close(got.astype(float), cases.layer(*(x.astype(float) for x in narrow)), 2**-7)
