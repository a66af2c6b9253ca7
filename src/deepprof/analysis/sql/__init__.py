"""Profiles as SQL tables."""
