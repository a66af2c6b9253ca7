"""Deciding which sleds the runtime patches in each file that the program loads."""
