"""A function that is not one program does all that it does undecorated."""

import contextlib
import dataclasses
import functools
import json
import logging
import math
import pickle
import sys
import threading
import types

import numpy as np
import pytest
import scipy.ndimage
from split_rig import agrees, assert_same, define
from support.child import run_child

import weavepy as wp

X = np.linspace(1, 2, 12)
M = np.eye(12) * 5 + np.outer(X, X) / 9
TOTAL = 0


def solve_between(m, x):
    y = np.exp(x) * 2
    z = np.linalg.solve(m + 1, y - x) * 3 + y
    return z / z.sum()


def draws(x, seed):
    rng = np.random.default_rng(seed)
    return x * 2 + rng.normal(size=x.shape) * np.sqrt(x) - rng.random()


def effects_in_order(x, log):
    def note(name, value):
        log.append(name)
        return value

    print("start")
    y = note("a", x) * 2 + note("b", np.sort(note("c", -x))) - note("d", 1)
    print(f"{y.sum():.3f}")
    return y if note("e", y[0] > 0) and note("never", True) else note("f", -y)


def changed_by_a_later_call(x):
    def spoil():
        x.sort()
        x[0] = 99
        return 1

    return (x * 2) + spoil() + x


def caught(x, i):
    y = x * 2
    try:
        y[0] = 5
        z = y[np.argmax(x) + i] + 1
        y[1] = 6
    except IndexError as error:
        z = str(error)
    finally:
        y += 1
    return y, z


def raised_after_a_write(x, m):
    x += np.sort(x)
    y = x[np.argmax(x) + 5] * x
    x[:] = 0
    return y


def raised_in_a_helper(x):
    def inner(v):
        v = np.sort(v) * 2
        raise KeyError(f"{v[0]:.1f}")

    return inner(x + 1)


def managed(x, log):
    @contextlib.contextmanager
    def noted():
        log.append("in")
        yield x * 3
        log.append("out")

    with noted() as y, contextlib.suppress(ZeroDivisionError):
        y = y + 1
        y = y + 1 // 0
    return y


def raising_floats(x):
    y = np.sort(x)
    with np.errstate(divide="raise"):
        return 1 / (y - y[0])


def views_stay_views(x):
    inner, whole = x[1:-1], x
    doubled = x * 2
    half = doubled[::2]
    np.random.default_rng(0).shuffle(inner)
    whole += 1
    half *= 3
    return inner, whole, doubled, half


def loops_with_jumps(x, m):
    found = []
    for k in range(100):
        x = np.linalg.solve(m, x) * 4 + 1
        if k % 2:
            continue
        while x.sum() > 30:
            x = x * 0.9
        found.append(float(x[0]))
        if k > 40:
            break
    else:
        return None
    return found, k


def late_binding(x):
    scale = 1.0
    scaled = lambda: x * scale  # noqa: E731
    first = np.sort(scaled())
    scale = (x * x).sum()
    return first, scaled() + 1


def counts_nonlocally(x):
    calls = 0

    def step(v):
        nonlocal calls
        calls += 1
        return v * 0.5 + calls

    for _ in range(50):
        x = step(x) + calls
    return x, calls


def comprehensions(x):
    rows = [np.sort(x * k)[1] + x for k in range(40) if k % 3 for _ in (0, 1)]
    k = {i: row.sum() for i, row in enumerate(rows)}
    return rows, k, sum(v * v for v in x)


def unbound(x, flag):
    if flag:
        y = np.sort(x)
    np.fft.fft(x)
    return y * 2 + x


def deleted(x):
    y = np.sort(x) * 2
    z = y + 1
    del y
    return z, y  # noqa: F821


def matched(x):
    match json.loads('{"scale": [2, 3]}'), np.median(x) > 1:
        case {"scale": [a, *rest]}, True:
            return x * a + rest[0]
        case _:
            return -x


def selections(x):
    chosen = np.log(x[x > 1.3]) * 2
    return chosen, chosen.mean(), np.flatnonzero(x < 1.5)


def defines_things(x):
    class Box:
        size = 2

    def helper():
        return x * Box.size

    return np.sort(helper()), Box.__qualname__, helper.__qualname__


def variadic(x, /, *rest, scale=2, **options):
    return np.sort(x * scale) + sum(rest), options


def reads_its_frame(x):
    y = np.sort(x) * 2
    return locals()["y"] + y


@dataclasses.dataclass
class Base:
    state: np.ndarray
    history: list

    def step(self):
        self.state = np.sort(self.state * 0.9) + 0.1


class Model(Base):
    def step(self):
        self.__steps = getattr(self, "_Model__steps", 0) + 1
        super().step()
        self.history.append(self.state.sum() * self.__steps)
        return self.state * 2


CASES = [
    (solve_between, M, X),
    (solve_between, M[:5], X),
    (draws, X, 3),
    (effects_in_order, X, []),
    (changed_by_a_later_call, X[::-1].copy()),
    (caught, X, 0),
    (caught, X, 1),
    (raised_after_a_write, X, M),
    (raised_in_a_helper, X),
    (managed, X, []),
    (raising_floats, X),
    (views_stay_views, X),
    (loops_with_jumps, X, M),
    (late_binding, X),
    (counts_nonlocally, X),
    (comprehensions, X),
    (unbound, X, True),
    (unbound, X, False),
    (deleted, X),
    (matched, X),
    (selections, X),
    (defines_things, X),
    (variadic, X, 1, 2),
    (reads_its_frame, X),
    (Model.step, Model(X, [])),
    (lambda x: np.fft.rfft(x * x).real + 1, X),
    (functools.partial(solve_between, M), X),
    (np.sort, -X),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: getattr(case[0], "__name__", "partial"))
def test_it_does_what_it_does_undecorated(case):
    agrees(*case)


def test_keywords_and_out():
    fused = agrees(variadic, X, scale=3, other="text")
    assert fused(X)[1] == {}
    out = np.empty(12, np.float32)
    assert wp.fuse(solve_between)(M, X, out=out) is out
    assert_same(out, solve_between(M, X).astype(np.float32))


def test_one_function_takes_all_kinds_of_arguments():
    def f(x, k):
        y = x * k + 1
        return np.sort(y, axis=None) * 2

    fused = wp.fuse(f)
    for x in (X, M, X.astype(np.float32), (1, 2), X[:1], X[:0], np.ma.array(X), "text", 2.5):
        agrees(f, x, 2, fused=fused)


def test_globals_are_read_and_written_on_every_call(monkeypatch):
    buffer = np.zeros(12)

    def f(x):
        global TOTAL
        buffer[:] += x * TOTAL
        TOTAL += (x * 2).sum()

    fused = wp.fuse(f)
    monkeypatch.setitem(globals(), "TOTAL", 1)
    fused(X), fused(X)
    assert_same(TOTAL, 1 + 4 * X.sum())
    assert_same(buffer, X * (2 + 2 * X.sum()))


def test_arguments_that_overlap():
    def f(a, b):
        a += b * 2
        return a * b

    ours, theirs = X.copy(), X.copy()
    assert_same(wp.fuse(f)(ours[1:], ours[:-1]), f(theirs[1:], theirs[:-1]))
    assert_same(ours, theirs)


def test_an_abandoned_trace_logs_nothing(caplog):
    def f(x):
        logging.getLogger("user").warning("once")
        return np.sort(x)

    fused = wp.fuse(f)
    fused(X), fused(X)
    assert caplog.messages == ["once", "once"]


def test_an_error_does_not_split_later_calls():
    fused = wp.fuse(lambda a, b: a + b)
    with pytest.raises(ValueError, match="broadcast"):
        fused(X, X[:5])
    fused(X, X)
    assert [callable(x.runner) and x.runner.__class__.__name__ for x in fused._specializations] == [
        "Executable"
    ]


def test_a_growing_list_does_not_trace_again():
    fused, model = wp.fuse(Model.step), Model(X, [])
    for _ in range(40):
        fused(model)
    assert len(model.history) == 40 and len(fused._specializations) == 1


def test_threads_share_a_first_call():
    fused, results = wp.fuse(loops_with_jumps), []
    threads = [threading.Thread(target=lambda: results.append(fused(X, M))) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join(60) for thread in threads]
    assert_same(results, [loops_with_jumps(X, M)] * 4)


def test_a_split_function_pickles():
    fused = wp.fuse(solve_between)
    assert_same(fused(M, X), pickle.loads(pickle.dumps(fused))(M, X))


def test_bits_do_not_depend_on_earlier_calls():
    def f(x, steps):
        for _ in range(steps):
            x = np.exp(-x) + x.mean()
        return x

    used, x = wp.fuse(f), np.linspace(0, 1, 100)
    for steps in (1000, 3, 500, 3):
        assert used(x, steps).tobytes() == wp.fuse(f)(x, steps).tobytes()


