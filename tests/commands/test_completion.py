"""The shells complete commands, options and files."""

import re

import pytest
from harness import DEEPPROF, TOP, installed

ASK_BASH = f"""
eval "$({DEEPPROF} completion bash)"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
$(complete -p deepprof | grep -o '_[a-z_]*')
echo "${{COMPREPLY[@]}}"
"""


@pytest.mark.parametrize(
    ("words", "wanted"),
    [("expl", "explain"), ("run --follow", "--follow-threads"), ("report ol", "old.deepprof")],
)
def test_bash(bench, words, wanted):
    (bench.folder / "old.deepprof").touch()
    done = bench.run("bash", "-c", ASK_BASH, "bash", "deepprof", *words.split())
    assert done.stdout.split() == [wanted], done.stderr


def test_the_readmes_line_is_all_that_zsh_needs(bench):
    [line] = re.findall(r".*completion zsh.*", (TOP / "README.md").read_text())
    script = line.replace("deepprof", str(DEEPPROF)) + "\n$precmd_functions; echo $_comps"
    done = bench.run(installed("zsh"), "-fc", script, env={"ZDOTDIR": str(bench.folder)})
    assert "deepprof" in done.stdout


def test_zsh_takes_the_script(bench):
    script = f'autoload compinit; compinit -uD; _comps=(); eval "$({DEEPPROF} completion zsh)"'
    done = bench.run(installed("zsh"), "-fc", f"{script}; $precmd_functions; echo $_comps")
    assert ("deepprof" in done.stdout, done.stderr) == (True, "")
