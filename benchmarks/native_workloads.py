"""The workloads that need a checkout and a C compiler. `weavepy bench` loads this file."""

from c.c_workloads import WORKLOADS as C_WORKLOADS
from openmp.openmp_workloads import WORKLOADS as OPENMP_WORKLOADS

__all__ = ["C_WORKLOADS", "OPENMP_WORKLOADS"]
