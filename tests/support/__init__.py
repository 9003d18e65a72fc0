"""Helpers that every area's tests may import."""

from support.child import ROOT, child_environment, run_child, run_command

__all__ = ["ROOT", "child_environment", "run_child", "run_command"]
