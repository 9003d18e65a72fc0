"""`torch.compile` with our backend behaves as eager mode does."""

import copy
import importlib.metadata
import re
import tomllib
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from support.child import run_child  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.testing import assert_close  # noqa: E402

import weavepy as wp  # noqa: E402
from weavepy.compiler import plan as planner  # noqa: E402
from weavepy.interop.torch_backend import compile_graph, ops, running, support, tracing  # noqa: E402

ROOT = Path(__file__).parents[2]
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def traces(monkeypatch):
    """The part of each trace that is made."""
    seen, original = [], tracing.Tracing._trace

    def counted(self, *args):
        seen.append(self)
        return original(self, *args)

    monkeypatch.setattr(tracing.Tracing, "_trace", counted)
    return seen


def compiled(function, fallbacks=None, **settings):
    """Without a dict to collect them in, any fallback is an error."""

    def note(op, reason):
        assert fallbacks is not None, (op, reason)
        fallbacks[op] = reason

    options = {"on_fallback": note}
    return torch.compile(function, backend=compile_graph, options=options, **settings)


def require_same_training(model, x, fallbacks=None):
    def outcome(model, wrap):
        torch.manual_seed(1)
        y = wrap(model)(x)
        y.backward(torch.rand(y.shape))
        return y, [p.grad for p in model.parameters()], [*model.buffers()], torch.rand(1)

    found = outcome(copy.deepcopy(model), lambda model: compiled(model, fallbacks))
    expected = outcome(model, lambda model: model)
    assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert found[0].stride() == expected[0].stride()


def test_the_entry_point_names_the_backend():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["weavepy"]
    assert importlib.metadata.EntryPoint("weavepy", target, "").load() is compile_graph


def test_every_name_in_the_table_is_an_op():
    import torch._inductor.inductor_prims

    for name in ops.LOWERINGS:
        found = torch.ops if name.startswith(("prims.", "weavepy.")) else torch.ops.aten
        for word in name.split("."):
            found = getattr(found, word)


def test_training_with_dropout_draws_eager_masks_in_one_part_each_way(traces):
    fallbacks = {}
    model = nn.Sequential(nn.Linear(5, 7), nn.Dropout(0.3), nn.GELU(), nn.Dropout(0.6))
    require_same_training(model, torch.randn(6, 5), fallbacks)
    assert [*fallbacks] == ["aten.bernoulli.p"]
    assert len(traces) == 2


@slow
def test_a_channels_last_cnn_trains_and_updates_its_buffers():
    layout = torch.channels_last
    model = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.ConvTranspose2d(4, 6, 3, 2, groups=2), nn.GroupNorm(2, 6), nn.MaxPool2d(3, 2, 1)),
        nn.AvgPool2d(2, 1),
    )
    x = torch.randn(2, 3, 8, 8).to(memory_format=layout)
    require_same_training(model.to(memory_format=layout), x)


@slow
def test_a_transformer_trains():
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)
    require_same_training(nn.Sequential(nn.Embedding(9, 8, 0), layer), torch.randint(9, (3, 5)))


@slow
@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimizer_steps(foreach):
    def trained(wrap):
        params = [nn.Parameter(torch.arange(6.0).reshape(shape)) for shape in [(2, 3), (6,)]]
        optimizer = torch.optim.AdamW(params, 0.1, foreach=foreach)
        step = wrap(lambda: optimizer.step())
        for _ in range(3):
            for param in params:
                param.grad = param.detach().sin()
            step()
        return params

    assert_close(trained(compiled), trained(lambda step: step))


def test_an_op_that_we_lack_runs_between_parts(traces):
    def function(x):
        return (x.exp().sort(1).values * x.sin()).sum(0), x.to(torch.complex64) * 1j

    fallbacks, x = {}, torch.randn(3, 4)
    assert_close(compiled(function, fallbacks)(x), function(x))
    assert fallbacks.pop("aten.sort.default") == "it has no fused form"
    assert {*fallbacks.values()} == {"a tensor has the dtype torch.complex64"}
    assert len(traces) == 2


def test_work_waits_for_the_part_that_reads_it(monkeypatch):
    def function(x, y):
        early, shared, old = x.sin()[1:] + 1, x.exp(), y.cos()
        y.add_(1)
        return shared.sort().values[1:] * early + shared[1:] + old[1:]

    counts, original = [], running.Part._run

    def counted(self, *args):
        counts.append(len(results := original(self, *args)))
        return results

    monkeypatch.setattr(running.Part, "_run", counted)
    x, y = torch.randn(2, 5).unbind()
    x, ours = x.clone(), y.clone()
    assert_close((compiled(function, {})(x, ours), ours), (function(x, y), y))
    assert counts == [1, 1]


