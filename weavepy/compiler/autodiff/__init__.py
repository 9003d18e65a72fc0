"""Reverse-mode differentiation. `backward` works on graphs; the rest applies it while tracing."""

from weavepy.compiler.autodiff.custom import custom_vjp
from weavepy.compiler.autodiff.transforms import grad, stop_gradient, value_and_grad

__all__ = ["custom_vjp", "grad", "stop_gradient", "value_and_grad"]
