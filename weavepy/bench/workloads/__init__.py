"""The built-in workloads. `weavepy bench` finds every `Workload` in the modules of this package."""
