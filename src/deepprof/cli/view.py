"""Open a profile in the browser."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass
