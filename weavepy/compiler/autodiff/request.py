"""What `grad` or `value_and_grad` has been asked for, and what that requires of a call."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from weavepy.compiler import dtypes
from weavepy.compiler.autodiff.nesting import is_numeric
from weavepy.compiler.trace import user_line

READ_ONLY = "it is being differentiated. Work on a copy, or update it after taking the gradient"


class Request(NamedTuple):
    """A check gives the array that `convert` makes of a number or an array."""

    kind: str
    positions: tuple[int, ...]
    several: bool
    has_aux: bool

    def checked_positions(self, count: int) -> list[int]:
        for position in self.positions:
            if not -count <= position < count:
                raise TypeError(
                    f"{self.kind} is taken by positional argument {position}, but the call has "
                    f"{count} positional argument{'' if count == 1 else 's'}{user_line()}"
                )
        positions = [position % count for position in self.positions]
        if len(set(positions)) < len(positions):
            raise ValueError(f"argnums {self.positions} names an argument twice{user_line()}")
        return positions

    def check_argument(self, leaf: Any, path: str, convert: Callable[[Any], Any]) -> Any:
        if not is_numeric(leaf):
            found = leaf.__class__.__name__
            advice = "Nest arrays in tuples, lists, dicts or dataclasses"
        elif not dtypes.is_inexact((array := convert(leaf)).dtype):
            found, advice = str(array.dtype), "Convert it to float, or pass it as another argument"
        else:
            return array
        raise TypeError(f"{self.kind} needs floats, but {path} is {found}. {advice}.{user_line()}")

    def value_in(self, result: Any) -> Any:
        if not self.has_aux:
            return result
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(
                f"with has_aux, the function must return a pair (value, aux){user_line()}"
            )
        return result[0]

    def check_value(self, value: Any, convert: Callable[[Any], Any]) -> Any:
        if not is_numeric(value):
            found, advice = f"a {value.__class__.__name__}", "To return more, use has_aux=True"
        elif (array := convert(value)).shape:
            found, advice = f"an array of shape {array.shape}", "Take its sum or its mean"
        elif dtypes.is_complex(array.dtype):
            found = str(array.dtype)
            advice = "Return a real loss, such as its `.real` or its `abs`"
        elif not dtypes.is_float(array.dtype):
            found, advice = str(array.dtype), "Only floats have gradients"
        else:
            return array
        raise TypeError(
            f"{self.kind} needs a function that returns a float scalar, not {found}. {advice}."
            + user_line()
        )

    def answer(self, result: Any, gradients: Sequence[Any]) -> Any:
        gradient = tuple(gradients) if self.several else gradients[0]
        if self.kind == "value_and_grad":
            return result, gradient
        return (gradient, result[1]) if self.has_aux else gradient
