"""Measurements. docs/benchmarks.md has their results."""

from support.run.quiet import quieten

quieten()
