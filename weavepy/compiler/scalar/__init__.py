"""Compiles a loop over elements or small arrays into one kernel, straight from its statements.

The kernel never raises. Wherever Python would do something that it cannot, as for an index out of
range or an int beyond 64 bits, it *exits* before the statement has had any effect, and `resuming`
has Python go on from there.

From the bottom up: what the compiler knows of a value (`words`, `values`, `layout`), variables and
control flow (`slots`, `writer`), what a kernel is given (`operands`), operations (`numbers`,
`arrays`, `indexing`, `reductions`, `sequences`, `sampling`, `functions`, `making`), and Python's
own syntax (`expressions`, `statements`).
"""
