import json
import re
import shutil

import pytest
from harness import TESTS, TOP, installed
from toolchains import flags


@pytest.mark.parametrize("scheme", ["v0", "legacy"])
def test_names_and_panics(bench, scheme):
    words = ["-O", "--crate-name=my_crate", "-Zunstable-options", *flags("--compiler", "rustc")]
    words += [f"-Csymbol-mangling-version={scheme}", TESTS / "programs" / "panics.rs"]
    built = bench.run(installed("rustc"), *words, env={"RUSTC_BOOTSTRAP": "1"})
    assert built.returncode == 0, built.stderr
    report = bench.profile("./my_crate", roots=["my_crate::foo"])
    own = {
        ";".join(re.findall(r"my_crate::([\w:]+)", path)): calls
        for path, calls in report.paths.items()
        if path.rpartition(";")[2].startswith("my_crate::")
    }
    assert own == {"foo": 6, "foo;check": 6, "foo;Square::area": 4, "foo;Guard::drop": 6}
    assert report.root["invocations"] == 6
    listed = json.loads(bench.deepprof("symbols", "my_crate", "--json").stdout)
    names = "\n".join(
        row["name"] + row["signature"] for row in listed if row["symbol"][:2] in "_Z_R"
    )
    assert "my_crate::foo" in names
    assert not re.search(r"\$LT\$|\$u\w+\$|::h[0-9a-f]{16}|_ZN\d|::::", names)


def test_the_example_by_the_documented_cargo_line(bench):
    [line] = re.findall(r"(?m)^RUSTC_BOOTSTRAP=1 .*", (TOP / "docs" / "build.md").read_text())
    (bench.folder / "src").mkdir()
    shutil.copy(TOP / "examples" / "shop.rs", bench.folder / "src" / "main.rs")
    (bench.folder / "Cargo.toml").write_text(
        '[package]\nname="shop"\nversion="1.0.0"\nedition="2021"'
    )
    installed("cargo")
    line = line.replace(
        "$(deepprof flags --compiler rustc)", " ".join(flags("--compiler", "rustc"))
    )
    built = bench.run("sh", "-c", line)
    assert built.returncode == 0, built.stderr
    report = bench.profile("target/release/shop", roots=["shop::checkout"])
    assert (report.calls["shop::Prices::get"], report.calls["shop::compute"]) == (40_000, 100)
