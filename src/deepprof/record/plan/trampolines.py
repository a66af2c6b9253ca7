"""The part of a plan that its probes need, as format.h's dp_trampolines describes it."""

import hashlib

import numpy as np

from deepprof.binary.image import Addresses
from deepprof.binary.module import Module
from deepprof.binary.sites import Form
from deepprof.record.process.pausing import Bytes, WideProbes
from deepprof.record.shared.layout import ffi, struct


def packed(module: Module) -> bytes:
    design, probes = module.design, module.sites["form"] == Form.PROBE
    rows, jumps = (
        design.jumps[module.sites["jump"][probes]],
        np.zeros(len(probes), struct("dp_jump")),
    )
    for name in ("site", "trampoline", "pauses", "original", "checked", "head_bytes", "head"):
        jumps[name][probes] = rows[name]
    jumps["pad"][probes] = (rows["pad"] - rows["site"]) * (rows["pad"] != 0)
    jumps["call"][probes] = (rows["call"] - rows["trampoline"]) * (rows["call"] != 0)
    origins = design.origins.astype(struct("dp_origin")).tobytes()
    body = jumps.tobytes() + origins + design.code + np.array(design.fixups, "<u4").tobytes()
    digest = int.from_bytes(hashlib.blake2b(body, digest_size=8).digest())
    counts = (len(design.code), len(design.fixups), int((rows["pauses"] != 0).sum()))
    return bytes(ffi.buffer(ffi.new("struct dp_trampolines *", [digest, *counts]))) + body


def wide_probes(module: Module, address: int, trampolines: int) -> WideProbes:
    """For a process that has the module and its trampolines there."""
    rows = module.design.jumps[module.design.jumps["pauses"] != 0]
    return WideProbes(
        rows["site"] + address - module.first_address,
        rows["trampoline"] + trampolines,
        rows["original"],
        rows["checked"].astype(np.int64),
        rows["pauses"].astype(np.int64),
    )


def pads_of(module: Module, address: int, trampolines: int) -> tuple[Addresses, Addresses, Bytes]:
    """The same for its pads: where they are, where they lead, and what they have replaced."""
    rows = module.design.jumps[module.design.jumps["pad"] != 0]
    pads = rows["pad"] + address - module.first_address
    return pads, rows["trampoline"] + trampolines, module.design.padding
