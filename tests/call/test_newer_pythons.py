"""What Pythons after 3.11 have added means the same traced, split, in a kernel and on a tape."""

import importlib
import re
import sys
import textwrap
import tomllib

import numpy as np
import pytest
from call_rig import X, same
from support import ROOT

import weavepy as wp
from weavepy.compiler.call import pythons

# Each has the first Python that runs it, what the module begins with, and the body of `f(x)`, which
# must follow `settings.scale`.
PROGRAMS = {
    "a generic helper": (12, "def g[T](a: T) -> T: return a * settings.scale", "y = g(x)"),
    "a generic inner function": (
        12,
        "",
        "def g[T: float](a: T) -> T: return a * settings.scale\ny = g(x)",
    ),
    "a generic class": (
        12,
        "class Box[T]:\n def times(self, a: T): return a * settings.scale",
        "y = Box[float]().times(x)",
    ),
    "an alias that is evaluated late": (
        12,
        "",
        "k = 1.0\ntype Later = k\nk = settings.scale * 2\ny = x * Later.__value__",
    ),
    "an inlined comprehension": (
        12,
        "",
        "k = 3.0\nparts = [x * k for k in (1.0, settings.scale)]\ny = parts[1] * k",
    ),
    "copy.replace": (
        13,
        "Pair = collections.namedtuple('Pair', 'a b')",
        "pair = copy.replace(Pair(x, 1.0), b=settings.scale)\ny = pair.a * pair.b",
    ),
    "annotations of a helper": (
        14,
        "def g(a: Missing) -> Missing: return a * settings.scale",
        "y = g(x)",
    ),
    "annotations of an inner function": (
        14,
        "",
        "def g(a: Missing) -> Missing: return a * settings.scale\ny = g(x)",
    ),
    "annotations of a helper in a long loop": (
        14,
        "def g(a: Missing) -> Missing: return a * settings.scale",
        "y = x * 1\nfor i in range(400):\n    y[i % 4] += g(x[i % 3])",
    ),
    "annotations of a callable object": (
        14,
        "class G:\n def __call__(self, a: Missing): return a * settings.scale\ng = G()",
        "y = wp.fuse(g)(x) + g(x)",
    ),
    "annotations of a dataclass": (
        14,
        "@dataclasses.dataclass\nclass Pair:\n a: Missing\n b: Missing",
        "pair = Pair(x, settings.scale)\ny = pair.a * pair.b",
    ),
    "a placeholder for a helper": (
        14,
        "g = functools.partial(lambda a, b: a * settings.scale - b, functools.Placeholder, 5.0)",
        "y = g(x)",
    ),
    "a placeholder for NumPy": (
        14,
        "g = functools.partial(np.divide, functools.Placeholder, 5.0)",
        "y = g(x * settings.scale)",
    ),
    "a placeholder made inside": (
        14,
        "",
        "y = functools.partial(np.divide, functools.Placeholder, settings.scale)(x)",
    ),
    "a template string": (14, "", "a, b = t'{x} {settings.scale}'.values\ny = a * b"),
    "an inlined any": (14, "", "y = x * (2.0 if any(k < settings.scale for k in (2.5,)) else 3.0)"),
    "an unpacking comprehension": (
        15,
        "",
        "y = sum([*pair for pair in ((x, x), (x * settings.scale,))])",
    ),
    "an unpacking dict comprehension": (
        15,
        "",
        "both = {**part for part in ({'a': x}, {'b': settings.scale})}\ny = both['a'] * both['b']",
    ),
    "a frozendict": (15, "table = frozendict(of=settings)", "y = x * table['of'].scale"),
    "a frozendict of an array": (
        15,
        "table = frozendict(w=settings.weights)",
        "y = x * table['w']",
    ),
    "a frozendict made inside": (15, "", "y = frozendict(a=x * settings.scale)['a']"),
    "a sentinel": (
        15,
        "NO = sentinel('NO')\ndef g(a, k=NO): return a * settings.scale if k is NO else a",
        "y = g(x)",
    ),
    "a lazy module": (15, "lazy import late", "y = x * late.settings.scale"),
    "a lazy NumPy": (15, "lazy import numpy as xp", "y = xp.zeros(4)\ny += x * settings.scale"),
    "a lazy function": (15, "lazy from late import scaled", "y = scaled(x)"),
    "a lazy name in a module": (15, "import relay", "y = relay.scaled(x)"),
    "a lazy name in a method": (
        15,
        "lazy import late\nclass G:\n def __init__(self): self.k = late.settings.scale",
        "y = x * G().k",
    ),
    "a lazy module in a method's module": (
        15,
        "import relay\nclass G:\n def __init__(self, a): self.k = relay.scaled(a)",
        "y = G(x).k",
    ),
    "a lazy function in a long loop": (
        15,
        "lazy from late import scaled",
        "y = x * 1\nfor i in range(400):\n    y[i % 4] += scaled(x[i % 3])",
    ),
    "a lazy module that is missing": (
        15,
        "lazy import no_such_module\nclass G:\n def h(self, a): return a or no_such_module.k",
        "y = x * G().h(settings.scale) if settings.scale else no_such_module.f(x)",
    ),
}
OTHER_MODULES = {
    "settings": "import numpy\nscale, weights = 2.0, numpy.full(4, 2.0)",
    "late": "import settings\ndef scaled(a): return a * settings.scale",
    "relay": "lazy from late import scaled",
}
IMPORTS = "import collections, copy, dataclasses, functools, time, settings\n"
IMPORTS += "import numpy as np, weavepy as wp"


