"""Parallel loops, tasks and fused NumPy functions on one work-stealing pool."""

__version__ = "0.1.0"
