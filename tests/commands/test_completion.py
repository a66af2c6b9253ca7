"""The shells complete commands, options and files."""

import pytest
from harness import DEEPPROF, installed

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


def test_zsh_takes_the_script(bench):
    script = f'autoload compinit; compinit -uD; _comps=(); eval "$({DEEPPROF} completion zsh)"'
    done = bench.run(installed("zsh"), "-fc", f"{script}; $precmd_functions; echo $_comps")
    assert ("deepprof" in done.stdout, done.stderr) == (True, "")
