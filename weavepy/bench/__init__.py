"""The harness behind `weavepy bench`. Its public API is `Workload`; see docs/harness.md."""

from weavepy.bench.workload import Workload

__all__ = ["Workload"]
