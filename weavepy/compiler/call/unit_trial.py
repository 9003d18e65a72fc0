"""The products that AMX must get right, in a process that `units.py` starts."""

import resource
from typing import Any

import numpy as np

from weavepy.compiler.call.fused import fuse
from weavepy.compiler.llvm.target import DotUnit, current_target, dot_unit
from weavepy.compiler.tuning import tuned


def check(name: str) -> None:
    """Prints the unit's name if it passes."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    dot_unit(current_target())  # This process needs the system's consent too.
    with tuned(dot_unit=DotUnit[name]):
        compare_products(DotUnit[name])
    print(name)


def compare_products(unit: DotUnit) -> None:
    """Whole and ragged patches, both layouts of a factor, several chunks, and an odd depth.

    Sums of small integers are exact in any order.
    """
    from ml_dtypes import bfloat16

    @fuse(strict=True)
    def products(a: Any, b: Any, c: Any, d: Any) -> Any:
        return a @ b, c.T @ d.T

    rng = np.random.default_rng(0)
    shapes = (273, 2101), (2101, 259), (77, 35), (50, 77)
    a, b, c, d = exact = [rng.integers(-9, 10, shape).astype(np.float32) for shape in shapes]
    narrow = [x.astype(bfloat16) for x in exact]
    if products.explain(*narrow).count(unit.value) < 2:
        raise RuntimeError("the products did not use the unit")
    if not all(map(np.array_equal, products(*narrow), (a @ b, c.T @ d.T))):
        raise ArithmeticError("the sums were wrong")
