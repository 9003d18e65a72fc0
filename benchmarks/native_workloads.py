"""The workloads that need a checkout and a C compiler. `weavepy bench` loads this file."""

from c.c_workloads import WORKLOADS as C_WORKLOADS

__all__ = ["C_WORKLOADS"]
