"""The tables of docs/operations.md list what the tracer has, no more and no less."""

import builtins
import functools
import math
import operator
import re
from types import SimpleNamespace

import numpy as np
import scipy.special
import scipy.stats
from support import ROOT

from weavepy.compiler import trace
from weavepy.compiler.trace import python, ufunc_methods, ufuncs
from weavepy.compiler.trace.scipy import NORMAL_METHODS, SPECIAL_FUNCTIONS

PAGE = (ROOT / "docs/operations.md").read_text(encoding="utf-8")
# Not in every supported version of NumPy.
RECENT = {"unstack", "cumulative_sum", "cumulative_prod", "matvec", "vecmat"}


def listed(heading):
    """The names in the table of a section."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = [line for line in section.splitlines() if line.startswith("|")]
    return set(re.findall(r"`([^`]+)`", "".join(rows)))


def resolved(module, names):
    return {functools.reduce(getattr, name.split("."), module) for name in names}


def test_ufuncs():
    everything = {x for x in vars(np).values() if isinstance(x, np.ufunc)}
    names = {ufunc.__name__ for ufunc in everything if ufuncs.is_elementwise(ufunc)}
    assert listed("NumPy's ufuncs") == names | {f"add.{name}" for name in ufunc_methods.METHODS}


def test_functions():
    names = listed("NumPy's functions") - {name for name in RECENT if not hasattr(np, name)}
    assert trace.INDEX_TRICKS.keys() <= names
    names.remove("polynomial.polynomial.polyval")  # Found on use, to spare importing its package.
    methods = {getattr(np.ndarray, name, None) for name in listed("Array methods and attributes")}
    unlisted = {operator.getitem, operator.setitem, vars(np).get("trapz"), *methods}
    assert (
        resolved(np, names - trace.INDEX_TRICKS.keys()) == trace.IMPLEMENTATIONS.keys() - unlisted
    )


def test_methods():
    public = {name for name in dir(np.ndarray) if not name.startswith("_")}
    assert listed("Array methods and attributes") == public & set(dir(trace.Tracer))


def test_python_functions():
    scope = SimpleNamespace(**vars(builtins), math=math)
    assert resolved(scope, listed("Python's functions")) == python._TRACED.keys()


def test_scipy():
    special = {f"special.{name}" for name in (*ufuncs.SCIPY_FORMULAS, *SPECIAL_FUNCTIONS)}
    assert listed("SciPy") == special | {f"stats.norm.{name}" for name in NORMAL_METHODS}
    for function in resolved(scipy, listed("SciPy")):
        assert trace.is_from_scipy(function) or ufuncs.is_elementwise(function)
