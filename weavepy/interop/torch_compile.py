"""Keeps `torch.compile` out of weavepy's own Python, so that a fused call is one graph break.

After a break it would go on to compile each Python function that the call runs.
"""

import sys
from typing import Any

from weavepy.compiler.call import Fused


def keep_out(dynamo: Any) -> None:
    # This covers a warm call at no cost. The rules are private, and an error here would fail
    # PyTorch's own import.
    if skip := getattr(sys.modules.get("torch._dynamo.trace_rules"), "add", None):
        for package in "compiler", "interop", "nn", "openmp", "runtime":  # `bench` holds models.
            skip(f"weavepy.{package}")
    # These two also run the user's code, on stand-ins.
    for name in ("_specialize", "explain"):
        setattr(Fused, name, dynamo.disable(getattr(Fused, name)))
