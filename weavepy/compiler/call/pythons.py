"""What a fused function does on a Python that this release does not know.

The front end reads and rewrites bytecode and syntax trees, and guards each way in which code can
reach a value. A new Python may add a way, as 3.15's lazy imports did with no new instruction, and
results would go stale unnoticed. So there, nothing is compiled.
"""

from __future__ import annotations

import sys
import warnings
from typing import Any

import numpy as np

from weavepy.compiler.call.definition import Definition, paired_with_out

NEWEST_KNOWN = (3, 15)


def is_known() -> bool:
    return sys.implementation.name == "cpython" and sys.version_info[:2] <= NEWEST_KNOWN


def why_undecorated(fused: Definition) -> str:
    """Raises for a strict function or a gradient, which cannot do without the compiler."""
    reason = "this release of weavepy knows CPython up to {}.{}, and this is {} {}.{}".format(
        *NEWEST_KNOWN, sys.implementation.name, *sys.version_info[:2]
    )
    if fused._strict or fused._transform is not None:
        raise TypeError(f"{fused.__name__} cannot be compiled: {reason}. Upgrade weavepy.")
    return reason


def call_undecorated(fused: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    reason = why_undecorated(fused)
    if reason not in fused._warned and not fused._quiet:
        fused._warned.add(reason)
        warnings.warn(f"{fused.__name__} runs undecorated: {reason}.", RuntimeWarning, stacklevel=3)
    out = None if fused._signature.declares_out else kwargs.pop("out", None)
    result = fused.__wrapped__(*args, **kwargs)
    if out is None:
        return result
    results, targets = paired_with_out(result, out)
    # All are read before any is written, since a result may be a view of a target.
    for value, target in zip([np.array(x) for x in results], targets, strict=True):
        if target is not None:
            np.copyto(target, value)
    delivered = [x if y is None else y for x, y in zip(results, targets, strict=True)]
    return tuple(delivered) if isinstance(result, tuple | list) else delivered[0]
