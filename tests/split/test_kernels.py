"""Loops over elements and small arrays are one kernel, and still do what Python does."""

import collections
import itertools
import math
import random
import sysconfig
import types

import numpy as np
import pytest
from split_rig import agrees, assert_same, counting_exits, define, is_one_kernel
from support.child import run_child

import weavepy as wp

RNG = np.random.default_rng(0)
X, M = RNG.normal(size=50), RNG.normal(size=(40, 40)) + 40 * np.eye(40)
Point = collections.namedtuple("Point", "x y")
TAKES_LISTS = not sysconfig.get_config_var("Py_GIL_DISABLED")
WEIGHTS = {"a": 1.5, "b": 2}


def factor(m):
    for r in range(len(m)):
        for c in range(len(m)):
            k = min(r, c)
            rest = m[r, c] - m[r, :k] @ m[:k, c]
            m[r, c] = rest / m[c, c] if c < r else rest


def changing_types(x):
    total, best, last = 0, 0, None
    for v in x:
        total += v
        best = max(best, v - 100)
        if last is not None and v > last:
            total -= last
        last = v
    return total, best, last, v


def swaps(a):
    for i in range(1, len(a)):
        j = i
        while j > 0 and a[j - 1] > a[j]:
            a[j - 1], a[j] = a[j], a[j - 1]
            j -= 1


def ping_pong(u):
    v = np.zeros_like(u)
    for _ in range(41):
        v[1:-1] = (u[2:] + u[:-2]) / 2
        u, v = v, u
    return u, v


def overlapping(a):
    for k in range(40):
        a[1:] += a[:-1] * 0.01
        a[:] = a[::-1]
        a[k % 3 :: 3] = a[k]


def keeps_each_state(y):
    states, row = [], y[:3]
    for _ in range(40):
        row = row * 0.9 + np.array([1, row[0], 2.0])
        states.append(row)
        row[0] += 1
    return states, states[-1] is row


def slope(y, p, gain=2.0):
    out = np.empty(2)
    out[0], out[1] = y[1] * p.x, -gain * math.sin(y[0]) * p.y
    return out


def integrates(y, p):
    for _ in range(60):
        y = y + 0.01 * (slope(y, p) + slope(y + 0.1, p, gain=1))
    return y


class Walker:
    def __init__(self):
        self.at, self.path, self.rng = 0.0, np.zeros(64), np.random.default_rng(1)

    def step(self, k):
        self.at += self.rng.normal(0, 2) * self.rng.integers(1, 4)
        self.path[k] = self.at
        return self.at > 0


def walks(walker):
    count = 0
    for k in range(64):
        count += walker.step(k)
    return count


def on_lists(table, edges, flags):
    for _ in range(40):
        for u, v, w in edges:
            if flags[u] and table[u][0] + w < table[v][0]:
                table[v][0] = table[u][0] + w
    return table


def on_text(a, b):
    score = 0
    for i, (p, q) in enumerate(zip(a, b, strict=True), 1):
        if p == q or (p in "xy" and q != "a"):
            score += i * ord(p)
        elif p in WEIGHTS:
            score -= WEIGHTS[p]
    return score, p


def escapes(c):
    z = 0j
    for n in range(100):
        z = z**2 + c
        if abs(z) > 2:
            return n, z.real
    return -1, z.conjugate()


def searches(x):
    for i in reversed(range(len(x))):
        for j in range(i):
            if abs(x[i] + x[j]) < 0.01:
                break
        else:
            continue
        break
    return i, j, sum(x[k] ** 2 for k in range(i) if k % 2), any(v > 2 for v in x[:j])


KERNELS = [
    (factor, M),
    (factor, np.asfortranarray(M, np.float32)),
    (changing_types, X),
    (changing_types, X.astype(np.float32)),
    (changing_types, X.astype(np.int32)),
    (swaps, X),
    (ping_pong, X),
    (overlapping, X),
    (keeps_each_state, X),
    (integrates, X[:2], Point(1, 0.5)),
    (walks, Walker()),
    (on_lists, [[0], [9.5], [99]], [(0, 1, 2), (1, 2, 0.5)], [True] * 3),
    (on_text, "abxyé" * 20, "abayb" * 20),
    (escapes, 0.26 + 0.001j),
    (searches, X),
]


