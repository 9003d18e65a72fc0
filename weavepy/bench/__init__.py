"""The harness behind `weavepy bench`. Its public API is `Workload`; see docs/benchmarks.md."""

from weavepy.bench.workload import Workload

__all__ = ["Workload"]
