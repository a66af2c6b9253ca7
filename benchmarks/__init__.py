"""Measurements of deepprof. docs/accuracy.md gives the results."""
