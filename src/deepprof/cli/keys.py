import argparse


def add_key(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--key", help="only the invocations that had this value of --by")
