"""Makes arguments from recipes such as "f4[n, 3]"."""

import math
import re

import numpy as np

RECIPES = {}
PRECISIONS = {}

_KINDS = {
    "f4": lambda rng, shape: rng.standard_normal(shape, np.float32),
    "f8": lambda rng, shape: rng.standard_normal(shape),
    "positive": lambda rng, shape: rng.uniform(0.5, 2, shape),
    "unit": lambda rng, shape: rng.uniform(0.01, 0.99, shape).astype(np.float32),
    "rising": lambda rng, shape: rng.uniform(0.1, 1, shape).cumsum(-1),
    "gappy": lambda rng, shape: np.where(rng.random(shape) < 0.1, np.nan, rng.normal(size=shape)),
    "bool": lambda rng, shape: rng.random(shape) < 0.5,
    "u1": lambda rng, shape: rng.integers(0, 256, shape, np.uint8),
    "i2": lambda rng, shape: rng.integers(-(2**15), 2**15, shape, np.int16),
    "u8": lambda rng, shape: rng.integers(0, 2**64, shape, np.uint64),
}


def case(*recipes, precision=None):
    """Registers a function with a recipe for each argument.

    "kind[shape]" makes an array, and "<k[shape]" one of integers below k. In both, `n` stands for
    about the size of the problem, `r` for n / 16, `m` for its square root and `c` for its cube
    root. Other values are passed as they are. `precision` is the narrowest float type in the
    function, if its results are wider.
    """

    def register(function):
        RECIPES[function] = recipes
        PRECISIONS[function] = precision
        return function

    return register


def arguments_for(function, size):
    rng = np.random.default_rng(0)
    extents = {"n": size, "r": size // 16, "m": math.isqrt(size), "c": round(size ** (1 / 3))}

    def extent(word):
        return extents.get(word) or int(word)

    def make(recipe):
        if isinstance(recipe, dict):
            return {key: make(item) for key, item in recipe.items()}
        if isinstance(recipe, list | tuple):
            return type(recipe)(map(make, recipe))
        if not (isinstance(recipe, str) and (found := re.fullmatch(r"(.+)\[(.+)\]", recipe))):
            return recipe
        kind, shape = found[1], tuple(map(extent, found[2].split(", ")))
        if kind.startswith("<"):
            return rng.integers(0, extent(kind[1:]), shape)
        return _KINDS[kind](rng, shape)

    return make(RECIPES[function])