def test_global_pooling_of_channels_last_trains_in_one_part_each_way():
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    require_same_training(model, torch.randn(2, 3, 4, 4).to(memory_format=torch.channels_last))


def test_floats_that_come_from_sizes_are_fused(traces):
    def function(x):
        ratio = x.shape[1] / 3
        return x + ratio, x.int() > ratio, x.clamp(max=ratio) - x.new_full([1], ratio)

    fast = compiled(function, dynamic=True)
    for length in 5, 7, 9:
        x = torch.randn(4, length) * 3
        assert_close(fast(x), function(x))
    assert len(traces) == 1


def test_shifts_unpack_bits():
    def function(x, counts):
        return (x >> 4) & 15, x << 3, x >> counts, torch.bitwise_left_shift(x, counts)

    x, counts = torch.randint(-128, 128, (2, 12), dtype=torch.int8), torch.arange(-1, 11).char()
    assert_close(compiled(function)(x, counts), function(x, counts))


def test_the_norms_that_clip_gradients_are_fused():
    def function(*tensors):
        return [torch._foreach_norm(tensors, order) for order in (1, 2.0, torch.inf)]

    tensors = torch.randn(3, 4), torch.randn(5).half(), torch.randn(())
    assert_close(compiled(function)(*tensors), function(*tensors))


def test_other_devices_are_left_whole():
    fallbacks = {}
    assert compiled(F.hardswish, fallbacks)(torch.ones(3, device="meta")).is_meta
    assert fallbacks == {"aten.hardswish.default": "it has no fused form"}


def test_an_op_that_fails_to_trace_is_handed_over(monkeypatch, traces):
    def broken(x):
        raise TypeError("no")

    monkeypatch.setitem(ops.LOWERINGS, "tan", ops.LOWERINGS["tan"]._replace(function=broken))
    monkeypatch.setattr(support, "lowering_of", support.lowering_of.__wrapped__)
    monkeypatch.setattr(tracing, "lowering_of", support.lowering_of)
    fallbacks, x, total = {}, torch.randn(4), torch.zeros(4)
    function = compiled(lambda x, total: total.add_((x * 2).tan()), fallbacks)
    for count in 1, 2, 3:
        assert_close(function(x, total), count * (x * 2).tan())
    assert fallbacks == {"aten.tan.default": "TypeError: no"}
    assert len({*traces}) == 3


def test_bad_data_raises_pytorchs_error_and_costs_no_fusion(traces):
    table, function = torch.randn(4, 2), compiled(lambda ids, table: F.embedding(ids, table) * 2)
    for bad in 4, -1:
        with pytest.raises(IndexError, match="index out of range in self"):
            function(torch.tensor([0, bad]), table)
    assert_close(function(torch.tensor([0, 3]), table), table[[0, 3]] * 2)
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda i: F.cross_entropy(torch.eye(2), i), [1, -100], [[0, 2], [-1, 0]]),
        (lambda x: F.binary_cross_entropy(x, x.flip(0)), [0.0, 0.3], [[0, 1.5], [0, torch.nan]]),
        (lambda i: torch.eye(2).index_add(1, i, torch.eye(2), alpha=3), [1, 1], [[0, -1]]),
        (lambda i: torch.zeros(3).index_copy(0, i, i + 0.5), [2, 0], [[0, -1], [0, 3]]),
    ],
)
def test_checks_that_decompositions_drop_are_kept(function, good, bad):
    ours = compiled(function)
    for x in map(torch.tensor, bad):
        with pytest.raises((IndexError, RuntimeError)) as expected:
            function(x)
        with pytest.raises(expected.type, match=re.escape(str(expected.value))):
            ours(x)
    assert_close(ours(torch.tensor(good)), function(torch.tensor(good)))


def test_pytorchs_thread_limit_holds(monkeypatch):
    seen, original = [], running.Part._run

    def run(*args):
        seen.append(wp.get_num_threads())
        return original(*args)

    monkeypatch.setattr(running.Part, "_run", run)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    before = wp.get_num_threads()
    compiled(lambda x: x + 1)(torch.ones(2))
    assert (seen, wp.get_num_threads()) == ([1], before)


def resizing(x):
    return [
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, (2 * x.shape[2], x.shape[3]), mode="bilinear"),
        F.interpolate(x, (7, 3), mode="bicubic", align_corners=True),
    ]


