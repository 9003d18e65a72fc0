"""Programs with loops, branches, unknown calls and side effects, from a seed.

Their arrays hold small whole numbers, and nothing divides them, so no order of sums changes a
result. Many of them raise on the way.
"""

import random

import numpy as np

HELPERS = """
def pure(p, q=2):
    if p > q:
        return p - q
    return q % 5

def writes(v, k):
    v[k % len(v)] += 1
    return v[0]

def scaled(v, k):
    return (v * k + 1) % 7

def unknown(log, value):
    log.append(repr(np.asarray(value).tolist()))
    return value

class State:
    def __init__(self):
        self.total, self.v = 0, np.zeros(3)

    def add(self, k):
        self.total = (self.total + k) % 1000
        self.v[0] = self.total
        return self.total % 3
"""
NUMBERS, VECTORS = ("s", "t", "n"), ("a", "b", "c")


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.is_plain = self.random.random() < 0.5  # with nothing that keeps a loop from compiling
        self.counters = []

    def pick(self, *options, unknown=()):
        chosen = self.random.choice([*options, *(() if self.is_plain else unknown)])
        return chosen() if callable(chosen) else chosen

    def index(self):
        i = self.random.choice([*self.counters, *self.counters, "1"])
        if self.random.random() < 0.01:
            return f"{i} * 9"
        return self.pick(i, i, f"{i} - 1", f"-{i}", f"({i} * 3) % size", f"size - 1 - {i}")

    def number(self, depth=0):
        def inner():
            return self.number(depth + 1)

        leaf = self.pick(*NUMBERS, *self.counters, "2", "-3", "1.0", "True", "state.total")
        if depth > 2:
            return leaf
        vector = self.pick(*VECTORS)
        return self.pick(
            leaf,
            lambda: f"{vector}[{self.index()}]",
            lambda: f"{vector}[{self.index()}]",
            lambda: f"m[{self.index()}, 1]",
            lambda: f"({inner()} {self.pick('+', '-', '*')} 2 * {inner()}) % 11",
            lambda: f"({inner()} + 1) // {self.pick('2', '-3', '3', '(n % 9)')}",
            lambda: f"{self.pick('min', 'max', 'pure')}({inner()}, {inner()})",
            lambda: f"({inner()} if {self.test(depth + 1)} else {inner()})",
            lambda: f"{self.vector(depth + 1)}.{self.pick('sum', 'max', 'argmin')}() % 13",
            lambda: f"({vector}[:{self.index()}].sum() + {vector} @ b) % 9",
            lambda: self.pick(f"int({inner()})", f"abs({inner()})", f"({inner()} or 4)"),
            lambda: self.pick(
                f"writes({vector}, {self.index()})", "rng.integers(5)", "state.add(2)", leaf
            ),
            unknown=[lambda: f"unknown(log, {inner()})", f"np.sort({vector})[1]"],
        )

    def vector(self, depth=0):
        def inner():
            return self.vector(depth + 1)

        leaf = self.pick(*VECTORS, "m[:, 1]", "b[::-1]")
        if depth > 1:
            return leaf
        return self.pick(
            leaf,
            lambda: f"(({inner()} {self.pick('+', '-', '*')} {inner()}) % 10)",
            lambda: f"(({inner()} + {self.number(depth + 1)}) % 8)",
            lambda: f"np.where({inner()} > 3, {inner()}, 1)",
            lambda: f"scaled({inner()}, 3)",
            f"{leaf}.copy()",
            unknown=[lambda: f"np.sort({inner()})", lambda: f"unknown(log, {inner()})"],
        )

    def test(self, depth=0):
        def one():
            return f"{self.number(depth + 1)} {self.pick('<', '>', '==', '>=')} {self.pick(0, 3)}"

        return self.pick(one, one, lambda: f"({one()} {self.pick('and', 'or not')} {one()})")

    def statement(self, depth):
        x, v = self.pick(*NUMBERS), self.pick(*VECTORS)
        simple = [
            lambda: f"{x} = {self.number()}",
            lambda: f"{x} += {self.pick('1', self.number)}",
            lambda: f"{v}[{self.index()}] {self.pick('=', '+=')} {self.number()}",
            lambda: f"{v}[{self.index()}], {x} = {self.number(2)}, {self.number(2)}",
            lambda: f"{v} = {self.vector()}",
            lambda: f"{v}[1:] = {self.vector()}[:-1]",
            lambda: f"{v} %= 7",
            lambda: self.pick("a, b = b, a", "s, t = t, s", "state.total += 1"),
            lambda: f"log.append({self.pick(self.number, self.vector)})",
        ]
        compound = [self.branch, self.branch, self.loop] if depth < 3 else []
        unknown = [f"print(f'{{{v}[0]:g}}', {x})", f"{v}.sort()", lambda: self.guarded(depth + 1)]
        return self.pick(*simple, *(lambda f=f: f(depth + 1) for f in compound), unknown=unknown)

    def block(self, depth, last=""):
        count = self.random.randint(1, 4 - min(depth, 2))
        lines = "\n".join([*(self.statement(depth) for _ in range(count)), last]).strip()
        return "\n" + "\n".join(f"    {line}" for line in lines.splitlines())

    def branch(self, depth):
        jumps = ["break", "continue", "continue"] * bool(self.counters)
        last = self.pick(*jumps, *[""] * 9, "return s, a")
        otherwise = self.pick("", lambda: f"\nelse:{self.block(depth)}")
        return f"if {self.test()}:{self.block(depth, last)}{otherwise}"

    def guarded(self, depth):
        ending = self.pick("except IndexError", "except (ArithmeticError, TypeError)", "finally")
        return f"try:{self.block(depth)}\n{ending}:\n    log.append(s)"

    def loop(self, depth):
        i = f"i{depth}"
        count = "trips" if not self.counters else self.pick("3", "n % 4", self.counters[0] + " % 5")
        count = f"int({count})" if "n" in count else count
        head = self.pick(
            f"for {i} in range({count}):",
            f"for {i} in range({count} - 1, 0, -2):",
            f"for {i}, t in enumerate(b[:{count}]):",
            f"{i} = 0\nwhile {i} < {count} - 1:\n    {i} += 1",
        )
        self.counters.append(i)
        body = self.block(depth)
        self.counters.pop()
        return head + body + self.pick("", "", "\nelse:\n    s = s + 1")


def program(seed):
    """Its text, which defines `f` and `State`."""
    writer = Writer(seed)
    lines = [writer.statement(3), writer.loop(1), writer.statement(1)]
    lines = ["s, t, size = 0, 1.0, len(a)", "c = a + b", *lines, "return s, t, n, a, b, c"]
    body = "\n".join(f"    {line}" for line in "\n".join(lines).splitlines())
    return f"{HELPERS}\ndef f(a, b, m, n, trips, log, rng, state):\n{body}\n"


def arguments(seed, state):
    """Some have arrays too large for one kernel."""
    rng = np.random.default_rng(seed)
    size, dtype = rng.choice([40, 45, 45, 25_000]), rng.choice(["f8", "f8", "i8", "f4"])
    a, b, *m = rng.integers(0, 9, (4, size)).astype(dtype)
    return a, b, np.array(m).T, 5, 40, [], rng, state
