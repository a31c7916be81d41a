"""The rows of the table. To add one, decorate a function that builds its job."""

from benchmarks.workloads import basic  # isort: skip (rows are listed in the order of their import)
from benchmarks.workloads import applications
from benchmarks.workloads.registry import WORKLOADS, Builder, Scale, Workload, workload

__all__ = ["WORKLOADS", "Builder", "Scale", "Workload", "applications", "basic", "workload"]
