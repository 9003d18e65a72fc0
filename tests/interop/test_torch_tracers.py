"""Under PyTorch's tracers a fused call is recorded, breaks the graph, or raises."""

import io

import numpy as np
import pytest
from support.child import run_child
from support.strict import fuse

import weavepy as wp

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

EXAMPLE, OTHER = torch.tensor([1.0, 2.0]), torch.tensor([3.0, -5.0])


def polynomial(x):
    return x * x + 1


@pytest.fixture(params=["cold", "warm"])
def fused(request):
    function = fuse(polynomial)
    if request.param == "warm":
        function(EXAMPLE), function(EXAMPLE.clone().requires_grad_())
    return function


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x * 2) - 1


def make_fx(function, x, **options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, **options)(x)


def with_fakes(function, x):
    with torch._subclasses.FakeTensorMode() as mode:
        return function(mode.from_tensor(x))


REFUSED = {
    "make_fx": make_fx,
    "make_fx before dispatch": lambda f, x: make_fx(f, x, pre_dispatch=True),
    "make_fx on fakes": lambda f, x: make_fx(f, x, tracing_mode="fake"),
    "make_fx on symbols": lambda f, x: make_fx(f, x, tracing_mode="symbolic"),
    "make_fx with autograd": lambda f, x: make_fx(f, x.clone().requires_grad_()),
    "export": lambda f, x: torch.export.export(f, (x,), strict=False),
    "symbolic_trace": lambda f, x: torch.fx.symbolic_trace(f),
    "fakes": with_fakes,
    "functionalize": lambda f, x: torch.func.functionalize(f)(x),
    "a functional view": lambda f, x: torch.func.functionalize(lambda y: f.function(y[1]))(
        torch.stack([x, x])
    ),
    "vmap": lambda f, x: torch.vmap(f)(torch.stack([x, x])),
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x,)),
    "jacrev": lambda f, x: torch.func.jacrev(f)(x),
}


@pytest.mark.parametrize("tracer", REFUSED)
def test_tracers_that_cannot_hold_the_call_raise(tracer, fused):
    with pytest.raises(TypeError, match="`x`"):
        REFUSED[tracer](Calls(fused), EXAMPLE)
    torch.testing.assert_close(fused(OTHER), polynomial(OTHER))


def test_a_backward_pass_is_not_frozen_either(fused):
    x = EXAMPLE.clone().requires_grad_()
    y = fused(x)
    torch.autograd.grad(y, x, EXAMPLE, retain_graph=True)
    with pytest.raises(TypeError, match="being recorded"):
        make_fx(lambda seed: torch.autograd.grad(y, x, seed), EXAMPLE)


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_jit_trace_records_the_call(fused, needs_gradient):
    traced = torch.jit.trace(Calls(fused), EXAMPLE.clone().requires_grad_(needs_gradient))
    torch.testing.assert_close(traced(OTHER), Calls(polynomial)(OTHER))


def test_jit_trace_records_integers_and_refuses_writes():
    lookup = fuse(lambda table, index: table[index] * 2)
    traced = torch.jit.trace(lambda *args: lookup(*args), (EXAMPLE, torch.tensor([0])))
    assert traced(OTHER, torch.tensor([1])).tolist() == [-10]
    counts = torch.jit.trace(lambda x: fuse(polynomial)(x), torch.tensor([0]))
    assert counts(torch.tensor([3])).tolist() == [10]
    with pytest.raises(ValueError, match=r"torch\.jit\.trace"):
        torch.jit.trace(lambda x: fuse(polynomial)(x, out=x), EXAMPLE.clone())


def test_the_onnx_exporter_is_refused(fused):
    with pytest.raises(TypeError, match="ONNX"):
        torch.onnx.export(Calls(fused), (EXAMPLE,), io.BytesIO(), dynamo=False)


def test_modes_that_record_nothing_do_not_stop_a_call(fused):
    from torch.utils.flop_counter import FlopCounterMode

    for mode in (FlopCounterMode(display=False), torch.device("cpu")):
        with mode:
            assert fused(OTHER).tolist() == [10, 26]


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_compile_breaks_the_graph_at_the_call(fused):
    torch.compiler.reset()
    graphs = []

    def backend(graph, inputs):
        graphs.append([node.target.__name__ for node in graph.graph.nodes if "call" in node.op])
        return graph

    model = torch.compile(Calls(fused), backend=backend)
    for x in (EXAMPLE, OTHER):
        torch.testing.assert_close(model(x), Calls(polynomial)(x))
    assert graphs == [["mul"], ["sub"]]
    x = OTHER.clone().requires_grad_()
    model(x).sum().backward()
    torch.testing.assert_close(x.grad, 8 * OTHER)


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_compile_around_methods_primitives_and_arrays():
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(EXAMPLE.clone())

        @fuse
        def forward(self, x):
            return np.tanh(x * self.weight)

    layer, on_arrays = Layer(), fuse(polynomial)
    functions = [
        layer,
        fuse(polynomial),
        lambda x: wp.nn.softmax(layer(x + 1)) * 2,
        lambda x: torch.from_numpy(on_arrays((x + 1).numpy())) * 2,
    ]
    for function in functions:
        compiled = torch.compile(function, backend="eager")
        for x in (EXAMPLE, OTHER):
            torch.testing.assert_close(compiled(x), function(x))


def test_one_whole_graph_is_refused(fused):
    torch.compiler.reset()
    with pytest.raises(torch._dynamo.exc.Unsupported):
        torch.compile(Calls(fused), backend="eager", fullgraph=True)(EXAMPLE)
    with pytest.raises(torch._dynamo.exc.Unsupported):
        torch.export.export(Calls(fused), (EXAMPLE,), strict=True)


@pytest.mark.slow
def test_the_compiler_may_be_imported_first():
    run_child(
        """
        import torch._dynamo
        import weavepy as wp

        square = wp.fuse(lambda x: x * x, strict=True)
        assert torch.compile(lambda x: square(x + 1), backend="eager")(torch.ones(1)) == 4
        """
    )
