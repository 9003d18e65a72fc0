"""PyTorch's tensors as arguments, and fused functions inside its autograd."""

import itertools
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from support.strict import fuse

import weavepy as wp

torch = pytest.importorskip("torch")


def normal(*shape, grad=False, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape) + len(shape))
    return torch.randn(shape, generator=generator, dtype=dtype).requires_grad_(grad)


@fuse
def affine(x, y):
    return x * y + 1


@fuse
def decay(weights, rate):
    weights -= rate * weights


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64, torch.uint8])
def test_tensors_give_tensors(dtype):
    x = torch.arange(12).reshape(3, 4).to(dtype)
    for view in (x, x.T, x[:, ::2], x[:1].expand(5, 4), x[1, 1]):
        torch.testing.assert_close(affine(view, view), view * view + 1)


def test_one_tensor_among_arrays_makes_every_result_a_tensor():
    function = fuse(lambda a, t: {"sum": (a * t).sum(), "mask": a > 0})
    result = function(np.float64([1, -1]), torch.tensor([3.0, 1.0]))
    torch.testing.assert_close(
        result, {"sum": torch.tensor(2.0, dtype=torch.float64), "mask": torch.tensor([True, False])}
    )


def test_tensors_are_not_copied():
    x, total = torch.ones(1 << 20), fuse(lambda x: x.sum())
    total(x)
    tracemalloc.start()
    assert total(x) == 1 << 20
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 16
    address = x.data_ptr()
    decay(x, 0.5)
    assert x.data_ptr() == address and x[-1] == 0.5


def test_out_may_be_a_tensor_and_an_input():
    x = torch.arange(4.0)
    assert affine(x, x, out=x) is x
    assert x.tolist() == [1, 2, 5, 10]


def test_autograd_notices_a_write_to_a_tensor_that_it_saved():
    x, factor = normal(3, grad=True), normal(3)
    product = (x * factor).sum()
    decay(factor, 0.5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_bfloat16_is_read_written_and_differentiated():
    pytest.importorskip("ml_dtypes")
    generator = torch.Generator().manual_seed(0)
    x, weight = torch.randint(-9, 10, (2, 40, 50), generator=generator).bfloat16()
    weight.requires_grad_()
    ours, theirs = wp.nn.linear(x[::2], weight), torch.nn.functional.linear(x[::2], weight)
    found, expected = ((y, torch.autograd.grad(y.sum(), weight)) for y in (ours, theirs))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    half = x / 2
    decay(x, 0.5)
    torch.testing.assert_close(x, half, rtol=0, atol=0)
    torch.testing.assert_close(wp.fuse(lambda x: x.max())(x), half.max(), rtol=0, atol=0)


def test_only_bfloat16_needs_ml_dtypes(monkeypatch):
    from weavepy.interop import torch_tensors

    torch_tensors._bfloat16.cache_clear()
    # C remembers the dtype, if an earlier test has used it.
    monkeypatch.setattr(torch_tensors, "memory_of", torch_tensors._export)
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    double = wp.fuse(lambda x: x * 2, strict=True)
    assert double(torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(TypeError, match=r"`x`.*pip install ml_dtypes"):
        double(torch.ones(2, dtype=torch.bfloat16))


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (lambda: torch.ones(2, dtype=torch.float8_e5m2), "`x`.*Float8"),
        (lambda: torch.ones(2, device="meta"), "`x` is on the device meta"),
        (lambda: torch.ones(2).to_sparse(), "`x`.*[Ss]parse"),
        (lambda: torch.ones(2, dtype=torch.complex64).conj(), "`x`.*resolve_conj"),
    ],
)
def test_other_tensors_are_refused(tensor, message):
    affine(torch.ones(2), 1.0)
    with pytest.raises(TypeError, match=message):
        affine(tensor(), 1.0)


def test_complex_gradients_are_pytorchs():
    def wave(z, x):
        return z * z.conj() ** 2 * x, abs(z)

    generator = torch.Generator().manual_seed(0)
    z = torch.randn(5, dtype=torch.complex128, generator=generator, requires_grad=True)
    x = torch.randn(5, dtype=torch.float64, generator=generator, requires_grad=True)
    found = [
        torch.autograd.grad((y.conj() * (1 + 2j) * size).real.sum(), (z, x))
        for y, size in (wp.fuse(wave)(z, x), wave(z, x))
    ]
    torch.testing.assert_close(*found)


# ---- Autograd ----


@fuse
def layer(x, params, scale):
    return np.tanh(x @ params["w"] + params["b"]) * scale


