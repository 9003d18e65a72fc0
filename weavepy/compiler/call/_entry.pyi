from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np

@final
class Executable:
    def __new__(
        cls,
        code: bytes,
        holes: bytes,
        formula: bytes,
        literals: np.ndarray,
        name: bytes,
        parameter_count: int,
        outputs: tuple[
            tuple[tuple[int, ...], tuple[int, ...], np.dtype[Any], tuple[int, ...]], ...
        ],
        errors: tuple[tuple[type[Exception], str, int, str] | None, ...],
        owners: object,
        /,
    ) -> Executable: ...
    def __call__(self, arrays: Sequence[np.ndarray], /) -> list[np.ndarray]: ...
    def tile_times(self) -> list[float]: ...

@final
class Plans:
    def __new__(
        cls, planner: Callable[[bytes, bool], Executable], patience_ns: float, /
    ) -> Plans: ...
    @staticmethod
    def passes(formula: bytes, inputs: bytes, /) -> bool: ...
    @property
    def executables(self) -> tuple[Executable, ...]: ...

@final
class Specialization:
    def __new__(
        cls,
        positional_count: int,
        keywords: tuple[str, ...],
        constants: tuple[object, ...],
        tests: tuple[tuple[Any, ...], ...],
        builders: tuple[tuple[Any, ...], ...],
        result: int,
        register_count: int,
        formula: bytes,
        operand_count: int,
        runner: Executable | Plans | Callable[..., Any] | None,
        on_overlap: Callable[[dict[int, np.ndarray]], bool] | None,
        /,
    ) -> Specialization: ...
    def attempt(self, /, *args: Any, **kwargs: Any) -> Any: ...
    @property
    def last_use(self) -> int: ...
    @property
    def runner(self) -> Executable | Plans | None: ...

@final
class Loop:
    def __new__(
        cls,
        codes: bytes,
        places: bytes,
        costs: bytes,
        in_words: int,
        out_words: int,
        templates: tuple[Any, ...],
        keeps_gil: bool,
        compile: Callable[[], int],
        /,
    ) -> Loop: ...
    def __call__(self, /, *operands: object) -> Any: ...
    def accepts(self, /, *operands: object) -> bool: ...
    @staticmethod
    def code_of(value: object, /) -> int: ...

@final
class Exchange:
    def __new__(
        cls,
        table: object,
        fallback: Callable[[Any], Any],
        settings: tuple[tuple[dict[str, Any], str, object], ...],
        modes: tuple[Callable[[], bool], ...],
        flags: tuple[object, ...],
        offset: Callable[[Any], int] | None,
        /,
    ) -> Exchange: ...
    def to_array(self, tensor: Any, /) -> np.ndarray: ...
    def to_tensor(self, array: Any, /) -> Any: ...

class Dispatcher:
    _specializations: tuple[Specialization, ...]
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

def outline(*arguments: object) -> int: ...
def trim_memory() -> int: ...
