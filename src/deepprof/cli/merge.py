"""Combine the profiles of many processes and machines."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass
