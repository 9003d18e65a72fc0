"""Numbers that stand for those of many calls: extents, strides, and arguments that vary.

Code is written once, for plain numbers and symbols alike. Arithmetic on a symbol builds an
expression. A comparison answers for this call and leaves a guard. Whatever needs a real number
*pins* the symbol, which is a guard on its value. So code that knows nothing of symbols is right,
and does for each call that passes its guards what it would have done for that call alone.

The functions here keep guards few: they choose by arithmetic where Python would branch.
"""

from weavepy.compiler.symbolic.functions import (
    MATH,
    all_equal,
    bounds,
    exact,
    hint,
    least,
    less,
    may_be,
    most,
    sqrt,
    substituted,
    tuple_constructor,
    tuple_of,
    varies,
    where,
)
from weavepy.compiler.symbolic.scope import Scope, unguarded
from weavepy.compiler.symbolic.symbol import Symbol, type_of
from weavepy.compiler.symbolic.tables import cached, table

__all__ = [
    "MATH",
    "Scope",
    "Symbol",
    "all_equal",
    "bounds",
    "cached",
    "exact",
    "hint",
    "least",
    "less",
    "may_be",
    "most",
    "sqrt",
    "substituted",
    "table",
    "tuple_constructor",
    "tuple_of",
    "type_of",
    "unguarded",
    "varies",
    "where",
]
