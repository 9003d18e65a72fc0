"""The definition of a workload: its inputs, its right answer and its contenders."""

import importlib.util
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, Literal, get_args

import numpy as np

from weavepy.bench.errors import Unavailable

Size = int | str
Role = Literal["subject", "peer", "yardstick"]
Call = Callable[[], Any]


@dataclass(frozen=True)
class Contender:
    """One way to do a workload. See `Workload.add`."""

    name: str
    prepare: Callable[..., Call]
    role: Role
    requires: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    launcher: tuple[str, ...]

    def check_installed(self) -> None:
        for module in self.requires:
            if importlib.util.find_spec(module.partition(".")[0]) is None:
                raise Unavailable(f"{module} is not installed")


@dataclass(eq=False)
class Workload:
    """A job that several contenders do on the same inputs.

    Args:
        name: What `weavepy bench NAME` selects.
        sizes: The default sweep: positive integers, or labels for cases that are not a number.
        inputs: `inputs(size, rng)` gives the tuple of arguments. It runs in every contender's
            process, so any randomness must come from `rng`.
        reference: Gives the right answer from the inputs, whose floats are widened to float64.
            Without it, contenders must agree with the first of them that runs.
        description: One line for reports.
        tolerance: The error allowed in a float, as a share of its magnitude plus the root mean
            square of its array. Integers must be equal.
        flops: `flops(size)` counts the floating-point operations of one call.
        nbytes: `nbytes(size)` counts the bytes that one call must move. The default is the size
            of the input arrays and the result.
        max_size: The largest size that `--sizes` may ask for.
        idle: Also measure the CPU that each contender burns while its process sleeps.
        first: Always time the first call of new processes, as `--first` does.
    """

    name: str
    _: KW_ONLY
    sizes: Sequence[Size]
    inputs: Callable[[Any, np.random.Generator], tuple[Any, ...]]
    reference: Callable[..., Any] | None = None
    description: str = ""
    tolerance: float = 1e-4
    flops: Callable[[Any], float] | None = None
    nbytes: Callable[[Any], float] | None = None
    max_size: int | None = None
    idle: bool = False
    first: bool = False
    _contenders: dict[str, Contender] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        _check_name(self.name, "a workload")
        if isinstance(self.sizes, str) or not isinstance(self.sizes, Iterable):
            raise TypeError(f"{self.name}: sizes must be a list, not {self.sizes!r}")
        self.sizes = list(dict.fromkeys(self._checked_size(size) for size in self.sizes))
        if not self.sizes:
            raise ValueError(f"{self.name}: sizes is empty")
        if not callable(self.inputs):
            raise TypeError(f"{self.name}: inputs must be a function of (size, rng)")
        if not self.tolerance >= 0:
            raise ValueError(f"{self.name}: tolerance must not be negative")

    def add(
        self,
        name: str,
        function: Callable[..., Any] | None = None,
        *,
        prepare: Callable[..., Call] | None = None,
        role: Role | None = None,
        requires: str | Iterable[str] = (),
        env: Mapping[str, str] | None = None,
        launcher: Sequence[str] = (),
    ) -> None:
        """Adds a contender, given either `function` or `prepare`.

        Args:
            name: Contenders with the same name, `env` and `launcher` share a process.
            function: `function(*inputs)` is what is timed.
            prepare: `prepare(*inputs)` runs once, untimed, and returns a function of no
                arguments to time. Imports and conversions belong here.
            role: A "subject" is what the report is about, and is the default for names that
                start with "weavepy". A "peer" competes with it. A "yardstick" does some other
                job for scale, so its result is not checked.
            requires: Modules without which the contender is shown as missing.
            env: Environment variables for its process.
            launcher: A command that starts its process, such as `["taskset", "-c", "0"]`.
        """
        _check_name(name, "a contender")
        if name in self._contenders:
            raise ValueError(f"{self.name} already has a contender named {name!r}")
        if function is not None and prepare is None and callable(function):
            prepare = partial(partial, function)
        elif function is not None or not callable(prepare):
            raise TypeError(f"{self.name}: give {name!r} one callable, as function or as prepare")
        role = role or ("subject" if name.startswith("weavepy") else "peer")
        if role not in get_args(Role):
            raise ValueError(f"{self.name}: role must be one of {get_args(Role)}, not {role!r}")
        modules = (requires,) if isinstance(requires, str) else tuple(requires)
        variables = tuple(sorted((key, str(value)) for key, value in (env or {}).items()))
        self._contenders[name] = Contender(name, prepare, role, modules, variables, tuple(launcher))

    def _checked_size(self, size: object) -> Size:
        if isinstance(size, str) and size:
            return size
        if isinstance(size, int | np.integer) and size > 0:
            return int(size)
        raise ValueError(f"{self.name}: a size is a positive integer or a label, not {size!r}")


def contenders_of(workload: Workload) -> dict[str, Contender]:
    return workload._contenders


def make_inputs(workload: Workload, size: Size) -> tuple[Any, ...]:
    """The arguments of one case, the same in every process."""
    inputs: object = workload.inputs(size, np.random.default_rng(0))
    if not isinstance(inputs, tuple):
        raise TypeError(f"inputs must return a tuple of arguments, not {type(inputs).__name__}")
    return inputs


def _check_name(name: object, owner: str) -> None:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise ValueError(f"the name of {owner} must be one line of text, not {name!r}")
