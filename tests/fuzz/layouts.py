"""Arguments in every memory order."""

import math

import numpy as np


def strided(p, shape, dtype, values, layout):
    """An expression for a view of new memory, which has nothing to spare at either end.

    `values(count)` is an expression for what fills it, between the elements too.
    """
    if layout in ("C", "F") or not shape or 0 in shape:
        memory = p.allocate(f"({values(math.prod(shape))}).astype('{dtype}')")
        return (
            f"{memory}.reshape({shape[::-1]}).T" if layout == "F" else f"{memory}.reshape({shape})"
        )
    if layout == "field":  # of packed records, so it is not aligned
        memory = p.allocate(f"({values(math.prod(shape))}).astype('u1, {dtype}')")
        return f"{memory}['f1'].reshape({shape})"
    if layout == "broadcast":
        axis = p.draw.choice(range(len(shape)))
        thin = (*shape[:axis], 1, *shape[axis + 1 :])
        return f"np.broadcast_to({strided(p, thin, dtype, values, 'C')}, {shape})"
    strides, reach = [0] * len(shape), 1
    for axis in p.draw.sample(range(len(shape))[::-1], len(shape)):
        strides[axis] = reach * p.draw.choice([1, -1, 2, 1, -3, 1])
        reach = abs(strides[axis]) * shape[axis] + p.draw.choice([0, reach])
    spans = [stride * (extent - 1) for stride, extent in zip(strides, shape, strict=True)]
    memory = p.allocate(f"({values(sum(map(abs, spans)) + 1)}).astype('{dtype}')")
    size = np.dtype(dtype).itemsize
    offset = -size * sum(span for span in spans if span < 0)
    in_bytes = tuple(size * stride for stride in strides)
    return f"np.ndarray({shape}, '{dtype}', {memory}, {offset}, {in_bytes})"
