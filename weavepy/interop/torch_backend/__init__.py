"""`torch.compile(model, backend="weavepy")`. PyTorch finds `compile_graph` by its entry point.

AOTAutograd turns a model into graphs of ATen ops, with the help of `decompositions`. `partition`
cuts each graph into parts that run fused, with PyTorch's own ops between them. `support` says which
is which. A part is one fused function, traced by `tracing` from the NumPy in `ops`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from weavepy.interop.torch_backend import layouts, resizing
from weavepy.interop.torch_backend.decompositions import decompositions
from weavepy.interop.torch_backend.running import Report, runner


def compile_graph(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """`mode` tunes inductor. It is accepted so that a call needs only its backend changed."""
    report = _report_from(options or {})
    resizing.keep_whole(module.graph)
    layouts.keep_eager_strides(module)
    return aot_autograd(**aot_settings(report))(module, inputs)


def aot_settings(report: Report) -> dict[str, Any]:
    return {
        "fw_compiler": functools.partial(_compile_aten, report),
        "decompositions": decompositions(),
        "partition_fn": _choose_what_to_save,
        "keep_inference_input_mutations": True,
    }


def _choose_what_to_save(*args: Any, **kwargs: Any) -> Any:
    """The planner merges equal nodes. PyTorch's pass for that would import most of inductor."""
    with torch._functorch.config.patch(cse=False):
        return min_cut_rematerialization_partition(*args, **kwargs)


def _report_from(options: Mapping[str, Any]) -> Report:
    if unknown := sorted(options.keys() - {"on_fallback"}):
        raise ValueError(f"weavepy's only option is 'on_fallback', not {unknown[0]!r}")
    report: Report = options.get("on_fallback", lambda op, reason: None)
    if not callable(report):
        raise TypeError(f"on_fallback must be a function of (op, reason), not {report!r}")
    return report


def _compile_aten(report: Report, module: Any, inputs: Sequence[Any]) -> Callable[..., Any]:
    run = runner(module, report)

    def boxed(args: list[Any]) -> Any:
        return run(*args)

    boxed._boxed_call = True  # type: ignore[attr-defined]
    return boxed