def test_first_and_second_derivatives_match_finite_differences():
    def function(x, w, b):
        return layer(x, {"w": w, "b": b}, 0.5)

    inputs = normal(3, 2, grad=True), normal(2, 4, grad=True), normal(4, grad=True)
    assert torch.autograd.gradcheck(function, inputs, check_batched_grad=False)
    assert torch.autograd.gradgradcheck(function, inputs, check_batched_grad=False)


def test_tracking_follows_the_grad_mode_and_each_tensor():
    x, y = normal(3, grad=True), normal(3)
    for _ in range(2):
        assert affine(x, y).requires_grad and affine(y, x).requires_grad
        assert not affine(y, y).requires_grad
        with torch.no_grad():
            assert not affine(x, y).requires_grad
        with torch.inference_mode():
            assert not affine(x, y).requires_grad


def test_an_unused_result_adds_nothing_and_constant_results_need_no_gradient():
    function = fuse(lambda x, y: (x * 2, np.sqrt(x), x * x, y + 1, x > 0))
    x = torch.tensor([0.0, 4.0], requires_grad=True)
    results = function(x, torch.ones(2))
    assert [result.requires_grad for result in results] == [True, True, True, False, False]
    for used, expected in [([0], [2, 2]), ([0, 2], [2, 10]), ([0, 1, 2], [np.inf, 10.25])]:
        total = sum(results[index].sum() for index in used)
        assert torch.autograd.grad(total, x, retain_graph=True)[0].tolist() == expected


def test_an_unused_argument_gets_no_gradient_and_a_repeated_one_gets_both():
    x, unused = normal(3, grad=True), normal(3, grad=True)
    fuse(lambda a, b, c: (a * b).sum())(x, x, unused).backward()
    assert unused.grad is None
    torch.testing.assert_close(x.grad, 2 * x.detach())


def test_writes_between_the_passes_are_harmless_or_noticed():
    x, array, tensor = normal(2, grad=True), np.float64([2, 3]), normal(2)
    total = affine(x, array).sum()
    array[:] = 0
    total.backward()
    assert x.grad.tolist() == [2, 3]
    total = affine(x, tensor).sum()
    tensor.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


@pytest.mark.parametrize("kind", [torch.Tensor.detach, torch.Tensor.numpy])
def test_batch_norm_trains_and_moves_its_running_statistics(kind):
    ours, theirs = (torch.nn.BatchNorm1d(4).double() for _ in range(2))
    running = kind(ours.running_mean), kind(ours.running_var)
    for rows in 8, 8, 5:
        x = normal(rows, 4)
        wp.nn.batch_norm(x, *running, ours.weight, ours.bias, True).exp().sum().backward()
        theirs(x).exp().sum().backward()
    for name in "running_mean", "running_var":
        torch.testing.assert_close(getattr(ours, name), getattr(theirs, name))
    torch.testing.assert_close(ours.weight.grad, theirs.weight.grad)
    assert not ours.running_mean.requires_grad


def scale_state(x, state):
    y = x * (state + 0)
    state[1:] = y[1:] * x[1:]
    return y


def test_a_gradient_flows_through_a_write_and_sees_the_old_values():
    def outcome(function):
        x, state = normal(3, grad=True), torch.tensor([2.0, 3, 4], dtype=torch.float64)
        y = function(x, state)
        (y.sum() + state.sin().sum()).backward()
        return y, state, x.grad

    torch.testing.assert_close(outcome(fuse(scale_state)), outcome(scale_state))
    with pytest.raises(TypeError, match="`state`, which is no tensor"):
        fuse(scale_state)(normal(3, grad=True), np.ones(3))


def test_a_warm_tracked_call_notices_overlap():
    function, memory = fuse(scale_state), normal(6)
    function(memory[:3].requires_grad_(), memory[3:])
    with pytest.raises(ValueError, match="shares memory"):
        function(memory.detach()[:3].requires_grad_(), memory.detach()[2:5])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int32", "float16", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 1, 3), (40, 50)])
def test_tensors_and_arrays_view_each_other_and_keep_each_other_alive(dtype, shape):
    from weavepy.interop.torch_tensors import memory_of, tensor_of

    expected = np.random.default_rng(0).integers(0, 9, (*shape, 4)).astype(dtype).T[1::2][1, ...]
    array = memory_of(torch.from_numpy(expected).clone())
    np.testing.assert_array_equal(array, expected, strict=True)
    tensor, owner = tensor_of(array), weakref.ref(array)
    del array
    torch.testing.assert_close(tensor, torch.from_numpy(expected))
    assert not tensor.numel() or tensor.data_ptr() == owner().ctypes.data
    del tensor
    assert owner() is None


