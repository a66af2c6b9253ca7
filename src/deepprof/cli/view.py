"""Open a profile in the browser."""

import argparse
import os
import sys

from deepprof.api.formats import SUFFIXES
from deepprof.cli.arguments import add_profile, add_raw, say
from deepprof.cli.keys import add_key
from deepprof.errors import DeepprofError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_profile(parser)
    add_raw(parser)
    add_key(parser)
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="the page to write (default: beside the profile)"
    )


def _default_output(file: str) -> str:
    import tempfile

    from deepprof.model.atomic import check_writable

    beside = file.removesuffix(".deepprof") + SUFFIXES["html"]
    try:
        check_writable(beside)
    except DeepprofError:
        say(f"cannot write {beside}, so the page goes in a temporary folder")
        return os.path.join(tempfile.mkdtemp(prefix="deepprof-"), "profile.html")
    return beside


def execute(arguments: argparse.Namespace) -> int:
    from deepprof.api.profile import load
    from deepprof.cli.browser import open_in_browser

    profile = load(arguments.file).key(arguments.key)
    output = arguments.output or _default_output(arguments.file)
    (profile.raw() if arguments.raw else profile).export("html", output)
    page = os.path.realpath(output)
    sys.stdout.buffer.write(os.fsencode(page) + b"\n")
    sys.stdout.flush()
    if not open_in_browser(page):
        say("found no graphical browser: open the page in one, on any machine")
    return 0
