"""Gradients of functions that are not one program: long loops, branches on values, lines of Python.

The function runs on real values. `rewriting` makes each of its operations a call of `running`,
which follows helpers, and has `recording` note on a tape what reads an *active* value: one that
depends on a differentiated argument. An expression of NumPy's operations is one note, and its
derivative one fused function (`formulas`), which serves every trip. The sweep reads them backwards.

`opaque` makes the calls that cannot be followed, and `callees` tells which those are. `gradient` is
the way in.
"""
