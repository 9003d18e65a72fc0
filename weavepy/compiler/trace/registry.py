"""The traced version of each NumPy callable. Each topic's module is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from weavepy.compiler.loading import load

Function = TypeVar("Function", bound=Callable[..., Any])

# The modules that register functions, with the `__name__` of each of those.
TOPICS = {
    "creation": """
        arange array asanyarray asarray asarray_chkfinite ascontiguousarray asfortranarray astype
        copy empty empty_like eye fromfunction fromiter full full_like identity indices ix_ linspace
        logspace meshgrid ones ones_like require tri view zeros zeros_like
    """,
    "einsum": "einsum",
    "indexing": "getitem setitem",
    "joining": """
        append block column_stack concatenate delete dstack hstack insert pad repeat resize roll
        stack tile vstack
    """,
    "keys": "nonzero",
    "lookup": """
        argwhere compress copyto extract fill_diagonal flatnonzero place put put_along_axis putmask
        ravel_multi_index take take_along_axis unravel_index
    """,
    "numerics": """
        apply_along_axis convolve correlate cross diag diagflat diff ediff1d gradient kron outer
        trace trapezoid trapz tril triu unwrap vander
    """,
    "pointwise": """
        allclose angle around array_equal choose clip fix i0 imag isclose iscomplex isneginf
        isposinf isreal nan_to_num piecewise polyval real round select sinc where
    """,
    "products": "dot inner matmul matrix_power matvec multi_dot tensordot vdot vecdot vecmat",
    "reductions": """
        all amax amin any argmax argmin count_nonzero cumprod cumsum cumulative_prod cumulative_sum
        max min nanargmax nanargmin nancumprod nancumsum nanmax nanmin nanprod nansum prod ptp sum
    """,
    "searching": "bincount digitize histogram interp isin searchsorted",
    "shapes": """
        array_split as_strided atleast_1d atleast_2d atleast_3d broadcast broadcast_arrays
        broadcast_to can_cast common_type diag_indices_from diagonal dsplit expand_dims finfo
        flatten flip fliplr flipud hsplit iinfo iscomplexobj isrealobj isscalar iterable
        matrix_transpose moveaxis ndim ravel reshape result_type rollaxis rot90 shape size
        sliding_window_view split squeeze swapaxes transpose tril_indices_from triu_indices_from
        unstack vsplit
    """,
    "statistics": """
        average corrcoef cov matrix_norm mean nanmean nanstd nanvar norm std var vector_norm
    """,
}
_TOPIC_OF = {name: topic for topic, names in TOPICS.items() for name in names.split()}
_registered: dict[Any, Callable[..., Any]] = {}


class _Implementations(Mapping[Any, Callable[..., Any]]):
    def __getitem__(self, function: Any) -> Callable[..., Any]:
        # Even if it is there: another thread may be half way through its module.
        if topic := _TOPIC_OF.get(getattr(function, "__name__", "")):
            load(f"compiler.trace.{topic}")
        return _registered[function]

    def __iter__(self) -> Iterator[Any]:
        for topic in TOPICS:
            load(f"compiler.trace.{topic}")
        return iter(_registered)

    def __len__(self) -> int:
        return sum(1 for _ in self)


IMPLEMENTATIONS = _Implementations()
# Those that are traced even when no argument is an array, so that their result is never stored.
# A function is here once it has been looked up in `IMPLEMENTATIONS`.
CREATORS: set[Any] = set()


def implements(*originals: Any, creates: bool = False) -> Callable[[Function], Function]:
    """Registers a function that takes the same arguments as `originals`, traced or not."""

    def register(function: Function) -> Function:
        if "<locals>" in getattr(function, "__qualname__", "") and originals:
            # Python names it in the error for a wrong argument.
            function.__qualname__ = getattr(originals[0], "__name__", function.__name__)
        for original in originals:
            _registered[original] = function
            if creates:
                CREATORS.add(original)
        return function

    return register
