"""Turns the graph of a fused function into Dask tasks, each of which runs one fused kernel.

    cuts       where each value is cut into blocks, and which values need several blocks at once
    segments   which values are stored so that no kernel is too deep
    stages     which stored values one kernel computes together
    boxes      the kernel of one block: the part of each value that it needs, back to stored ones
    blocks     the tasks of one stage, and the pieces of stored blocks that each reads
    layers     the Dask graph of one call
    tasks      what runs on the workers

`boxes` is the one mechanism behind halos, reversals, joins and rechunking. It works with the
numbers of `affine`, so that one kernel serves every block that it is right for. `axes` and `folds`
relate a node's axes and boxes to those of its inputs.
"""
