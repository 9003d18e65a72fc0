"""Hot functions in the styles that people write NumPy in, each with a recipe for its arguments."""

from real_code import finance, geometry, images, learning, physics, signals, statistics
from real_code.inputs import PRECISIONS, RECIPES, arguments_for

__all__ = [
    "PRECISIONS",
    "RECIPES",
    "arguments_for",
    "finance",
    "geometry",
    "images",
    "learning",
    "physics",
    "signals",
    "statistics",
]
