"""A generated program with its arguments, and its comparison with NumPy."""

import dataclasses
import enum
import itertools
import textwrap
import warnings

import numpy as np
from support.agreement import assert_same

import weavepy as wp
from weavepy.compiler.trace import TraceError

NUMPY_ERRORS = (ArithmeticError, IndexError, TypeError, ValueError)


class Outcome(enum.Enum):
    AGREED = "gave NumPy's results and arguments"
    RAISED = "raised NumPy's error and wrote nothing"
    REFUSED = "were refused for overlapping arguments, as documented, and wrote nothing"


@dataclasses.dataclass(frozen=True, repr=False)
class Program:
    memory: tuple[str, ...]  # lines that make flat arrays: m0, m1 and so on
    setup: tuple[str, ...]  # lines that make the arguments, the arrays as views of those
    parameters: tuple[str, ...]
    body: tuple[str, ...]
    written: tuple[str, ...]  # the parameters whose memory the body may write to

    def __repr__(self):
        """A script that prints the fused function's results and memory."""
        memory = ", ".join(self._memory_names())
        call = f"print(wp.fuse(f)({', '.join(self.parameters)}), {memory})"
        imports = "import numpy as np, weavepy as wp"
        return "\n".join(["", imports, *self.memory, *self.setup, self._definition(), call, ""])

    def _repr_pretty_(self, printer, cycle):
        printer.text(repr(self))

    def _memory_names(self):
        return [f"m{number}" for number in range(len(self.memory))]

    def _definition(self):
        body = textwrap.indent("\n".join(self.body), "    ")
        return f"def f({', '.join(self.parameters)}):\n{body}"

    def check(self, move=np.copy):
        """`move` copies a flat array to where the fused function is to find it."""
        scope = {"np": np, "wp": wp}
        exec("\n".join([*self.memory, self._definition()]), scope)
        setup = compile("\n".join(self.setup), "<setup>", "exec")
        before = {name: scope[name] for name in self._memory_names()}

        def call(function, move):
            memory = {name: move(array) for name, array in before.items()}
            exec(setup, scope, values := dict(memory))
            try:
                return function(*(values[name] for name in self.parameters)), memory, values
            except NUMPY_ERRORS as error:
                return error, memory, values

        with warnings.catch_warnings(action="ignore"):
            expected, theirs, values = call(scope["f"], np.copy)
            actual, ours, _ = call(wp.fuse(scope["f"]), move)
        if isinstance(actual, Exception):
            assert_same(ours, before)
            return self._excuse(actual, expected, values)
        assert not isinstance(expected, Exception), f"only NumPy raised {expected!r}"
        assert_same(actual, expected)
        assert_same(ours, theirs)
        return Outcome.AGREED

    def _excuse(self, error, expected, values):
        """Raises the fused function's error, unless it is NumPy's or a documented refusal."""
        if type(error) is ValueError and "shares memory" in str(error):
            pairs = itertools.product(self.written, self.parameters)
            if any(_overlap(values[first], values[second]) for first, second in pairs):
                return Outcome.REFUSED
        kinds = tuple(kind for kind in NUMPY_ERRORS if isinstance(expected, kind))
        if isinstance(error, kinds) and (TypeError in kinds or not isinstance(error, TraceError)):
            return Outcome.RAISED
        raise error


def _overlap(first, second):
    """Whether two arguments share memory, other than by having the same elements in order."""
    if not np.shares_memory(first, second):
        return False
    return (
        first.__array_interface__ != second.__array_interface__ or first.strides != second.strides
    )