@pytest.mark.parametrize("case", KERNELS, ids=lambda case: case[0].__name__)
def test_a_loop_is_one_kernel(case):
    if case[0] in (keeps_each_state, on_lists) and not TAKES_LISTS:
        agrees(*case)
        return
    is_one_kernel(*case)


# ---- Exits ----


def runs_off_the_end(a):
    for i in range(100):
        a[i] = a[i - 3] + 1


def catches_it(a):
    total = 0
    try:
        for i in range(100):
            total += a[i]
    except IndexError:
        return total, i


def outgrows_64_bits(n):
    a, b, seen = 0, 1, []
    for k in range(n):
        for _ in range(2):
            a, b = b, a + b
            if k % 7 == 3:
                break
        else:
            seen.append(a)
    return a, seen


def divides_by_zero(a):
    for i in range(50):
        a[i] = 1 / (i - 40)


def leaves_the_domain(a):
    for i in range(50):
        a[i] = math.sqrt(30 - i) + (20.0 - i) ** 0.5


def bump(a, i, rng):
    a[i % 50] += rng.random()
    return 2**i * 2


def exits_inside_a_helper(a, rng):
    total = 0
    for i in range(80):
        total += rng.random() > 0.5 and bump(a, i, rng)
    return total


def fails_inside_a_helper(a, rng):
    for i in range(80):
        bump(a[: 60 - i], i, rng)


def raises_its_own(a):
    for i, v in enumerate(a):
        if v > 1.3:
            raise ValueError(f"{v:.2f} at {i}")
        a[i] = 0


def stores_too_much(a):
    for i in range(300):
        a[i % 3] = i


def broadcasts_by_chance(a):
    for i in range(1, 50):
        a[:5] += a[i : i + 5] if i < 40 else a[i : i + (i > 0)]


EXITS = [
    (runs_off_the_end, X),
    (catches_it, X),
    (outgrows_64_bits, 80),
    (divides_by_zero, X),
    (leaves_the_domain, X),
    (exits_inside_a_helper, X, np.random.default_rng(0)),
    (fails_inside_a_helper, X, np.random.default_rng(0)),
    (raises_its_own, X),
    (stores_too_much, np.zeros(3, np.uint8)),
    (broadcasts_by_chance, X),
    (on_lists, [[0], ["text"], [99]], [(0, 1, 2)], [True] * 3),
]


@pytest.mark.parametrize("case", EXITS, ids=lambda case: case[0].__name__)
def test_python_goes_on_where_a_kernel_cannot(case):
    with counting_exits() as exits:
        agrees(*case)
    assert exits or (case[0] in (outgrows_64_bits, on_lists) and not TAKES_LISTS)


def test_a_read_only_array_is_not_written():
    frozen = X.copy()
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        wp.fuse(swaps)(frozen)
    assert (frozen == X).all()


# ---- What a kernel reads ----


def test_a_kernel_sees_each_change(monkeypatch):
    f = define("""
        SCALE, OPTIONS = 2, {"shift": 1.0}
        def helper(v, power=1):
            return v ** power * SCALE
        def f(x, settings):
            total = 0
            for v in x:
                total += helper(v) * settings.gain + OPTIONS["shift"] + abs(v)
            return total
    """)
    fused, names, settings = wp.fuse(f), f.__globals__, types.SimpleNamespace(gain=1)
    changes = [
        lambda: None,
        lambda: names.update(SCALE=0.5),
        lambda: names["OPTIONS"].update(shift=3),
        lambda: setattr(settings, "gain", np.float32(3)),
        lambda: setattr(names["helper"], "__defaults__", (2,)),
        lambda: names.update(helper=lambda v: -v),
        lambda: names.update(abs=math.cos),
    ]
    for change in changes:
        change()
        assert_same(fused(X, settings), f(X, settings))


