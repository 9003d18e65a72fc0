"""Everything between the call of a fused function and its kernels.

A call enters C at once. There, each earlier trace's `script` tests the arguments, and all else that
the function read, and the first that passes runs its program. If none does, `fused` has
`specialize` trace the function with the stand-ins that `binder` makes, and `link` load the plan.

Functions are copied (`functions`) and objects get proxies (`objects`). Classes stay themselves, so
`frozen` guards what their methods could read. `probes` and `reflection` hide the stand-ins.
"""

from weavepy.compiler.call.fused import Fused, fuse, in_trace, signature_of
from weavepy.compiler.call.public import map_reduce, tessellate, tessellate_backward

__all__ = [
    "Fused",
    "fuse",
    "in_trace",
    "map_reduce",
    "signature_of",
    "tessellate",
    "tessellate_backward",
]
