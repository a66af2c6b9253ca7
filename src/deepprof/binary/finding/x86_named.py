"""`-finstrument-functions` on x86-64. Only two PLT entries are patched."""

import numpy as np

from deepprof.binary.families import Family
from deepprof.binary.finding import x86_plt
from deepprof.binary.finding.subject import NOTHING, Found, Subject
from deepprof.binary.image import Addresses, Image, distinct
from deepprof.binary.sites import Form, SiteKind, make_sites

ENTER, EXIT = "__cyg_profile_func_enter", "__cyg_profile_func_exit"
_HOOKS = {ENTER: SiteKind.NAMED_ENTRY, EXIT: SiteKind.NAMED_EXIT}


def _calls_of(image: Image, target: int) -> Addresses:
    calls = np.concatenate(
        [at + np.flatnonzero(np.frombuffer(data, "u1") == 0xE8) for at, data, _ in image.code]
    )
    return np.asarray(calls[calls + 5 + image.words_at(calls + 1) == target])


def find(subject: Subject) -> Found:
    if not subject.imports(ENTER):
        return NOTHING
    hooks = x86_plt.sites_for(x86_plt.entries(subject), _HOOKS)
    if len(hooks) < len(_HOOKS) or not subject.image.code:
        return NOTHING
    [enter] = hooks["target"][hooks["kind"] == SiteKind.NAMED_ENTRY].tolist()
    functions = distinct(subject.holders(_calls_of(subject.image, enter))[0])
    functions = functions[functions > 0]
    entries = make_sites(functions, function=functions, kind=SiteKind.ENTRY, form=Form.NAMED)
    return Found.of_sites(np.concatenate([hooks, entries]), Family.NAMED)