def slopes_of(function, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    results = function(*inputs)
    seeds = [torch.arange(y.numel()).reshape(y.shape).sin().to(y.dtype) for y in results]
    return results, torch.autograd.grad(results, inputs, seeds)


@slow
@pytest.mark.parametrize("fails", [False, True])
def test_resizing_stays_whole(fails, monkeypatch):
    fallbacks, x = {}, torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    if fails:
        monkeypatch.setattr(tracing, "_call", None)
    found = slopes_of(compiled(resizing, fallbacks), x)
    assert_close(found, slopes_of(resizing, x))
    assert_close(found[0], resizing(x), check_stride=True)
    assert ("weavepy.resize.default" in fallbacks) if fails else not fallbacks


@slow
def test_depthwise_convolutions_of_channels_last():
    def function(x, small, large, bias):
        return [
            F.conv2d(x, small, bias, (2, 1), (1, 5), (1, 2), 8),
            F.conv2d(x, large, None, 3, groups=8),
            F.conv1d(x[:, :, 0], small[:, :, 0], bias, 2, 1, groups=8),
        ]

    x = torch.randn(2, 8, 8, 9).to(memory_format=torch.channels_last)
    inputs = x, torch.randn(8, 1, 3, 3), torch.randn(8, 1, 4, 5), torch.randn(8)
    assert_close(slopes_of(compiled(function), *inputs), slopes_of(function, *inputs))


@slow
def test_long_attention_stores_no_scores(monkeypatch):
    def attend(q, k, v):
        return [F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)]

    programs, original = [], planner.plan
    monkeypatch.setattr(planner, "plan", lambda *x: programs.append(original(*x)) or programs[-1])
    inputs = [torch.randn(1, heads, 1000, 16) for heads in (4, 2, 2)]
    found = slopes_of(compiled(attend), *inputs)
    assert_close(found, slopes_of(attend, *inputs), rtol=1e-4, atol=1e-4)
    assert [x.arena_bytes < 4 * 1000 * 1000 for x in programs] == [True, True]


@slow
@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16_is_fused_and_as_accurate_as_eager_mode(autocast):
    pytest.importorskip("ml_dtypes")
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.GELU(), nn.AvgPool2d(2)),
        *(nn.Flatten(2), nn.Linear(16, 24), nn.LayerNorm(24), nn.Softmax(-1)),
    )
    x = torch.randn(2, 3, 8, 8)

    def outcome(wrap, dtype, autocast=False):
        with torch.autocast("cpu", torch.bfloat16, autocast):
            function = wrap(copy.deepcopy(model).to(dtype))
            (y,), (slopes,) = slopes_of(lambda x: [function(x)], x.to(dtype))
        return y, slopes

    dtype, eager = torch.float32 if autocast else torch.bfloat16, lambda model: model
    outcomes = (outcome(wrap, dtype, autocast) for wrap in (compiled, eager))
    for ours, theirs, exact in zip(*outcomes, outcome(eager, torch.float64), strict=True):
        assert ours.dtype == theirs.dtype
        assert (ours - exact).norm() < 2 * (theirs - exact).norm()


def test_a_loss_scale_beyond_float16_scales_it():
    def function(x, scale):
        return x * scale, x / scale

    inputs = torch.tensor([1e-3, -0.5]).half(), torch.tensor(2.0**16)
    assert_close(compiled(function)(*inputs), function(*inputs), rtol=0, atol=0)


def test_without_ml_dtypes_the_reason_names_it(monkeypatch):
    monkeypatch.delitem(support.DTYPES, torch.bfloat16, raising=False)
    fallbacks, x = {}, torch.ones(2, dtype=torch.bfloat16)
    assert_close(compiled(lambda x: x * 2, fallbacks)(x), x * 2)
    assert "pip install ml_dtypes" in fallbacks["aten.mul.Tensor"]


def test_writes_to_inputs():
    def function(a, b):
        old = a.clone()
        a.copy_(b.T)
        b[1:].mul_(old[0])
        return old, a[0], b

    ours = torch.randn(2, 3, 3).unbind()
    ours, theirs = [x.clone() for x in ours], [x.clone() for x in ours]
    results = compiled(function)(*ours)
    assert_close((results, ours), (function(*theirs), theirs))
    assert results[1].data_ptr() == ours[0].data_ptr() and results[2] is ours[1]
    assert ours[0]._version > 0


@slow
def test_writes_to_inputs_that_overlap():
    def function(a, b):
        a.add_(1)
        return a * b

    ours, theirs = torch.arange(6.0), torch.arange(6.0)
    assert_close(compiled(function, {})(ours[:4], ours[2:]), function(theirs[:4], theirs[2:]))
    assert_close(ours, theirs)


