"""Records the exact call tree under a chosen function of a native program."""

__version__ = "0.1.0"
