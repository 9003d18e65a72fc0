"""The `program` workload with every program: `weavepy bench benchmarks/all_programs.py`."""

from weavepy.bench.programs import PROGRAMS
from weavepy.bench.workloads.programs import workload_of

workload = workload_of(PROGRAMS)
