"""Measurements. docs/benchmarks.md has their results."""

from support.quiet import quieten

quieten()
