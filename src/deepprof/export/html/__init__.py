"""One page that holds a profile and the code to show it, and needs no network."""

from typing import BinaryIO

from deepprof.export.html.assembly import COVERAGE, write_page
from deepprof.export.html.contents import contents
from deepprof.export.html.coverage import coverage_data
from deepprof.export.html.packing import packed
from deepprof.model.profile import Profile


def write(profile: Profile, stream: BinaryIO) -> None:
    if profile.coverage:
        write_page(stream, coverage_data(profile), COVERAGE)
    else:
        write_page(stream, packed(*contents(profile)))
