"""The backend's ops against eager mode, on the samples with which PyTorch tests its own.

As a test, this tries a seeded draw. As a script, it tries every op, or those that are named:

    python tests/interop/test_torch_backend_ops.py [--samples 3] [--dtypes float32 int64] [op ...]
"""

import argparse
import itertools
import random
import warnings

import pytest

torch = pytest.importorskip("torch")

from torch._functorch.aot_autograd import aot_function  # noqa: E402
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten  # noqa: E402

from weavepy.interop.torch_backend import aot_settings  # noqa: E402

DTYPES = ["float32", "int64", "bool", "float16", "bfloat16", "float64", "uint8"]
TOLERANCES = {torch.bfloat16: 6e-2, torch.float16: 2e-2, torch.float32: 2e-4, torch.float64: 1e-6}
# Their results are uninitialised, or depend on memory outside their argument.
UNDEFINED = ("empty", "new_empty", "resize", "as_strided")
# Eager mode overflows in a step of its own, where the decomposition works in float32.
INEXACT = {("nn.functional.soft_margin_loss", "float16")}


def operators():
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    return [op for op in op_db if not op.name.startswith(UNDEFINED)]


def outcome(function, tensors):
    """The results, the gradients, and the arguments afterwards."""
    tensors = [x.detach().clone().requires_grad_(x.requires_grad) for x in tensors]
    torch.manual_seed(0)
    results = [x for x in tree_leaves(function(*tensors)) if torch.is_tensor(x)]
    tracked = [x for x in results if x.requires_grad and x.is_floating_point()]
    sources, gradients = [x for x in tensors if x.requires_grad], []
    if tracked and sources:
        torch.manual_seed(1)
        seeds = [torch.rand(x.shape).to(x.dtype) for x in tracked]
        gradients = torch.autograd.grad(tracked, sources, seeds, materialize_grads=True)
    return [*results, *gradients, *tensors]


def require_close(found, expected, dtype):
    for ours, theirs in zip(found, expected, strict=True):
        tolerance = max(TOLERANCES.get(theirs.dtype, 0), TOLERANCES.get(dtype, 0))
        tolerance = tolerance if theirs.is_floating_point() or theirs.is_complex() else 0
        size = 1.0
        if tolerance and theirs.numel() and theirs.layout == torch.strided:
            size = max(size, float(theirs.detach().abs().nan_to_num(0, 0, 0).double().mean()))
        torch.testing.assert_close(
            ours, theirs, rtol=tolerance, atol=tolerance * size, equal_nan=True
        )


def check(op, sample, dtype):
    """Whether there was anything to compare. Raises if the backend is wrong."""
    leaves, nesting = tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [x for x in leaves if torch.is_tensor(x)]

    def function(*tensors):
        rest = iter(tensors)
        filled = [next(rest) if torch.is_tensor(x) else x for x in leaves]
        first, args, kwargs = tree_unflatten(filled, nesting)
        return op(first, *args, **kwargs)

    fallbacks = []
    settings = aot_settings(lambda *fallback: fallbacks.append(fallback))
    try:
        expected = outcome(function, tensors)
    except Exception:
        return False
    try:
        require_close(outcome(aot_function(function, **settings), tensors), expected, dtype)
    except Exception:
        try:  # AOTAutograd cannot trace some ops, and changes a few, whatever the backend.
            plain = aot_function(function, lambda graph, _: graph)
            require_close(outcome(plain, tensors), expected, dtype)
        except Exception:
            return False
        raise
    failed = [x for x in fallbacks if "Error: " in x[1]]
    assert not failed, f"PyTorch had to take over: {failed}"
    return True


def trials(op, name, count, rng):
    dtype = getattr(torch, name)
    if dtype not in op.supported_dtypes("cpu") or (op.name, name) in INEXACT:
        return []
    tracked = op.supports_autograd and dtype in (torch.float32, torch.float64)
    samples = list(itertools.islice(op.sample_inputs("cpu", dtype, requires_grad=tracked), 200))
    return [(op, sample, dtype) for sample in rng.sample(samples, min(count, len(samples)))]


def failures_among(cases):
    failures, compared = [], 0
    with warnings.catch_warnings(), torch.random.fork_rng():
        warnings.simplefilter("ignore")
        for op, sample, dtype in cases:
            try:
                compared += check(op, sample, dtype)
            except Exception as error:
                detail = " ".join(str(error).split())[:300]
                failures.append(f"{op.full_name} {dtype} {sample.summary()[:300]}\n    {detail}")
    return failures, compared


@pytest.mark.slow
def test_a_draw_of_samples():
    rng = random.Random(0)
    chosen = rng.sample(operators(), 50)
    kinds = itertools.cycle(["float32", "float32", "bfloat16", "float32", "int64", "float16"])
    cases = [x for op, kind in zip(chosen, kinds, strict=False) for x in trials(op, kind, 1, rng)]
    failures, compared = failures_among(cases)
    assert not failures, "\n".join(failures)
    assert compared > 30


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--samples", type=int, default=3, help="for each op and dtype")
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    options, passed, failed = parser.parse_args(), 0, 0
    for op, name in itertools.product(operators(), options.dtypes):
        if not options.names or op.name in options.names:
            failures, compared = failures_among(trials(op, name, options.samples, random.Random(0)))
            passed, failed = passed + compared, failed + len(failures)
            print(*failures, sep="\n", end="\n" * bool(failures), flush=True)
    print(f"{passed} samples agree, and {failed} do not")
    raise SystemExit(bool(failed))
