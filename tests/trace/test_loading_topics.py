"""NumPy's functions are imported by topic, when they are first called."""

import gc

import pytest
from support import run_child

from weavepy.compiler.loading import exclusively


def test_each_function_is_listed_under_the_module_that_registers_it():
    run_child(
        """
        import importlib, pkgutil, sys

        found = set()

        def watch(frame, event, _):
            if event == "call" and frame.f_code.co_qualname == "implements.<locals>.register":
                names = [function.__name__ for function in frame.f_locals["originals"]]
                while frame.f_code.co_name != "<module>":
                    frame = frame.f_back
                found.update((frame.f_globals["__name__"].split(".")[-1], x) for x in names)

        sys.setprofile(watch)
        from weavepy.compiler import trace
        for module in pkgutil.iter_modules(trace.__path__, "weavepy.compiler.trace."):
            importlib.import_module(module.name)
        sys.setprofile(None)

        assert len(found) > 150
        missing = found - {(topic, name) for name, topic in trace.registry._TOPIC_OF.items()}
        assert not missing, f"add these to TOPICS in trace/registry.py: {sorted(missing)}"
        """
    )


def test_each_topic_works_as_the_first_to_be_used():
    run_child(
        """
        import os, numpy as np, weavepy as wp

        x = np.arange(1.0, 7.0)
        wp.fuse(lambda x: -x, strict=True)(x)
        for function in [
            lambda x: np.zeros(6) + x,
            lambda x: np.einsum("i,i", x, x),
            lambda x: x[1:],
            lambda x: np.r_[x, x],
            lambda x: np.stack([x, x]),
            lambda x: x[x > 2].sum(),
            lambda x: np.take(x, [1, 0]),
            lambda x: np.kron(x, x),
            lambda x: np.nan_to_num(x),
            lambda x: x @ x,
            lambda x: np.nansum(x),
            lambda x: np.interp(x, x, 2 * x),
            lambda x: x.reshape(2, 3).T,
            lambda x: np.linalg.norm(x),
            lambda x: np.add.reduce(x),
        ]:
            if not os.fork():
                np.testing.assert_allclose(wp.fuse(function, strict=True)(x), function(x))
                os._exit(0)
            assert os.wait()[1] == 0
        """
    )


def test_tracing_imports_no_lowering():
    run_child(
        """
        import sys, weavepy.compiler.capture.binder
        assert "weavepy.compiler.ops.term" in sys.modules
        assert not {"weavepy.compiler.ops.table", "weavepy.compiler.llvm"} & set(sys.modules)
        """
    )


@pytest.mark.parametrize("was_enabled", [True, False])
def test_the_collector_is_paused_and_then_as_it_was(was_enabled):
    (gc.enable if was_enabled else gc.disable)()
    try:
        assert exclusively(lambda: exclusively(gc.isenabled) or gc.isenabled()) is False
        assert gc.isenabled() is was_enabled
        with pytest.raises(ZeroDivisionError):
            exclusively(divmod, 1, 0)
        assert gc.isenabled() is was_enabled
    finally:
        gc.enable()
