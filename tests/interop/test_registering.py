"""A library that weavepy has never heard of can register its arrays, and describe its code."""

import types

import numpy as np
import pytest
from support.strict import fuse

from weavepy.compiler.capture.adapters import Adapter
from weavepy.compiler.trace import TraceError
from weavepy.runtime import foreign


class Box:
    __module__ = "boxes.core"

    def __init__(self, values):
        self.values = values


class Crate(Box):
    pass


def test_a_registered_class_and_its_subclasses_are_arrays(monkeypatch):
    monkeypatch.setattr(foreign, "arrays", foreign.ByClass())
    foreign.arrays.register("boxes", ["Box"], lambda box, label: Adapter(lambda box: box.values))

    @fuse
    def double(x):
        x *= 2

    for box in (Box(np.arange(3.0)), Box(np.arange(3.0)), Crate(np.arange(3.0))):
        double(box)
        assert box.values.tolist() == [0, 2, 4]
    assert foreign.arrays.find(type("Box", (), {})()) is None


def test_the_innermost_registered_package_describes_a_module():
    assert foreign.library_of("weavepy.nn.layers").traced
    assert not foreign.library_of("weavepy.bench.workloads.layers").trusted
    assert foreign.library_of("torch.distributions.normal") is not foreign.library_of("torch")
    assert foreign.library_of("torchvision") is foreign.UNKNOWN


def test_only_the_calls_that_a_library_declares_pure_are_run(monkeypatch):
    monkeypatch.setitem(foreign.libraries, "dice", foreign.Library(pure="sides"))
    dice = types.ModuleType("dice")
    exec("def roll(): return 4\ndef sides(): return 6", vars(dice))
    assert fuse(lambda x: x + dice.sides())(np.ones(1)) == 7
    with pytest.raises(TraceError, match=r"dice\.roll cannot be fused"):
        fuse(lambda x: x + dice.roll())(np.ones(3))
