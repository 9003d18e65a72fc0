"""A generated program with its arguments, and its comparison with NumPy."""

import contextlib
import dataclasses
import enum
import itertools
import textwrap
import warnings

import numpy as np
from support.agreement import assert_same, clone
from support.strict import fuse
from support.thresholds import lowered_thresholds

import weavepy as wp
from weavepy.compiler.trace import TraceError

NUMPY_ERRORS = (ArithmeticError, IndexError, TypeError, ValueError)


class Outcome(enum.Enum):
    AGREED = "gave NumPy's results and arguments"
    RAISED = "raised NumPy's error and wrote nothing"
    REFUSED = "were refused for overlapping arguments, as documented, and wrote nothing"


def _block(header, *lines):
    return "\n".join([header, textwrap.indent("\n".join(lines), "    ")])


@dataclasses.dataclass(frozen=True, repr=False)
class Program:
    memory: tuple[str, ...]  # expressions for flat arrays: m0, m1 and so on
    setup: tuple[str, ...]  # lines that make the arguments, the arrays as views of those
    parameters: tuple[str, ...]
    body: tuple[str, ...]
    written: tuple[str, ...] = ()  # the parameters whose memory the body may write to
    raises: str | None = None  # the class of NumPy's error
    has_out: bool = False  # whether the setup makes `out`, for the fused call's result
    lowered: bool = False  # whether the planner's thresholds are

    def __repr__(self):
        """A script that fails if the results or the memory are not NumPy's."""
        imports = ["import numpy as np, weavepy as wp"]
        fused = "wp.fuse(f, strict=True)"
        if self.raises:
            test = f"np.testing.assert_raises({self.raises}, {fused}, *args, **keywords)"
        else:
            test = f"np.testing.assert_equal({fused}(*args, **keywords), expected)"
        if self.lowered:
            imports.append("from support.thresholds import lowered_thresholds  # in tests/")
            test = _block("with lowered_thresholds():", test)
        reference = ["args, keywords = arguments(*theirs)", self._reference()]
        lines = [
            *imports,
            self._definitions(),
            "ours, theirs = memory(), memory()",
            *([] if self.raises else reference),
            "args, keywords = arguments(*ours)",
            test,
            "np.testing.assert_equal(ours, theirs)",
        ]
        return "\n".join(["", *lines, ""])

    def _repr_pretty_(self, printer, cycle):
        printer.text(repr(self))

    def _definitions(self):
        parameters = ", ".join(self.parameters)
        names = ", ".join(f"m{number}" for number in range(len(self.memory)))
        passed = f"return [{parameters}], {'dict(out=out)' if self.has_out else '{}'}"
        blocks = [
            _block(f"def f({parameters}):", *self.body),
            _block("def memory():", _block("return [", *(f"{x}," for x in self.memory)), "]"),
            _block(f"def arguments({names}):", *self.setup, passed),
        ]
        return "\n".join(blocks)

    def _reference(self):
        if self.has_out:
            return "expected = keywords['out']; expected[...] = f(*args).copy()"
        return "expected = f(*args)"

    def check(self, move=np.copy):
        """Raises unless the fused function does as NumPy does, or as the docs say instead.

        `move` copies a flat array to where the fused function is to find it.
        """
        scope = {"np": np, "wp": wp}
        exec(self._definitions(), scope)
        with warnings.catch_warnings(action="ignore"):
            before = scope["memory"]()
            ours, theirs = list(map(move, before)), list(map(np.copy, before))
            args, keywords = scope["arguments"](*theirs)
            reference = {**scope, "args": args, "keywords": keywords}
            error = _attempt(exec, self._reference(), reference)
            args, keywords = scope["arguments"](*ours)
            with lowered_thresholds() if self.lowered else contextlib.nullcontext():
                actual = _fused_call(scope["f"], args, keywords)
        if isinstance(actual, Exception):
            assert_same(ours, before)
            if self._is_documented(actual, args, keywords):
                return Outcome.REFUSED
            if _is_same_kind(actual, error):
                return Outcome.RAISED
            raise actual
        assert error is None, f"only NumPy raised {error!r}"
        assert_same(actual, reference["expected"])
        assert_same(ours, theirs)
        if self.has_out:
            assert actual is keywords["out"]
        else:
            _assert_own_memory(actual, reference["expected"], args, ours)
        return Outcome.AGREED

    def _is_documented(self, error, args, keywords):
        if type(error) is not ValueError or "shares memory" not in str(error):
            return False
        values = dict(zip(self.parameters, args, strict=True)) | keywords
        pairs = itertools.product(self.written, values)
        return any(_overlap(values[first], values[second]) for first, second in pairs)


def _attempt(function, *args, **keywords):
    try:
        return function(*args, **keywords)
    except NUMPY_ERRORS as error:
        return error


def _fused_call(function, args, keywords):
    """If arrays share memory, a call on separate ones comes first, whose trace must not mislead."""
    fused = fuse(function)
    arrays = [x for x in (*args, *keywords.values()) if isinstance(x, np.ndarray)]
    if any(np.may_share_memory(*pair) for pair in itertools.combinations(arrays, 2)):
        _attempt(fused, *map(clone, args), **{name: clone(x) for name, x in keywords.items()})
    return _attempt(fused, *args, **keywords)


def _is_same_kind(error, numpys):
    kinds = tuple(kind for kind in NUMPY_ERRORS if isinstance(numpys, kind))
    return isinstance(error, kinds) and (TypeError in kinds or not isinstance(error, TraceError))


def _overlap(first, second):
    """Whether two arguments share memory, other than by having the same elements in order."""
    if first is second or not np.shares_memory(first, second):
        return False
    if not first.dtype.isnative:
        return True
    return (
        first.__array_interface__ != second.__array_interface__ or first.strides != second.strides
    )


def _assert_own_memory(results, expected, args, memory):
    """A result is an argument or is new, and shares memory with another only if NumPy's does."""
    for result in results:
        if not any(result is arg for arg in args):
            assert not any(np.may_share_memory(result, flat) for flat in memory)
    for first, second in itertools.combinations(range(len(results)), 2):
        if np.shares_memory(results[first], results[second]):
            assert np.shares_memory(expected[first], expected[second])