@pytest.fixture
def module_of(tmp_path, monkeypatch):
    def module_of(version, top, body):
        if sys.version_info < (3, version):
            pytest.skip(f"new in Python 3.{version}")
        program = f"{IMPORTS}\n{top}\ndef f(x):\n{textwrap.indent(body, '    ')}\n"
        for name, text in {**OTHER_MODULES, "program": program}.items():
            (tmp_path / f"{name}.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module("program")

    yield module_of
    for name in (*OTHER_MODULES, "program"):
        sys.modules.pop(name, None)


def change(settings):
    settings.scale += 1
    settings.weights += 1


@pytest.mark.parametrize("first", ["pass", "time.time()"], ids=["whole", "split"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_result_is_that_of_python_and_follows_what_it_reads(name, first, module_of):
    version, top, body = PROGRAMS[name]
    module = module_of(version, top, f"{first}\n{body}\nreturn y")
    fused = wp.fuse(module.f)
    for _ in range(2):
        same(fused(X), module.f(X))
        change(module.settings)


@pytest.mark.parametrize("first", ["pass", "if x[0] < 0: return 0.0"], ids=["whole", "tape"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_gradient_is_the_slope_and_follows_what_it_reads(name, first, module_of):
    version, top, body = PROGRAMS[name]
    module = module_of(version, top, f"{first}\n{body}\nreturn y.sum()")
    gradient = wp.grad(module.f)
    for _ in range(2):
        found = gradient(X)
        np.testing.assert_allclose(found, [module.f(X + step) - module.f(X) for step in np.eye(4)])
        change(module.settings)


@pytest.mark.parametrize("name", [x for x in PROGRAMS if re.search("lazy|annotations of a h", x)])
def test_no_line_is_left_to_python(name, module_of):
    version, top, body = PROGRAMS[name]
    module = module_of(version, top, f"{body}\nreturn y")
    same(wp.fuse(module.f, strict=True)(X), module.f(X))


def test_a_lazy_import_that_fails_raises_where_it_is_used(module_of):
    module = module_of(15, "lazy import no_such_module", "return no_such_module.f(x)")
    with pytest.raises(ImportError, match="no_such_module"):
        wp.fuse(module.f)(X)


@pytest.mark.parametrize(
    "terms", ["x", "(float(a) for a in x)", "[float(x[0]), 1.0, float(x[2])]", "x.tolist()"]
)
def test_a_sum_of_floats_in_a_loop_rounds_as_this_python_does(terms, module_of):
    """From 3.12 on, `sum` carries the rounding errors of Python's own floats along."""
    body = f"t = 0.0\nfor i in range(400):\n    if x[1] > 0:\n        t += sum({terms})\nreturn t"
    function = module_of(11, "", body).f
    fused = wp.fuse(function)
    for x in np.array([[1e100, 1, -1e100], [0.1, 0.2, 0.3], [np.inf, 1, 2], [1e308, 1e308, 1e308]]):
        with np.errstate(over="ignore"):
            assert fused(x) == function(x)


# ---- A Python that is newer than this release ----


def test_the_known_pythons_are_those_that_the_package_claims():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    claimed = re.findall(r"Python :: (3\.\d+)", " ".join(project["classifiers"]))
    assert project["requires-python"] == f">={claimed[0]}"
    assert claimed[-1] == "{}.{}".format(*pythons.NEWEST_KNOWN)


@pytest.fixture
def unknown_python(monkeypatch):
    monkeypatch.setattr(pythons, "NEWEST_KNOWN", (3, sys.version_info.minor - 1))


def test_on_an_unknown_python_a_function_runs_undecorated_with_one_warning(unknown_python):
    seen = []
    fused = wp.fuse(lambda x, k=1: seen.append(type(x)) or (x * k, x + k))
    with pytest.warns(RuntimeWarning, match=r"runs undecorated: .* 3\.\d+") as warned:
        same(fused(X)[0], X)
        out = np.zeros(4), np.zeros(4, np.float32)
        assert all(a is b for a, b in zip(fused(X, k=2, out=out), out, strict=True))
    same(out[1], np.float32(X + 2))
    assert (seen, len(warned), warned[0].filename) == ([np.ndarray] * 2, 1, __file__)
    assert fused.explain(X).startswith("all of it runs in Python")
    with pytest.raises(ValueError, match="each of the 2 results"):
        fused(X, out=out[0])


@pytest.mark.parametrize("wrap", [wp.grad, wp.fuse(strict=True)])
def test_on_an_unknown_python_what_needs_the_compiler_is_refused(wrap, unknown_python):
    function = wrap(lambda x: x.sum())
    for call in (function, function.explain):
        with pytest.raises(TypeError, match="Upgrade weavepy"):
            call(X)
