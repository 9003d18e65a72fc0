"""np.einsum."""

from __future__ import annotations

import functools
import operator
import string
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from weavepy.compiler.graph import Node, Shape
from weavepy.compiler.trace import layout
from weavepy.compiler.trace.arguments import as_array, as_target, deliver, in_order, laid_out
from weavepy.compiler.trace.errors import user_line
from weavepy.compiler.trace.labels import Factor, Labels, rearrange, sum_of_products
from weavepy.compiler.trace.registry import implements
from weavepy.compiler.trace.tracer import Tracer, as_dtype, wrap

# In NumPy's order, which sorts an implicit output and numbers the labels of the sublist form.
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_DIAGONAL = "it is a diagonal from np.einsum; write with np.fill_diagonal or a[i, i] instead"
# A letter, or an axis under the ellipsis, counted backwards from its end.
Label = str | int


@implements(np.einsum)
def einsum(
    *arguments: Any,
    out: Any = None,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Tracer:
    """The order of the products is always optimised, whatever `optimize` says."""
    subscripts, values = _split_arguments(arguments)
    operands = [as_array(value) for value in values]
    if dtype is None:
        targets = [] if out is None else [as_target(out)]
        dtype = np.result_type(*(array.dtype for array in operands + targets))
    dtype = as_dtype(dtype)
    numpys = functools.partial(np.einsum, subscripts, optimize=bool(optimize))
    rehearse(numpys, operands, dtype=dtype, casting=casting)
    inputs, output = _parse(subscripts, [operand.shape for operand in operands])
    if len(operands) == 1 and output and set(inputs[0]) == set(output) and out is None:
        # NumPy returns a view here, and ignores `dtype`.
        read_only = _DIAGONAL if len(inputs[0]) > len(output) else None
        return operands[0].alias(lambda x: rearrange(Factor(x, inputs[0]), output), read_only)
    terms = [Factor(operand.node, labels) for operand, labels in zip(operands, inputs, strict=True)]
    result = laid_out_by_labels(sum_of_products(terms, output, dtype), output, terms, operands)
    return deliver(in_order(result, order, operands), out, casting)


def rehearse(function: Callable[..., Any], operands: Sequence[Tracer], **options: Any) -> Any:
    """NumPy's own call on operands of one element, which checks everything but their extents."""
    try:
        return function(*(np.zeros((1,) * x.ndim, x.dtype) for x in operands), **options)
    except (TypeError, ValueError) as error:
        error.add_note(user_line().lstrip("\n"))
        raise


def laid_out_by_labels(
    node: Node,
    output: Labels,
    terms: Sequence[Factor],
    operands: Sequence[Tracer],
    last: Labels = "",
) -> Tracer:
    """A product whose axes lie in the order of its operands', but for those that go `last`."""
    if node.ndim < 2:
        return wrap(node)
    if last:
        labels = [label for label in output if label not in tuple(last)]
    else:
        summed = {label for term in terms for label in term.labels} - {*output}
        labels = [*output, *sorted(summed, key=str)]
    layouts = []
    for term, operand in zip(terms, operands, strict=True):
        steps = dict.fromkeys(labels, 0)
        for label, extent, stride in zip(term.labels, operand.shape, operand.strides, strict=True):
            if label in steps and extent != 1:
                steps[label] += stride
        layouts.append(((2,) * len(labels), tuple(steps.values())))
    ordered = [labels[axis] for axis in layout.common_order(len(labels), tuple(layouts))]
    return laid_out(node, tuple(output.index(x) for x in (*ordered, *last) if x in output))


def _error(problem: str) -> ValueError:
    return ValueError(f"einsum: {problem}{user_line()}")


def _split_arguments(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts as text, in whichever form they were given, and the operands."""
    if len(arguments) < 2:
        raise _error("give subscripts and at least one operand")
    if isinstance(arguments[0], str | bytes):
        text = arguments[0]
        return text if isinstance(text, str) else text.decode("ascii"), arguments[1:]
    text = ",".join(map(_sublist_text, arguments[1::2]))
    if len(arguments) % 2:
        return f"{text}->{_sublist_text(arguments[-1])}", arguments[:-1:2]
    return text, arguments[::2]


def _sublist_text(sublist: Sequence[Any]) -> str:
    text = ""
    for item in sublist:
        if item is not ... and not 0 <= operator.index(item) < len(_LETTERS):
            raise _error(f"subscript {item} is not within the valid range [0, {len(_LETTERS)})")
        text += "..." if item is ... else _LETTERS[item]
    return text


def _parse(subscripts: str, shapes: Sequence[Shape]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand and of the result."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    inputs = [
        _labels(text, len(shape) - len(text.replace("...", "")))
        for text, shape in zip(left.split(","), shapes, strict=True)
    ]
    _check_extents(inputs, shapes)
    counts = Counter(label for labels in inputs for label in labels)
    if not arrow:
        right = "..." + "".join(letter for letter in _LETTERS if counts[letter] == 1)
    return inputs, _labels(right, sum(isinstance(label, int) for label in counts))


def _labels(text: str, hidden: int) -> list[Label]:
    before, ellipsis, after = text.partition("...")
    return [*before, *(range(-hidden, 0) if ellipsis else ()), *after]


def _check_extents(inputs: Sequence[Sequence[Label]], shapes: Sequence[Shape]) -> None:
    """An extent of 1 broadcasts against another operand, but not along a diagonal."""
    extents: dict[Label, int] = {}
    for position, (labels, shape) in enumerate(zip(inputs, shapes, strict=True)):
        for label, extent in zip(labels, shape, strict=True):
            name = repr(label if isinstance(label, str) else "...")
            if extent != shape[labels.index(label)]:
                raise _error(f"the axes {name} of operand {position}, of shape {shape}, differ")
            if extent != 1 and extents.setdefault(label, extent) != extent:
                raise _error(
                    f"operands with shapes {', '.join(map(str, shapes))} could not be broadcast "
                    f"together: {name} is both {extents[label]} and {extent}"
                )
