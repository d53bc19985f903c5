"""Measurements. docs/benchmarks.md has their results."""

from support.hosts import quieten

quieten()
