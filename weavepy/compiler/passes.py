"""What follows each pass of the compiler, if the environment asks for it.

`WEAVEPY_DUMP=1` prints what the pass made. `WEAVEPY_VERIFY=1` checks it, as the tests do.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from weavepy.compiler.graph import Graph
from weavepy.compiler.symbolic import unguarded


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")


def dump(name: str, describe: Callable[[], str]) -> None:
    with unguarded():
        print(f"==== after {name} ====\n{describe()}", file=sys.stderr)


def after_pass(name: str, graph: Graph) -> None:
    if is_on("WEAVEPY_DUMP"):
        from weavepy.compiler.graph.printing import format_graph

        dump(name, lambda: format_graph(graph))
    if is_on("WEAVEPY_VERIFY"):
        from weavepy.compiler.verify.graphs import blaming, verify_graph

        with blaming(name), unguarded():
            verify_graph(graph)
