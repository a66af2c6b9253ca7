"""Measurements of deepprof. docs/performance.md gives the results."""
