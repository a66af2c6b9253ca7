"""Launching a program, or attaching to a running one, and getting the runtime into it."""