def test_results_have_eager_strides_and_aliasing():
    def function(x):
        y = x * 2
        pooled = F.adaptive_avg_pool2d(x, 1)
        return y, y[:, 1::2], y.clone(), y.contiguous(), pooled, x.sum().expand(2), x.tril()

    x = torch.randn(2, 4, 3, 5).to(memory_format=torch.channels_last)
    ours, theirs = compiled(function)(x), function(x)
    assert_close(ours, theirs, check_stride=True)
    ours[0].zero_()
    theirs[0].zero_()
    assert_close(ours, theirs)


@pytest.mark.parametrize("fails", [False, True])
def test_views_of_results_are_made_in_one_call(fails, monkeypatch):
    def function(x):
        y, rolled = x.exp(), x.permute(2, 0, 1).roll(1, 0) * 2
        views = y[1].t()[1:], y.split(1)[1].expand(2, 3, 4), y.mT.mT
        return *views, rolled[1].t(), x.sin().mT.mT

    x = torch.randn(2, 3, 4)
    if fails:
        monkeypatch.setattr(tracing.Tracing, "_trace", lambda *_: 1 / 0)
    fast, expected = compiled(function, {}), function(x)
    for found in fast(x), fast(x):
        assert_close(found, expected)
        assert_close(found[:3], expected[:3], check_stride=True)
    found[2].zero_()
    assert not found[0].any() and not found[1].any()
    with torch.profiler.profile() as profile:
        fast(x)
    assert fails or "aten::select" not in [event.name for event in profile.events()]


def test_new_sizes_need_no_new_trace(traces):
    def function(x):
        rows = x.reshape(-1, 4).softmax(1).reshape(x.shape)
        return torch.cat([rows[:, 1:], x], 1) / len(x) + torch.arange(2 * x.shape[1] - 1)[:, None]

    ours = compiled(function, dynamic=True)
    for shape in (5, 7, 4), (6, 9, 4), (3, 8, 4):
        x = torch.randn(shape)
        assert_close(ours(x), function(x))
    assert len(traces) == 1


@slow
def test_indices_from_sizes_stores_to_slices_and_group_norm_stay_in_one_trace(traces):
    def function(x):
        y = F.interpolate(F.group_norm(x, 2), scale_factor=2)
        y[..., 1:] = y[..., :-1] * 2
        return y

    ours = compiled(function, dynamic=True)
    for length in 5, 7:
        x = torch.randn(3, 4, length)
        assert_close(ours(x), function(x))
    assert len(traces) == 1


def test_max_pooling_breaks_ties_as_pytorch_does():
    def function(x):
        settings = [((2, 3), (1, 2), 0, (2, 1)), (2, 2, 1), (3, 2, 1)]
        return [F.max_pool2d(x, *each, return_indices=True) for each in settings]

    x = torch.tensor([-torch.inf, 0, 1, torch.nan])[torch.randint(4, (8, 6, 7))]
    assert_close(compiled(function)(x), function(x), equal_nan=True)


def test_gradients_that_are_only_flags():
    x = torch.randn(3, requires_grad=True)
    y = compiled(torch.sin)(x)
    for seed in torch.ones(3), torch._neg_view(torch.ones(3)), torch._efficientzerotensor(5)[2:]:
        (found,) = torch.autograd.grad(y, x, seed, retain_graph=True)
        assert_close(found, x.cos() * seed.clone())


def test_joining_to_an_empty_cache_is_fused():
    x = torch.randn(2, 3)
    assert_close(compiled(lambda x: torch.cat([torch.tensor([]), x * 2], 1) + 1)(x), x * 2 + 1)


def test_dropout_draws_eager_masks_in_any_layout():
    def masked(wrap):
        torch.manual_seed(0)
        return wrap(lambda x: F.dropout(x.permute(1, 2, 0), 0.5))(torch.ones(3, 4, 5))

    assert_close(masked(lambda f: compiled(f, {})), masked(lambda f: f), check_stride=True)


def test_options_are_checked():
    for options, message in [({"fast": 1}, "only option"), ({"on_fallback": 1}, "a function")]:
        with pytest.raises(Exception, match=message):
            torch.compile(torch.sin, backend=compile_graph, options=options)(torch.ones(1))


def test_the_benchmarks_models_are_really_compiled():
    from weavepy.bench.workloads import networks, peers

    graphs = []
    function = peers.with_torch(networks.demodulated)
    torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph)(
        torch.ones(2, 2, 3, 3), torch.ones(2)
    )
    assert graphs


@slow
def test_the_example():
    pytest.importorskip("transformers")
    run_child(
        f"""
        import runpy, torch
        from weavepy.interop.torch_backend import compile_graph

        if "weavepy" not in torch.compiler.list_backends():  # in a checkout that is not installed
            torch._dynamo.register_backend(compile_graph, "weavepy")
        runpy.run_path({str(ROOT / "examples/compile_minilm.py")!r}, run_name="__main__")
        """
    )