def test_a_module_trains_with_a_fused_forward():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(3, dtype=torch.float64))

        @fuse
        def forward(self, x, y):
            return np.mean((x @ self.weight - y) ** 2)

    model, x, truth = Model(), normal(32, 3), normal(3)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.3)
    for _ in range(100):
        optimiser.zero_grad()
        model(x, x @ truth).backward()
        optimiser.step()
    torch.testing.assert_close(model.weight.detach(), truth)


def test_a_custom_derivative_is_used_also_for_a_captured_tensor():
    rounded = wp.custom_vjp(lambda x: np.round(x))
    rounded.defvjp(lambda x: (rounded(x), None), lambda _, g: (g,))
    x = torch.tensor([0.75, 2.25], requires_grad=True)
    function = fuse(lambda: (rounded(x) ** 2).sum())
    assert torch.autograd.grad(function(), x)[0].tolist() == [2, 4]
    with pytest.raises(TypeError, match="create_graph=True cannot go through"):
        torch.autograd.grad(function(), x, create_graph=True)


def test_pytorch_differentiates_a_fused_gradient():
    x = normal(4, grad=True)
    wp.grad(lambda x: np.sum(np.sin(x) * wp.stop_gradient(x)))(x).sum().backward()
    torch.testing.assert_close(x.grad, (-x * x.sin()).detach())


def test_run_time_errors_reach_the_caller():
    lookup = fuse(lambda table, index: table[index].sum())
    table = normal(4, grad=True)
    lookup(table, torch.tensor([1, 1])).backward()
    assert table.grad.tolist() == [0, 2, 0, 0]
    with pytest.raises(IndexError):
        lookup(table, torch.tensor([1, 4]))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_other_kinds_of_differentiation_are_refused():
    x, forward_ad = normal(3), torch.autograd.forward_ad
    affine(x, 2.0)
    with forward_ad.dual_level(), pytest.raises(TypeError, match="forward-mode tangent"):
        affine(forward_ad.make_dual(x, x), 2.0)
    with pytest.raises(TypeError, match="`x` is a tensor that NumPy cannot view"):
        torch.func.vmap(affine)(x, x)


def test_updates_need_no_grad():
    weights, out = torch.ones(2, requires_grad=True), torch.zeros(2)
    with torch.no_grad():
        decay(weights, 0.5)
    with pytest.raises(ValueError, match=r"`weights`.*torch.no_grad"):
        decay(weights, 0.5)
    assert affine(weights, 2.0, out=out) is out
    out.sum().backward()
    assert weights.tolist() == [0.5, 0.5] and out.tolist() == weights.grad.tolist() == [2, 2]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_kept_axes_have_strides_that_pytorch_takes(order):
    x = normal(3, 4, 5).permute(order)
    totals = fuse(lambda x: [x.sum(axis, keepdims=True) for axis in range(3)])(x)
    torch.testing.assert_close(totals, [x.sum(axis, keepdim=True) for axis in range(3)])


@pytest.mark.parametrize("grad", [False, True])
def test_an_argument_can_still_be_resized(grad):
    x, target = normal(2, grad=grad), normal(2)
    affine(x, 2.0), decay(target, 0.5)
    assert x.untyped_storage().resizable()
    assert target.resize_(100).shape == (100,)


def test_flags_in_place_of_values_are_refused_also_by_a_warm_call():
    affine(torch.ones(2), 1.0)
    for x in (torch._neg_view(torch.ones(2)), torch._efficientzerotensor(3)[1:]):
        with pytest.raises(TypeError, match="`x` is a tensor that NumPy cannot view"):
            affine(x, 1.0)


@pytest.mark.parametrize(
    "kind",
    [torch._neg_view, torch.Tensor.to_sparse, lambda g: torch._efficientzerotensor(g.shape)],
)
def test_backward_takes_gradients_that_are_not_plain_memory(kind):
    x, seed = normal(2, 3, grad=True, dtype=torch.float32), kind(torch.arange(6.0).reshape(2, 3))
    (got,) = torch.autograd.grad(affine(x, 3.0), x, seed)
    assert got.tolist() == (seed.to_dense() + torch.zeros(2, 3)).mul(3).tolist()


def test_tuples_whose_classes_are_written_in_c():
    @wp.fuse(strict=True)
    def scaled(x, shape, peak):
        return x.reshape(shape) * shape.numel() + peak.values, shape

    x = torch.arange(6.0)
    for shape in torch.Size([2, 3]), torch.Size([3, 2]), torch.Size([6, 1]):
        found, same = scaled(x, shape, x.max(0))
        assert found.tolist() == (x.reshape(shape) * 6 + 5).tolist()
        assert (type(same), same) == (torch.Size, shape)
