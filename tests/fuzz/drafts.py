"""Turns what Hypothesis draws into a program.

It draws a list of arguments and a list of statements. Each is a few bytes, which answer the
questions that come up as it is written: which variable, which axis, which key. Any bytes make a
valid program and zeros make the simplest, so Hypothesis can drop or simplify any part of a failure.

NumPy runs each statement as it is written. That gives the next one its shapes, dtypes and values.
"""

import functools
import itertools
import warnings

import numpy as np
from hypothesis import strategies as st
from programs import NUMPY_ERRORS, Program

import weavepy as wp

answers = st.binary(min_size=40, max_size=40)


class Choices:
    """Each choice takes a byte. When those run out, it is the first option."""

    def __init__(self, data):
        self._bytes = iter(data)

    def byte(self):
        return next(self._bytes, 0)

    def choice(self, options):
        return options[self.byte() % len(options)]

    def between(self, low, high):
        return low + (high - low + 1) * self.byte() // 256

    def chance(self, probability):
        return self.byte() >= 256 * (1 - probability)

    def sample(self, options, count):
        left = list(options)
        return [left.pop(self.byte() % len(left)) for _ in range(count)]


class Unfit(Exception):
    """The statement cannot be written with the variables at hand."""


@functools.lru_cache(1 << 14)
def _compiled(source, mode):
    return compile(source, "<draft>", mode)


class Draft:
    """A program being written. A statement is a function of the draft and of a variable's name.

    One that writes returns its line. One that reads returns `draft.let(expression)`.
    """

    def __init__(self, most):
        """`most` bounds the elements of a variable."""
        self.most = most
        self.memory, self.setup, self.parameters, self.lines = [], [], [], []
        self.written = set()  # the parameters whose memory is written to
        self.failing = None  # the number of the one line on which NumPy raises
        self.raises = None  # the built-in class of that error
        self.tags = {}  # by variable
        self.scope = {"np": np, "wp": wp}
        self._added = []  # each statement so far, with its answers
        self.draw = Choices(b"")
        self.may_fail = False  # whether to keep the line being written even if NumPy raises

    def __getitem__(self, expression):
        return eval(_compiled(expression, "eval"), self.scope)

    def shape(self, expression):
        return np.shape(self[expression])

    def pick(self, names=None):
        """Choosing by tag, and not by position, keeps the choice when other lines are dropped."""
        names = list(self.tags if names is None else names)
        if not names:
            raise Unfit
        wanted = self.draw.byte()
        return min(names, key=lambda name: self.tags[name] ^ wanted)

    def allocate(self, values):
        """Names a new flat array, for arguments to be views of."""
        name = f"m{len(self.memory)}"
        self.memory.append(values)
        self._run(f"{name} = {values}")
        return name

    def prepare(self, line):
        self._run(line)
        self.setup.append(line)

    def parameter(self, prefix, expression):
        name = f"{prefix}{sum(other[0] == prefix for other in self.parameters)}"
        self.prepare(f"{name} = {expression}")
        self.parameters.append(name)
        return name

    def array(self, expression):
        """A parameter that statements may pick."""
        name = self.parameter("a", expression)
        self.tags[name] = self.draw.byte()
        return name

    def let(self, expression):
        return f"{self.next_name} = {expression}"

    @property
    def next_name(self):
        return f"v{len(self.lines)}"

    def writes_to(self, x):
        if not self[x].flags.writeable:
            raise Unfit  # Some of NumPy's functions would write all the same.
        arrays = (name for name in self.parameters if name in self.tags)
        self.written |= {name for name in arrays if np.may_share_memory(self[name], self[x])}

    def subject(self):
        return self.pick()

    def is_acceptable(self):
        """Whether to keep the line that has just run."""
        return np.size(self.scope.get(self.next_name)) <= self.most

    def add(self, statement, data):
        """Now and then an earlier statement comes again instead, since equal work is merged."""
        if data[-1] >= 240 and self._added:
            statement, data = self._added[data[-2] % len(self._added)]
        self._added.append((statement, data))
        self.draw = Choices(data)
        tag, self.may_fail = self.draw.byte(), self.draw.chance(0.02)
        try:
            line = statement(self, self.subject())
        except (Unfit, *NUMPY_ERRORS):
            return
        try:
            self._run(line)
        except NUMPY_ERRORS as error:
            if self.may_fail and self.failing is None:
                self.raises = next(x.__name__ for x in NUMPY_ERRORS if isinstance(error, x))
                self.failing = len(self.lines)
                self.lines.append(line)
        else:
            if self.is_acceptable():
                if self.next_name in self.scope:
                    self.tags[self.next_name] = tag
                self.lines.append(line)
                return
        self._start_over()

    def _start_over(self):
        """Undoes a line, which may have written before it raised."""
        self.scope = {"np": np, "wp": wp}
        memory = (f"m{number} = {values}" for number, values in enumerate(self.memory))
        kept = (line for number, line in enumerate(self.lines) if number != self.failing)
        for line in (*memory, *self.setup, *kept):
            self._run(line)

    def _run(self, line):
        exec(_compiled(line, "exec"), self.scope)

    def destination(self, result):
        """An expression for the fused call's `out=`, or None."""
        return None

    def finish(self, lowered):
        results = self.results()
        out = self.destination(results[-1]) if results else None
        returned = results[-1] if out else f"[{', '.join(results)}]"
        return Program(
            tuple(self.memory),
            (*self.setup, f"out = {out}") if out else tuple(self.setup),
            tuple(self.parameters),
            (*self.lines, f"return {returned}"),
            tuple(sorted(self.written)),
            self.raises,
            bool(out),
            lowered,
        )


def drafted(start, statements, lowered, runs=1, first=None, longest=12):
    """Programs from `start(choices)`, a draft that has `add_argument()` and `results()`.

    `lowered` is a strategy for whether the planner's thresholds are. Each of the `runs` adds up to
    `longest` statements, and about half that on average. `first` is a statement to start with.
    """

    def write(header, arguments, footer, lowered, *lines):
        with warnings.catch_warnings(action="ignore"):
            draft = start(Choices(header))
            for data in arguments:
                draft.draw = Choices(data)
                draft.add_argument()
            for line in itertools.chain(*lines):
                draft.add(*line)
            draft.draw = Choices(footer)
            return draft.finish(lowered)

    line = st.tuples(st.sampled_from(statements), answers)
    lines = [st.lists(line, min_size=int(run == 0), max_size=longest) for run in range(runs)]
    if first:
        lines.insert(0, st.tuples(st.tuples(st.just(first), answers)))
    arguments = st.lists(answers, min_size=1, max_size=3)
    return st.builds(write, answers, arguments, answers, lowered, *lines)