# ---- Source ----


def test_without_source_it_warns_once_and_runs_undecorated():
    fused = wp.fuse(eval("lambda x: np.sort(x) * 2"))
    with pytest.warns(RuntimeWarning, match="runs undecorated.*source") as warned:
        assert_same([fused(-X), fused(-M)], [np.sort(-X) * 2, np.sort(-M) * 2])
    assert len(warned) == 1


def test_edited_source_is_not_run(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text(text := "def f(x):\n    return np.sort(x) * 2\n")
    exec(compile(text, str(path), "exec"), scope := {"np": np})
    path.write_text(text.replace("2", "3"))
    with pytest.warns(RuntimeWarning, match="edited"):
        assert_same(wp.fuse(scope["f"])(X), X * 2)


def test_lambdas_on_one_line_are_told_apart():
    pair = lambda x: np.sort(x) * 2, lambda x: np.sort(x) * 3  # fmt: skip
    assert_same([wp.fuse(f)(X) for f in pair], [X * 2, X * 3])


def test_rewritten_asserts_do_not_hide_the_source():
    def f(x):
        assert np.sort(x)[0] > 0, "positive"
        return x * 2 + 1

    assert "fused part" in agrees(f, X).explain(X)


@pytest.mark.slow
def test_without_columns_in_tracebacks():
    script = """
        import numpy as np, weavepy as wp
        def f(x):
            y = x * 2 + 1
            return np.sort(y * y) - y
        assert (wp.fuse(f)(np.arange(3.0)) == f(np.arange(3.0))).all()
    """
    run_child(script, env={"PYTHONNODEBUGRANGES": 1})


# ---- explain and strict ----


def test_explain_lists_each_line_in_python_and_makes_no_call(capsys):
    f = define("""
        def f(m, x, rng, log):
            x *= np.exp(x)
            z = np.linalg.solve(m, x)
            log.append(1)
            print(f"{z[0]:.2f}")
            w = z + rng.normal(size=12)
            return w * w + 1
    """)
    x, rng, log = X.copy(), np.random.default_rng(0), []
    lines = wp.fuse(f).explain(M, x, rng, log).splitlines()
    assert [int(line.split()[1]) for line in lines if "runs in Python" in line] == [4, 5, 6, 7]
    assert lines[0] == "split into 2 fused parts, 4 lines in Python"
    assert "    numpy.linalg.solve cannot be fused" in lines
    assert (x == X).all() and not log and not capsys.readouterr().out
    assert rng.random() == np.random.default_rng(0).random()


def relax(u, tolerance):
    while True:
        new = (np.roll(u, 1) + np.roll(u, -1) + u) / 3
        if np.abs(new - u).max() < tolerance:
            return new
        u = new


@pytest.mark.parametrize("case", [(relax, X, 1e-3), (relax, np.tile(X, 3000), 1e-3)])
def test_strict_takes_loops_and_branches(case):
    fused = agrees(*case, fused=wp.fuse(case[0], strict=True))
    assert "Python" not in fused.explain(*case[1:])


def test_strict_refuses_before_anything_is_written():
    def f(x):
        while x.sum() > 1:
            x *= 0.5
            x.sort()

    with pytest.raises(TypeError, match="cannot be fused"):
        wp.fuse(strict=True)(f)(x := X.copy())
    assert (x == X).all()


def test_strict_must_be_a_truth_value():
    with pytest.raises(TypeError, match="strict must be"):
        wp.fuse(relax, strict="no")


def test_a_loop_is_traced_once_whatever_its_length():
    def f(u, steps):
        for _ in range(steps):
            u = np.tanh(np.roll(u, 1)) + 0.1
        return u

    texts = {wp.fuse(f).explain(np.ones(9000), steps) for steps in (50, 100_000)}
    assert len(texts) == 1 and "traced once" in texts.pop()


def eliminate(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


def shortest_paths(a):
    for k in range(len(a)):
        a[:] = np.minimum(a, a[:, k, None] + a[k])


@pytest.mark.parametrize("function", [eliminate, shortest_paths])
def test_large_slices_may_depend_on_an_index_that_starts_at_zero(function):
    a = np.random.default_rng(0).random((160, 160)) + 160 * np.eye(160)
    agrees(function, a, fused=wp.fuse(function, strict=True))


def test_a_loop_that_fills_an_array_piece_by_piece_is_not_unrolled():
    def pool(x):
        out = np.empty((20, 20, x.shape[2]))
        for i in range(20):
            for j in range(20):
                out[i, j] = x[2 * i : 2 * i + 2, 2 * j : 2 * j + 2].max(axis=(0, 1))
        return out

    x = np.random.default_rng(0).random((40, 40, 24))
    assert "in one kernel" in agrees(pool, x).explain(x)


def writes_through_a_library(x):
    return x * 2 + scipy.ndimage.uniform_filter1d(np.sin(x), 3, output=x)


def writes_through_a_positional_out(x):
    return x * 2 + np.add.reduceat(np.sin(x), np.arange(len(x)), 0, None, x)


def variable_of_caller(name):
    return sys._getframe(1).f_locals[name]


def names_a_variable_in_text(x):
    limit, y = 0.5, x * 2  # noqa: F841
    return np.fft.fft(y) > variable_of_caller("limit")


def shares_a_new_list(x):
    for i in range(40):
        a = [x[i], 1.0]
        b = a
    b[0] = 3
    return a


def conjugates_a_real_array(x):
    for i in range(40):
        x.conj()[i] = 0


def reads_its_own_attributes_as_a_dict(x):
    state = types.SimpleNamespace(count=0)
    attributes, total = vars(state), 0
    for i in range(40):
        state.count += 1
        total += attributes["count"] * x[i]
    return total


def updates_an_item_of_a_tuple(x):
    pair = x[:3], 1
    for _ in range(40):
        pair[0] += 1


def compares_with_a_huge_int(x):
    x[0] += 1
    return int(x[0]) < 2**64


@pytest.mark.parametrize(
    "function",
    [
        writes_through_a_library,
        writes_through_a_positional_out,
        names_a_variable_in_text,
        shares_a_new_list,
        conjugates_a_real_array,
        reads_its_own_attributes_as_a_dict,
        updates_an_item_of_a_tuple,
        compares_with_a_huge_int,
    ],
)
def test_identities_and_hidden_effects_are_kept(function):
    agrees(function, np.linspace(0, 1, 50))


@pytest.mark.parametrize(
    ("function", "usual", "rare"),
    [
        (lambda x: np.bincount(x, minlength=3), [0, 1, 2], [0, 1, 7]),
        (lambda x: x[x.argmax() : x.argmax() + 2] * 2, [5, 1, 2], [0, 1, 7]),
        (lambda x: int(x.sum()) ** 9, [0, 1, 2], [0, 1, 7000]),
        (lambda x: float(x[0]) ** 0.5, [4, 1, 2], [-4, 1, 2]),
    ],
)
def test_data_that_only_a_program_cannot_take_go_to_python(function, usual, rare):
    fused = wp.fuse(function)
    for x in (rare, usual, rare):
        agrees(function, np.array(x), fused=fused)


def test_strict_blames_the_line_in_python_and_not_the_branch():
    def f(x):
        if x[0] > 0:
            x = x * 2
        return np.fft.fft(x)

    with pytest.raises(TypeError, match=r"(?s)numpy.fft.fft.*return np.fft.fft"):
        wp.fuse(f, strict=True)(np.ones(9))


def test_a_loop_that_only_fills_a_list_is_left_to_python():
    def f(n):
        out = []
        for i in range(n):
            out.append(i + 1)
        return out

    assert "in one kernel" not in agrees(f, 100).explain(100)


def test_a_first_call_recurses_as_deep_as_undecorated():
    calls = []

    @wp.fuse
    def deep(x, n):
        calls.append(n)
        return x if n == 0 else deep(x + 1, n - 1)

    assert deep(np.zeros(2), 300).tolist() == [300, 300]


def test_exception_groups():
    def f(x):
        try:
            raise ExceptionGroup("both", [ValueError(float(np.sort(x)[0]))])
        except* ValueError as group:
            found = group.exceptions[0].args
        return found

    agrees(f, np.ones(3))


def test_many_numbers_whose_values_python_needs_do_not_cost_an_attempt_each():
    def f(points):
        return {max(point) + math.hypot(*point) for point in points}

    agrees(f, [(float(i), i / 2) for i in range(500)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_short_median_has_numpys_bits(dtype):
    fused, rng = wp.fuse(lambda x: np.median(x)), np.random.default_rng(0)
    for size in (4, 5, 30, 31, 4096):
        for special in (1, 0.0, -0.0, np.nan, np.inf):
            x = np.where(rng.random(size) < 0.4, special, rng.normal(size=size)).astype(dtype)
            assert fused(x).tobytes() == np.median(x).tobytes()
