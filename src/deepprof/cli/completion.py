"""Print a script with which bash or zsh completes deepprof's commands and options."""

import argparse

_FILES = ("FILE", "BINARY", "COMMAND", "OLD", "NEW")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", type=str.lower, choices=("bash", "zsh"))
    parser.epilog = (
        'In ~/.bashrc: eval "$(deepprof completion bash)"; likewise in ~/.zshrc, after compinit'
    )


def execute(arguments: argparse.Namespace) -> int:
    import shtab

    for command in arguments.commands.choices.values():
        for action in command._actions:
            if action.metavar in _FILES:
                action.complete = shtab.FILE
    print(shtab.complete(arguments.parser, arguments.shell))
    return 0
