"""Compare two profiles, path by path."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass
