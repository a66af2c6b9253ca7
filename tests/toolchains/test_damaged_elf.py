"""ELF files that are not what they should be."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import damage, damaged

from deepprof.binary.elf import ElfFile
from deepprof.binary.module import Module
from deepprof.binary.program import Program
from deepprof.errors import DeepprofError
from deepprof.record.plan.module_plan import Choices, as_plan, planned_sleds
from deepprof.record.plan.selection import Selection
from deepprof.report.symbols import symbol_rows


@pytest.fixture(scope="module")
def library(shared_bench):
    source = "cases/04_exception_caught.cpp"
    return shared_bench.folder / shared_bench.build(source, "-shared", "-fPIC")


def use(path):
    selection = Selection(["root"], ["a"])
    module = Module(str(path))
    selection.add([module])
    if len(module.sites):
        roots = [match.address for match in selection.roots_in(module)]
        choices = Choices(roots, (), dict.fromkeys(roots, 1), roots, roots)
        as_plan(module, planned_sleds(module, choices, True), patch_all=False)
    assert all(isinstance(name, str) for name in module.imports)
    return symbol_rows(Program([module]), None)


def test_a_cut_file_is_refused(library):
    data, path = library.read_bytes(), library.with_name("cut")
    assert "root" in {row.name for row in use(library)}
    for size in range(0, len(data), 211):
        path.write_bytes(data[:size])
        with pytest.raises(DeepprofError, match=r"not an ELF file|not a 64-bit|cut short"):
            use(path)


@settings(max_examples=settings().max_examples * 8)
@given(st.data())
def test_damage_gives_a_result_or_one_line(library, data):
    whole, path = library.read_bytes(), library.with_name("damaged")
    with ElfFile(str(library)) as elf:
        regions = [
            (0, 64),
            (64, 56 * len(elf.segments)),
            (len(whole) - 64 * len(elf.sections), 64 * len(elf.sections)),
        ]
        for name in ("xray_instr_map", ".symtab", ".strtab", ".dynsym", ".rela.plt", ".plt"):
            regions.append((elf.section(name).offset, elf.section(name).size))
    start, size = data.draw(st.sampled_from(regions))
    path.write_bytes(damaged(whole, [(start + at, p) for at, p in data.draw(damage(size))]))
    try:
        use(path)
    except DeepprofError as error:
        message = str(error)
        assert "\n" not in message
        assert str(path) in message
