"""One call of a fused function, from Python to its program and back.

A call enters C at once (`_entry`). There, each earlier trace's script tests the arguments and all
else that the function read, and the first that passes runs its program and builds the result.

If none does, `fused` has `specialize` make another, in this order: `capture` gives the function
stand-ins, `inline` runs it, `results` turns what it returned into outputs, `overlap` checks what it
wrote, and `link` loads the plan. `differences` and `history` hold the warnings.
"""

from weavepy.compiler.call.fused import Fused, fuse, in_trace
from weavepy.compiler.call.public import map_reduce, tessellate, tessellate_backward

__all__ = [
    "Fused",
    "fuse",
    "in_trace",
    "map_reduce",
    "tessellate",
    "tessellate_backward",
]