def test_two_arguments_may_turn_out_to_be_one_object():
    def f(a, b):
        for _ in range(40):
            a.n += b.n % 7
        return b.n

    fused, first, second = wp.fuse(f), types.SimpleNamespace(n=1), types.SimpleNamespace(n=2)
    agrees(f, first, second, fused=fused)
    agrees(f, first, first, fused=fused)


@pytest.mark.parametrize("module", [random, np.random])
def test_a_modules_own_generator_gives_the_same_numbers(module):
    def f(x):
        for i in range(len(x)):
            x[i] = module.uniform(0, i) + module.randint(0, 9) * module.random()
        return x, module.random()

    results = [module.seed(5) or g(X.copy()) for g in (f, wp.fuse(f))]
    assert_same(*results)


def test_large_arrays_get_the_planners_passes():
    fused = wp.fuse(ping_pong)
    assert "one kernel" in fused.explain(X) and "fused part" in fused.explain(np.ones(10**6))
    for size in (50, 10**5, 50):
        agrees(ping_pong, RNG.normal(size=size), fused=fused)


# ---- Operations ----

NUMBERS = [True, 0, -7, 2**40, -2.5, 1.5 - 2j, np.int8(-3), np.uint8(200), np.int64(5)]
NUMBERS += [np.uint64(3), np.float32(0.5), np.float64(-3), np.complex64(2j), np.bool_(True)]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "^", "<", ">=", "==", "and"]


def each_trip(expressions):
    """A loop that gives the last value of each, or the name of the error that it raises."""
    loops = (
        f"""
    try:
        for _ in range(40):
            value = {expression}
        results.append(value)
    except Exception as error:
        results.append(type(error).__name__)"""
        for expression in expressions
    )
    text = "def f(a, b, m=None):\n    results = []" + "".join(loops) + "\n    return results"
    return define(text, math=math)


def pairs_of_numbers():
    pairs = [x for x in itertools.product(NUMBERS, repeat=2) if x[1] != 2**40]
    quick = random.Random(0).sample(range(len(pairs)), 2)
    slow = random.Random(1).sample(range(len(pairs)), 12)
    return [
        pytest.param(*pair, marks=[] if at in quick else [pytest.mark.slow])
        for at, pair in enumerate(pairs)
        if at in (*quick, *slow)
    ]


@pytest.mark.parametrize(("a", "b"), pairs_of_numbers(), ids=repr)
def test_operators_follow_python_and_numpy(a, b):
    operators = [x for x in OPERATORS if x != "**" or type(a) is not int or abs(a) < 9]
    others = ["-a", "abs(a)", "max(a, b)", "int(a)", "round(a)", "np.add(a, b)", "a ** 2"]
    agrees(each_trip([f"a {x} b" for x in operators] + others), a, b)


ON_ARRAYS = """
a + b * 2; a / (b - 1); a ** 2; -abs(a); a > b; np.where(a > 0, a, 0); np.clip(a, -1, 1); a[::-2]
a[b.argmax():]; a[np.array([0, -1])]; a.sum(); a.mean(); a.max(); a.argmin(); np.cumsum(a); a.std()
np.linalg.norm(a); (a > 0).any(); a @ b; m @ a; a @ m; m @ m.T; m.sum(axis=0); m.min(1); m * a
m.mean(axis=1, keepdims=True); np.outer(a, b); np.exp(a / 9); np.diff(a); a.astype(np.float32)
np.concatenate((a, [1], b)); np.zeros((2, len(a)), int); np.full(3, a[0]); np.arange(1, 9, 3)
np.eye(len(a)); m[..., None, 1]; np.array([[a[0], 1], [2, b[1]]]); np.median(a); np.sort(a)
np.searchsorted(np.sort(a), b[0]); np.linalg.solve(m + 99 * np.eye(len(m)), a); np.fft.fft(a)
np.cross(a[:3], b[:3]); divmod(a[0], 2); math.floor(a[0]); math.atan2(a[0], b[0]); m.shape; min(a)
a[None]; np.flip(a); np.flip(m, -1); np.roll(a, -25); np.roll(m, 2, axis=0); np.add.outer(a, b)
np.diag(a); np.diag(m); m.trace(); m.flatten(); (m * 2).ravel(); a[::2].ravel(); a.reshape(-1, 1)
np.stack((a, b), 1); np.vstack((m, a)); np.hstack((a, b)); np.column_stack((a, m)); np.inner(m, m)
np.count_nonzero(a > 0); np.full_like(a, 2); a[np.arange(3).astype(np.uint8)]
""".replace("\n", ";").strip(";")


