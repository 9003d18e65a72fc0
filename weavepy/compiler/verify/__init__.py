"""Checks of what the passes make. `passes` says when they run."""

from weavepy.compiler.graph.shapes import Miscompiled

__all__ = ["Miscompiled"]