@pytest.mark.parametrize(
    ("dtype", "size"),
    [
        (np.float64, 11),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [(np.float32, 3), (np.int16, 17), (np.complex128, 9)]
        ),
    ],
)
def test_operations_on_small_arrays(dtype, size):
    a, b, *m = (RNG.normal(size=(size + 2, size)) * 5).astype(dtype)
    expressions = [x.strip() for x in ON_ARRAYS.split(";")]
    if dtype is np.float64:  # In one loop, which takes less to compile.
        text = "def f(a, b, m):\n    for _ in range(40):\n        v = {}\n    return v"
        for at in range(0, len(expressions), 12):
            f = define(text.format(f"({', '.join(expressions[at : at + 12])},)"), math=math)
            is_one_kernel(f, a, b, np.array(m))
    else:
        agrees(each_trip(expressions), a, b, np.array(m))


# ---- Other threads and Ctrl-C ----


def test_ctrl_c_stops_a_loop_and_its_variables_are_kept():
    run_child(
        """
        import os, signal, threading, time
        import numpy as np, weavepy as wp

        def spins(x, n):
            count = 0
            try:
                while n:
                    count += 1
                    x[0] += 1
            except KeyboardInterrupt:
                return count - x[0] in (0, 1)

        def sweeps(x, n):
            try:
                for i in range(n * 10**17):
                    x[0] = np.sqrt(x[0] + i)
            except KeyboardInterrupt:
                return i > 0

        def steps(x, n):
            try:
                for i in range(n * 10**17):
                    x[:] = np.roll(x, 1) + 1
            except KeyboardInterrupt:
                return True

        def interrupt(x):  # It can only run if the kernel lets go of the GIL.
            while not x[0] > 100:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        for f in (spins, sweeps, steps):
            threading.Thread(target=interrupt, args=[x := np.zeros(50_000)]).start()
            assert wp.fuse(f)(x, 1), f
        """,
        timeout=60,
    )


@pytest.mark.parametrize(
    "call", ["m.copy('F')", "np.copy(m, 'f')", "np.reshape(m[0], 2, 3)", "m.astype()"]
)
def test_an_order_is_neither_a_dtype_nor_an_extent(call):
    f = define(
        f"def f(m):\n    for _ in range(40):\n        m += 1\n        v = {call}\n    return v"
    )
    agrees(f, np.ones((2, 6)))


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_medians_of_any_length_with_ties_and_nans(dtype):
    def running(x):
        out = np.empty(len(x))
        for i in range(len(x)):
            out[i] = np.median(x[i // 3 : i + 1])
        return out

    x = np.random.default_rng(0).integers(-9, 9, 120).astype(dtype)
    if dtype is np.float32:
        x[[3, 110]], x[40] = np.nan, np.inf
    is_one_kernel(running, x)


def test_the_report_marks_code_that_it_cuts_short():
    def total(x):
        result = 0.0
        for i in range(len(x)):
            result += len({"the first key": x[i], "the second key": x[i] + 1})
        return result

    report = wp.fuse(total).explain(np.ones(100))
    assert "it has `{'the first key': x[i], 'the second k...`" in report
